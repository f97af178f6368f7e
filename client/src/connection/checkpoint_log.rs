//! A task's checkpoint log.
//!
//! The server returns one message per request, and reveals a sequence only with its message. So a header
//! of each checkpoint lists the preceding ones, and a reader requests them all concurrently.

use std::fmt::Write;

use async_nats::jetstream::message::StreamMessage;
use futures_util::future::try_join_all;
use hopwise_protocol::{
    QueueName, StreamKind, TaskId,
    wire::{Body, Checkpoint, Envelope},
};
use prost::Message;

use super::{NatsConnection, messages::build_compare_and_set_headers};
use crate::{Error, Result};

/// `<byte count>`, then ` <sequence>:<byte count>` for each preceding checkpoint, oldest first.
const INDEX_HEADER: &str = "Hopwise-Index";
/// The most preceding checkpoints in one header, and the most concurrent requests of one reader.
const MAX_INDEX_ENTRIES: usize = 256;
/// Bounds the replies in transit, because the server disconnects a client that falls far behind.
const MAX_CONCURRENT_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
struct IndexEntry {
    sequence: u64,
    /// The checkpoint's encoded size, including any part in a blob.
    byte_count: usize,
}

/// The positions of a log's checkpoints, in order. It omits those before one that has no header.
#[derive(Clone, Debug, Default)]
pub struct CheckpointIndex(Vec<IndexEntry>);

impl CheckpointIndex {
    /// 0 for an empty log.
    pub fn get_last_sequence(&self) -> u64 {
        self.0.last().map_or(0, |entry| entry.sequence)
    }

    pub fn contains(&self, sequence: u64) -> bool {
        self.0.iter().any(|entry| entry.sequence == sequence)
    }

    pub fn count_bytes_after(&self, sequence: u64) -> usize {
        self.list_entries_after(sequence).iter().fold(0, |sum, entry| sum.saturating_add(entry.byte_count))
    }

    fn list_entries_after(&self, sequence: u64) -> &[IndexEntry] {
        &self.0[self.0.partition_point(|entry| entry.sequence <= sequence)..]
    }

    /// The entries in the header of `message`, then its own. An invalid header is ignored.
    fn from_message(message: &StreamMessage) -> Self {
        let header = message.headers.get(INDEX_HEADER).map_or("", |value| value.as_str());
        Self::parse_header(header, message.sequence).unwrap_or_else(|| {
            Self(vec![IndexEntry { sequence: message.sequence, byte_count: message.payload.len() }])
        })
    }

    fn parse_header(header: &str, sequence: u64) -> Option<Self> {
        let mut fields = header.split(' ');
        let own_entry = IndexEntry { sequence, byte_count: fields.next()?.parse().ok()? };
        let parse_entry = |field: &str| {
            let (sequence, byte_count) = field.split_once(':')?;
            Some(IndexEntry { sequence: sequence.parse().ok()?, byte_count: byte_count.parse().ok()? })
        };
        let entries: Vec<_> = fields.map(parse_entry).chain([Some(own_entry)]).collect::<Option<_>>()?;
        entries.is_sorted_by(|left, right| left.sequence < right.sequence).then_some(Self(entries))
    }

    /// The header of the next checkpoint, whose size is `byte_count`.
    fn format_header(&self, byte_count: usize) -> String {
        let mut header = byte_count.to_string();
        for IndexEntry { sequence, byte_count } in &self.0[self.0.len().saturating_sub(MAX_INDEX_ENTRIES)..] {
            let _ = write!(header, " {sequence}:{byte_count}");
        }
        header
    }

    /// For each message of the next concurrent requests, the sequence that precedes it.
    fn plan_requests(&self, last_sequence: u64) -> Vec<u64> {
        let (mut previous_sequences, mut byte_count) = (vec![last_sequence], 0_usize);
        for [previous, entry] in
            self.list_entries_after(last_sequence).array_windows().take(MAX_INDEX_ENTRIES)
        {
            byte_count = byte_count.saturating_add(previous.byte_count);
            if byte_count.saturating_add(entry.byte_count) > MAX_CONCURRENT_BYTES {
                break;
            }
            previous_sequences.push(previous.sequence);
        }
        previous_sequences
    }
}

#[derive(Debug, Default)]
pub struct CheckpointLog {
    pub checkpoints: Vec<Checkpoint>,
    /// The sequence of the last checkpoint, or 0 for an empty log.
    pub last_sequence: u64,
    /// A copy of the whole log has replaced `checkpoints`, so they start at the first checkpoint.
    pub is_replaced: bool,
    /// Starts at the last checkpoint that replaced its predecessors, if any.
    index: CheckpointIndex,
}

impl CheckpointLog {
    /// The encoded size of the whole log, even if `checkpoints` were removed.
    pub fn count_bytes(&self) -> usize {
        self.index.count_bytes_after(0)
    }

    /// A log without checkpoints, into which those after this one's can be read.
    pub fn clone_position(&self) -> Self {
        Self {
            checkpoints: Vec::new(),
            last_sequence: self.last_sequence,
            is_replaced: false,
            index: self.index.clone(),
        }
    }

    /// Advances the position past a checkpoint that was stored at `sequence`.
    pub fn advance_position(&mut self, sequence: u64, checkpoint: &Checkpoint) {
        self.index.0.push(IndexEntry { sequence, byte_count: checkpoint.encoded_len() });
        self.last_sequence = sequence;
    }

    fn push_checkpoint(&mut self, sequence: u64, checkpoint: Checkpoint) {
        if checkpoint.earlier.is_empty() {
            self.advance_position(sequence, &checkpoint);
            self.checkpoints.push(checkpoint);
        } else {
            self.index.0.clear();
            self.advance_position(sequence, &checkpoint);
            (self.checkpoints, self.is_replaced) = (checkpoint.earlier, true);
        }
    }
}

