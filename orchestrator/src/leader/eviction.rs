//! Evicts the parked runs that exceed their cache, and restores those that have a message.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use hopwise_client::{
    BatchWriter, Error, NatsConnection, Result, get_unix_millis, retry_transient, run_blocking,
};
use hopwise_core::namespace::NamespaceState;
use hopwise_protocol::{
    DecodeError, RunId,
    limits::MAX_ENTRY_BYTES,
    wire::{Body, Envelope, Event, Evicted, Restored, event},
};
use tokio::{task::JoinSet, time::Instant};

use super::{event_writer::EventWriter, records::RecordReader};
use crate::memory_policy::MemoryPolicy;

/// Limits on the evictions in flight, and separately on the restores. A single run may be larger.
const MAX_IN_FLIGHT: usize = 1024;
const MAX_IN_FLIGHT_BYTES: usize = 16 << 20;

/// Makes many evictions share one write, and bounds the time spent on skipping those in flight.
const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(20);

/// The size of each run whose event has not been applied yet.
#[derive(Default)]
struct InFlightRuns {
    sizes: HashMap<RunId, usize>,
    total_bytes: usize,
}

impl InFlightRuns {
    fn is_full(&self) -> bool {
        self.sizes.len() >= MAX_IN_FLIGHT || self.total_bytes >= MAX_IN_FLIGHT_BYTES
    }

    fn insert(&mut self, run_id: RunId, size_bytes: usize) {
        self.remove(&run_id);
        self.total_bytes += size_bytes;
        self.sizes.insert(run_id, size_bytes);
    }

    fn remove(&mut self, run_id: &RunId) {
        self.total_bytes -= self.sizes.remove(run_id).unwrap_or(0);
    }
}

pub struct Evictor {
    policy: MemoryPolicy,
    event_writer: EventWriter,
    record_writer: BatchWriter,
    record_reader: RecordReader,
    evictions: InFlightRuns,
    /// The timestamp since which `evictions` has not been empty.
    evicting_since: u64,
    scanned_at: Instant,
    restores: InFlightRuns,
    pending_restores: VecDeque<RunId>,
    /// The runs that are restored only so that their old records can be trimmed.
    pending_relocations: VecDeque<RunId>,
    /// Each task returns the runs for which it wrote no event.
    tasks: JoinSet<Result<Vec<RunId>>>,
}

impl Evictor {
    pub fn new(
        connection: &NatsConnection,
        event_writer: EventWriter,
        record_reader: RecordReader,
        policy: MemoryPolicy,
    ) -> Self {
        Self {
            policy,
            event_writer,
            record_writer: BatchWriter::new(
                connection.clone(),
                connection.namespace().format_record_subject(),
            ),
            record_reader,
            evictions: InFlightRuns::default(),
            evicting_since: 0,
            scanned_at: Instant::now(),
            restores: InFlightRuns::default(),
            pending_restores: VecDeque::new(),
            pending_relocations: VecDeque::new(),
            tasks: JoinSet::new(),
        }
    }

    pub fn enqueue_restore(&mut self, run_id: RunId) {
        self.pending_restores.push_back(run_id);
    }

    pub fn set_relocations(&mut self, run_ids: Vec<RunId>) {
        self.pending_relocations = run_ids.into();
    }

    pub fn end_eviction(&mut self, run_id: &RunId) {
        self.evictions.remove(run_id);
    }

    pub fn end_restore(&mut self, run_id: &RunId) {
        self.restores.remove(run_id);
    }

    /// Every record that this leader has stored and that `state` does not refer to yet is newer than this.
    pub fn get_unconfirmed_since(&self) -> Option<u64> {
        (!self.evictions.sizes.is_empty()).then_some(self.evicting_since)
    }

    pub fn send_pending(&mut self, state: &NamespaceState) {
        self.start_evictions(state);
        self.start_restores(state);
    }

