//! The stored state of a task and of its dispatches.

use std::{collections::BTreeSet, sync::Arc};

use hopwise_citations::Citation;
use hopwise_protocol::{
    SubjectToken, ids,
    views::TaskRole,
    wire::{Reply, Usage},
};
use hopwise_workflow::Workflow;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    pause::PauseHistory,
    requests::{PendingCall, measure_reply},
};
use crate::run::{
    DispatchKey, Json, NodeId, Run, WorkflowLookup,
    budget::reservation::BudgetReservation,
    released_inputs::InputState,
    size::{ENTRY_BYTES, measure_citations, measure_texts},
    stored::is_default,
};

/// A [`Task`] with its names. A constant, because `size_of` depends on the build.
const TASK_BYTES: usize = 512;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    #[serde(rename = "id")]
    pub id: Uuid,
    #[serde(rename = "work")]
    pub kind: TaskKind,
    #[serde(rename = "role")]
    pub role: TaskRole,
    /// An agent's prompt as a JSON string, or a tool's arguments.
    #[serde(rename = "input")]
    pub input: Json,
    #[serde(rename = "input_state", default, skip_serializing_if = "is_default")]
    pub(in crate::run) input_state: InputState,
    #[serde(rename = "queue")]
    pub queue: SubjectToken,
    #[serde(rename = "timeout")]
    pub timeout_millis: u64,
    #[serde(rename = "attempts")]
    pub max_attempts: u32,
    /// The backoff before the second attempt.
    #[serde(rename = "delay")]
    pub retry_delay_millis: u64,
    /// Overrides the agent's output schema.
    #[serde(rename = "schema", default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Arc<str>>,
    #[serde(rename = "hop")]
    pub hop_count: u32,
    /// The task whose result caused this one.
    #[serde(rename = "cause")]
    pub cause: Option<NodeId>,
    #[serde(rename = "phase")]
    pub phase: TaskPhase,
    /// The current attempt number, from 1.
    #[serde(rename = "attempt")]
    pub attempt: u32,
    /// These attempts do not count toward `max_attempts`.
    #[serde(rename = "forgiven", default, skip_serializing_if = "is_default")]
    pub attempts_before_replay: u32,
    /// Consecutive dispatches whose worker was lost.
    #[serde(rename = "losses", default, skip_serializing_if = "is_default")]
    pub lost_dispatch_count: u32,
    #[serde(rename = "dispatches")]
    pub dispatches: Vec<DispatchRecord>,
    #[serde(rename = "usage", default, skip_serializing_if = "is_default")]
    pub usage: Usage,
    #[serde(rename = "purse", default, skip_serializing_if = "is_default")]
    pub reservation: BudgetReservation,
    /// The requests that the task is suspended on.
    #[serde(rename = "calls", default, skip_serializing_if = "Vec::is_empty")]
    pub pending_calls: Vec<PendingCall>,
    /// Sent with the next dispatch.
    #[serde(rename = "replies", default, skip_serializing_if = "Vec::is_empty")]
    pub replies: Vec<Reply>,
    /// The non-idempotent call that failed the task with `outcome_unknown`.
    #[serde(rename = "open_call", default, skip_serializing_if = "Option::is_none")]
    pub unknown_outcome_call_id: Option<String>,
    /// A worker may repeat calls with unknown outcome that were sent up to this dispatch number.
    #[serde(rename = "repeat_unknown_through", default, skip_serializing_if = "is_default")]
    pub repeat_unknown_through: u32,
    /// The agent that the task handed off to. The task's output is then that agent's prompt.
    #[serde(rename = "handed_to", default, skip_serializing_if = "Option::is_none")]
    pub handoff_target: Option<String>,
    /// A worker reported that it wrote checkpoints.
    #[serde(rename = "logged", default, skip_serializing_if = "is_default")]
    pub has_checkpoints: bool,
    #[serde(rename = "tool_errors", default, skip_serializing_if = "Vec::is_empty")]
    pub tool_errors: Vec<String>,
    /// `Failure.repeats_side_effect` of the latest failure. Absent in a task that failed under format 1.
    #[serde(rename = "retry_repeats_side_effect", default, skip_serializing_if = "Option::is_none")]
    pub retry_repeats_side_effect: Option<bool>,
    /// The citations in the task's outputs that its tools supplied, plus the evidence of the memory entries
    /// that it read. Absent unless a worker reported `Outcome.evidence_json`.
    #[serde(rename = "evidence", default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<BTreeSet<Citation>>,
    #[serde(rename = "pauses", default, skip_serializing_if = "Option::is_none")]
    pub(in crate::run) pauses: Option<Box<PauseHistory>>,
}

