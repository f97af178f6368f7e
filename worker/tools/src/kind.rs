//! The interface that each tool kind implements.

use std::fmt::Debug;
use std::future::ready;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use hopwise_http::json_text::parse_tree;
use hopwise_http::memory::Reservation;
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout_at};

use crate::error::{CallError, Unavailable};
use crate::output::format_size_error;
use crate::text_conversion::{TextFormat, convert_text};

/// How often a call that waits for memory near its deadline checks that deadline.
const DEADLINE_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Implements one entry under `tools:`, which provides a single tool or a group of tools.
///
/// [`crate::Tool`] validates the arguments before [`Self::call`], and redacts the result after it.
pub(crate) trait ToolKind: Debug + Send + Sync {
    /// Returns `None` if the tools are known only at run time, through [`Self::discover_tools`].
    fn list_static_tools(&self) -> Option<Vec<ToolDefinition>>;

    /// Called on every lookup if there are no static tools. Return the same `Arc` while the tools are
    /// unchanged, so that they are not rebuilt.
    fn discover_tools(&self) -> BoxFuture<'_, Result<Arc<[ToolDefinition]>, Unavailable>> {
        Box::pin(ready(Ok(Arc::default())))
    }

    /// Returns the result as JSON text. Must enforce `call.deadline`, usually with
    /// [`Call::enforce_deadline`], and cancel the call on drop.
    fn call<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<String, CallError>>;

    /// Whether [`ToolDefinition::parameters`] ignores the content of nested arrays and objects.
    fn has_shallow_schema(&self) -> bool {
        false
    }

    /// Whether a call holds its arguments as a tree until it ends.
    fn holds_argument_tree(&self) -> bool {
        false
    }

    /// Whether every call returns its arguments, so that the caller can skip parsing them.
    fn is_passthrough(&self) -> bool {
        false
    }

    /// Shuts down gracefully whatever the kind keeps running between calls.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }
}

/// A tool's defaults, which the worker configuration may override.
#[derive(Debug)]
pub(crate) struct ToolDefinition {
    /// The name within a group, such as `read`. `None` for a single tool.
    pub member_name: Option<String>,
    pub description: String,
    /// A JSON Schema for the arguments. `None` accepts any arguments.
    pub parameters: Option<Value>,
    pub is_idempotent: bool,
}

/// The inputs of one tool call.
pub(crate) struct Call<'a> {
    /// The [`ToolDefinition::member_name`] of the called tool. Empty for a single tool.
    pub member_name: &'a str,
    pub arguments_json: &'a str,
    pub idempotency_key: &'a str,
    /// Empty if the caller has no output schema.
    pub output_schema_json: &'a str,
    pub is_idempotent: bool,
    pub timeout: Duration,
    pub deadline: Instant,
    /// Must grow before the response is read into memory.
    pub reservation: &'a Reservation,
}

impl Call<'_> {
    pub fn parse_arguments(&self) -> Result<Map<String, Value>, CallError> {
        require_object(parse_tree(self.arguments_json))
    }

    /// Time spent waiting for `reservation` extends the deadline, because the tool did not cause it. A
    /// non-idempotent call keeps its deadline, after which its intent expires and its locks are released.
    pub async fn enforce_deadline<T>(
        &self,
        operation: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        self.enforce_extended_deadline(self.reservation, operation).await
    }

    /// Like [`Self::enforce_deadline`], for a response that is read with another `reservation`.
    pub async fn enforce_extended_deadline<T>(
        &self,
        reservation: &Reservation,
        operation: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        let initial_wait_time = reservation.get_wait_time();
        let (mut operation, mut check_time) = (pin!(operation), self.deadline);
        loop {
            if let Ok(result) = timeout_at(check_time, &mut operation).await {
                return result;
            }
            let (deadline, now) = (
                self.deadline + reservation.get_wait_time().saturating_sub(initial_wait_time),
                Instant::now(),
            );
            if deadline <= now || !self.is_idempotent {
                return Err(CallError::unknown(format!(
                    "timed out after {:?} without an answer; raise the tool's `timeout` if it needs longer",
                    self.timeout
                )));
            }
            check_time = deadline.max(now + DEADLINE_CHECK_INTERVAL);
        }
    }

    /// Converts `text` to the call's result.
    pub fn convert_text(&self, text: &str, format: TextFormat) -> Result<String, CallError> {
        convert_text(text, format, self.output_schema_json).ok_or_else(|| self.create_size_error())
    }

    /// A non-idempotent tool has already run, and a definite failure could cause it to be called again.
    pub fn create_size_error(&self) -> CallError {
        let message = format_size_error(MAX_VALUE_BYTES);
        if self.is_idempotent { CallError::permanent(message) } else { CallError::unknown(message) }
    }
}

pub(crate) fn require_object(arguments: serde_json::Result<Value>) -> Result<Map<String, Value>, CallError> {
    match arguments.map_err(CallError::unparsable_arguments)? {
        Value::Object(fields) => Ok(fields),
        _ => Err(CallError::not_an_object()),
    }
}
