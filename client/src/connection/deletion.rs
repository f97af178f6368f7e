//! Deletes messages and objects, and finds the ones that are old enough to delete.

use std::collections::HashSet;

use async_nats::jetstream::response::Response;
use futures_util::TryStreamExt;
use hopwise_protocol::{StreamKind, SubjectToken, limits::MAX_SUBMISSION_STREAM_BYTES};

use super::{NatsConnection, objects::StoredObject};
use crate::{Error, Result, clock::to_unix_millis, get_unix_millis};

/// An upload whose last chunk is older than this has failed.
const UPLOAD_TIMEOUT_MILLIS: u64 = 10 * 60 * 1000;

impl NatsConnection {
    /// Deletes the last message on `subject`, if any. A purge by subject would scan the stream.
    pub async fn delete_last_message(&self, kind: StreamKind, subject: &str) -> Result<()> {
        let Some(message) = self.get_last_message(kind, subject).await? else { return Ok(()) };
        self.delete_message(kind, message.sequence).await
    }

    pub async fn delete_message(&self, kind: StreamKind, sequence: u64) -> Result<()> {
        let api_subject = format!("STREAM.MSG.DELETE.{}", self.namespace().format_stream_name(kind));
        let request = serde_json::json!({ "seq": sequence, "no_erase": true });
        match self.call_api(self.jetstream().request(api_subject, &request)).await? {
            Response::<serde_json::Value>::Ok(_) => Ok(()),
            // Usually a worker's ack has deleted the message, in which case a retry does not find it.
            Response::Err { error } => Err(Error::unavailable(error)),
        }
    }

    /// Deletes every message whose sequence is below `before_sequence`.
    pub async fn trim_stream(&self, kind: StreamKind, before_sequence: u64) -> Result<()> {
        // The server interprets sequence 0 as the whole stream.
        if before_sequence <= 1 {
            return Ok(());
        }
        // Before nats-server 2.15.1, an unfiltered purge can delete a message that arrives concurrently, and
        // rewrites the first remaining block without an fsync. A filtered purge does neither, but scans the
        // whole stream. A stream that is too large to scan is purged unfiltered, which risks only its oldest
        // block.
        let is_filtered = !self.client().is_server_compatible(2, 15, 1)
            && self.get_stream_info(kind).await?.state.bytes <= MAX_SUBMISSION_STREAM_BYTES as u64;
        let stream = self.get_stream(kind).await?;
        let purge = stream.purge().sequence(before_sequence);
        self.call_api(if is_filtered { purge.filter("*.>") } else { purge }).await.map(drop)
    }

    /// The timestamp of the stream's first message, or `None` if the stream is empty.
    pub async fn get_first_timestamp(&self, kind: StreamKind) -> Result<Option<u64>> {
        let state = self.get_stream_info(kind).await?.state;
        Ok((state.messages > 0).then(|| to_unix_millis(state.first_timestamp)))
    }

    /// Finds the sequence below which every message is older than `time`. `None` if no message is that old.
    pub async fn find_sequence_at(&self, kind: StreamKind, time: u64) -> Result<Option<u64>> {
        let state = self.get_stream_info(kind).await?.state;
        if state.messages == 0 || to_unix_millis(state.first_timestamp) >= time {
            return Ok(None);
        }
        let (mut low, mut high) = (state.first_sequence + 1, state.last_sequence + 1);
        while low < high {
            let middle = low.midpoint(high);
            match self.get_next_message(kind, ">", middle).await? {
                Some(message) if to_unix_millis(message.time) < time => low = middle + 1,
                _ => high = middle,
            }
        }
        Ok(Some(low))
    }

    pub async fn list_subjects(&self, kind: StreamKind, filter: &str) -> Result<HashSet<String>> {
        let stream = self.get_stream(kind).await?;
        let subjects = async {
            stream.info_with_subjects(filter).await?.map_ok(|(subject, _)| subject).try_collect().await
        };
        self.call_api(subjects).await
    }

    /// Deletes the object `name`, if it exists. The chunks of a manifest remain until a chunk sweep.
    pub async fn delete_object(&self, kind: StreamKind, name: &str) -> Result<()> {
        let Some(object) = self.get_stored_object(kind, name).await? else { return Ok(()) };
        self.delete_stored_object(kind, object).await
    }

    pub(super) async fn delete_stored_object(&self, kind: StreamKind, object: StoredObject) -> Result<()> {
        self.delete_message(kind, object.sequence).await?;
        if let Some(nuid) = object.info.and_then(|info| info.nuid.parse::<SubjectToken>().ok()) {
            let subject = format!("$O.{}.C.{nuid}", self.namespace().format_store_name(kind));
            self.call_api(self.get_stream(kind).await?.purge().filter(subject)).await?;
        }
        Ok(())
    }

    /// Deletes each object for which `should_keep(name, timestamp)` is false, and the chunks of failed
    /// uploads. `ObjectStore::delete` is not used, because it leaves a permanent tombstone.
    pub async fn sweep_bucket(
        &self,
        kind: StreamKind,
        mut should_keep: impl FnMut(&str, u64) -> bool,
    ) -> Result<()> {
        let prefix = format!("$O.{}", self.namespace().format_store_name(kind));
        let mut orphaned_chunks = self.list_subjects(kind, &format!("{prefix}.C.*")).await?;
        let mut deletable_chunks = Vec::new();
        let mut start_sequence = 1;
        while let Some(StoredObject { sequence, time, info }) =
            self.get_next_object(kind, start_sequence).await?
        {
            start_sequence = sequence + 1;
            let chunks =
                info.as_ref().and_then(|info| orphaned_chunks.take(&format!("{prefix}.C.{}", info.nuid)));
            if !info.is_some_and(|info| should_keep(&info.name, time)) {
                self.delete_message(kind, sequence).await?;
                deletable_chunks.extend(chunks);
            }
        }
        for chunks in orphaned_chunks {
            let last = self.get_last_message(kind, &chunks).await?;
            deletable_chunks.extend(
                last.filter(|last| to_unix_millis(last.time) + UPLOAD_TIMEOUT_MILLIS < get_unix_millis())
                    .map(|_| chunks),
            );
        }
        for chunks in deletable_chunks {
            self.call_api(self.get_stream(kind).await?.purge().filter(chunks)).await?;
        }
        Ok(())
    }
}
