//! Splits an object's content into chunks, and lists them in the object's metadata.

use std::io::Read;

use async_nats::jetstream::object_store::ObjectInfo;
use base64::{Engine, engine::general_purpose::STANDARD};
use fastcdc::v2020::StreamCDC;

use super::chunks::{ChunkHash, MAX_CHUNK_BYTES};
use crate::{Error, Result};

/// The chunks at the two ends of a value also hold the bytes around it, so they are not shared. Smaller
/// chunks waste less there, but each costs an fsync.
const AVERAGE_CHUNK_BYTES: usize = 64 << 10;
const MIN_CHUNK_BYTES: usize = 16 << 10;

const HASHES_KEY: &str = "hopwise_chunks";
const SIZE_KEY: &str = "hopwise_size";
const STORED_SIZE_KEY: &str = "hopwise_stored_size";

/// The storage that an object's data takes, including chunks that it shares with other objects.
pub fn get_stored_size(info: &ObjectInfo) -> u64 {
    info.metadata.get(STORED_SIZE_KEY).and_then(|size| size.parse().ok()).unwrap_or(info.size as u64)
}

pub struct Manifest {
    /// In the order of the content.
    pub(super) hashes: Vec<ChunkHash>,
    pub(super) size_bytes: u64,
}

impl Manifest {
    /// Also returns each chunk's size. Boundaries depend only on the nearby content, so a value has the same
    /// chunks at any offset of any message.
    pub(super) fn split_content(content: impl Read) -> Result<(Self, Vec<usize>)> {
        let (mut hashes, mut sizes) = (Vec::new(), Vec::new());
        for chunk in StreamCDC::new(content, MIN_CHUNK_BYTES, AVERAGE_CHUNK_BYTES, MAX_CHUNK_BYTES) {
            let chunk = chunk.map_err(Error::malformed)?;
            hashes.push(blake3::hash(&chunk.data));
            sizes.push(chunk.length);
        }
        Ok((Self { hashes, size_bytes: sizes.iter().sum::<usize>() as u64 }, sizes))
    }

    /// Returns `None` for an ordinary object, which has a `nuid` that names its data.
    pub fn from_object_info(info: &ObjectInfo) -> Option<Self> {
        let hashes = STANDARD.decode(info.metadata.get(HASHES_KEY).filter(|_| info.nuid.is_empty())?).ok()?;
        Some(Self {
            hashes: hashes.as_chunks().0.iter().copied().map(ChunkHash::from_bytes).collect(),
            size_bytes: info.metadata.get(SIZE_KEY)?.parse().ok()?,
        })
    }

    /// The JSON of an `ObjectInfo`, which other NATS clients list as an empty object.
    pub(super) fn encode_object_info(&self, bucket: &str, name: &str, stored_bytes: u64) -> String {
        let hashes: Vec<u8> = self.hashes.iter().flat_map(ChunkHash::as_bytes).copied().collect();
        let metadata = serde_json::json!({ HASHES_KEY: STANDARD.encode(hashes), SIZE_KEY: self.size_bytes.to_string(), STORED_SIZE_KEY: stored_bytes.to_string() });
        serde_json::json!({
            "name": name, "bucket": bucket, "nuid": "", "size": 0, "chunks": 0, "mtime": null, "metadata": metadata,
        })
        .to_string()
    }
}
