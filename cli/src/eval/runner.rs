//! Running workflows to completion in an evaluation's batch.

use anyhow::{Result, bail};
use hopwise_protocol::{
    SubjectToken,
    views::{RunQuery, RunResult, RunView, Status},
    wire::Submission,
};

use crate::{
    deployment::save_run_origin,
    follow::{RunObservation, RunWatcher},
    project::Project,
    queries::require_run,
    run_id::generate_run_id,
    session::Session,
};

pub struct WorkflowRunner<'a> {
    pub session: &'a Session,
    pub batch: String,
}

impl<'a> WorkflowRunner<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, batch: format!("eval-{}", generate_run_id()) }
    }

    /// An evaluation is not interactive, so a run that waits for an answer is cancelled.
    pub async fn run_to_completion(
        &self,
        project: &Project,
        submission: Submission,
    ) -> Result<(RunView, RunResult)> {
        let id = generate_run_id();
        save_run_origin(self.session, &SubjectToken::from_message_id(&id), project)?;
        let submission = project.pin_versions(Submission { batch: self.batch.clone(), ..submission });
        let run = self.session.client.submit_run(&project.get_name(), &id, submission).await?;
        let mut watcher = RunWatcher::new(self.session, RunQuery::outline(run.clone(), 0)).await?;
        let mut had_question = false;
        let mut result = loop {
            match watcher.poll_run().await? {
                RunObservation::Ended(_, result) => break *result,
                RunObservation::Unfinished(view) if view.summary.status == Status::Waiting => {
                    had_question = true;
                    self.session.acquire_leader().await?.cancel_run(&run).await?;
                }
                _ => {}
            }
        };
        if result.status == Status::Rejected {
            bail!(
                "run {run} of `{}` was rejected: {}",
                project.get_name(),
                result.message.unwrap_or_default()
            );
        }
        if had_question {
            result.message = Some("it waited for a person".into());
        }
        Ok((
            require_run(self.session, RunQuery { include_values: false, ..RunQuery::full(run) }).await?,
            result,
        ))
    }

    /// Returns the number of cancelled runs.
    pub async fn cancel_unfinished_runs(&self) -> Result<usize> {
        Ok(self.session.acquire_leader().await?.cancel_batch(&self.batch).await?.applied_count)
    }
}
