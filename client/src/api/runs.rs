//! Querying and cancelling runs.

use hopwise_protocol::{
    SubjectToken,
    views::{Query, RunFilter, RunQuery, RunSummary, RunView, Verdict},
    wire::{Cancel, cancel::Target, command::Kind},
};

use super::client::Client;
use crate::Result;

impl Client {
    /// Newest first.
    pub async fn list_runs(&self, filter: RunFilter) -> Result<Vec<RunSummary>> {
        self.send_query(Query::Runs(filter)).await
    }

    /// `None` if the run is unknown, expired or not yet admitted.
    pub async fn get_run(&self, query: RunQuery) -> Result<Option<RunView>> {
        self.send_query(Query::Run(query)).await
    }

    /// Cancels `run` with its tasks and children.
    pub async fn cancel_run(&self, run: &SubjectToken) -> Result<Verdict> {
        self.send_command(Kind::Cancel(Cancel { target: Some(Target::Run(run.to_string())) })).await
    }

    /// Cancels every unfinished run of `batch`.
    pub async fn cancel_batch(&self, batch: &str) -> Result<Verdict> {
        self.send_command(Kind::Cancel(Cancel { target: Some(Target::Batch(batch.into())) })).await
    }
}
