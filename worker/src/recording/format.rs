//! The JSON format of a recording.

use std::{collections::BTreeMap, path::Path};

use hopwise_protocol::SubjectToken;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::state::NewerLogFormat;

/// The format version that is written. Older versions are also read, so a new field needs a default.
pub(super) const RECORDING_FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error(transparent)]
    NatsConnection(#[from] hopwise_client::Error),
    #[error(transparent)]
    NewerLog(#[from] NewerLogFormat),
    #[error("there is no run `{0}`; `hopwise runs` lists the retained runs")]
    UnknownRun(SubjectToken),
    #[error("the run `{0}` has not ended; record it after it ends")]
    Unfinished(SubjectToken),
    #[error("cannot read the recording {file}: {cause}; make one with `hopwise record RUN > FILE`")]
    Unreadable { file: String, cause: ReadError },
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it has format {0}, and this version of Hopwise reads formats 1 to {RECORDING_FORMAT}")]
    UnsupportedFormat(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recording {
    #[serde(rename = "format")]
    pub(super) format: u32,
    #[serde(rename = "workflow")]
    pub workflow: SubjectToken,
    #[serde(rename = "run")]
    pub run: SubjectToken,
    /// The value of `run.time`.
    #[serde(rename = "time")]
    pub time: u64,
    #[serde(rename = "input")]
    pub input: Value,
    /// The outputs that a rerun reused from an earlier run, by step name.
    #[serde(rename = "reused", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reused_outputs: BTreeMap<String, Value>,
    /// The `errors` and `doubtful` values of the reused steps.
    #[serde(rename = "reused_notes", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reused_notes: BTreeMap<String, Value>,
    /// Keyed by task path.
    #[serde(rename = "tasks")]
    pub(crate) tasks: IndexMap<String, RecordedTask>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RecordedTask {
    #[serde(flatten)]
    pub work: RecordedWork,
    /// Absent if the agent handed off, or if the run ended before the task.
    #[serde(rename = "end", default, skip_serializing_if = "Option::is_none")]
    pub end: Option<RecordedEnd>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "a task with `agent` and `prompt`, or with `tool` and `arguments`")]
pub(crate) enum RecordedWork {
    Agent {
        #[serde(rename = "agent")]
        agent: String,
        /// Absent if the task failed before its opening was logged.
        #[serde(rename = "instructions")]
        instructions: Option<String>,
        #[serde(rename = "prompt")]
        prompt: String,
        #[serde(rename = "turns", default, skip_serializing_if = "Vec::is_empty")]
        turns: Vec<RecordedTurn>,
    },
    Tool {
        #[serde(rename = "tool")]
        tool: String,
        #[serde(rename = "arguments")]
        arguments: Value,
        #[serde(rename = "approved", default, skip_serializing_if = "Option::is_none")]
        is_approved: Option<bool>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "an end with `output`, or with `reason` and `message`")]
pub(crate) enum RecordedEnd {
    Failure {
        #[serde(rename = "reason")]
        reason: String,
        #[serde(rename = "message")]
        message: String,
    },
    Success {
        #[serde(rename = "output")]
        output: Value,
        #[serde(rename = "warnings", default, skip_serializing_if = "Vec::is_empty")]
        warnings: Vec<String>,
        #[serde(rename = "doubtful", default, skip_serializing_if = "Vec::is_empty")]
        doubtful: Vec<Value>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RecordedTurn {
    #[serde(rename = "text", default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(rename = "calls")]
    pub calls: Vec<RecordedCall>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RecordedCall {
    #[serde(rename = "tool")]
    pub tool: String,
    #[serde(rename = "arguments")]
    pub arguments: Value,
    #[serde(rename = "approved", default, skip_serializing_if = "Option::is_none")]
    pub is_approved: Option<bool>,
    #[serde(flatten)]
    pub result: Option<RecordedCallResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum RecordedCallResult {
    #[serde(rename = "result")]
    Success(Value),
    #[serde(rename = "error")]
    Error(String),
    /// The call was not sent, because its tool name or arguments were invalid.
    #[serde(rename = "invalid")]
    Invalid(String),
}

impl Recording {
    pub fn from_file(file: &Path) -> Result<Self, RecordingError> {
        #[derive(Deserialize)]
        struct FormatHeader {
            format: u32,
        }
        let read_file = || -> Result<Self, ReadError> {
            let text = std::fs::read_to_string(file)?;
            let text = text.trim_start_matches('\u{feff}');
            match serde_json::from_str::<FormatHeader>(text)?.format {
                1..=RECORDING_FORMAT => Ok(serde_json::from_str(text)?),
                format => Err(ReadError::UnsupportedFormat(format)),
            }
        };
        read_file().map_err(|cause| RecordingError::Unreadable { file: file.display().to_string(), cause })
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a `Recording` serializes to JSON")
    }
}

/// Returns invalid JSON, such as a model's malformed arguments, as a string.
pub fn parse_json_or_text(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|_| json.into())
}
