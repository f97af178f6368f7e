//! Decodes a journal message, and loads the blobs that it refers to.

use std::collections::HashSet;

use hopwise_client::{
    ByteBudget, Error, NatsConnection, Result, StoredMessage, retry_transient, run_blocking,
};
use hopwise_core::{JournalFormat, namespace::Entry};
use hopwise_protocol::{
    DecodeError,
    limits::MAX_ENTRY_BYTES,
    subjects::Author,
    wire::{Body, Envelope, Event, event},
};

use super::{BufferedMessage, JournalMessage, prefetch::take_prefetched_envelope};

pub struct MessageDecoder {
    connection: NatsConnection,
    /// The state's format once it has applied every message decoded so far.
    format: JournalFormat,
    budget: ByteBudget,
}

impl MessageDecoder {
    pub fn new(connection: NatsConnection, format: JournalFormat) -> Self {
        Self { connection, format, budget: ByteBudget::default() }
    }

    pub async fn decode_message(
        &mut self,
        StoredMessage { sequence, time, message }: StoredMessage,
    ) -> Result<BufferedMessage> {
        let author = self.connection.namespace().parse_author(&message.subject);
        let mut decoded =
            JournalMessage { sequence, time, size_bytes: message.payload.len(), entries: Vec::new() };
        if let Author::Approver { question } = author {
            decoded.entries.push(Entry::from_answer_json(question, &message.payload));
            return Ok((decoded, None));
        }
        let mut envelopes = Envelope::from_bytes(message.payload.clone())
            .map_or_else(|error| vec![Err(error)], Envelope::unbatch);
        let blob_bytes = self.limit_blobs(&mut envelopes) as usize;
        let reservation =
            if blob_bytes > 0 { Some(self.budget.reserve_bytes(blob_bytes).await) } else { None };
        decoded.size_bytes += blob_bytes;
        decoded.entries.reserve(envelopes.len());
        for envelope in envelopes {
            let error = match self.build_entry(&author, envelope).await {
                // The copy of a blob in a dead letter would stay in memory until it is stored.
                Ok(Entry::Malformed { error, original }) if original.len() > message.payload.len() => {
                    decoded.entries.push(Entry::Malformed { error, original: message.payload.clone() });
                    continue;
                }
                Ok(entry) => {
                    if let Entry::Event { format, .. } = entry {
                        self.format.raise_to(format);
                    }
                    decoded.entries.push(entry);
                    continue;
                }
                Err(Error::Decode(DecodeError::Malformed(error))) => error,
                Err(error @ Error::Decode(DecodeError::NewerFormat(_))) if author != Author::Orchestrator => {
                    error.to_string()
                }
                // Skipping a newer orchestrator's event would make this replica's state diverge.
                Err(error) => return Err(error),
            };
            // One dead letter, which holds the whole message, covers all of its malformed envelopes.
            if !decoded.entries.iter().any(Entry::is_malformed) {
                let error = format!("on `{}`: {error}", message.subject);
                decoded.entries.push(Entry::Malformed { error, original: message.payload.clone() });
            }
        }
        Ok((decoded, reservation))
    }

    /// Removes repeated references, which have no effect, and replaces those beyond `MAX_ENTRY_BYTES` with
    /// errors. Returns the total size of the rest. The result depends only on the journal.
    fn limit_blobs(&self, envelopes: &mut Vec<Result<Envelope, DecodeError>>) -> u64 {
        let (mut names, mut total_bytes) = (HashSet::new(), 0);
        envelopes.retain_mut(|envelope| {
            let Ok(Envelope { body: Some(Body::Blob(blob)), .. }) = envelope else { return true };
            if !names.insert(blob.name.clone()) {
                return false;
            }
            let used_bytes = if self.format.limits_blobs_of_message() { total_bytes } else { 0 };
            if blob.size <= MAX_ENTRY_BYTES - used_bytes {
                total_bytes += blob.size;
            } else {
                *envelope = Err(DecodeError::malformed(format!(
                    "its blobs exceed the limit of {} MiB for one message; send each in a message of its own",
                    MAX_ENTRY_BYTES >> 20
                )));
            }
            true
        });
        total_bytes
    }

    async fn build_entry(&self, author: &Author, envelope: Result<Envelope, DecodeError>) -> Result<Entry> {
        let envelope = envelope?;
        let envelope = match &envelope.body {
            Some(Body::Blob(blob)) => match take_prefetched_envelope(blob) {
                Some(envelope) => envelope,
                None => resolve_envelope(&self.connection, envelope).await?,
            },
            // The run in it is compressed, and may be large.
            Some(Body::Event(Event { kind: Some(event::Kind::Restored(_)) })) => envelope,
            _ => return Ok(Entry::from_envelope(author, envelope)),
        };
        let author = author.clone();
        Ok(run_blocking(move || Entry::from_envelope(&author, envelope)).await)
    }
}

/// Loads the blob that `envelope` refers to, if any. Retries transient errors.
pub async fn resolve_envelope(connection: &NatsConnection, envelope: Envelope) -> Result<Envelope> {
    let Some(Body::Blob(blob)) = &envelope.body else { return Ok(envelope) };
    if blob.size > MAX_ENTRY_BYTES {
        return Err(Error::malformed(format!(
            "its blob is larger than the limit of {} MiB",
            MAX_ENTRY_BYTES >> 20
        )));
    }
    Box::pin(retry_transient("read a large value", || connection.resolve_blob(envelope.clone()))).await
}
