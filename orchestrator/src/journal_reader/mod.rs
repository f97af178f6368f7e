//! Reads the journal in order, and decodes each message into entries for the state machine.

mod decoder;
mod prefetch;

use decoder::MessageDecoder;
pub use decoder::resolve_envelope;
use hopwise_client::{Error, NatsConnection, Reservation, Result, StreamReader};
use hopwise_core::namespace::{Entry, NamespaceState};
use hopwise_protocol::StreamKind;
pub use prefetch::serve_prefetch_requests;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// Bounds memory use while the state machine is behind, since a message can be 1 MiB. The blobs that the
/// messages refer to are bounded in bytes.
const MAX_BUFFERED_MESSAGES: usize = 16;

pub struct JournalMessage {
    pub sequence: u64,
    pub time: u64,
    /// Includes the blobs that it refers to.
    pub size_bytes: usize,
    pub entries: Vec<Entry>,
}

/// A message, and the reservation for its blobs if it has any.
type BufferedMessage = (JournalMessage, Option<Reservation>);

pub struct JournalReader {
    messages: mpsc::Receiver<Result<BufferedMessage>>,
    _task: AbortOnDropHandle<()>,
}

impl JournalReader {
    /// Starts reading after the last message that `state` has applied.
    pub fn new(connection: NatsConnection, state: &NamespaceState) -> Self {
        let (sender, messages) = mpsc::channel(MAX_BUFFERED_MESSAGES);
        let mut reader = StreamReader::new(connection.clone(), StreamKind::Journal, state.journal_sequence);
        let mut decoder = MessageDecoder::new(connection.clone(), state.get_journal_format());
        let task = tokio::spawn(async move {
            while sender.send(read_and_decode(&connection, &mut reader, &mut decoder).await).await.is_ok() {}
        });
        Self { messages, _task: AbortOnDropHandle::new(task) }
    }

    pub async fn read_message(&mut self) -> Result<JournalMessage> {
        let buffered = self.messages.recv().await;
        Ok(buffered.ok_or_else(|| Error::unavailable("the journal reader has stopped"))??.0)
    }
}

async fn read_and_decode(
    connection: &NatsConnection,
    reader: &mut StreamReader,
    decoder: &mut MessageDecoder,
) -> Result<BufferedMessage> {
    loop {
        let (message, reservation) = decoder.decode_message(reader.read_message().await?).await?;
        // If a message was trimmed after its delivery, its blob may be deleted, although other replicas
        // decoded it. Skipping the message leaves a gap, which makes the replica load the snapshot.
        if !message.entries.iter().any(Entry::is_malformed)
            || connection.get_first_sequence(StreamKind::Journal).await? <= message.sequence
        {
            return Ok((message, reservation));
        }
    }
}