impl NatsConnection {
    /// Appends to `log` the checkpoints that were stored after `log.last_sequence`.
    pub async fn read_checkpoint_log(
        &self,
        queue: &QueueName,
        task: &TaskId,
        log: &mut CheckpointLog,
    ) -> Result<()> {
        let index = self.read_checkpoint_index(queue, task, log.last_sequence).await?;
        self.read_indexed_checkpoints(queue, task, &index, log).await
    }

    /// Reads the index from its end back to `start_sequence` at least, with one request for each
    /// `MAX_INDEX_ENTRIES` checkpoints.
    pub async fn read_checkpoint_index(
        &self,
        queue: &QueueName,
        task: &TaskId,
        start_sequence: u64,
    ) -> Result<CheckpointIndex> {
        let subject = self.namespace().format_checkpoint_subject(queue, task);
        let mut message = self.get_last_message(StreamKind::Checkpoints, &subject).await?;
        let mut entries = Vec::new();
        while let Some(CheckpointIndex(mut page)) = message.take().as_ref().map(CheckpointIndex::from_message)
        {
            let first_sequence = page[0].sequence;
            if page.len() > MAX_INDEX_ENTRIES && first_sequence > start_sequence {
                message = self.get_next_message(StreamKind::Checkpoints, &subject, first_sequence).await?;
                message.take_if(|message| message.sequence != first_sequence);
            }
            page.extend(entries.into_iter().skip(1));
            entries = page;
        }
        Ok(CheckpointIndex(entries))
    }

    /// Appends to `log` the checkpoints after `log.last_sequence`, up to the end of `index`. Each request
    /// is for the successor of a sequence, so an incomplete or wrong index cannot skip a checkpoint.
    pub async fn read_indexed_checkpoints(
        &self,
        queue: &QueueName,
        task: &TaskId,
        index: &CheckpointIndex,
        log: &mut CheckpointLog,
    ) -> Result<()> {
        let subject = self.namespace().format_checkpoint_subject(queue, task);
        while log.last_sequence < index.get_last_sequence() {
            let previous_sequences = index.plan_requests(log.last_sequence);
            let requests =
                previous_sequences.iter().map(|&sequence| self.read_next_checkpoint(&subject, sequence));
            for (successor, previous_sequence) in
                try_join_all(requests).await?.into_iter().zip(previous_sequences)
            {
                match successor {
                    _ if previous_sequence != log.last_sequence => {}
                    Some((sequence, checkpoint)) => log.push_checkpoint(sequence, checkpoint),
                    None => return Ok(()),
                }
            }
        }
        Ok(())
    }

    async fn read_next_checkpoint(
        &self,
        subject: &str,
        previous_sequence: u64,
    ) -> Result<Option<(u64, Checkpoint)>> {
        let message = self.get_next_message(StreamKind::Checkpoints, subject, previous_sequence + 1).await?;
        let Some(StreamMessage { sequence, payload, .. }) = message else { return Ok(None) };
        match self.decode_envelope(payload).await?.body {
            Some(Body::Checkpoint(checkpoint)) => Ok(Some((sequence, checkpoint))),
            _ => Err(Error::malformed(format!("message {sequence} on `{subject}` is not a checkpoint"))),
        }
    }

    /// Like [`Self::extend_checkpoint_log`], but lists no preceding checkpoint. It suits a checkpoint that
    /// replaces them.
    pub async fn append_checkpoint(
        &self,
        queue: &QueueName,
        run: &str,
        task: &TaskId,
        expected_sequence: u64,
        checkpoint: Checkpoint,
    ) -> Result<u64> {
        let log = CheckpointLog { last_sequence: expected_sequence, ..CheckpointLog::default() };
        self.extend_checkpoint_log(queue, run, task, &log, checkpoint).await
    }

    /// Stores `checkpoint` if the stored log ends where `log` does, and returns its sequence. See
    /// [`NatsConnection::compare_and_set`] for its errors.
    pub async fn extend_checkpoint_log(
        &self,
        queue: &QueueName,
        run: &str,
        task: &TaskId,
        log: &CheckpointLog,
        checkpoint: Checkpoint,
    ) -> Result<u64> {
        let subject = self.namespace().format_checkpoint_subject(queue, task);
        let mut headers = build_compare_and_set_headers(log.last_sequence);
        headers.insert(INDEX_HEADER, log.index.format_header(checkpoint.encoded_len()));
        let envelope = Envelope {
            run_id: run.into(),
            task_id: task.to_string(),
            ..Envelope::new(format!("{task}-after-{}", log.last_sequence), Body::Checkpoint(checkpoint))
        };
        self.store_message(&subject, Some(headers), self.encode_envelope(&subject, envelope).await?).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_round_trips_and_an_invalid_one_is_ignored() {
        let index = CheckpointIndex::parse_header("30 4:10 7:20", 9).unwrap();
        assert_eq!((index.get_last_sequence(), index.count_bytes_after(4)), (9, 50));
        assert_eq!(index.format_header(40), "40 4:10 7:20 9:30");
        for header in ["", "30 4", "30 7:1 4:1", "30 9:1", "30 x:1"] {
            assert!(CheckpointIndex::parse_header(header, 9).is_none(), "{header}");
        }
    }

    #[test]
    fn concurrent_requests_stop_at_the_byte_limit() {
        let index = CheckpointIndex::parse_header("1 2:1 4:1 6:9000000 8:1", 10).unwrap();
        assert_eq!(
            [0, 4, 6].map(|sequence| index.plan_requests(sequence)),
            [vec![0, 2], vec![4], vec![6, 8]]
        );
    }
}