    fn start_evictions(&mut self, state: &NamespaceState) {
        let excess_bytes =
            state.get_memory_usage().parked_bytes.saturating_sub(self.policy.get_max_parked_bytes());
        if excess_bytes <= self.evictions.total_bytes || self.scanned_at.elapsed() < MIN_SCAN_INTERVAL {
            return;
        }
        let now = get_unix_millis();
        self.scanned_at = Instant::now();
        self.evicting_since = self.get_unconfirmed_since().unwrap_or(now);
        let mut encoders = Vec::new();
        for (run_id, size_bytes) in state.iter_eviction_candidates(now).take(4 * MAX_IN_FLIGHT) {
            if self.evictions.is_full() || self.evictions.total_bytes >= excess_bytes {
                break;
            }
            if !self.evictions.sizes.contains_key(run_id)
                && size_bytes as u64 <= MAX_ENTRY_BYTES / 2
                && let Some(encode_record) = state.prepare_eviction(run_id)
            {
                self.evictions.insert(run_id.clone(), size_bytes);
                encoders.push((run_id.clone(), encode_record));
            }
        }
        if !encoders.is_empty() {
            let (record_writer, event_writer) = (self.record_writer.clone(), self.event_writer.clone());
            self.tasks.spawn(store_records(record_writer, event_writer, encoders, state.journal_sequence));
        }
    }

    fn start_restores(&mut self, state: &NamespaceState) {
        let mut records = Vec::new();
        while !self.restores.is_full()
            && self.policy.admits_restores(state.get_memory_usage())
            && let Some(run_id) = self.pending_restores.pop_front().or_else(|| self.pop_relocation(state))
        {
            if let Some(record) = state.get_evicted_record(&run_id)
                && !self.restores.sizes.contains_key(&run_id)
            {
                self.restores.insert(run_id.clone(), record.size_bytes);
                records.push((record.sequence, run_id));
            }
        }
        if !records.is_empty() {
            self.tasks.spawn(restore_records(self.record_reader.clone(), self.event_writer.clone(), records));
        }
    }

    /// Relocation leaves most of the capacity to other restores, and does not outpace eviction.
    fn pop_relocation(&mut self, state: &NamespaceState) -> Option<RunId> {
        let has_capacity = self.restores.sizes.len() < MAX_IN_FLIGHT / 8
            && state.get_memory_usage().parked_bytes < 2 * self.policy.get_max_parked_bytes();
        self.pending_relocations.pop_front_if(|_| has_capacity)
    }

    /// Never returns unless a task has failed.
    pub async fn wait_for_error(&mut self) -> anyhow::Error {
        while let Some(result) = self.tasks.join_next().await {
            match result {
                Ok(Ok(run_ids)) => run_ids.iter().for_each(|run_id| self.restores.remove(run_id)),
                Ok(Err(error)) => return error.into(),
                Err(error) => return error.into(),
            }
        }
        std::future::pending().await
    }
}

/// `sequence` is the journal sequence of the state that `encoders` captured.
async fn store_records(
    record_writer: BatchWriter,
    event_writer: EventWriter,
    encoders: Vec<(RunId, impl FnOnce() -> Result<Envelope, DecodeError> + Send + 'static)>,
    sequence: u64,
) -> Result<Vec<RunId>> {
    let encode_records = || Vec::from_iter(encoders.into_iter().map(|(run_id, encode)| (run_id, encode())));
    let mut receipts = Vec::new();
    for (run_id, record) in run_blocking(encode_records).await {
        receipts.push((run_id, record_writer.write_envelope(record?).await?));
    }
    for (run_id, receipt) in receipts {
        let record = receipt.wait_until_stored().await?;
        event_writer.write_event(Some(&run_id), event::Kind::Evicted(Evicted { record, sequence }));
    }
    Ok(Vec::new())
}

/// Returns the runs whose record is missing. They stay evicted, and the next leader tries again.
async fn restore_records(
    record_reader: RecordReader,
    event_writer: EventWriter,
    mut records: Vec<(u64, RunId)>,
) -> Result<Vec<RunId>> {
    // Many records share one message, which the reader caches.
    records.sort_unstable();
    let mut missing_runs = Vec::new();
    for (record, run_id) in records {
        match retry_transient("restore a run", || record_reader.fetch_record(record, &run_id)).await {
            Ok(Some(Envelope { body: Some(Body::Document(document)), .. })) => {
                let body =
                    Body::Event(Event { kind: Some(event::Kind::Restored(Restored { record, document })) });
                event_writer
                    .write_submission(Envelope { run_id: run_id.to_string(), ..Envelope::new("", body) })
                    .await?;
            }
            Ok(_) | Err(Error::Decode(_)) => {
                tracing::error!(
                    "the evicted run {run_id} cannot continue, because message {record} of the record stream \
                     is missing or unreadable; restore the store from a backup"
                );
                missing_runs.push(run_id);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(missing_runs)
}
