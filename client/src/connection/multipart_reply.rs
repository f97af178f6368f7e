//! Requests whose reply may be larger than one message.

use std::time::Duration;

use async_nats::{HeaderMap, StatusCode, Subject};
use bytes::Bytes;
use futures_util::StreamExt;

use super::NatsConnection;
use crate::{Error, Result};

/// Present on every part of a reply except the last.
const MORE_PARTS_HEADER: &str = "Hopwise-More";

/// The timeout for each part. It allows for loading the largest run's record and building its view.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

impl NatsConnection {
    /// Sends `request` to the leader and concatenates the parts of its reply.
    pub async fn query_leader(&self, subject: String, request: Bytes) -> Result<Vec<u8>> {
        let build_no_orchestrator_error = || Error::NoOrchestrator(self.namespace().to_string());
        let inbox = self.client().new_inbox();
        let exchange = async {
            let mut parts = self.client().subscribe(inbox.clone()).await.map_err(Error::unavailable)?;
            self.client()
                .publish_with_reply(subject.clone(), inbox, request)
                .await
                .map_err(Error::unavailable)?;
            let mut reply = Vec::new();
            loop {
                let part = tokio::time::timeout(REPLY_TIMEOUT, parts.next()).await.ok().flatten();
                let part = part
                    .filter(|part| part.status != Some(StatusCode::NO_RESPONDERS))
                    .ok_or_else(build_no_orchestrator_error)?;
                reply.extend_from_slice(&part.payload);
                if part.headers.is_none_or(|headers| headers.get(MORE_PARTS_HEADER).is_none()) {
                    return Ok(reply);
                }
            }
        };
        self.guard_call(&subject, exchange).await?
    }

    pub async fn send_reply(&self, reply_subject: Subject, mut reply: Bytes) -> Result<()> {
        while reply.len() > self.get_max_message_bytes() {
            let mut headers = HeaderMap::new();
            headers.insert(MORE_PARTS_HEADER, "1");
            let part = reply.split_to(self.get_max_message_bytes());
            self.call_api(self.client().publish_with_headers(reply_subject.clone(), headers, part)).await?;
        }
        self.call_api(self.client().publish(reply_subject, reply)).await
    }
}
