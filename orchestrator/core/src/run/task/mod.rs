//! A task: one agent loop or tool call, dispatched to workers until one of them ends it.

pub mod dispatch;
mod envelope;
pub mod options;
pub mod outcome;
pub mod output;
pub mod pause;
pub mod requests;
mod served_tools;
mod state;

pub use state::{DispatchEnd, DispatchExit, DispatchRecord, Task, TaskKind, TaskPhase};
