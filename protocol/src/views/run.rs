//! A run, its steps and their tasks, as `hopwise show` and the dashboard display them.

use serde::{Deserialize, Serialize};

use super::{RawJson, RunResult, Status, TaskRole, UsageView, raw_json::deserialize_present};
use crate::{QueueName, RunId, TaskId, WorkflowName};

/// A `RunView::coordination_share` above this value is displayed with a warning.
pub const COORDINATION_WARNING_THRESHOLD: f64 = 0.3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSummary {
    pub id: RunId,
    pub workflow: WorkflowName,
    pub status: Status,
    /// The revision of its result, or of the next result if the run is open.
    pub revision: u32,
    pub batch: Option<String>,
    #[serde(rename = "started")]
    pub started_at: u64,
    #[serde(rename = "ended")]
    pub ended_at: Option<u64>,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunView {
    pub summary: RunSummary,
    pub version: String,
    pub trace_id: String,
    /// The `message_id` of the submission.
    pub message_id: String,
    #[serde(default, deserialize_with = "deserialize_present", skip_serializing_if = "Option::is_none")]
    pub input: Option<RawJson>,
    /// The value of `run.time` in expressions.
    pub time: u64,
    /// Absent while the run waits only for answers to questions.
    pub deadline: Option<u64>,
    pub usage: UsageView,
    /// Usage by the model name that each agent requested.
    pub usage_by_model: Vec<(String, UsageView)>,
    /// The fraction of its tokens spent on supervision, routing, handoffs, review and judging.
    pub coordination_share: f64,
    /// The number of dispatches sent plus outcomes received.
    #[serde(rename = "messages")]
    pub message_count: u64,
    /// One sentence for each condition that blocks an open run.
    pub waiting_for: Vec<String>,
    /// Without `RunQuery::include_values`, it has no `output` or `partial`.
    pub result: Option<RunResult>,
    /// The workflow's steps in file order, or the one step that `RunQuery::path` names.
    pub steps: Vec<StepView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    /// Not started.
    Pending,
    Running,
    /// Blocked on an answer, a lock, a budget or a retry delay.
    Waiting,
    Succeeded,
    /// The submission supplied its output.
    Reused,
    Skipped,
    Failed,
    /// The run ended before the step did.
    Halted,
}

/// A step, or a child of one: an item, a review round or a delegation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepView {
    pub name: String,
    pub path: String,
    /// `agent`, `tool`, `value`, `fail`, `workflow`, `route`, `debate`, `ask`, `for_each` or `review`.
    pub kind: String,
    pub state: StepState,
    /// The names of the sibling steps that it waits for.
    pub needs: Vec<String>,
    #[serde(rename = "started")]
    pub started_at: Option<u64>,
    #[serde(rename = "ended")]
    pub ended_at: Option<u64>,
    /// Includes the usage of all descendants.
    pub usage: UsageView,
    #[serde(default, deserialize_with = "deserialize_present", skip_serializing_if = "Option::is_none")]
    pub output: Option<RawJson>,
    /// The step's entries in `errors` and `doubtful`, for `Submission::reuse_notes_json`.
    #[serde(rename = "notes", default, skip_serializing_if = "Option::is_none")]
    pub reuse_notes: Option<RawJson>,
    pub error: Option<String>,
    /// Status text, such as what blocks the step, the chosen scene or who answered.
    #[serde(rename = "note")]
    pub status_text: Option<String>,
    /// With `route`: the scene chosen.
    pub scene: Option<String>,
    pub task: Option<TaskView>,
    /// Whether the step or a descendant may have called a non-idempotent tool.
    #[serde(rename = "unsafe_calls")]
    pub has_non_idempotent_calls: bool,
    pub children: Vec<StepView>,
    /// The number of children in each state, including those omitted from `children` and items that have not
    /// started.
    #[serde(rename = "counts")]
    pub child_counts: Vec<(StepState, usize)>,
}

impl StepView {
    /// Iterates over this step and its descendants in pre-order.
    pub fn iter_subtree(&self) -> impl Iterator<Item = &Self> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let step = stack.pop()?;
            stack.extend(step.children.iter().rev());
            Some(step)
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskView {
    pub id: TaskId,
    /// `wire::Task::path`, the task's key in a recording.
    pub path: String,
    pub queue: QueueName,
    /// The agent's or the tool's name.
    pub name: String,
    /// Absent for a tool.
    pub model: Option<String>,
    pub role: TaskRole,
    pub hop_count: u32,
    #[serde(rename = "attempts")]
    pub attempt_count: u32,
    /// Its prompt, as a JSON string, or its arguments. A large input of a finished task may be absent:
    /// name the task in `RunQuery::path`, or else read an agent's prompt from its checkpoint log.
    #[serde(default, deserialize_with = "deserialize_present", skip_serializing_if = "Option::is_none")]
    pub input: Option<RawJson>,
    /// Whether the task has a checkpoint log, or is running and may have one.
    #[serde(rename = "logged")]
    pub has_checkpoints: bool,
    pub tool_errors: Vec<String>,
    pub dispatches: Vec<DispatchView>,
}

/// One dispatch of a task, and its outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DispatchView {
    pub number: u32,
    pub message_id: String,
    pub causation_id: String,
    pub attempt: u32,
    #[serde(rename = "sent")]
    pub sent_at: u64,
    #[serde(rename = "started")]
    pub started_at: Option<u64>,
    #[serde(rename = "ended")]
    pub ended_at: Option<u64>,
    pub worker: Option<String>,
    /// `success`, `failure`, `suspension`, `lost` or `withdrawn`.
    #[serde(rename = "end")]
    pub outcome: Option<String>,
    pub error: Option<String>,
}
