//! Deletes the chunks that no manifest lists.

use std::collections::HashSet;

use futures_util::TryStreamExt;
use hopwise_protocol::StreamKind;

use super::{NatsConnection, chunks::ChunkHash, manifest::Manifest};
use crate::{Error, Result, clock::to_unix_millis};

/// The buckets that may hold manifests.
const BUCKETS: [StreamKind; 2] = [StreamKind::Blobs, StreamKind::Snapshots];

/// The chunks that the manifests list, as far as they have been read.
#[derive(Default)]
struct References {
    /// A collision of these prefixes only retains an unreferenced chunk.
    hash_prefixes: HashSet<[u8; 8]>,
    /// By index in `BUCKETS`.
    last_sequences: [u64; BUCKETS.len()],
}

impl References {
    fn contains_chunk(&self, hash: &ChunkHash) -> bool {
        self.hash_prefixes.contains(&get_hash_prefix(hash))
    }

    async fn read_new_manifests(&mut self, connection: &NatsConnection) -> Result<()> {
        for (kind, last_sequence) in BUCKETS.into_iter().zip(&mut self.last_sequences) {
            while let Some(object) = connection.get_next_object(kind, *last_sequence + 1).await? {
                *last_sequence = object.sequence;
                if let Some(manifest) = object.info.as_ref().and_then(Manifest::from_object_info) {
                    self.hash_prefixes.extend(manifest.hashes.iter().map(get_hash_prefix));
                }
            }
        }
        Ok(())
    }
}

fn get_hash_prefix(hash: &ChunkHash) -> [u8; 8] {
    *hash.as_bytes().first_chunk().expect("a hash has 32 bytes")
}

/// The chunks that a sweep has found unreferenced, and has announced with a sweep marker.
pub struct ChunkSweep {
    connection: NatsConnection,
    sequences: Vec<u64>,
}

impl ChunkSweep {
    /// Safe after any delay, and concurrently with writers and other sweeps.
    pub async fn delete_chunks(self) -> Result<()> {
        for sequence in self.sequences {
            self.connection.delete_message(StreamKind::Blobs, sequence).await?;
        }
        Ok(())
    }
}

impl NatsConnection {
    /// Finds the unreferenced chunks that were stored before `time`, and the older copies of any chunk. A
    /// newer unreferenced chunk may belong to an upload in progress, which would have to store it again.
    pub async fn prepare_chunk_sweep(&self, time: u64) -> Result<ChunkSweep> {
        let mut references = References::default();
        references.read_new_manifests(self).await?;
        let (mut sequences, mut unreferenced_chunks) = (Vec::new(), Vec::new());
        for hash in self.list_sweep_candidates(&references).await? {
            let subject = self.format_chunk_subject(hash);
            let Some(mut copy) = self.get_next_message(StreamKind::Blobs, &subject, 1).await? else {
                continue;
            };
            while let Some(newer) =
                self.get_next_message(StreamKind::Blobs, &subject, copy.sequence + 1).await?
            {
                sequences.push(std::mem::replace(&mut copy, newer).sequence);
            }
            if !references.contains_chunk(&hash) && to_unix_millis(copy.time) < time {
                unreferenced_chunks.push((hash, copy.sequence));
            }
        }
        if !unreferenced_chunks.is_empty() {
            self.store_sweep_marker().await?;
            references.read_new_manifests(self).await?;
            unreferenced_chunks.retain(|(hash, _)| !references.contains_chunk(hash));
            sequences.extend(unreferenced_chunks.iter().map(|(_, sequence)| sequence));
        }
        Ok(ChunkSweep { connection: self.clone(), sequences })
    }

    /// The chunks that are unreferenced or have several copies.
    async fn list_sweep_candidates(&self, references: &References) -> Result<Vec<ChunkHash>> {
        let stream = self.get_stream(StreamKind::Blobs).await?;
        let mut subjects = self.call_api(stream.info_with_subjects(self.format_chunk_subject("*"))).await?;
        let mut hashes = Vec::new();
        while let Some((subject, copy_count)) = subjects.try_next().await.map_err(Error::unavailable)? {
            let hash = subject.rsplit('.').next().and_then(|token| token.parse().ok());
            hashes.extend(hash.filter(|hash| copy_count > 1 || !references.contains_chunk(hash)));
        }
        Ok(hashes)
    }
}
