//! A task's pauses for rate limits, throttling and open circuits, and the bounds on what they store.

use std::fmt;

use hopwise_protocol::{
    failure_reason::FailureReason,
    wire::{OpenCircuit, TaskHistory, outcome::End},
};
use serde::{Deserialize, Serialize};

use super::{Task, TaskPhase};
use crate::{
    migration::JournalFormat,
    run::{
        Failure, Node, NodeId, Run, dead_letter::fail_with_dead_letter, executor::Executor, leader_wait,
        stored::is_default, truncate_message,
    },
};

/// How often one task may wait for a circuit, or have its deadline extended by a rate limit. Each wait adds
/// entries to the journal, and each probe to the task's checkpoint log.
pub const MAX_WAIT_COUNT: u32 = 1000;

/// Of more consecutive pauses than this, only the first ones and the last one keep their dispatch records.
const MAX_RECORDED_PAUSES: u32 = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PauseHistory {
    #[serde(rename = "consecutive")]
    consecutive_count: u32,
    /// An index into `Task::dispatches`, and the number of dispatches that are omitted before that record.
    #[serde(rename = "omitted", skip_serializing_if = "is_default")]
    omitted_dispatches: Vec<(usize, u32)>,
    #[serde(rename = "circuit", skip_serializing_if = "Option::is_none")]
    circuit_wait: Option<CircuitWait>,
}

/// A task's current or last wait for a circuit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CircuitWait {
    #[serde(rename = "name")]
    pub name: String,
    #[serde(rename = "error")]
    error: String,
    /// When the task first waited for this circuit.
    #[serde(rename = "since")]
    started_at: u64,
    #[serde(rename = "next_probe")]
    pub next_probe_at: u64,
    /// The task waits while its timer is due at this time.
    #[serde(rename = "due")]
    due: u64,
    #[serde(rename = "count")]
    wait_count: u32,
    #[serde(rename = "has_failed")]
    has_own_failure: bool,
    /// `Task::attempts_before_replay` at the time. A replay changes it, which invalidates this record.
    #[serde(rename = "attempts_before_replay")]
    attempts_before_replay: u32,
}

impl fmt::Display for CircuitWait {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the open circuit of {} (last error: {})", self.name, self.error)
    }
}

impl Task {
    /// The number of dispatches up to and including the first `record_count` of `dispatches`.
    pub fn count_dispatches(&self, record_count: usize) -> u32 {
        let omissions = self.pauses.iter().flat_map(|pauses| &pauses.omitted_dispatches);
        let omitted_counts = omissions.filter(|(index, _)| *index < record_count).map(|(_, count)| count);
        record_count as u32 + omitted_counts.sum::<u32>()
    }

    pub(in crate::run) fn get_pause_count(&self) -> u32 {
        self.pauses.as_ref().map_or(0, |pauses| pauses.consecutive_count)
    }

    /// Updates the number of consecutive pauses after the latest dispatch ended with `end`.
    pub(super) fn count_pause(&mut self, end: &End, format: JournalFormat) {
        if !(format.tracks_pauses()
            && matches!(end, End::Suspension(suspension) if suspension.pause.is_some()))
        {
            return self.pauses.iter_mut().for_each(|pauses| pauses.consecutive_count = 0);
        }
        let pauses = self.pauses.get_or_insert_default();
        pauses.consecutive_count += 1;
        if pauses.consecutive_count > MAX_RECORDED_PAUSES {
            let index = self.dispatches.len() - 2;
            self.dispatches.remove(index);
            match pauses.omitted_dispatches.last_mut() {
                Some((last_index, count)) if *last_index == index => *count += 1,
                _ => pauses.omitted_dispatches.push((index, 1)),
            }
        }
    }

    fn get_last_circuit_wait(&self) -> Option<&CircuitWait> {
        let wait = self.pauses.as_ref()?.circuit_wait.as_ref()?;
        (wait.attempts_before_replay == self.attempts_before_replay).then_some(wait)
    }
}

impl Node {
    /// Returns `None` unless the node is a task that waits for a circuit now.
    pub(crate) fn get_circuit_wait(&self) -> Option<&CircuitWait> {
        let task = self.get_task().filter(|task| task.phase == TaskPhase::Delayed)?;
        task.get_last_circuit_wait().filter(|wait| self.timer_due == Some(wait.due))
    }
}

impl Run {
    pub(in crate::run) fn find_circuit_wait(&self) -> Option<&CircuitWait> {
        self.nodes.iter().find_map(|node| node.get_circuit_wait())
    }

    /// `queue_history` has the `has_peers` and `awaited_circuits` that follow from the other tasks of the queue.
    pub fn build_task_history(&self, node: NodeId, queue_history: TaskHistory) -> TaskHistory {
        let task = self[node].as_task();
        let (wait, attempt_count) =
            (task.get_last_circuit_wait(), task.attempt - task.attempts_before_replay);
        let mut awaited_circuits = queue_history.awaited_circuits;
        awaited_circuits.extend(wait.map(|wait| (wait.name.clone(), wait.started_at)));
        TaskHistory {
            has_peers: queue_history.has_peers || self.identity.batch.is_some(),
            has_failed: attempt_count > 1 || wait.is_some_and(|wait| wait.has_own_failure),
            is_last_attempt: attempt_count >= task.max_attempts,
            awaited_circuits,
            passed_rates: Vec::from_iter(self.admission.passed_rates.iter().cloned()),
        }
    }
}

/// Delays the task at `node` until the leader resumes it. The next probe is due after `probe_delay_millis`.
pub fn wait_for_circuit(
    executor: &mut Executor,
    node: NodeId,
    circuit: OpenCircuit,
    probe_delay_millis: u64,
) {
    let (task, now) = (executor.run[node].as_task(), executor.now);
    let (name, previous) = (truncate_message(circuit.name), task.get_last_circuit_wait());
    let mut wait = CircuitWait {
        started_at: previous
            .filter(|previous| previous.name == name)
            .map_or(now, |previous| previous.started_at),
        name,
        error: truncate_message(circuit.error),
        next_probe_at: now.saturating_add(probe_delay_millis),
        due: 0,
        wait_count: previous.map_or(0, |previous| previous.wait_count) + 1,
        has_own_failure: circuit.is_own_failure || previous.is_some_and(|previous| previous.has_own_failure),
        attempts_before_replay: task.attempts_before_replay,
    };
    if wait.wait_count > MAX_WAIT_COUNT {
        let message = format!(
            "the task reached the limit of {MAX_WAIT_COUNT} waits for {wait}; replay it once that is fixed"
        );
        let failure = Failure::new_failed(node, FailureReason::AttemptsExhausted, message);
        return fail_with_dead_letter(executor, failure);
    }
    wait.due = leader_wait::start_timer(executor, node);
    let task = executor.run[node].as_task_mut();
    task.phase = TaskPhase::Delayed;
    task.pauses.get_or_insert_default().circuit_wait = Some(wait);
    leader_wait::notify_leader(executor, node);
}
