//! Errors in configuring, looking up and calling a tool.

use std::error::Error;
use std::time::Duration;

/// Lets each tool kind define its own configuration error type.
pub(crate) type BoxError = Box<dyn Error + Send + Sync>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("tool `{tool}`: {reason}")]
pub struct ConfigError {
    pub tool: String,
    pub reason: String,
}

impl ConfigError {
    pub(crate) fn new(tool: &str, error: &dyn Error) -> Self {
        Self { tool: tool.into(), reason: error.to_string() }
    }
}

/// The server that provides a group's tools could not be started or reached.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Unavailable {
    pub cause: String,
}

impl Unavailable {
    pub fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string() }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum LookupError {
    /// A retry cannot succeed.
    #[error(
        "this worker has no tool `{pattern}`; the nearest is `{nearest}`, or add it under `tools:` in the worker configuration"
    )]
    NoMatch { pattern: String, nearest: String },
    /// An MCP server's `approve` or `idempotent` list does not match the tools that it listed.
    #[error("{0}")]
    InvalidConfig(ConfigError),
    /// An MCP server did not list its tools. A retry may succeed.
    #[error("the MCP server `{server}` is not available: {cause}")]
    Unavailable { server: String, cause: String },
}

/// A call that returned no result. `message` is truncated and redacted. It is sent to models and stored in
/// recordings, so its wording is fixed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub kind: CallErrorKind,
    pub message: String,
    /// The call was not sent, or was throttled with HTTP 429. No other status guarantees that the tool had
    /// no effect: a proxy also returns 503, with `Retry-After`, when its upstream fails mid-request.
    pub had_no_effect: bool,
    /// The status of the HTTP response, if the call received one.
    pub http_status: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallErrorKind {
    /// A definite failure that a retry would repeat, such as invalid arguments or HTTP 404.
    Permanent,
    /// A definite failure that a retry may fix, such as a non-zero exit code or HTTP 503.
    Transient {
        /// The delay that the server requested.
        retry_after: Option<Duration>,
    },
    /// The call never reached the tool, so even a non-idempotent tool may be retried.
    NotSent,
    /// The side effect may have occurred, as after a timeout, an interrupted connection or a signal.
    Unknown,
}

impl CallError {
    fn new(kind: CallErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), had_no_effect: false, http_status: None }
    }

    pub(crate) fn from_http_status(status: u16, retry_after: Option<Duration>, message: String) -> Self {
        let kind = match status {
            408 | 425 | 429 | 500.. => CallErrorKind::Transient { retry_after },
            _ => CallErrorKind::Permanent,
        };
        Self { kind, message, had_no_effect: status == 429, http_status: Some(status) }
    }

    pub(crate) fn permanent(message: impl Into<String>) -> Self {
        Self::new(CallErrorKind::Permanent, message)
    }

    /// A permanent failure that was detected before sending.
    pub(crate) fn invalid_request(message: impl Into<String>) -> Self {
        Self { had_no_effect: true, ..Self::permanent(message) }
    }

    pub(crate) fn unparsable_arguments(error: serde_json::Error) -> Self {
        Self::invalid_request(match error.is_data() {
            true => format!("cannot parse the arguments' JSON: {error}"),
            false => format!("the arguments are not valid JSON: {error}"),
        })
    }

    pub(crate) fn not_an_object() -> Self {
        Self::invalid_request("invalid arguments: they must be a JSON object")
    }

    pub(crate) fn transient(message: impl Into<String>) -> Self {
        Self::new(CallErrorKind::Transient { retry_after: None }, message)
    }

    pub(crate) fn not_sent(message: impl Into<String>) -> Self {
        Self { had_no_effect: true, ..Self::new(CallErrorKind::NotSent, message) }
    }

    pub(crate) fn unknown(message: impl Into<String>) -> Self {
        Self::new(CallErrorKind::Unknown, message)
    }
}
