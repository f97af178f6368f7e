//! A seeded simulation of the core, with fault injection.
//!
//! Two orchestrator replicas apply one journal, and both act as leader. Either may crash at any step and
//! restart from a snapshot or from an empty state. Messages are delayed, reordered, duplicated and
//! dropped. Workers fail, crash and suspend, and operators submit, answer, replay, resolve, cancel and
//! deploy. Schedules tick, and ended runs expire. In a constrained simulation the work limits are tiny, parked
//! runs are evicted, and entries and slices are quarantined.
//!
//! The simulation reads only what the orchestrator's I/O layer reads: effects, views and snapshots.

mod deferred_work;
mod invariants;
mod journal;
mod operator;
mod recorded_formats;
mod replica;
mod scenarios;
mod simulator;
mod snapshot;
mod worker;

pub use deferred_work::{Records, list_all_questions, respond_to_effect, store_evicted_run};
pub use journal::{JournalMessage, get_namespace};
pub use snapshot::Snapshot;
