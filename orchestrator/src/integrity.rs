//! Detects a store that has lost data. Recreating the missing streams would mask the loss.

use std::time::Duration;

use futures_util::future::try_join_all;
use hopwise_client::{Error, NatsConnection, Result, retry_transient};
use hopwise_core::namespace::{IndexEntry, NamespaceState};
use hopwise_protocol::StreamKind;
use tokio::time::sleep;

use crate::snapshot;

/// Losing one of these loses runs or repeats calls.
const ESSENTIAL_STREAMS: [StreamKind; 3] = [StreamKind::Journal, StreamKind::Checkpoints, StreamKind::Blobs];

/// These receive their first message only after all streams have been created.
const STREAMS_WRITTEN_AFTER_PROVISIONING: [StreamKind; 4] =
    [StreamKind::State, StreamKind::Results, StreamKind::Records, StreamKind::Checkpoints];

/// A cluster can briefly report a stream as missing during a leader election.
const MAX_CONSECUTIVE_FAILURES: u32 = 3;

/// Fails with [`Error::StoreCorrupted`] if the namespace has lost an essential stream or journal entries.
pub async fn check_integrity(connection: &NatsConnection) -> Result<()> {
    let states =
        try_join_all(STREAMS_WRITTEN_AFTER_PROVISIONING.map(|kind| connection.find_stream_state(kind)))
            .await?;
    if states.iter().flatten().any(|state| state.last_sequence > 0) {
        require_streams(connection, &ESSENTIAL_STREAMS).await?;
    }
    // A snapshot and a trim can happen concurrently, so the journal's end is compared with a position read
    // before it, and its start with one read after it.
    let earlier_position = snapshot::get_position(connection).await?;
    let Some(journal) = connection.find_stream_state(StreamKind::Journal).await? else { return Ok(()) };
    let later_position = snapshot::get_position(connection).await?;
    let name = connection.namespace().format_stream_name(StreamKind::Journal);
    if journal.last_sequence < earlier_position {
        return Err(Error::StoreCorrupted(format!(
            "the stream {name} ends at entry {}, before the latest snapshot at {earlier_position}, so it was \
             deleted or rolled back",
            journal.last_sequence
        )));
    }
    if journal.first_sequence > later_position + 1 {
        return Err(Error::StoreCorrupted(format!(
            "the stream {name} starts at entry {}, but the latest snapshot ends at entry {later_position}",
            journal.first_sequence
        )));
    }
    Ok(())
}

/// Fails with [`Error::StoreCorrupted`] if the record stream has lost the runs that `state` evicted to it.
pub async fn check_evicted_runs(connection: &NatsConnection, state: &NamespaceState) -> Result<()> {
    let records = state.index.values().filter_map(IndexEntry::get_evicted_record);
    if let Some(sequence) = records.map(|record| record.sequence).max()
        && connection.get_last_sequence(StreamKind::Records).await? < sequence
    {
        let name = connection.namespace().format_stream_name(StreamKind::Records);
        return Err(Error::StoreCorrupted(format!(
            "the stream {name}, which holds evicted runs, was deleted or rolled back"
        )));
    }
    Ok(())
}

async fn require_streams(connection: &NatsConnection, kinds: &[StreamKind]) -> Result<()> {
    let states = try_join_all(kinds.iter().map(|&kind| connection.find_stream_state(kind))).await?;
    let missing = kinds.iter().zip(states).find(|(_, state)| state.is_none());
    missing.map_or(Ok(()), |(&kind, _)| {
        Err(Error::StoreCorrupted(format!(
            "the stream {} was deleted",
            connection.namespace().format_stream_name(kind)
        )))
    })
}

/// Runs [`check_integrity`] before the missing streams are created. In a cluster, it retries after
/// `interval`.
pub async fn check_before_start(connection: &NatsConnection, interval: Duration) -> Result<()> {
    let mut retries = if connection.is_clustered() { 1..MAX_CONSECUTIVE_FAILURES } else { 0..0 };
    loop {
        match retry_transient("check the store", || check_integrity(connection)).await {
            Err(Error::StoreCorrupted(_)) if retries.next().is_some() => sleep(interval).await,
            result => return result,
        }
    }
}

/// Synchronizes the clock and checks the store after every `interval`. Returns when the store is corrupted or
/// any stream is missing. The next start then fails, or recreates the stream if it is not essential.
pub async fn monitor_store(connection: NatsConnection, interval: Duration) -> anyhow::Error {
    let mut failure_count = 0;
    loop {
        sleep(interval).await;
        let _ = connection.synchronize_clock(None).await;
        let error = match check_integrity(&connection).await {
            Err(error @ Error::StoreCorrupted(_)) => Some(error.into()),
            Ok(())
                if let Err(Error::StoreCorrupted(cause)) =
                    require_streams(&connection, &StreamKind::ALL).await =>
            {
                Some(anyhow::anyhow!("{cause}; restart the orchestrator, which creates it again"))
            }
            _ => None,
        };
        failure_count = if error.is_some() { failure_count + 1 } else { 0 };
        if let Some(error) = error.filter(|_| failure_count >= MAX_CONSECUTIVE_FAILURES) {
            return error;
        }
    }
}
