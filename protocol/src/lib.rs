//! Hopwise's messages, ids, subjects, stream names and public JSON types.
//!
//! This crate does no I/O and never depends on NATS, tokio or clap.

mod error;
pub mod failure_reason;
pub mod ids;
pub mod input;
pub mod limits;
mod streams;
pub mod subjects;
pub mod tool_pattern;
pub mod trace_context;
pub mod views;
pub mod wire;

pub use error::DecodeError;
pub use ids::{QueueName, RunId, SubjectToken, TaskId, WorkflowName};
pub use streams::StreamKind;
pub use subjects::Namespace;
