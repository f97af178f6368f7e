//! The orchestrator's state machine: journal entries in, effects out.
//!
//! This crate does no I/O, reads no clock, and never depends on tokio, NATS, HTTP or clap.
//! Each module imports only those after it: `view`, `namespace`, `run`, `migration`.

mod migration;
pub mod namespace;
pub mod run;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
pub mod view;

pub use migration::JournalFormat;
