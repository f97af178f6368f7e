//! The I/O around the state machine in `hopwise-core`: leader election, the journal reader, snapshots, the
//! dispatcher and the reconciler. This crate never calls a model or a tool.
//!
//! Every orchestrator is a `replica` that applies the journal to its own state. The one that holds the
//! `lease` is the `leader`, which also executes the state machine's effects. The others are standbys.

mod integrity;
mod journal_reader;
mod leader;
mod lease;
mod memory_policy;
mod options;
mod orchestrator;
mod recovery;
mod replica;
mod snapshot;
mod storage_gate;
mod timing;
mod verdict_buffer;
mod write_check;

pub use integrity::check_integrity;
pub use options::Options;
pub use orchestrator::Orchestrator;
pub use storage_gate::{StorageUsage, fetch_storage_usage, read_available_bytes};
pub use write_check::check_writes;
