//! The invariants, checked against a reference state that applies every message and never crashes.
//!
//! "guarantee N" in a failure message refers to docs/guarantees.md.

mod admission;
mod calls;
mod checker;
mod expiry;
mod resolve;
mod results;
mod runs;

pub use calls::{MAX_BATCH_COST, MAX_RUN_TOKENS};
pub use checker::InvariantChecker;
