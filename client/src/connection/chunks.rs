//! The content-addressed chunks of the blob bucket. Each is one LZ4 block, on a subject that names the hash
//! of its uncompressed content.
//!
//! A sweep may delete a chunk that a writer is about to reuse. The *sweep marker* prevents that without a
//! lock or a clock. A sweep stores the marker, reads the manifests, and then deletes only unreferenced
//! chunks below the marker's sequence. A writer stores its manifest, reads the marker, and makes sure that
//! each of its chunks has a copy above it. So the sweep sees the manifest, or the writer sees the marker.

use async_nats::{
    HeaderMap, header,
    jetstream::{publish::PublishAck, response::Response},
};
use bytes::Bytes;
use hopwise_protocol::StreamKind;

use super::{
    NatsConnection,
    messages::{build_compare_and_set_headers, parse_publish_reply},
};
use crate::{Error, Result};

pub(super) const MAX_CHUNK_BYTES: usize = 256 << 10;

pub type ChunkHash = blake3::Hash;

/// Returns the chunk's content, or `None` if it does not have the expected `hash`.
pub fn decode_chunk(hash: &ChunkHash, payload: &[u8]) -> Option<Vec<u8>> {
    let mut content = vec![0; MAX_CHUNK_BYTES];
    let size_bytes = lz4_flex::block::decompress_into(payload, &mut content).ok()?;
    content.truncate(size_bytes);
    (blake3::hash(&content) == *hash).then_some(content)
}

impl NatsConnection {
    /// The subject of an ordinary object's data has one token after `C`, so it cannot collide with this.
    pub(super) fn format_chunk_subject(&self, hash: impl std::fmt::Display) -> String {
        format!("$O.{}.C.blake3.{hash}", self.namespace().format_store_name(StreamKind::Blobs))
    }

    fn format_sweep_marker_subject(&self) -> String {
        format!("$O.{}.C.sweep.marker", self.namespace().format_store_name(StreamKind::Blobs))
    }

    /// Stores the first sweep marker, from which on writers store blobs as chunks. An orchestrator of format
    /// 1 cannot read those, so the journal must already have an entry at which it exits.
    pub async fn enable_chunks(&self) -> Result<()> {
        if self.get_sweep_marker().await?.is_none() {
            self.store_sweep_marker().await?;
        }
        Ok(())
    }

    /// The sequence of the sweep marker, or `None` if chunks are not enabled.
    pub async fn get_sweep_marker(&self) -> Result<Option<u64>> {
        let marker = self.get_last_message(StreamKind::Blobs, &self.format_sweep_marker_subject()).await?;
        Ok(marker.map(|marker| marker.sequence))
    }

    pub(super) async fn store_sweep_marker(&self) -> Result<u64> {
        let mut headers = HeaderMap::new();
        headers.insert(header::NATS_ROLLUP, "sub");
        self.store_message(&self.format_sweep_marker_subject(), Some(headers), Bytes::new()).await
    }

    /// Stores `content`, unless the bucket has a copy of it above `marker_sequence`. Returns its stored size.
    pub(super) async fn store_chunk(
        &self,
        hash: ChunkHash,
        content: Vec<u8>,
        marker_sequence: u64,
    ) -> Result<u64> {
        let subject = self.format_chunk_subject(hash);
        let payload = Bytes::from(lz4_flex::block::compress(&content));
        let headers = Some(build_compare_and_set_headers(0));
        let reply = self.send_publish_request(&subject, headers, payload.clone()).await?;
        let stored_bytes = payload.len() as u64;
        match parse_publish_reply(&reply) {
            Err(Error::Conflict) if parse_conflicting_sequence(&reply) > Some(marker_sequence) => {}
            Err(Error::Conflict) => _ = self.store_message(&subject, None, payload).await?,
            result => _ = result?,
        }
        Ok(stored_bytes)
    }

    /// Returns `None` if the chunk is missing or corrupted.
    pub(super) async fn get_chunk(&self, hash: ChunkHash) -> Result<Option<Vec<u8>>> {
        let message = self.get_last_message(StreamKind::Blobs, &self.format_chunk_subject(hash)).await?;
        Ok(message.and_then(|message| decode_chunk(&hash, &message.payload)))
    }
}

/// The sequence in a `wrong last sequence: N` error. A cluster omits it while another write is in flight.
fn parse_conflicting_sequence(reply: &[u8]) -> Option<u64> {
    let Response::<PublishAck>::Err { error } = serde_json::from_slice(reply).ok()? else { return None };
    error.to_string().strip_prefix("wrong last sequence: ")?.split(' ').next()?.parse().ok()
}
