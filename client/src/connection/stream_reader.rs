//! Reads a stream in order, across server restarts and leader changes.

use std::time::Duration;

use async_nats::{
    Message,
    jetstream::consumer::{
        DeliverPolicy,
        push::{Ordered, OrderedConfig},
    },
};
use futures_util::StreamExt;
use hopwise_protocol::StreamKind;
use tokio::{sync::watch, time::timeout};

use super::{NatsConnection, invalid_headers::get_message_leniently, retry_transient};
use crate::{Error, Result, clock::to_unix_millis};

/// After this long without a message, the reader checks whether it is behind the stream. The heartbeats of
/// `async_nats` take ten seconds to detect a lost consumer.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct StoredMessage {
    pub sequence: u64,
    /// The server's timestamp, in milliseconds since the Unix epoch.
    pub time: u64,
    pub message: Message,
}

pub struct StreamReader {
    connection: NatsConnection,
    kind: StreamKind,
    last_sequence: u64,
    messages: Option<Ordered>,
    reconnects: watch::Receiver<u64>,
    /// Set when the subscription fails, which invalid headers in the next message can cause.
    must_check_headers: bool,
}

impl StreamReader {
    /// Starts reading after `last_sequence`.
    pub fn new(connection: NatsConnection, kind: StreamKind, last_sequence: u64) -> Self {
        Self {
            reconnects: connection.watch_reconnects(),
            connection,
            kind,
            last_sequence,
            messages: None,
            must_check_headers: false,
        }
    }

    /// Waits for the next message. Sequences skip the messages that were trimmed.
    pub async fn read_message(&mut self) -> Result<StoredMessage> {
        let mut was_behind = false;
        loop {
            if self.must_check_headers {
                let (connection, kind, start_sequence) =
                    (&self.connection, self.kind, self.last_sequence + 1);
                if let Some((stored, has_valid_headers)) = retry_transient("read a stream", || {
                    get_message_leniently(connection, kind, start_sequence)
                })
                .await?
                {
                    // A valid message is returned too. An invalid one after it can close the connection
                    // before any subscription delivers it, and the reader must still advance.
                    (self.last_sequence, self.must_check_headers) = (stored.sequence, !has_valid_headers);
                    return Ok(stored);
                }
                self.must_check_headers = false;
            }
            let messages = match &mut self.messages {
                Some(messages) => messages,
                None => {
                    // A reconnect before this point does not affect the new subscription.
                    self.reconnects.mark_unchanged();
                    let (connection, kind, start_sequence) =
                        (&self.connection, self.kind, self.last_sequence + 1);
                    self.messages.insert(
                        retry_transient("read a stream", || {
                            create_ordered_consumer(connection, kind, start_sequence)
                        })
                        .await?,
                    )
                }
            };
            let next = tokio::select! {
                biased;
                next = timeout(IDLE_TIMEOUT, messages.next()) => next,
                _ = self.reconnects.changed() => Ok(None),
            };
            match next {
                Ok(Some(Ok(message))) => {
                    let info = message.info().map_err(Error::malformed)?;
                    let (sequence, time) = (info.stream_sequence, to_unix_millis(info.published));
                    if sequence > self.last_sequence {
                        self.last_sequence = sequence;
                        return Ok(StoredMessage { sequence, time, message: message.message });
                    }
                }
                Ok(_) => (self.messages, self.must_check_headers) = (None, true),
                Err(_) => {
                    // Resubscribes only on the second consecutive check, because a new message may be in
                    // transit.
                    let is_behind = self.connection.get_stream_info(self.kind).await.is_ok_and(|info| {
                        info.state.messages > 0 && info.state.last_sequence > self.last_sequence
                    });
                    if is_behind && was_behind {
                        self.messages = None;
                    }
                    was_behind = is_behind;
                }
            }
        }
    }
}

async fn create_ordered_consumer(
    connection: &NatsConnection,
    kind: StreamKind,
    start_sequence: u64,
) -> Result<Ordered> {
    let config = OrderedConfig {
        deliver_subject: connection.client().new_inbox(),
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
        ..OrderedConfig::default()
    };
    let consumer = connection
        .call_api(
            connection
                .jetstream()
                .create_consumer_on_stream(config, connection.namespace().format_stream_name(kind)),
        )
        .await?;
    connection.call_api(consumer.messages()).await
}
