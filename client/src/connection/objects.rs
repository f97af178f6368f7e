//! Reads and writes the object store. A read terminates even if the stored object is invalid.

use async_nats::jetstream::{
    message::StreamMessage,
    object_store::{ObjectInfo, ObjectStore},
};
use base64::{Engine, engine::general_purpose::URL_SAFE};
use bytes::Bytes;
use hopwise_protocol::{StreamKind, SubjectToken};
use tokio::{io::AsyncReadExt, time::timeout};

use super::{NatsConnection, manifest::Manifest, nats_connection::REQUEST_TIMEOUT};
use crate::{Error, Result, clock::to_unix_millis};

/// A longer name would not fit in a subject.
const MAX_NAME_BYTES: usize = 2048;

/// An object's name as the last token of its metadata's subject.
pub fn encode_object_name(name: &str) -> String {
    URL_SAFE.encode(name)
}

pub fn decode_object_name(token: &str) -> Option<String> {
    String::from_utf8(URL_SAFE.decode(token).ok()?).ok()
}

/// An object's metadata message.
pub(super) struct StoredObject {
    pub sequence: u64,
    pub time: u64,
    /// `None` if the message is malformed.
    pub info: Option<ObjectInfo>,
}

impl From<StreamMessage> for StoredObject {
    fn from(message: StreamMessage) -> Self {
        let info = serde_json::from_slice(&message.payload).ok();
        Self { sequence: message.sequence, time: to_unix_millis(message.time), info }
    }
}

impl NatsConnection {
    pub(super) fn format_metadata_subject(&self, kind: StreamKind, name: &str) -> String {
        format!("$O.{}.M.{}", self.namespace().format_store_name(kind), encode_object_name(name))
    }

    pub(super) async fn get_stored_object(
        &self,
        kind: StreamKind,
        name: &str,
    ) -> Result<Option<StoredObject>> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Ok(None);
        }
        Ok(self.get_last_message(kind, &self.format_metadata_subject(kind, name)).await?.map(Into::into))
    }

    /// The first object whose metadata is at or after `start_sequence`.
    pub(super) async fn get_next_object(
        &self,
        kind: StreamKind,
        start_sequence: u64,
    ) -> Result<Option<StoredObject>> {
        let filter = format!("$O.{}.M.>", self.namespace().format_store_name(kind));
        Ok(self.get_next_message(kind, &filter, start_sequence).await?.map(Into::into))
    }

    async fn open_bucket(&self, kind: StreamKind) -> Result<ObjectStore> {
        self.call_api(self.jetstream().get_object_store(self.namespace().format_store_name(kind))).await
    }

    pub async fn put_object(&self, kind: StreamKind, name: &str, mut bytes: &[u8]) -> Result<()> {
        let bucket = self.open_bucket(kind).await?;
        self.call_api(Box::pin(bucket.put(name, &mut bytes))).await.map(drop)
    }

    /// An object of at most `max_bytes`, or `None` if it is missing or incomplete.
    pub async fn get_object(&self, kind: StreamKind, name: &str, max_bytes: u64) -> Result<Option<Bytes>> {
        let name = name.to_owned();
        self.run_transfer(
            move |connection| async move { connection.read_object(kind, &name, max_bytes).await },
        )
        .await
    }

    async fn read_object(&self, kind: StreamKind, name: &str, max_bytes: u64) -> Result<Option<Bytes>> {
        let Some(info) = self.get_object_info(kind, name).await? else { return Ok(None) };
        let manifest = Manifest::from_object_info(&info);
        if manifest.as_ref().map_or(info.size as u64, |manifest| manifest.size_bytes) > max_bytes {
            return Err(Error::malformed(format!("the object {name:?} is larger than {max_bytes} bytes")));
        }
        if let Some(manifest) = manifest {
            return self.get_chunked_object(&manifest).await;
        }
        if info.nuid.parse::<SubjectToken>().is_err() {
            return Ok(None);
        }
        // Streaming may read a stale replica, so its failure does not prove that the object is corrupted. A
        // read from the stream's leader gives every orchestrator the same result.
        let bytes = match self.stream_chunks(kind, name, info.size).await {
            Ok(bytes) if bytes.len() == info.size => bytes,
            _ => self.get_chunks_from_leader(kind, &info).await?,
        };
        Ok((bytes.len() == info.size).then(|| bytes.into()))
    }

    /// Returns `None` for a link, because `async_nats` would follow a cycle of links forever.
    async fn get_object_info(&self, kind: StreamKind, name: &str) -> Result<Option<ObjectInfo>> {
        let bucket = self.namespace().format_store_name(kind);
        let info = self.get_stored_object(kind, name).await?.and_then(|object| object.info);
        Ok(info.filter(|info| {
            let is_link = info.options.as_ref().is_some_and(|options| options.link.is_some());
            !is_link && !info.deleted && info.bucket == bucket
        }))
    }

    /// Stops reading after more than `size` bytes.
    async fn stream_chunks(&self, kind: StreamKind, name: &str, size: usize) -> Result<Vec<u8>> {
        let bucket = self.open_bucket(kind).await?;
        let mut object = self.call_api(Box::pin(bucket.get(name))).await?;
        let mut bytes = Vec::with_capacity(size);
        // The client library has no timeout for a chunk that never arrives.
        while bytes.len() <= size {
            let read = timeout(REQUEST_TIMEOUT, self.call_api(object.read_buf(&mut bytes))).await;
            if read.map_err(Error::unavailable)?? == 0 {
                break;
            }
        }
        Ok(bytes)
    }

    async fn get_chunks_from_leader(&self, kind: StreamKind, info: &ObjectInfo) -> Result<Vec<u8>> {
        let subject = format!("$O.{}.C.{}", info.bucket, info.nuid);
        let (mut bytes, mut next_sequence) = (Vec::with_capacity(info.size), 1);
        while bytes.len() <= info.size
            && let Some(chunk) = self.get_next_message(kind, &subject, next_sequence).await?
        {
            bytes.extend_from_slice(&chunk.payload);
            next_sequence = chunk.sequence + 1;
        }
        Ok(bytes)
    }
}
