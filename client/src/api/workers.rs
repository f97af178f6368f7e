//! Queues and worker discovery.

use std::{collections::BTreeSet, time::Duration};

use async_nats::{PublishError, StatusCode};
use bytes::Bytes;
use futures_util::StreamExt;
use hopwise_protocol::{
    SubjectToken,
    views::{Query, QueueView, WorkerView},
};
use tokio::time::timeout;

use super::{client::Client, json::decode_json};
use crate::Result;

/// The timeout for the next reply while an expected reply is missing.
const EXPECTED_REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// The number of workers is unknown, so discovery ends when no further reply arrives within this timeout.
const ADDITIONAL_REPLY_TIMEOUT: Duration = Duration::from_millis(150);

impl Client {
    pub async fn list_queues(&self) -> Result<Vec<QueueView>> {
        self.send_query(Query::Queues).await
    }

    pub async fn list_workers(&self) -> Result<Vec<WorkerView>> {
        self.discover_workers(BTreeSet::new()).await
    }

    /// Every worker that replies, sorted by id. Uses the longer timeout until one worker has replied and
    /// each of `expected_queues` has a worker that is not draining.
    pub async fn discover_workers(
        &self,
        mut expected_queues: BTreeSet<&SubjectToken>,
    ) -> Result<Vec<WorkerView>> {
        // Of an operator's inboxes, workers may publish only to those that end in `.workers`.
        let inbox = format!("{}.workers", self.connection.client().new_inbox());
        let mut replies = self.subscribe(inbox.clone()).await?;
        let discovery = async {
            let subject = self.connection.namespace().format_worker_discovery_subject();
            self.connection.client().publish_with_reply(subject, inbox, Bytes::new()).await?;
            let mut workers: Vec<WorkerView> = Vec::new();
            let mut reply_timeout = EXPECTED_REPLY_TIMEOUT;
            while let Ok(Some(reply)) = timeout(reply_timeout, replies.next()).await
                && reply.status != Some(StatusCode::NO_RESPONDERS)
            {
                let Ok(worker) = decode_json::<WorkerView>(&reply.payload) else { continue };
                expected_queues.retain(|queue| worker.is_draining || !worker.queues.contains(queue));
                if expected_queues.is_empty() {
                    reply_timeout = ADDITIONAL_REPLY_TIMEOUT;
                }
                workers.push(worker);
            }
            workers.sort_by(|left, right| left.id.cmp(&right.id));
            Ok::<_, PublishError>(workers)
        };
        self.connection.call_api(discovery).await
    }
}
