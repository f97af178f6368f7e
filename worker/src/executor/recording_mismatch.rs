//! Detects and describes the differences between a task and its recording.

use jsonschema::json::cmp;
use serde_json::Value;

use crate::{
    agent::SchemaViolations,
    recording::{LOCAL_PATH_REDACTOR, parse_json_or_text},
};

/// The number of characters shown on each side of a difference.
const EXCERPT_RADIUS_CHARS: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum RecordingMismatch {
    #[error("the recorded run had no such task")]
    UnknownTask,
    #[error("the recorded run ended before this task did")]
    UnfinishedTask,
    #[error("the task is a tool step, but was recorded as an agent")]
    RecordedAsAgent,
    #[error("the task is an agent, but was recorded as a tool step")]
    RecordedAsToolStep,
    #[error("the task was started with a different recording")]
    DifferentRecording,
    #[error("{field} changed at character {position}, from {expected:?} to {actual:?}")]
    ChangedText { field: &'static str, position: usize, expected: String, actual: String },
    #[error("the call to `{tool}` was {actual}, but was recorded as {expected}")]
    ChangedApproval { tool: String, expected: &'static str, actual: &'static str },
    #[error("`{tool}` succeeded, but failed in the recording: {recorded_error}")]
    UnexpectedSuccess { tool: String, recorded_error: String },
    #[error("`{tool}` succeeded in the recording, but failed: {error}")]
    UnexpectedError { tool: String, error: String },
    #[error("the agent called `{0}`, which is no longer one of its tools")]
    RemovedTool(String),
    #[error("the recorded output does not match the output schema: {0}")]
    InvalidOutput(#[from] SchemaViolations),
    #[error(transparent)]
    InvalidSchema(#[from] hopwise_client::Error),
}

pub fn compare_approval(tool: &str, was_approved: bool, is_approved: bool) -> Result<(), RecordingMismatch> {
    if was_approved == is_approved {
        return Ok(());
    }
    let [expected, actual] =
        [was_approved, is_approved].map(|value| if value { "approved" } else { "rejected" });
    Err(RecordingMismatch::ChangedApproval { tool: tool.into(), expected, actual })
}

pub fn compare_arguments(expected: &Value, actual_json: &str) -> Result<(), RecordingMismatch> {
    let actual = parse_json_or_text(actual_json);
    if cmp::equal(&actual, expected)
        || cmp::equal(&LOCAL_PATH_REDACTOR.redact_value(actual.clone()), expected)
    {
        return Ok(());
    }
    compare_text("its arguments", &expected.to_string(), &actual.to_string())
}

/// Reports the first character at which `actual` differs from `expected`.
pub fn compare_text(field: &'static str, expected: &str, actual: &str) -> Result<(), RecordingMismatch> {
    // A Git checkout may have converted the line endings of an instructions file.
    let normalize_newlines = |text: &str| text.replace("\r\n", "\n");
    if expected == actual
        || normalize_newlines(expected) == normalize_newlines(&LOCAL_PATH_REDACTOR.redact_text(actual))
    {
        return Ok(());
    }
    let index = expected.chars().zip(actual.chars()).take_while(|(left, right)| left == right).count();
    let [expected, actual] = [expected, actual].map(|text| {
        text.chars().skip(index.saturating_sub(EXCERPT_RADIUS_CHARS)).take(2 * EXCERPT_RADIUS_CHARS).collect()
    });
    Err(RecordingMismatch::ChangedText { field, position: index + 1, expected, actual })
}
