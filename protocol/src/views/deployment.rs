//! Workflows, queues and workers.

use serde::{Deserialize, Serialize};

use super::RawJson;
use crate::{QueueName, TaskId, WorkflowName};

/// The latest version of a deployed workflow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkflowView {
    pub id: WorkflowName,
    pub version: String,
    pub input_schema: Option<RawJson>,
    pub steps: Vec<String>,
    pub queues: Vec<QueueName>,
    /// The `source_json` of its `Deploy` command.
    pub source: RawJson,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueView {
    pub id: QueueName,
    /// The number of dispatches that no worker has received.
    pub backlog: u64,
    #[serde(rename = "running")]
    pub running_count: u64,
    /// The creation time of the oldest dispatch that has no outcome.
    #[serde(rename = "oldest")]
    pub oldest_dispatch_at: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerView {
    pub id: String,
    pub version: String,
    pub queues: Vec<QueueName>,
    /// `*` when one model serves every name.
    pub models: Vec<String>,
    /// A group whose tools are known only once it is started, such as an MCP server, is `name.*`.
    pub tools: Vec<String>,
    #[serde(rename = "slots")]
    pub slot_count: usize,
    #[serde(rename = "running")]
    pub running_count: usize,
    #[serde(rename = "draining")]
    pub is_draining: bool,
    #[serde(rename = "started")]
    pub started_at: u64,
    #[serde(default)]
    pub open_circuits: Vec<CircuitView>,
}

/// A model or HTTP tool that a worker calls only to probe it, because consecutive calls have failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CircuitView {
    /// Such as `model default` or `tool search`.
    pub name: String,
    /// The last call's error, without the body of its response.
    pub error: String,
    #[serde(rename = "opened")]
    pub opened_at: u64,
    #[serde(rename = "last_failure")]
    pub last_failure_at: u64,
}

/// The text that a model has generated since the previous `LiveText` message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LiveText {
    pub task: TaskId,
    /// The number of the model call within the task. A new number starts a new text.
    #[serde(rename = "call")]
    pub call_number: u32,
    pub text: String,
}