/// Each variant holds the name of the tool, agent or model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskKind {
    #[serde(rename = "tool")]
    Tool(String),
    #[serde(rename = "agent")]
    Agent(String),
    /// A model without tools that selects a route's scene.
    #[serde(rename = "classifier")]
    Classifier(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TaskPhase {
    /// Blocked by a halted run or by an enclosing lock, or ended.
    #[serde(rename = "ready")]
    Ready,
    #[serde(rename = "live")]
    InFlight,
    /// Dispatched again when the node's timer fires.
    #[serde(rename = "paused")]
    Delayed,
    #[serde(rename = "starved")]
    WaitingForBudget,
    /// See `dispatch::get_isolation_lock`.
    #[serde(rename = "isolated")]
    WaitingForIsolationLock,
    /// Waits for the results of `pending_calls`.
    #[serde(rename = "suspended")]
    Suspended,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DispatchRecord {
    #[serde(rename = "attempt")]
    pub attempt: u32,
    #[serde(rename = "sent")]
    pub sent_at: u64,
    #[serde(rename = "end")]
    pub end: Option<DispatchEnd>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DispatchEnd {
    #[serde(rename = "how")]
    pub exit: DispatchExit,
    /// By the worker's clock; 0 if unknown.
    #[serde(rename = "started")]
    pub started_at: u64,
    #[serde(rename = "ended")]
    pub ended_at: u64,
    #[serde(rename = "worker")]
    pub worker: String,
    #[serde(rename = "error", default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DispatchExit {
    #[serde(rename = "success")]
    Success,
    #[serde(rename = "failure")]
    Failure,
    #[serde(rename = "suspension")]
    Suspension,
    #[serde(rename = "lost")]
    Lost,
    /// Cancelled, with no outcome within the grace period.
    #[serde(rename = "withdrawn")]
    Abandoned,
}

impl Task {
    pub(in crate::run) fn get_size_bytes(&self) -> usize {
        let measure_end = |end: &DispatchEnd| end.worker.len() + end.error.as_ref().map_or(0, String::len);
        let measure_dispatch =
            |dispatch: &DispatchRecord| 2 * ENTRY_BYTES + dispatch.end.as_ref().map_or(0, measure_end);
        TASK_BYTES
            + self.input.get_text_bytes()
            + self.output_schema.as_deref().map_or(0, str::len)
            + self.dispatches.iter().map(measure_dispatch).sum::<usize>()
            + self.pending_calls.iter().map(PendingCall::get_size_bytes).sum::<usize>()
            + self
                .replies
                .iter()
                .map(|reply| measure_reply(&reply.call_id, reply.answer.as_ref()))
                .sum::<usize>()
            + measure_texts(&self.tool_errors)
            + measure_citations(self.evidence.iter().flatten())
    }

    pub fn get_name(&self) -> &str {
        let (TaskKind::Tool(name) | TaskKind::Agent(name) | TaskKind::Classifier(name)) = &self.kind;
        name
    }

    /// True for a classifier too.
    pub fn is_agent(&self) -> bool {
        !matches!(self.kind, TaskKind::Tool(_))
    }

    pub fn get_model<'a>(&'a self, workflow: &'a Workflow) -> Option<&'a str> {
        match &self.kind {
            TaskKind::Tool(_) => None,
            TaskKind::Agent(name) => Some(&workflow.agents[name].model),
            TaskKind::Classifier(model) => Some(model),
        }
    }

    /// `has_checkpoints` is reliable only after the latest dispatch's own worker has reported.
    pub fn may_have_checkpoints(&self) -> bool {
        let is_unreported = |dispatch: &DispatchRecord| {
            dispatch
                .end
                .as_ref()
                .is_none_or(|end| matches!(end.exit, DispatchExit::Lost | DispatchExit::Abandoned))
        };
        self.has_checkpoints || self.dispatches.last().is_some_and(is_unreported)
    }

    pub fn list_dispatch_errors(&self) -> Vec<String> {
        self.dispatches.iter().filter_map(|dispatch| dispatch.end.as_ref()?.error.clone()).collect()
    }

    /// Returns the number of the latest dispatch, or 0 before the first.
    pub fn get_dispatch_number(&self) -> u32 {
        self.count_dispatches(self.dispatches.len())
    }

    pub fn derive_message_id(&self, dispatch_number: u32) -> SubjectToken {
        ids::derive_dispatch_id(self.id, dispatch_number).into()
    }
}

impl Run {
    pub(in crate::run) fn may_call_tools(&self, node: NodeId, workflows: &dyn WorkflowLookup) -> bool {
        match &self[node].as_task().kind {
            TaskKind::Tool(_) => true,
            TaskKind::Agent(name) => {
                !self.get_scope_workflow(self[node].scope, workflows).agents[name].tools.is_empty()
            }
            TaskKind::Classifier(_) => false,
        }
    }

    /// Returns the key of the latest dispatch of the task at `node`.
    pub fn get_dispatch_key(&self, node: NodeId) -> DispatchKey {
        let task = self[node].as_task();
        DispatchKey {
            run_id: self.identity.id.clone(),
            queue: task.queue.clone(),
            task_id: task.id,
            dispatch_number: task.get_dispatch_number(),
        }
    }

    /// Sets the cumulative usage of the task at `node`, and applies the difference to its ancestors.
    pub(in crate::run) fn record_usage(
        &mut self,
        node: NodeId,
        total: Option<Usage>,
        has_non_idempotent_calls: bool,
    ) {
        let previous = self[node].as_task().usage;
        let total = total.unwrap_or(previous);
        if total == previous && !has_non_idempotent_calls {
            return;
        }
        self[node].as_task_mut().usage = total;
        let mut next = Some(node);
        while let Some(ancestor) = next.map(|ancestor| &mut self[ancestor]) {
            // A total can decrease: a model call counts at its upper bound until its reply is checkpointed.
            ancestor.usage.subtract(&previous);
            ancestor.usage.add(&total);
            ancestor.has_non_idempotent_calls |= has_non_idempotent_calls;
            next = ancestor.parent;
        }
    }
}
