//! Reads the server's clock.

use std::time::Instant;

use bytes::Bytes;
use hopwise_protocol::{QueueName, StreamKind};
use jiff::Timestamp;
use serde::Deserialize;

use super::NatsConnection;
use crate::{Error, Result, clock};

/// Stream and consumer info carry the time of the server that leads them.
#[derive(Deserialize)]
struct InfoResponse {
    #[serde(rename = "ts")]
    timestamp: Timestamp,
}

impl NatsConnection {
    /// Synchronizes [`crate::get_unix_time`] with the server's clock. A worker passes one of its queues,
    /// because its role may only query that consumer. An orchestrator passes `None` to use the journal
    /// stream's clock.
    pub async fn synchronize_clock(&self, queue: Option<&QueueName>) -> Result<()> {
        let subject = match queue {
            Some(queue) => {
                format!(
                    "$JS.API.CONSUMER.INFO.{}.{queue}",
                    self.namespace().format_stream_name(StreamKind::Tasks)
                )
            }
            None => {
                format!("$JS.API.STREAM.INFO.{}", self.namespace().format_stream_name(StreamKind::Journal))
            }
        };
        let sent_at = Instant::now();
        let reply = self.send_request(subject, Bytes::new()).await?;
        let InfoResponse { timestamp } =
            serde_json::from_slice(&reply.payload).map_err(Error::unavailable)?;
        clock::record_server_time(timestamp.as_duration().unsigned_abs(), sent_at);
        Ok(())
    }
}
