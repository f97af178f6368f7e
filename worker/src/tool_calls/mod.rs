//! Sends a task's pending tool calls, logging an intent before each call and a result after it.

pub mod circuit;
mod errors;
mod plan;
mod policy;
mod send;

pub use errors::{InvalidArgumentsJson, classify_error, get_retry_after, parse_arguments};
pub use plan::build_request;
pub use policy::{CallPolicy, CallRoute};
pub use send::{execute_pending_calls, format_idempotency_key};
