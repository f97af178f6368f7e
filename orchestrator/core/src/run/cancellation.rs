//! Tracks a cancelled dispatch whose non-idempotent call may still be running.
//!
//! The worker lets such a call finish. The leader closes the task's checkpoint log, so that no other
//! call can start, and journals the calls that are open in it. The run's result waits for that entry and
//! lists them. The task holds its enclosing locks until those calls end or time out, even after the
//! run has ended.

use hopwise_protocol::{
    SubjectToken,
    wire::{Outcome, Published, Usage, outcome::End},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{LockSpec, NodeId, NodeKind, Run, RunEffect, executor::Executor};

/// A worker's `expires` is capped at the task's timeout plus this margin.
const MAX_EXPIRY_MARGIN_MILLIS: u64 = 60_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CancelledDispatch {
    #[serde(rename = "node")]
    node: NodeId,
    #[serde(rename = "dispatch")]
    dispatch_number: u32,
    /// The worker has reported, so the calls that this dispatch sent have ended.
    #[serde(rename = "has_outcome")]
    has_outcome: bool,
    /// The dispatch number and the expiry of each open call. Absent until the checkpoint log is closed.
    #[serde(rename = "open_calls")]
    open_calls: Option<Vec<(u32, u64)>>,
}

impl CancelledDispatch {
    /// Returns when the last call that may still be running times out.
    fn get_expiry(&self) -> Option<u64> {
        let has_ended = |dispatch_number| self.has_outcome && dispatch_number == self.dispatch_number;
        let open_calls = self.open_calls.iter().flatten();
        open_calls
            .filter(|(dispatch_number, _)| !has_ended(*dispatch_number))
            .map(|&(_, expiry)| expiry)
            .max()
    }
}

impl Run {
    pub(super) fn is_awaiting_log_closure(&self) -> bool {
        self.cancelled_dispatches.values().any(|cancelled| cancelled.open_calls.is_none())
    }

    fn list_enclosing_locks(&self, node: NodeId) -> Vec<LockSpec> {
        let locks = self.iter_ancestors(node).filter_map(|ancestor| match &self[ancestor].kind {
            NodeKind::Lock(state) => Some(state.to_spec()),
            _ => None,
        });
        locks.collect()
    }
}

/// Cancels the latest dispatch of the task at `node`.
pub fn cancel_dispatch(executor: &mut Executor, node: NodeId) {
    let key = executor.run.get_dispatch_key(node);
    if executor.format.tracks_cancelled_calls() && executor.run.may_call_tools(node, executor.workflows) {
        for lock in executor.run.list_enclosing_locks(node) {
            executor.emit(RunEffect::AddLockHolder { lock, node });
        }
        let cancelled = CancelledDispatch {
            node,
            dispatch_number: key.dispatch_number,
            has_outcome: false,
            open_calls: None,
        };
        executor.run.cancelled_dispatches.insert(key.task_id, cancelled);
    }
    executor.emit(RunEffect::CancelDispatch(key));
}

pub fn on_log_closed(executor: &mut Executor, task_id: Uuid, log: &Published) {
    let Some(&CancelledDispatch { node, .. }) = executor.run.cancelled_dispatches.get(&task_id) else {
        return;
    };
    let task = executor.run[node].as_task();
    let max_expiry =
        executor.now.saturating_add(task.timeout_millis).saturating_add(MAX_EXPIRY_MARGIN_MILLIS);
    let usage = Usage { tool_calls: task.usage.tool_calls.max(log.tool_call_count), ..task.usage };
    executor.run.record_usage(node, Some(usage), !log.open_calls.is_empty());
    for call in &log.open_calls {
        let warning = format!(
            "the non-idempotent call to `{}` ({}) was in flight when the run was interrupted, and may have \
             taken effect; `hopwise show {} --step '{}'` has its result once it is logged",
            call.tool, call.call_id, executor.run.identity.id, executor.run[node].path
        );
        executor.add_warning(node, warning);
    }
    let open_calls = log.open_calls.iter().map(|call| (call.dispatch, call.expires.min(max_expiry)));
    update_cancellation(executor, task_id, |cancelled| cancelled.open_calls = Some(open_calls.collect()));
}

/// Receives every outcome, including one that arrives after its dispatch was abandoned.
pub fn on_outcome(executor: &mut Executor, queue: &SubjectToken, task_id: Uuid, outcome: &Outcome) {
    let is_from_cancelled_dispatch =
        executor.run.cancelled_dispatches.get(&task_id).is_some_and(|cancelled| {
            cancelled.dispatch_number == outcome.dispatch
                && executor.run[cancelled.node].as_task().queue == *queue
        });
    // `Lost` is reported by another worker, which has no information about the call.
    if is_from_cancelled_dispatch && !matches!(outcome.end, Some(End::Lost(_))) {
        update_cancellation(executor, task_id, |cancelled| cancelled.has_outcome = true);
    }
}

fn update_cancellation(executor: &mut Executor, task_id: Uuid, update: impl FnOnce(&mut CancelledDispatch)) {
    let Some(cancelled) = executor.run.cancelled_dispatches.get_mut(&task_id) else { return };
    update(cancelled);
    if cancelled.open_calls.is_none() {
        return;
    }
    let (node, expiry) = (cancelled.node, cancelled.get_expiry());
    let has_running_call = expiry.is_some_and(|expiry| expiry > executor.now);
    if has_running_call && !executor.run.list_enclosing_locks(node).is_empty() {
        executor.set_timer(node, expiry);
    } else {
        finish_cancellation(executor, task_id);
    }
}

/// Restores the expiry timers that `handlers::on_run_halted` cleared.
pub fn restore_timers(executor: &mut Executor) {
    for task_id in Vec::from_iter(executor.run.cancelled_dispatches.keys().copied()) {
        update_cancellation(executor, task_id, |_| {});
    }
}

/// Returns when the open calls of the task's cancelled dispatch time out.
pub fn get_call_expiry(run: &Run, task_id: Uuid) -> Option<u64> {
    run.cancelled_dispatches.get(&task_id)?.get_expiry()
}

/// Stops tracking the task's cancelled dispatch, if it has one, and releases that dispatch's locks.
pub fn finish_cancellation(executor: &mut Executor, task_id: Uuid) {
    let Some(CancelledDispatch { node, .. }) = executor.run.cancelled_dispatches.remove(&task_id) else {
        return;
    };
    executor.set_timer(node, None);
    for lock in executor.run.list_enclosing_locks(node) {
        executor.emit(RunEffect::ReleaseLock { lock, node });
    }
}
