//! The summary of a run that stays in memory until the run expires.

use std::{num::NonZeroU64, sync::Arc};

use hopwise_protocol::{
    SubjectToken,
    input::InputDigest,
    views::{RunSummary, Status},
    wire::to_usd,
};
use serde::{Deserialize, Serialize};

use super::{EvictedRecord, QuestionId};
use crate::run::Run;

/// Written when the run starts and when it leaves memory. In between, `status` and the totals are stale.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredIndexEntry", into = "StoredIndexEntry")]
pub struct IndexEntry {
    pub workflow: SubjectToken,
    pub batch: Option<Arc<str>>,
    pub status: Status,
    revision: u32,
    pub started_at: u64,
    ended_at: Option<NonZeroU64>,
    token_count: u64,
    /// The cost plus 1, which halves the field's size.
    biased_cost: Option<NonZeroU64>,
    /// The stream sequence of the record of a run that has left memory.
    pub record_sequence: u64,
    pub input_digest: Option<InputDigest>,
    /// Set while a run that can still change is out of memory.
    pub(super) eviction: Option<Eviction>,
}

/// What can wake an evicted run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Handle {
    /// The earliest of its timers.
    #[serde(rename = "timer")]
    Timer(u64),
    /// With the time at which it was asked.
    #[serde(rename = "question")]
    Question(QuestionId, u64),
    #[serde(rename = "dead_letter")]
    DeadLetter(SubjectToken),
}

/// The run's handles, its size in KiB, and whether it has checkpoints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Eviction(Box<[Handle]>, u32, bool);

impl Eviction {
    pub fn new(handles: Vec<Handle>, size_bytes: usize, has_checkpoints: bool) -> Self {
        Self(handles.into(), (size_bytes >> 10).try_into().unwrap_or(u32::MAX), has_checkpoints)
    }

    pub fn iter_handles(&self) -> impl Iterator<Item = &Handle> {
        self.0.iter()
    }
}

fn add_bias(cost: Option<u64>) -> Option<NonZeroU64> {
    cost.map(|cost| NonZeroU64::MIN.saturating_add(cost))
}

fn remove_bias(biased_cost: Option<NonZeroU64>) -> Option<u64> {
    biased_cost.map(|cost| cost.get() - 1)
}

/// The fields of [`IndexEntry`] as a tuple, because a snapshot may hold millions. Format 1 lacks the last
/// two.
#[derive(Serialize, Deserialize)]
struct StoredIndexEntry(
    SubjectToken,
    Option<Arc<str>>,
    Status,
    u32,
    u64,
    Option<u64>,
    u64,
    Option<u64>,
    u64,
    #[serde(default)] Option<InputDigest>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<Eviction>,
);

impl From<StoredIndexEntry> for IndexEntry {
    fn from(stored: StoredIndexEntry) -> Self {
        Self {
            workflow: stored.0,
            batch: stored.1,
            status: stored.2,
            revision: stored.3,
            started_at: stored.4,
            ended_at: stored.5.and_then(NonZeroU64::new),
            token_count: stored.6,
            biased_cost: add_bias(stored.7),
            record_sequence: stored.8,
            input_digest: stored.9,
            eviction: stored.10,
        }
    }
}

impl From<IndexEntry> for StoredIndexEntry {
    fn from(entry: IndexEntry) -> Self {
        Self(
            entry.workflow,
            entry.batch,
            entry.status,
            entry.revision,
            entry.started_at,
            entry.ended_at.map(NonZeroU64::get),
            entry.token_count,
            remove_bias(entry.biased_cost),
            entry.record_sequence,
            entry.input_digest,
            entry.eviction,
        )
    }
}

impl IndexEntry {
    pub(crate) fn from_run(run: &Run) -> Self {
        let usage = run.get_usage();
        Self {
            workflow: run.identity.workflow.clone(),
            batch: run.identity.batch.clone(),
            status: run.get_status(),
            revision: run.revision,
            started_at: run.identity.started_at,
            ended_at: run.ended_at.and_then(NonZeroU64::new),
            token_count: usage.sum_tokens(),
            biased_cost: add_bias(usage.cost),
            record_sequence: 0,
            input_digest: run.input_digest,
            eviction: None,
        }
    }

    pub(crate) fn to_summary(&self, run_id: &SubjectToken) -> RunSummary {
        RunSummary {
            id: run_id.clone(),
            workflow: self.workflow.clone(),
            status: self.status,
            revision: self.revision,
            batch: self.batch.as_deref().map(str::to_owned),
            started_at: self.started_at,
            ended_at: self.get_end_time(),
            tokens: self.token_count,
            cost_usd: remove_bias(self.biased_cost).map(to_usd),
        }
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        self.ended_at.is_none() && self.eviction.is_none()
    }

    /// Absent while the run is in memory.
    pub fn get_end_time(&self) -> Option<u64> {
        self.ended_at.map(NonZeroU64::get)
    }

    /// A run that is in memory or evicted never expires.
    pub fn is_expired(&self, cutoff: u64) -> bool {
        self.eviction.is_none() && self.get_end_time().is_some_and(|ended_at| ended_at < cutoff)
    }

    pub fn get_evicted_record(&self) -> Option<EvictedRecord> {
        let &Eviction(_, size_kib, has_checkpoints) = self.eviction.as_ref()?;
        Some(EvictedRecord {
            sequence: self.record_sequence,
            size_bytes: (size_kib as usize) << 10,
            has_checkpoints,
        })
    }

    /// Marks the run as in memory again.
    pub(super) fn take_eviction(&mut self) -> Option<Eviction> {
        (self.status, self.ended_at) = (Status::Running, None);
        self.eviction.take()
    }

    /// Empty unless the run is evicted.
    pub(super) fn iter_dead_letter_ids(&self) -> impl Iterator<Item = &SubjectToken> {
        let handles = self.eviction.iter().flat_map(Eviction::iter_handles);
        handles.filter_map(|handle| if let Handle::DeadLetter(id) = handle { Some(id) } else { None })
    }

    /// Zero unless the run is evicted.
    pub(crate) fn count_questions(&self) -> usize {
        let handles = self.eviction.iter().flat_map(Eviction::iter_handles);
        handles.filter(|handle| matches!(handle, Handle::Question(..))).count()
    }
}
