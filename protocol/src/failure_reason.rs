//! The reason code of a failed task, step or run.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Defines the enum and both string conversions from one list of variants and codes.
macro_rules! define_failure_reasons {
    ($($(#[$attribute:meta])* $variant:ident = $code:literal,)*) => {
        /// Serialized as its code, which is public and stored, and so must never change.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum FailureReason {
            $($(#[$attribute])* $variant,)*
            /// A code from a third-party or newer worker. Construct it with `From<&str>`, so that a
            /// known code never ends up here.
            Other(String),
        }

        impl FailureReason {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $code,)*
                    Self::Other(code) => code,
                }
            }
        }

        impl From<&str> for FailureReason {
            fn from(code: &str) -> Self {
                match code {
                    $($code => Self::$variant,)*
                    _ => Self::Other(code.to_owned()),
                }
            }
        }
    };
}

define_failure_reasons! {
    // A submission was rejected.
    UnknownWorkflow = "unknown_workflow",
    InvalidInput = "invalid_input",
    Malformed = "malformed",
    IdConflict = "id_conflict",

    // A run was stopped by a limit, or cancelled.
    HopLimit = "hop_limit",
    TaskLimit = "task_limit",
    TokenLimit = "token_limit",
    CostLimit = "cost_limit",
    DepthLimit = "depth_limit",
    Deadline = "deadline",
    Cancelled = "cancelled",

    // The orchestrator failed a step.
    /// Only in a run's result, whose message contains the task's own reason.
    TaskFailed = "task_failed",
    FailStep = "fail_step",
    ExpressionFailed = "expression_failed",
    LockTimeout = "lock_timeout",
    NoScene = "no_scene",
    TooManyFailures = "too_many_failures",
    AttemptsExhausted = "attempts_exhausted",
    WorkerLost = "worker_lost",
    SizeLimit = "size_limit",
    InternalError = "internal_error",
    Quarantined = "quarantined",

    // Either the orchestrator or a worker failed a step.
    NotApproved = "not_approved",
    Timeout = "timeout",
    InvalidOutput = "invalid_output",

    // A worker failed a task.
    /// A non-idempotent call was sent and has no definite result.
    OutcomeUnknown = "outcome_unknown",
    ToolFailed = "tool_failed",
    ToolUnavailable = "tool_unavailable",
    UnknownTool = "unknown_tool",
    InvalidArguments = "invalid_arguments",
    ModelFailed = "model_failed",
    UnknownModel = "unknown_model",
    UnpricedModel = "unpriced_model",
    QuotaSpent = "quota_spent",
    BadKey = "bad_key",
    BadRequest = "bad_request",
    /// The model refused to answer.
    Refused = "refused",
    ContextLimit = "context_limit",
    NoProgress = "no_progress",
    RecordingMismatch = "recording_mismatch",
    WorkerFailed = "worker_failed",
}

impl From<FailureReason> for String {
    fn from(reason: FailureReason) -> Self {
        match reason {
            FailureReason::Other(code) => code,
            known => known.as_str().to_owned(),
        }
    }
}

impl fmt::Display for FailureReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl Serialize for FailureReason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for FailureReason {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|code| code.as_str().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_and_unknown_codes_round_trip_as_json_strings() {
        for (json, expected) in [
            (r#""outcome_unknown""#, FailureReason::OutcomeUnknown),
            (r#""disk_full""#, FailureReason::Other("disk_full".into())),
        ] {
            assert_eq!(serde_json::from_str::<FailureReason>(json).unwrap(), expected);
            assert_eq!(serde_json::to_string(&expected).unwrap(), json);
        }
    }
}
