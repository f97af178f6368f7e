//! A run's wait for its first turn in a queue and in each rate limit. That time does not count toward its
//! deadline.

use std::collections::BTreeSet;

use hopwise_workflow::{Body, defaults};
use serde::{Deserialize, Serialize};

use super::{
    NodeId, NodeKind, ROOT, Run, WorkflowLookup, executor::Executor, stored::is_default,
    task::pause::MAX_WAIT_COUNT, termination, to_millis, truncate_message,
};

/// Bounds `AdmissionState::passed_rates`. The wait for any further rate limit counts toward the deadline.
const MAX_PASSED_RATES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdmissionState {
    #[serde(rename = "stage", skip_serializing_if = "is_default")]
    stage: AdmissionStage,
    /// The rate limits that have admitted a call of the run.
    #[serde(rename = "passed_rates", skip_serializing_if = "is_default")]
    pub passed_rates: BTreeSet<String>,
    /// The deadline has been extended for all deferrals up to this time.
    #[serde(rename = "deferred_until", skip_serializing_if = "is_default")]
    deferred_until: u64,
}

/// The leader admits a run by publishing its first dispatch. Only a run that needs a lock first has to ask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum AdmissionStage {
    #[default]
    #[serde(rename = "not_requested")]
    NotRequested,
    #[serde(rename = "requested")]
    Requested,
    #[serde(rename = "granted")]
    Granted,
}

impl Run {
    /// Whether the leader may still delay the run's dispatches behind those of admitted runs.
    pub fn needs_admission(&self) -> bool {
        self.is_awaiting_first_outcome() && self.admission.stage != AdmissionStage::Granted
    }

    pub(super) fn has_requested_admission(&self) -> bool {
        self.is_awaiting_first_outcome() && self.admission.stage == AdmissionStage::Requested
    }

    /// The queue that the step of `node` is expected to use first, or `None` if the step needs no worker.
    pub(super) fn find_admission_queue<'w>(
        &self,
        node: NodeId,
        workflows: &'w dyn WorkflowLookup,
    ) -> Option<&'w str> {
        let mut workflow = self.get_scope_workflow(self[node].scope, workflows);
        let mut step = &workflow.steps[self[node].step_index];
        if let Body::Workflow { name, .. } = &step.body {
            workflow = self.get_pinned_workflow(name, workflows);
            step = workflow.steps.iter().find(|step| needs_worker(&step.body))?;
        }
        // The agent's name is a template, so its queue is known only if all agents have the same one.
        let agent_queues = BTreeSet::from_iter(workflow.agents.values().map(|agent| agent.queue.as_deref()));
        let agent_queue = match step.body {
            Body::Agent { .. } | Body::Debate(_) if agent_queues.len() == 1 => *agent_queues.first()?,
            _ => None,
        };
        needs_worker(&step.body).then(|| step.queue.as_deref().or(agent_queue).unwrap_or(defaults::QUEUE))
    }
}

fn needs_worker(body: &Body) -> bool {
    !matches!(body, Body::Value(_) | Body::Fail(_) | Body::Ask { .. })
}

/// Returns whether the lock step at `node` must wait for its run's admission.
pub fn request_admission(executor: &mut Executor, node: NodeId) -> bool {
    let must_wait = executor.format.defers_locks_until_admission()
        && executor.run.needs_admission()
        && executor.run.find_admission_queue(node, executor.workflows).is_some();
    if must_wait {
        executor.run.admission.stage = AdmissionStage::Requested;
    }
    must_wait
}

/// Restarts every lock step that waits for admission, in the order in which they started.
pub fn grant_admission(executor: &mut Executor) {
    executor.run.admission.stage = AdmissionStage::Granted;
    for node in 0..executor.run.nodes.len() {
        if matches!(&executor.run[node].kind, NodeKind::Lock(lock) if lock.is_awaiting_admission) {
            executor.run[node].as_lock_mut().is_awaiting_admission = false;
            executor.set_timer(node, None);
            executor.restart_node(node);
        }
    }
}

/// An outcome proves that the run was admitted to a queue, and to each of `passed_rates`.
pub fn on_outcome(executor: &mut Executor, passed_rates: Vec<String>) {
    if executor.run.admission.stage == AdmissionStage::Requested {
        grant_admission(executor);
    }
    if executor.format.tracks_pauses() {
        let rates = &mut executor.run.admission.passed_rates;
        let free_count = MAX_PASSED_RATES.saturating_sub(rates.len());
        rates.extend(passed_rates.into_iter().take(free_count).map(truncate_message));
    }
}

/// Handles a task that `rate` deferred by `delay_millis`, and returns the delay before its next dispatch.
pub fn defer_task(executor: &mut Executor, node: NodeId, rate: &str, delay_millis: u64) -> u64 {
    let limit_millis = to_millis(executor.get_workflow(ROOT).limits.deadline);
    let run = &mut *executor.run;
    // Another task of the run has passed since this dispatch was sent, so the next one has priority.
    if run.admission.passed_rates.contains(rate) {
        return 0;
    }
    let task = run[node].as_task();
    let (pause_count, sent_at) =
        (task.get_pause_count(), task.dispatches.last().map_or(0, |last| last.sent_at));
    if pause_count <= MAX_WAIT_COUNT
        && run.admission.passed_rates.len() < MAX_PASSED_RATES
        && !run.is_halted()
    {
        // A run's first dispatch may have waited for admission, which restarted the deadline.
        let deadline_start = run.get_deadline().map_or(0, |deadline| deadline.saturating_sub(limit_millis));
        let start = sent_at.max(run.admission.deferred_until).max(deadline_start);
        let end = executor.now.saturating_add(delay_millis).max(start);
        run.admission.deferred_until = end;
        termination::extend_deadline(executor, end - start);
    }
    delay_millis
}
