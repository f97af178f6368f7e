//! The outcome of a submission. JetStream's acknowledgement confirms only that it is stored.

use std::time::Duration;

use anyhow::Result;
use hopwise_protocol::{
    failure_reason::FailureReason,
    views::{Admission, AdmissionQuery, RunQuery, RunResult, Status},
};

use crate::session::Session;

/// Applies while the stored result is that of an earlier revision or of another submission.
const STALE_RESULT_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The submission is rejected because its id belongs to another run.
#[derive(Debug, thiserror::Error)]
#[error("{reason}: {message}", reason = FailureReason::IdConflict)]
pub struct IdConflict {
    pub message: String,
}

/// Returns an id conflict as the error [`IdConflict`].
pub async fn check_admission(session: &Session, query: &AdmissionQuery) -> Result<Admission> {
    match session.acquire_leader().await?.wait_for_admission(query).await? {
        Admission::IdConflict { message } => Err(IdConflict { message }.into()),
        admission => Ok(admission),
    }
}

/// Waits for the current result of this submission, and ignores that of another submission with the same
/// id. A submitter's permissions suffice.
pub async fn wait_for_submission_result(
    session: &Session,
    query: &AdmissionQuery,
    admission: Admission,
) -> Result<RunResult> {
    loop {
        let result = session.client.wait_for_result(Some(&query.workflow), &query.run, 1).await?;
        let is_rejected = result.status == Status::Rejected;
        let admission = match admission {
            Admission::Accepted if !is_rejected => Admission::Accepted,
            _ => check_admission(session, query).await?,
        };
        let is_other_submission = is_rejected && admission == Admission::Accepted;
        if !is_other_submission && !is_superseded(session, &result).await? {
            return Ok(result);
        }
        tokio::time::sleep(STALE_RESULT_POLL_INTERVAL).await;
    }
}

/// Whether a replay has reopened the run. False if the role may not query runs.
async fn is_superseded(session: &Session, result: &RunResult) -> Result<bool> {
    if result.dead_letter_count == 0 {
        return Ok(false);
    }
    let view = session.acquire_leader().await?.get_run(RunQuery::outline(result.run.clone(), 0)).await;
    Ok(view.ok().flatten().is_some_and(|view| view.summary.revision > result.revision))
}
