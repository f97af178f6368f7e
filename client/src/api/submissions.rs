//! Submitting runs.

use std::time::Duration;

use async_nats::HeaderMap;
use hopwise_protocol::{
    SubjectToken,
    limits::VERDICT_TIMEOUT,
    views::{Admission, AdmissionQuery},
    wire::{Body, Envelope, PROTOBUF_CONTENT_TYPE, Submission},
};
use tokio::time::{sleep, timeout};

use super::client::Client;
use crate::{Error, Result};

const MIN_ADMISSION_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_ADMISSION_POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Client {
    /// Stores `submission` and returns the id of its run. Idempotent for one `message_id`.
    pub async fn submit_run(
        &self,
        workflow: &SubjectToken,
        message_id: &str,
        submission: Submission,
    ) -> Result<SubjectToken> {
        let run = SubjectToken::from_message_id(message_id);
        let subject = self.connection.namespace().format_submit_subject(workflow);
        let envelope =
            Envelope { run_id: run.to_string(), ..Envelope::new(message_id, Body::Submission(submission)) };
        let mut headers = HeaderMap::new();
        headers.insert("Content-Type", PROTOBUF_CONTENT_TYPE);
        let payload = self.connection.encode_envelope(&subject, envelope).await?;
        self.connection.store_message(&subject, Some(headers), payload).await?;
        Ok(run)
    }

    /// Waits until the leader has read the submission. Returns `Pending` if no leader replies, the role
    /// may not query, or the timeout expires: the submission is stored, so none of those is an error.
    pub async fn wait_for_admission(&self, query: &AdmissionQuery) -> Result<Admission> {
        let poll = async {
            let mut interval = MIN_ADMISSION_POLL_INTERVAL;
            loop {
                match self.send_request(self.connection.namespace().format_admission_subject(), query).await {
                    Ok(Admission::Pending) => {}
                    Err(Error::NoOrchestrator(_) | Error::PermissionDenied(_)) => {
                        return Ok(Admission::Pending);
                    }
                    Err(error) if error.is_transient() => {}
                    admission => return admission,
                }
                sleep(interval).await;
                interval = MAX_ADMISSION_POLL_INTERVAL.min(interval * 2);
            }
        };
        timeout(VERDICT_TIMEOUT, poll).await.unwrap_or(Ok(Admission::Pending))
    }
}
