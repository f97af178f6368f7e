//! Classifies the errors of tool calls.

use std::time::Duration;

use hopwise_protocol::wire::ToolFault;
use hopwise_tools::{CallError, CallErrorKind};
use serde_json::Value;

/// Keeps `Retry-After: 0` from causing a busy loop.
const MIN_RETRY_AFTER: Duration = Duration::from_secs(1);

/// The message is sent to the model.
#[derive(Debug, thiserror::Error)]
#[error("the arguments are not valid JSON: {0}")]
pub struct InvalidArgumentsJson(serde_json::Error);

pub fn parse_arguments(json: &str) -> Result<Value, InvalidArgumentsJson> {
    hopwise_http::json_text::parse_tree(json).map_err(InvalidArgumentsJson)
}

/// The delay that the tool requested, if the call may be resent after it.
pub fn get_retry_after(error: &CallError, is_idempotent: bool) -> Option<Duration> {
    match error.kind {
        CallErrorKind::Transient { retry_after: wait } if is_idempotent || error.had_no_effect => {
            wait.map(|delay| delay.max(MIN_RETRY_AFTER))
        }
        _ => None,
    }
}

pub fn classify_error(error: &CallError, is_idempotent: bool) -> ToolFault {
    match error.kind {
        CallErrorKind::Permanent => ToolFault::Permanent,
        CallErrorKind::Unknown if !is_idempotent => ToolFault::Unknown,
        CallErrorKind::Transient { .. } | CallErrorKind::NotSent | CallErrorKind::Unknown => {
            ToolFault::Transient
        }
    }
}
