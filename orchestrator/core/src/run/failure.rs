//! The failure of a node or of a whole run.

use std::{any::Any, fmt::Display};

use hopwise_protocol::{failure_reason::FailureReason, views::Status};
use serde::{Deserialize, Serialize};

use super::{NodeId, ROOT};

/// Messages come from workers and tools, and are copied into results, dead letters and prompts.
const MAX_MESSAGE_BYTES: usize = 4000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The run's final status if no ancestor handles the failure.
    #[serde(rename = "status")]
    pub status: Status,
    #[serde(rename = "reason")]
    pub reason: FailureReason,
    #[serde(rename = "message")]
    pub message: String,
    /// The node that failed first.
    #[serde(rename = "origin")]
    pub origin: NodeId,
}

impl Failure {
    pub fn new(status: Status, origin: NodeId, reason: FailureReason, message: impl Display) -> Self {
        let reason = match reason {
            FailureReason::Other(code) => FailureReason::Other(truncate_message(code)),
            known => known,
        };
        Self { status, reason, message: truncate_message(message.to_string()), origin }
    }

    pub(super) fn new_failed(origin: NodeId, reason: FailureReason, message: impl Display) -> Self {
        Self::new(Status::Failed, origin, reason, message)
    }

    /// A limit was reached.
    pub(super) fn new_stopped(origin: NodeId, reason: FailureReason, message: impl Display) -> Self {
        Self::new(Status::Stopped, origin, reason, message)
    }

    /// Callers create no dead letter for it: a replay would evaluate the same expression on the same data.
    pub(super) fn from_expression_error(origin: NodeId, error: impl Display) -> Self {
        Self::new_failed(origin, FailureReason::ExpressionFailed, error)
    }

    pub fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let cause = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        let message = format!("a fault in Hopwise ended this run: {cause}; please report it");
        Self::new_failed(ROOT, FailureReason::InternalError, message)
    }

    /// Whether `on_failure` or a supervisor may handle the failure. Handling `outcome_unknown` would hide
    /// or repeat a side effect, and handling `recording_mismatch` would let a failing test pass.
    pub(super) fn is_recoverable(&self) -> bool {
        !matches!(self.reason, FailureReason::OutcomeUnknown | FailureReason::RecordingMismatch)
    }
}

/// Truncates `message` to `MAX_MESSAGE_BYTES` and marks the truncation with an ellipsis.
pub fn truncate_message(mut message: String) -> String {
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push('…');
    }
    message
}
