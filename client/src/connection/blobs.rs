//! Oversized values, which are stored in the object store and sent by reference.
//!
//! A blob is a manifest of shared chunks, so a value is stored once however many blobs contain it. A blob
//! that a worker or another service reads is an ordinary object, which any NATS client can fetch.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use hopwise_protocol::{
    StreamKind,
    limits::MAX_ENTRY_BYTES,
    wire::{Blob, Body, CURRENT_FORMAT, Envelope},
};
use prost::Message;

use super::{BlobName, NatsConnection, blob_content::BlobContent, manifest::Manifest};
use crate::{ByteBudget, Error, Result, run_blocking};

/// Reserved in each message for its headers and a batch's framing.
const MESSAGE_OVERHEAD_BYTES: usize = 8 << 10;

/// Bounds the encoded copies of the envelopes that this process is uploading.
static UPLOAD_BUDGET: LazyLock<ByteBudget> = LazyLock::new(ByteBudget::default);

/// An envelope that is too large for one message.
pub(super) struct OversizedEnvelope {
    /// Without the body.
    header: Envelope,
    envelope: Arc<Envelope>,
}

impl From<Envelope> for OversizedEnvelope {
    fn from(mut header: Envelope) -> Self {
        let body = header.body.take();
        Self { envelope: Arc::new(Envelope { body, ..header.clone() }), header }
    }
}

impl NatsConnection {
    /// The maximum payload of one message: the server's `max_payload`, at most 1 MiB, minus
    /// `MESSAGE_OVERHEAD_BYTES`.
    pub fn get_max_message_bytes(&self) -> usize {
        self.client().max_payload().min(1 << 20).saturating_sub(MESSAGE_OVERHEAD_BYTES).max(1 << 10)
    }

    /// Stores `bytes` as an ordinary object, for a message on `subject` to refer to. Each call generates a
    /// new name, because overwriting an object is not atomic.
    pub async fn put_blob(&self, subject: &str, run: &str, bytes: Bytes) -> Result<Blob> {
        let blob = Blob { name: BlobName::new(subject, run).to_string(), size: bytes.len() as u64 };
        let name = blob.name.clone();
        self.run_transfer(|connection| async move {
            connection.put_object(StreamKind::Blobs, &name, &bytes).await
        })
        .await?;
        Ok(blob)
    }

    pub async fn get_blob(&self, blob: &Blob) -> Result<Bytes> {
        let bytes = self.get_object(StreamKind::Blobs, &blob.name, blob.size).await?;
        bytes.ok_or_else(|| {
            Error::malformed(format!("it refers to the blob {:?}, which is missing or incomplete", blob.name))
        })
    }

    /// Returns `envelope` if it fits in one message, and otherwise a reference to a blob that holds it.
    pub async fn offload_if_oversized(&self, subject: &str, envelope: Envelope) -> Result<Envelope> {
        if self.fits_in_message(&envelope) {
            return Ok(envelope);
        }
        Box::pin(self.offload_envelope(subject, &envelope.into())).await
    }

    pub(super) async fn offload_envelope(
        &self,
        subject: &str,
        oversized: &OversizedEnvelope,
    ) -> Result<Envelope> {
        let name = BlobName::new(subject, &oversized.header.run_id);
        // A worker of format 1, or one written in another language, reads only ordinary objects.
        let allows_chunks = !matches!(&*name.kind, "task" | "turns");
        let (name, envelope) = (name.to_string(), oversized.envelope.clone());
        let (size, is_chunked) =
            self.put_envelope(StreamKind::Blobs, name.clone(), envelope, allows_chunks).await?;
        let format = if is_chunked { CURRENT_FORMAT } else { oversized.header.format };
        Ok(Envelope { format, body: Some(Body::Blob(Blob { name, size })), ..oversized.header.clone() })
    }

    /// Stores a part of a snapshot, and also returns its compressed size. An oversized document shares its
    /// chunks with the blobs.
    pub async fn put_snapshot_object(&self, name: String, envelope: Envelope) -> Result<(Blob, usize)> {
        let allows_chunks =
            matches!(envelope.body, Some(Body::Document(_))) && !self.fits_in_message(&envelope);
        let compressed_bytes = envelope.encoded_len();
        let (size, _) =
            self.put_envelope(StreamKind::Snapshots, name.clone(), envelope.into(), allows_chunks).await?;
        Ok((Blob { name, size }, compressed_bytes))
    }

    /// Returns the object's size, and whether it is stored as chunks.
    async fn put_envelope(
        &self,
        kind: StreamKind,
        name: String,
        envelope: Arc<Envelope>,
        allows_chunks: bool,
    ) -> Result<(u64, bool)> {
        self.run_transfer(move |connection| async move {
            let _reservation = UPLOAD_BUDGET.reserve_bytes(envelope.encoded_len()).await;
            if allows_chunks {
                let envelope = envelope.clone();
                let content = run_blocking(move || BlobContent::from_envelope(&envelope)).await?;
                if let Some(size) = connection.put_chunked_object(kind, &name, &content).await? {
                    return Ok((size, true));
                }
            }
            let bytes = run_blocking(move || envelope.to_bytes()).await;
            connection.put_object(kind, &name, &bytes).await?;
            Ok((bytes.len() as u64, false))
        })
        .await
    }

    /// Replaces the ordinary object `name` with a manifest of the same content.
    pub async fn deduplicate_blob(&self, name: &str) -> Result<()> {
        let kind = StreamKind::Blobs;
        let Some(object) = self.get_stored_object(kind, name).await? else { return Ok(()) };
        let Some(info) = object.info.as_ref().filter(|info| Manifest::from_object_info(info).is_none())
        else {
            return Ok(());
        };
        let _reservation = UPLOAD_BUDGET.reserve_bytes(info.size).await;
        let bytes = match self.get_object(kind, name, MAX_ENTRY_BYTES).await {
            Ok(Some(bytes)) => bytes,
            Ok(None) | Err(Error::Decode(_)) => return Ok(()),
            Err(error) => return Err(error),
        };
        if self.put_chunked_object(kind, name, &bytes.into()).await?.is_some() {
            self.delete_stored_object(kind, object).await?;
        }
        Ok(())
    }

    pub fn fits_in_message(&self, envelope: &Envelope) -> bool {
        envelope.encoded_len() <= self.get_max_message_bytes()
    }

    /// Loads the envelope that a blob reference points to. Any other envelope is returned unchanged.
    pub async fn resolve_blob(&self, envelope: Envelope) -> Result<Envelope> {
        let Some(Body::Blob(blob)) = &envelope.body else { return Ok(envelope) };
        let bytes = Box::pin(self.get_blob(blob)).await?;
        Ok(run_blocking(move || Envelope::from_bytes(bytes)).await?)
    }

    /// Carries a blob reference that is about to be journalled. The leader loads the blob, and then replies.
    /// No stream stores this subject, which every role that can store a blob may publish to.
    pub fn format_prefetch_subject(&self) -> String {
        format!("$O.{}.PREFETCH", self.namespace().format_store_name(StreamKind::Blobs))
    }
}
