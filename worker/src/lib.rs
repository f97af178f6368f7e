//! Consumes tasks from its queues and runs agents and tools. It holds the API keys, and never reads a
//! workflow.
//!
//! Each module imports only from those listed after it:
//!
//! - `consumer` pulls dispatches, sends progress acks and stores outcomes.
//! - `executor` runs one dispatch: an agent, a tool step or a playback.
//! - `agent` is the agent loop.
//! - `tool_calls` sends the tool calls of an agent or a tool step.
//! - `context` is what a dispatch runs with: its limits, its checkpoint log and the shared worker state.
//! - `circuit`, `rate`, `telemetry`, `config`, `recording` and `state` have no knowledge of a running dispatch.

mod agent;
mod circuit;
mod config;
mod consumer;
mod context;
mod executor;
mod rate;
mod recording;
mod state;
mod telemetry;
mod tool_calls;
mod worker;

pub use config::{WorkerCapabilities, WorkerConfig, WorkerConfigError};
pub use recording::{Recording, RecordingError};
pub use worker::Worker;
