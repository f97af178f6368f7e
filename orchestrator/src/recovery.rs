//! Finds a journal entry that kills the process, and quarantines it.
//!
//! While the lease holder catches up with the journal, it stores a marker before each range of entries. If a
//! start finds a marker, the previous holder died in that range, so it stores a marker before each of the
//! range's entries. An entry at which two holders have died is replaced on every replica from then on.

use std::collections::BTreeSet;

use hopwise_client::{Error, NatsConnection, Result, retry_transient};
use hopwise_protocol::StreamKind;
use serde::{Deserialize, Serialize};

const ENTRIES_PER_RANGE: usize = 1024;
const MAX_ATTEMPTS: u32 = 2;

/// Only the entries after the latest snapshot matter.
const MAX_QUARANTINED_ENTRIES: usize = 1000;

/// The sequence of a journal message, and the index of an entry in it.
pub type EntryPosition = (u64, usize);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Marker {
    #[serde(rename = "position")]
    position: EntryPosition,
    /// How many holders have started to apply this very entry, or 0 if it only starts a range.
    #[serde(rename = "attempts")]
    attempt_count: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct RecoveryRecord {
    #[serde(rename = "marker")]
    marker: Option<Marker>,
    /// For each quarantined entry, its position and the journal's last sequence when it was quarantined.
    #[serde(rename = "quarantined")]
    quarantined: BTreeSet<(EntryPosition, u64)>,
}

pub struct Recovery {
    connection: NatsConnection,
    record: RecoveryRecord,
    /// Set while this replica holds the lease and has not caught up.
    attempt: Option<Attempt>,
}

struct Attempt {
    /// The marker that the previous holder left.
    suspect: Option<Marker>,
    /// The number of entries from `suspect` on that have had a marker of their own.
    marked_count: usize,
    /// The number of entries that the stored range marker still covers.
    remaining_range: usize,
}

impl Recovery {
    pub async fn load(connection: NatsConnection) -> Result<Self> {
        let mut recovery = Self { connection, record: RecoveryRecord::default(), attempt: None };
        recovery.refresh_record(0).await?;
        Ok(recovery)
    }

    /// Returns whether an entry up to `applied_sequence` has been quarantined since the last read. The state
    /// must then be loaded again.
    pub async fn refresh_record(&mut self, applied_sequence: u64) -> Result<bool> {
        let subject = self.connection.namespace().format_recovery_subject();
        let read_record = || self.connection.get_last_message(StreamKind::State, &subject);
        let record: RecoveryRecord = match retry_transient("read the recovery record", read_record).await? {
            Some(message) => serde_json::from_slice(&message.payload).map_err(Error::malformed)?,
            None => RecoveryRecord::default(),
        };
        let first_new = record.quarantined.difference(&self.record.quarantined).next();
        let is_state_stale = first_new.is_some_and(|&((sequence, _), _)| sequence <= applied_sequence);
        self.record = record;
        Ok(is_state_stale)
    }

    /// Starts to store markers. The record must have been read since the lease was acquired.
    pub async fn start_attempt(&mut self, applied_sequence: u64) -> Result<()> {
        let mut suspect = self.record.marker.filter(|marker| marker.position.0 > applied_sequence);
        if let Some(Marker { position, .. }) = suspect.take_if(|marker| marker.attempt_count >= MAX_ATTEMPTS)
        {
            tracing::error!(
                "entry {} of journal message {} killed the orchestrator twice, and is quarantined",
                position.1,
                position.0
            );
            let last_sequence = self.connection.get_last_sequence(StreamKind::Journal).await?;
            self.record.quarantined.insert((position, last_sequence));
            if self.record.quarantined.len() > MAX_QUARANTINED_ENTRIES {
                self.record.quarantined.pop_first();
            }
            self.store_marker(None).await?;
        }
        self.attempt = Some(Attempt { suspect, marked_count: 0, remaining_range: 0 });
        Ok(())
    }

    /// For a replica that has lost the lease, and so must not write.
    pub fn abandon_attempt(&mut self) {
        self.attempt = None;
    }

    pub async fn finish_attempt(&mut self) -> Result<()> {
        if self.attempt.take().is_some() && self.record.marker.is_some() {
            self.store_marker(None).await?;
        }
        Ok(())
    }

    pub fn is_quarantined(&self, position: EntryPosition) -> bool {
        self.record.quarantined.iter().any(|&(quarantined, _)| quarantined == position)
    }

    /// Whether a leader that survived a quarantined entry may have written the entry at `position`. Its outbox
    /// ids and records then belong to a state that no longer exists.
    pub fn is_unreliable(&self, position: EntryPosition) -> bool {
        let mut ranges = self.record.quarantined.iter();
        ranges.any(|&(start, last_sequence)| start < position && position.0 <= last_sequence)
    }

    /// Must be called before each entry is applied.
    pub async fn mark_entry(&mut self, position: EntryPosition) -> Result<()> {
        let Some(attempt_count) = self.attempt.as_mut().and_then(|attempt| attempt.select_marker(position))
        else {
            return Ok(());
        };
        self.store_marker(Some(Marker { position, attempt_count })).await
    }

    /// Must be called after each message, so that a crash before the next is not blamed on its last entry.
    pub async fn finish_message(&mut self, sequence: u64) -> Result<()> {
        if self.attempt.is_some() && self.record.marker.is_some_and(|marker| marker.attempt_count > 0) {
            self.store_marker(Some(Marker { position: (sequence + 1, 0), attempt_count: 0 })).await?;
        }
        Ok(())
    }

    async fn store_marker(&mut self, marker: Option<Marker>) -> Result<()> {
        self.record.marker = marker;
        let subject = self.connection.namespace().format_recovery_subject();
        let payload = bytes::Bytes::from(serde_json::to_vec(&self.record).map_err(Error::malformed)?);
        let store_record = || self.connection.store_message(&subject, None, payload.clone());
        Box::pin(retry_transient("store the recovery record", store_record)).await.map(drop)
    }
}

impl Attempt {
    /// Returns the `attempt_count` of the marker to store before the entry at `position`, if it needs one.
    fn select_marker(&mut self, position: EntryPosition) -> Option<u32> {
        if let Some(suspect) = self.suspect.filter(|suspect| suspect.position <= position)
            && self.marked_count < ENTRIES_PER_RANGE
        {
            (self.marked_count, self.remaining_range) = (self.marked_count + 1, 0);
            return Some(1 + if suspect.position == position { suspect.attempt_count } else { 0 });
        }
        let starts_range = self.remaining_range == 0;
        self.remaining_range = if starts_range { ENTRIES_PER_RANGE } else { self.remaining_range } - 1;
        starts_range.then_some(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_crashes_at_one_entry_leave_its_marker_with_two_attempts() {
        for fatal_sequence in [1, 2, 1024, 1025, 5000] {
            let (mut marker, mut markers) = (None, Vec::new());
            for _ in 0..3 {
                let mut attempt = Attempt { suspect: marker, marked_count: 0, remaining_range: 0 };
                for position in (1..=fatal_sequence).map(|sequence| (sequence, 0)) {
                    let attempt_count = attempt.select_marker(position);
                    marker = attempt_count.map(|attempt_count| Marker { position, attempt_count }).or(marker);
                }
                markers.extend(marker.map(|marker| (marker.position.0, marker.attempt_count)));
            }
            let range_start = (fatal_sequence - 1) / 1024 * 1024 + 1;
            assert_eq!(markers, [(range_start, 0), (fatal_sequence, 1), (fatal_sequence, 2)]);
        }
    }
}
