//! Group commit. The server calls fsync once per message, so all queued envelopes are stored in one message.

use std::sync::Arc;

use hopwise_protocol::{
    limits::MAX_ENTRY_BYTES,
    subjects::Author,
    wire::{Batch, Body, Envelope},
};
use prost::Message;
use tokio::sync::{mpsc, oneshot};

use super::{NatsConnection, blobs::OversizedEnvelope, retry_transient};
use crate::{Error, Result};

/// The size of each envelope's protobuf tag and length within a batch.
const ENVELOPE_FRAMING_BYTES: usize = 4;

type PendingWrite = (Envelope, oneshot::Sender<Result<u64>>);

/// Stores envelopes on one subject in order, each at least once. It retries transient errors. Any other error
/// stops it, and is reported by [`NatsConnection::wait_for_fatal_error`].
#[derive(Clone)]
pub struct BatchWriter {
    connection: NatsConnection,
    subject: Arc<str>,
    queue: mpsc::UnboundedSender<PendingWrite>,
}

/// The pending result of a write. Dropping it does not cancel the write.
pub struct WriteReceipt(oneshot::Receiver<Result<u64>>);

impl WriteReceipt {
    /// Returns the sequence of the message that holds the envelope.
    pub async fn wait_until_stored(self) -> Result<u64> {
        self.0.await.map_err(Error::unavailable)?
    }
}

impl BatchWriter {
    pub fn new(connection: NatsConnection, subject: String) -> Self {
        let (queue, pending_writes) = mpsc::unbounded_channel();
        let subject: Arc<str> = subject.into();
        tokio::spawn(commit_batches(connection.clone(), subject.clone(), pending_writes));
        Self { connection, subject, queue }
    }

    /// Queues an envelope of any size. An oversized one is first offloaded to a blob, which does not block
    /// other writes.
    pub async fn write_envelope(&self, mut envelope: Envelope) -> Result<WriteReceipt> {
        if !self.connection.fits_in_message(&envelope) {
            envelope = Box::pin(self.offload_envelope(envelope.into())).await?;
        }
        Ok(self.write_inline(envelope))
    }

    async fn offload_envelope(&self, envelope: OversizedEnvelope) -> Result<Envelope> {
        let (connection, subject) = (&self.connection, &*self.subject);
        let reference =
            retry_transient("store a large value", || connection.offload_envelope(subject, &envelope))
                .await?;
        drop(envelope);
        // The journal is applied in order, so every later entry would wait while the leader loads the blob.
        // If the request fails, the leader loads it then.
        if connection.namespace().parse_author(subject) != Author::Unknown {
            let _ = connection.send_request(connection.format_prefetch_subject(), reference.to_bytes()).await;
        }
        Ok(reference)
    }

    /// Waits until every previously queued envelope is stored.
    pub async fn flush(&self) -> Result<()> {
        // An envelope without a body acts as a barrier, and is omitted from its batch.
        self.write_inline(Envelope::default()).wait_until_stored().await.map(drop)
    }

    /// Queues an envelope that is known to fit in one message.
    pub fn write_inline(&self, envelope: Envelope) -> WriteReceipt {
        let (result_sender, receipt) = oneshot::channel();
        // The send fails only during runtime shutdown, and the receipt then returns an error.
        let _ = self.queue.send((envelope, result_sender));
        WriteReceipt(receipt)
    }
}

async fn commit_batches(
    connection: NatsConnection,
    subject: Arc<str>,
    mut pending_writes: mpsc::UnboundedReceiver<PendingWrite>,
) {
    let mut next_write = None;
    let mut result = Ok(0);
    loop {
        if next_write.is_none() {
            next_write = pending_writes.recv().await;
        }
        let Some((first, receipt)) = next_write.take() else { return };
        let mut remaining_bytes = connection.get_max_message_bytes().saturating_sub(first.encoded_len());
        let mut blob_bytes = first.get_blob_size();
        let (mut envelopes, mut receipts) = (vec![first], vec![receipt]);
        while let Ok((envelope, receipt)) = pending_writes.try_recv() {
            blob_bytes += envelope.get_blob_size();
            let bytes_after = remaining_bytes.checked_sub(envelope.encoded_len() + ENVELOPE_FRAMING_BYTES);
            let Some(bytes_after) = bytes_after.filter(|_| blob_bytes <= MAX_ENTRY_BYTES) else {
                next_write = Some((envelope, receipt));
                break;
            };
            remaining_bytes = bytes_after;
            envelopes.push(envelope);
            receipts.push(receipt);
        }
        envelopes.retain(|envelope| envelope.body.is_some());
        // After a permanent error nothing more is stored, so that the stored envelopes remain a prefix of the
        // queue.
        if !envelopes.is_empty() && result.is_ok() {
            let payload = Envelope::new("", Body::Batch(Batch { envelopes })).to_bytes();
            result = retry_transient("store a batch", || {
                connection.store_message(&subject, None, payload.clone())
            })
            .await;
            if let Err(error) = &result {
                connection.report_fatal_error(error.clone());
            }
        }
        for receipt in receipts {
            let _ = receipt.send(result.clone());
        }
    }
}
