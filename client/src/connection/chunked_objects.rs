//! Reads and writes an object as a manifest of shared chunks.

use std::{
    collections::{HashMap, HashSet},
    io::Read,
    ops::Range,
};

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, FuturesUnordered},
};
use hopwise_protocol::{StreamKind, limits::MAX_ENTRY_BYTES};
use tokio::task::coop::consume_budget;

use super::{NatsConnection, blob_content::BlobContent, chunks::MAX_CHUNK_BYTES, manifest::Manifest};
use crate::{Error, Result, run_blocking};

/// Bounds how long another message waits behind a transfer, on the connection and in the server.
const MAX_CHUNKS_IN_FLIGHT: usize = 4;

impl NatsConnection {
    /// Returns the object's size, or `None` if nothing was stored: chunks are not enabled, or the manifest or
    /// a chunk would exceed the server's `max_payload`.
    pub(super) async fn put_chunked_object(
        &self,
        kind: StreamKind,
        name: &str,
        content: &BlobContent,
    ) -> Result<Option<u64>> {
        // A read returns a chunk or a manifest as base64.
        if self.get_max_message_bytes() < 2 * MAX_CHUNK_BYTES {
            return Ok(None);
        }
        let Some(marker_sequence) = self.get_sweep_marker().await? else { return Ok(None) };
        let reader = content.open_reader();
        let (manifest, chunk_sizes) = run_blocking(move || Manifest::split_content(reader)).await?;
        let bucket = self.namespace().format_store_name(kind);
        if manifest.encode_object_info(&bucket, name, u64::MAX).len() > self.get_max_message_bytes() / 4 * 3 {
            return Ok(None);
        }
        let stored_bytes = self.store_chunks(content, &manifest, &chunk_sizes, marker_sequence).await?;
        let metadata = manifest.encode_object_info(&bucket, name, stored_bytes);
        self.store_message(&self.format_metadata_subject(kind, name), None, metadata.into()).await?;
        // A sweep that began before the manifest was stored may be deleting these chunks. A later one sees it.
        if let Some(latest_sequence) = self.get_sweep_marker().await?
            && latest_sequence != marker_sequence
        {
            self.store_chunks(content, &manifest, &chunk_sizes, latest_sequence).await?;
        }
        Ok(Some(manifest.size_bytes))
    }

    /// Returns the stored size of the distinct chunks.
    async fn store_chunks(
        &self,
        content: &BlobContent,
        manifest: &Manifest,
        chunk_sizes: &[usize],
        marker_sequence: u64,
    ) -> Result<u64> {
        let (mut reader, mut seen_hashes) = (content.open_reader(), HashSet::new());
        let (mut uploads, mut stored_bytes) = (FuturesUnordered::new(), 0);
        for (&hash, &size_bytes) in manifest.hashes.iter().zip(chunk_sizes) {
            let mut chunk = vec![0; size_bytes];
            reader.read_exact(&mut chunk).map_err(Error::malformed)?;
            if seen_hashes.insert(hash) {
                uploads.push(self.store_chunk(hash, chunk, marker_sequence));
            }
            if uploads.len() >= MAX_CHUNKS_IN_FLIGHT {
                stored_bytes += uploads.try_next().await?.unwrap_or(0);
            }
            consume_budget().await;
        }
        while let Some(size_bytes) = uploads.try_next().await? {
            stored_bytes += size_bytes;
        }
        Ok(stored_bytes)
    }

    /// Returns `None` if a chunk is missing or corrupted, or if the chunks do not add up to the size.
    pub(super) async fn get_chunked_object(&self, manifest: &Manifest) -> Result<Option<Bytes>> {
        let mut seen_hashes = HashSet::new();
        let mut distinct_hashes = manifest.hashes.clone();
        distinct_hashes.retain(|hash| seen_hashes.insert(*hash));
        let mut chunks =
            stream::iter(distinct_hashes).map(|hash| self.get_chunk(hash)).buffered(MAX_CHUNKS_IN_FLIGHT);
        let mut bytes = Vec::with_capacity(manifest.size_bytes.min(4 * MAX_ENTRY_BYTES) as usize);
        let mut ranges = HashMap::<_, Range<usize>>::new();
        for hash in &manifest.hashes {
            if let Some(range) = ranges.get(hash) {
                bytes.extend_from_within(range.clone());
            } else {
                let Some(chunk) = chunks.try_next().await?.flatten() else { return Ok(None) };
                ranges.insert(hash, bytes.len()..bytes.len() + chunk.len());
                bytes.extend_from_slice(&chunk);
            }
            if bytes.len() as u64 > manifest.size_bytes {
                break;
            }
            consume_budget().await;
        }
        Ok((bytes.len() as u64 == manifest.size_bytes).then(|| bytes.into()))
    }
}
