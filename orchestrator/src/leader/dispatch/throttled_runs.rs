//! Tracks the runs that wait for a rate limit or an open circuit.
//!
//! Their tasks are suspended, so their queue is empty. Without this backpressure it would admit a whole batch,
//! whose runs would then reach their deadlines while throttled.

use std::{collections::HashMap, time::Duration};

use hopwise_protocol::{RunId, WorkflowName};
use tokio::time::Instant;

use super::queue::MAX_BACKLOGGED_RUNS;

/// A resumed task that is throttled again reports it within this time.
const RESUME_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// Caps the delay that a worker reports, so that it cannot overflow an `Instant`.
const MAX_DELAY: Duration = Duration::from_hours(24);

/// The instant until which each run counts as throttled.
#[derive(Default)]
pub struct ThrottledRuns(HashMap<WorkflowName, HashMap<RunId, Instant>>);

impl ThrottledRuns {
    pub fn insert(&mut self, workflow: WorkflowName, run_id: RunId, delay: Duration) {
        let expires_at = Instant::now() + delay.min(MAX_DELAY) + RESUME_GRACE_PERIOD;
        let latest_expiry = self.0.entry(workflow).or_default().entry(run_id).or_insert(expires_at);
        *latest_expiry = expires_at.max(*latest_expiry);
    }

    /// Shortens the run's delay, because its task is being resumed now.
    pub fn mark_resumed(&mut self, run_id: &RunId) {
        for expires_at in self.0.values_mut().filter_map(|runs| runs.get_mut(run_id)) {
            *expires_at = Instant::now() + RESUME_GRACE_PERIOD;
        }
    }

    /// Also removes each run for which `is_open` is false.
    pub fn remove_expired(&mut self, is_open: impl Fn(&RunId) -> bool) {
        let now = Instant::now();
        self.0.retain(|_, runs| {
            runs.retain(|run_id, expires_at| *expires_at > now && is_open(run_id));
            !runs.is_empty()
        });
    }

    pub fn list_backlogged_workflows(&self) -> impl Iterator<Item = &WorkflowName> {
        self.0.iter().filter(|(_, runs)| runs.len() > MAX_BACKLOGGED_RUNS).map(|(workflow, _)| workflow)
    }
}
