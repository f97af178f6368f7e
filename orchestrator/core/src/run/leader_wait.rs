//! Waits that the leader ends by firing a node's timer before it is due.
//!
//! The leader decides from queue loads and clocks, which the core does not have. Only the `TimerFired` entry
//! is journalled, so a wait writes nothing while it lasts, except once for each `TIMER_INTERVAL_MILLIS`.

use hopwise_protocol::{QueueName, RunId, WorkflowName};

use super::{NodeId, NodeKind, Run, RunEffect, WorkflowLookup, executor::Executor};

/// The timer fires by itself after this long, in case a new leader has no record of the wait.
const TIMER_INTERVAL_MILLIS: u64 = 5 * 60 * 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct LeaderWait {
    pub run_id: RunId,
    pub workflow: WorkflowName,
    pub queue: QueueName,
    pub node: NodeId,
    /// When the timer of `node` is due.
    pub due: u64,
    pub cause: WaitCause,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WaitCause {
    /// A step takes its lock once `queue` has capacity for the run.
    Admission,
    Circuit {
        name: String,
        next_probe_at: u64,
    },
}

/// Sets the timer of `node`, and returns when it is due.
pub fn start_timer(executor: &mut Executor, node: NodeId) -> u64 {
    let due = executor.now.saturating_add(TIMER_INTERVAL_MILLIS);
    executor.set_timer(node, Some(due));
    due
}

pub fn notify_leader(executor: &mut Executor, node: NodeId) {
    if let Some(wait) = executor.run.get_leader_wait(node, executor.workflows) {
        executor.emit(RunEffect::WaitForLeader(Box::new(wait)));
    }
}

impl Run {
    /// Returns `None` unless `node` waits for the leader.
    pub fn get_leader_wait(&self, node: NodeId, workflows: &dyn WorkflowLookup) -> Option<LeaderWait> {
        let due = self[node].timer_due?;
        let (queue, cause) = match &self[node].kind {
            NodeKind::Lock(lock) if lock.is_awaiting_admission => {
                (self.find_admission_queue(node, workflows)?.parse().ok()?, WaitCause::Admission)
            }
            _ => {
                let wait = self[node].get_circuit_wait()?;
                let cause = WaitCause::Circuit { name: wait.name.clone(), next_probe_at: wait.next_probe_at };
                (self[node].as_task().queue.clone(), cause)
            }
        };
        let (run_id, workflow) = (self.identity.id.clone(), self.identity.workflow.clone());
        Some(LeaderWait { run_id, workflow, queue, node, due, cause })
    }
}
