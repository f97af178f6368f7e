//! The reasons for which a dispatch stops working on its task.

use std::time::Duration;

use hopwise_client::Error;
use hopwise_protocol::{
    DecodeError,
    failure_reason::FailureReason,
    wire::{Failure, Lost, Request, Suspension, outcome::End},
};
use hopwise_tools::LookupError;

use crate::state::NewerLogFormat;

const MAX_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub enum DispatchExit {
    /// The dispatch reports this outcome.
    End(End),
    /// The checkpoint log changed before this dispatch first wrote to it, and must be read again.
    StaleLog,
    /// A duplicate of this dispatch has claimed the checkpoint log.
    Duplicate,
}

impl DispatchExit {
    pub fn permanent_failure(reason: FailureReason, message: impl Into<String>) -> Self {
        Self::from_failure(reason, message.into(), false)
    }

    pub fn retryable_failure(reason: FailureReason, message: impl Into<String>) -> Self {
        Self::from_failure(reason, message.into(), true)
    }

    fn from_failure(reason: FailureReason, message: String, retryable: bool) -> Self {
        Self::End(End::Failure(Failure { reason: reason.into(), message, retryable, ..Failure::default() }))
    }

    pub fn from_suspension(suspension: Suspension) -> Self {
        Self::End(End::Suspension(suspension))
    }

    /// Suspends the task until the orchestrator has replied to each of `requests`.
    pub fn suspend_until_replied(requests: Vec<Request>) -> Self {
        Self::from_suspension(Suspension { requests, ..Suspension::default() })
    }

    pub fn suspend_for(duration: Duration) -> Self {
        Self::from_suspension(Suspension {
            pause: Some(duration.as_millis() as u64),
            ..Suspension::default()
        })
    }

    /// Suspends the task for about `step` times `dispatch_number`, so that its dispatches become rarer.
    pub fn suspend_with_backoff(step: Duration, dispatch_number: u32) -> Self {
        Self::suspend_for(
            step.saturating_mul(dispatch_number).min(MAX_BACKOFF).mul_f64(0.5 + fastrand::f64() / 2.0),
        )
    }

    /// Returns the task to its queue without spending an attempt.
    pub fn requeue_task() -> Self {
        Self::suspend_for(Duration::ZERO)
    }

    /// A later dispatch owns the task, so the orchestrator has already abandoned this one.
    pub fn superseded() -> Self {
        Self::End(End::Lost(Lost {}))
    }

    pub fn cancelled() -> Self {
        Self::permanent_failure(FailureReason::Cancelled, "the task was cancelled")
    }
}

/// Transient errors are retried where they occur, so `error` is permanent for this worker.
impl From<Error> for DispatchExit {
    fn from(error: Error) -> Self {
        match error {
            Error::Decode(DecodeError::Malformed(_)) => {
                Self::permanent_failure(FailureReason::Malformed, error.to_string())
            }
            // During an upgrade, the next attempt may reach a newer worker.
            _ => Self::retryable_failure(FailureReason::WorkerFailed, error.to_string()),
        }
    }
}

/// Retryable, because during an upgrade the next attempt may reach a newer worker.
impl From<NewerLogFormat> for DispatchExit {
    fn from(error: NewerLogFormat) -> Self {
        Self::retryable_failure(FailureReason::WorkerFailed, error.to_string())
    }
}

impl From<LookupError> for DispatchExit {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::NoMatch { .. } | LookupError::InvalidConfig(_) => {
                Self::permanent_failure(FailureReason::UnknownTool, error.to_string())
            }
            LookupError::Unavailable { .. } => {
                Self::retryable_failure(FailureReason::ToolUnavailable, error.to_string())
            }
        }
    }
}
