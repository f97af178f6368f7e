//! The current revision of each run of a batch. After a replay, the stored result is an earlier revision's.

use std::collections::HashMap;

use hopwise_client::Client;
use hopwise_protocol::{SubjectToken, views::RunFilter};

/// Covers the runs that existed when the command started. `None` if the role may not list runs.
pub struct RunRevisions(Option<HashMap<SubjectToken, u32>>);

impl RunRevisions {
    pub async fn fetch(client: &Client, batch: &str) -> Self {
        let filter = RunFilter { batch: Some(batch.into()), limit: Some(usize::MAX), ..RunFilter::default() };
        let runs = client.list_runs(filter).await.ok();
        Self(runs.map(|runs| runs.into_iter().map(|run| (run.id, run.revision)).collect()))
    }

    /// `None` if the runs could not be listed.
    pub fn contains_run(&self, run: &SubjectToken) -> Option<bool> {
        Some(self.0.as_ref()?.contains_key(run))
    }

    /// 1 for a new run, and `None` if the runs could not be listed.
    pub fn get_revision(&self, run: &SubjectToken) -> Option<u32> {
        Some(self.0.as_ref()?.get(run).copied().unwrap_or(1))
    }
}
