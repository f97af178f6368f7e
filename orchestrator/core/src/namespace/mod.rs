//! The state of a whole namespace, as a deterministic function of its journal.
//!
//! Every orchestrator that applies the same entries has the same state and returns the same [`Effect`]s.
//! This module owns everything that runs share. It sends events to runs and applies their effects.

mod admission;
mod apply;
mod batch;
mod catalog;
mod commands;
mod continuations;
mod dead_letter_commands;
mod dead_letters;
mod effect;
mod entry;
mod eviction;
mod id_conflict;
mod index;
mod index_entry;
mod leader_waits;
mod locks;
mod mailbox;
mod pending_commands;
mod quarantine;
mod questions;
mod run_cache;
mod run_effects;
mod shared;
mod snapshot;
mod state;
mod verdict;
mod work_budget;

pub use catalog::Catalog;
pub use continuations::{ComputedSlice, Continuation};
pub use dead_letters::{DeadLetter, RunFacts};
pub use effect::{Effect, OutboxMessage, Timer};
pub use entry::{Entry, build_submission_envelope};
pub use eviction::EvictedRecord;
pub use index::PageId;
pub use index_entry::IndexEntry;
pub use questions::QuestionId;
pub(crate) use questions::iter_questions;
pub use run_cache::MemoryUsage;
pub use snapshot::{SnapshotHead, SnapshotPage};
pub use state::{NamespaceState, RunLocation};
#[cfg(test)]
pub use work_budget::WorkLimits;

pub use crate::run::DispatchKey;
