//! Which chunks each user may currently read or write.
//!
//! A chunk's subject does not name its object. A user may read the chunks of an object whose metadata
//! it was given, and write those of an upload that it began. A new leader has no grants, so a transfer
//! that spans a takeover fails, and its client starts it again.

use std::{collections::HashSet, mem, time::Duration};

use hopwise_protocol::SubjectToken;
use tokio::time::Instant;

use super::scope::Access;

/// An unused grant expires after one to two intervals.
const ROTATION_INTERVAL: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Grant {
    pub user: SubjectToken,
    pub access: Access,
    pub nuid: SubjectToken,
}

pub struct Grants {
    current: HashSet<Grant>,
    previous: HashSet<Grant>,
    rotated_at: Instant,
}

impl Grants {
    pub fn new() -> Self {
        Self { current: HashSet::new(), previous: HashSet::new(), rotated_at: Instant::now() }
    }

    pub fn insert(&mut self, grant: Grant) {
        if self.rotated_at.elapsed() > ROTATION_INTERVAL {
            (self.previous, self.rotated_at) = (mem::take(&mut self.current), Instant::now());
        }
        self.current.insert(grant);
    }

    /// Returns whether `grant` exists, and renews it if so.
    pub fn renew_grant(&mut self, grant: &Grant) -> bool {
        let was_previous = self.previous.take(grant).map(|grant| self.current.insert(grant)).is_some();
        was_previous || self.current.contains(grant)
    }

    pub fn revoke_grant(&mut self, grant: &Grant) -> bool {
        self.previous.remove(grant) | self.current.remove(grant)
    }
}
