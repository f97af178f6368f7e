//! Estimates the state's memory, and orders the parked runs for eviction.
//!
//! Only the leader's decisions depend on it, so it is not stored and need not be deterministic.

use std::collections::{BTreeSet, HashMap};

use hopwise_protocol::RunId;

use super::NamespaceState;
use crate::run::{Run, measure_submission};

/// What stays in memory of a finished or evicted run, of an open question and of a dead letter.
const INDEX_ENTRY_BYTES: usize = 240;
const QUESTION_BYTES: usize = 80;
const DEAD_LETTER_BYTES: usize = 800;

/// A run with a timer is usually waiting for a retry or a rate, and would be restored at once.
const TIMER_EVICTION_DELAY_MILLIS: u64 = 30_000;

/// A larger run must be idle for longer, which bounds the time spent on writing it again and again.
const EVICTION_DELAY_BYTES_PER_MILLI: usize = 4 << 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryUsage {
    /// The runs in memory, and the messages in the outbox.
    pub resident_bytes: usize,
    /// The part of `resident_bytes` that eviction can free.
    pub parked_bytes: usize,
    /// The summaries of runs, questions and dead letters.
    pub index_bytes: usize,
    pub outbox_bytes: usize,
    pub outbox_message_count: usize,
}

#[derive(Clone, Copy)]
struct CacheEntry {
    size_bytes: usize,
    /// Absent unless the run is parked.
    evictable_at: Option<u64>,
}

#[derive(Default)]
pub struct RunCache {
    entries: HashMap<RunId, CacheEntry>,
    eviction_order: BTreeSet<(u64, RunId)>,
    resident_bytes: usize,
    parked_bytes: usize,
}

impl RunCache {
    pub fn update(&mut self, run: &Run, size_bytes: usize, now: u64) {
        let run_id = &run.identity.id;
        let timer_delay = if run.active_timer_count > 0 { TIMER_EVICTION_DELAY_MILLIS } else { 0 };
        let size_delay = (size_bytes / EVICTION_DELAY_BYTES_PER_MILLI) as u64;
        let evictable_at = run.is_parked().then(|| now + timer_delay + size_delay);
        if let Some(previous) = self.entries.insert(run_id.clone(), CacheEntry { size_bytes, evictable_at }) {
            self.subtract(run_id, previous);
        }
        self.resident_bytes += size_bytes;
        if let Some(time) = evictable_at {
            self.eviction_order.insert((time, run_id.clone()));
            self.parked_bytes += size_bytes;
        }
    }

    pub fn remove(&mut self, run_id: &RunId) {
        if let Some(entry) = self.entries.remove(run_id) {
            self.subtract(run_id, entry);
        }
    }

    fn subtract(&mut self, run_id: &RunId, entry: CacheEntry) {
        self.resident_bytes -= entry.size_bytes;
        if let Some(time) = entry.evictable_at {
            self.eviction_order.remove(&(time, run_id.clone()));
            self.parked_bytes -= entry.size_bytes;
        }
    }
}

impl NamespaceState {
    pub fn get_memory_usage(&self) -> MemoryUsage {
        MemoryUsage {
            resident_bytes: self.run_cache.resident_bytes + self.shared.outbox_bytes,
            parked_bytes: self.run_cache.parked_bytes,
            outbox_bytes: self.shared.outbox_bytes,
            outbox_message_count: self.shared.outbox.len(),
            index_bytes: self.index.len() * INDEX_ENTRY_BYTES
                + self.shared.open_questions.count() * QUESTION_BYTES
                + self.shared.dead_letters.len() * DEAD_LETTER_BYTES,
        }
    }

    /// Iterates over the id and the size of each run that has been parked for long enough, oldest first.
    pub fn iter_eviction_candidates(&self, now: u64) -> impl Iterator<Item = (&RunId, usize)> {
        let candidates = self.run_cache.eviction_order.iter().take_while(move |(time, _)| *time <= now);
        candidates.map(|(_, run_id)| (run_id, self.run_cache.entries[run_id].size_bytes))
    }

    /// Includes the submission in a rejected run's dead letter.
    pub(super) fn measure_run(&self, run: &Run) -> usize {
        let submission = self.get_rejected_submission(run);
        run.get_size_bytes() + submission.map_or(0, |submission| measure_submission(&submission.1))
    }
}
