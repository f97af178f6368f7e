//! Reading and waiting for run results. A submitter's permissions suffice, and no leader is needed.

use std::time::Duration;

use async_nats::{StatusCode, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use hopwise_protocol::{StreamKind, SubjectToken, views::RunResult, wire::Blob};
use serde::Deserialize;
use tokio::time::timeout;

use super::{client::Client, json::decode_json};
use crate::{Error, Result};

/// Short, because a result published just before the subscription may not be stored yet.
const MIN_RESULT_POLL_INTERVAL: Duration = Duration::from_millis(40);

/// A subscription misses messages published during a reconnect, so the stream is polled as well.
const MAX_RESULT_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Notifies a poller that a result of one run was published.
pub struct ResultSubscription(Subscriber);

impl ResultSubscription {
    /// Returns when a result is published, or after `max_wait`.
    pub async fn wait_for_publication(&mut self, max_wait: Duration) {
        let _ = timeout(max_wait, self.0.next()).await;
    }
}

impl Client {
    /// The latest stored result of `run`. Passing `workflow` avoids a wildcard search on the server.
    pub async fn get_result(
        &self,
        workflow: Option<&SubjectToken>,
        run: &SubjectToken,
    ) -> Result<Option<RunResult>> {
        let result = self.get_last_result(workflow, run).await?;
        // The last result with this id may be the rejection of another workflow's submission.
        match result.as_ref().and_then(|result| result.existing_workflow.as_ref()) {
            Some(existing) if workflow.is_none() => self.get_last_result(Some(existing), run).await,
            _ => Ok(result),
        }
    }

    async fn get_last_result(
        &self,
        workflow: Option<&SubjectToken>,
        run: &SubjectToken,
    ) -> Result<Option<RunResult>> {
        let namespace = self.connection.namespace();
        // A direct get's subject includes the message's subject, so permissions can limit it to results.
        let subject = namespace.format_result_subject(workflow, Some(run));
        let api_subject =
            format!("$JS.API.DIRECT.GET.{}.{subject}", namespace.format_stream_name(StreamKind::Results));
        let reply = self.connection.send_request(api_subject, Bytes::new()).await?;
        match reply.status {
            None => self.decode_result(&reply.payload).await.map(Some),
            Some(StatusCode::NOT_FOUND) => Ok(None),
            Some(status) => {
                Err(Error::unavailable(format!("{status} {}", reply.description.unwrap_or_default())))
            }
        }
    }

    /// Waits for a result of `run` whose revision is at least `min_revision`.
    pub async fn wait_for_result(
        &self,
        workflow: Option<&SubjectToken>,
        run: &SubjectToken,
        min_revision: u32,
    ) -> Result<RunResult> {
        let mut messages =
            self.subscribe(self.connection.namespace().format_result_subject(workflow, Some(run))).await?;
        let mut result = self.get_result(workflow, run).await;
        let mut interval = MIN_RESULT_POLL_INTERVAL;
        loop {
            match result {
                Ok(Some(result)) if workflow.is_none() && result.existing_workflow.is_some() => {}
                Ok(Some(result)) if result.revision >= min_revision => return Ok(result),
                Err(error) if !error.is_transient() => return Err(error),
                _ => {}
            }
            result = match timeout(interval, messages.next()).await {
                // Another client of the same role can have a reply sent to this subject.
                Ok(Some(message)) if !is_result_of(&message.payload, run) => Ok(None),
                Ok(Some(message)) => self.decode_result(&message.payload).await.map(Some),
                Ok(None) => return Err(Error::unavailable("the connection is closed")),
                Err(_) => self.get_result(workflow, run).await,
            };
            interval = MAX_RESULT_POLL_INTERVAL.min(interval * 5);
        }
    }

    pub async fn subscribe_to_results(&self, run: &SubjectToken) -> Result<ResultSubscription> {
        self.subscribe(self.connection.namespace().format_result_subject(None, Some(run)))
            .await
            .map(ResultSubscription)
    }

    /// Decodes a message from a result subject, and fetches the blob if the result is stored in one.
    async fn decode_result(&self, payload: &[u8]) -> Result<RunResult> {
        let result: RunResult = decode_json(payload)?;
        match result.payload_reference {
            Some(blob) => {
                decode_json(&self.connection.get_blob(&Blob { name: blob.name, size: blob.size }).await?)
            }
            None => Ok(result),
        }
    }
}

fn is_result_of(payload: &[u8], run: &SubjectToken) -> bool {
    #[derive(Deserialize)]
    struct ResultHeader {
        run: SubjectToken,
    }
    decode_json::<ResultHeader>(payload).is_ok_and(|header| header.run == *run)
}
