//! Dispatches a task once the run's limits, locks and budgets allow it.
//!
//! A dispatch passes through [`dispatch_task`], [`on_isolation_lock_response`] and [`reserve_and_send`],
//! with a namespace request between two stages where it needs one. Every function that dispatches may
//! therefore suspend the run.

use hopwise_protocol::{failure_reason::FailureReason, ids};

use super::{DispatchRecord, Task, TaskPhase};
use crate::run::{
    Account, Failure, LockSpec, NamespaceRequest, NodeId, NodeKind, NodeState, Run, RunEffect,
    budget::{
        reservation::{ReservationResult, reserve_budget},
        wait_queue,
    },
    cancellation,
    dead_letter::fail_with_dead_letter,
    executor::Executor,
    node::CausalDepth,
    termination,
    work_queue::PendingRequest,
};

pub fn start(executor: &mut Executor, node: NodeId) {
    let run = &mut *executor.run;
    let depth = run[node].causal_depth;
    let hop_count = depth.hop_count + 1;
    let task_id = ids::derive_uuid(run.identity.key, &run[node].path);
    let task = run[node].as_task_mut();
    (task.id, task.cause, task.hop_count) = (task_id, depth.last_task, hop_count);
    if hop_count > run.max_hops {
        run.halt(Failure::new_stopped(node, FailureReason::HopLimit, describe_hop_limit(run, node)));
    } else if run.task_count >= run.max_tasks {
        termination::halt_at_task_limit(run, node);
    }
    if run.is_halted() {
        run[node].state = NodeState::Pending;
        return;
    }
    run[node].causal_depth = CausalDepth { hop_count, last_task: Some(node) };
    run.hop_count = run.hop_count.max(hop_count);
    run.task_count += 1;
    dispatch_task(executor, node);
}

/// Lists the cycle of agents, if an earlier task of the same agent and step caused the task at `node`.
fn describe_hop_limit(run: &Run, node: NodeId) -> String {
    let summary = format!("the run reached its limit of {} hops", run.max_hops);
    let causes = Vec::from_iter(std::iter::successors(Some(node), |&node| run[node].as_task().cause));
    let is_same_agent = |&cause: &NodeId| {
        run[cause].as_task().kind == run[node].as_task().kind && run[cause].step_index == run[node].step_index
    };
    let Some(offset) = causes[1..].iter().position(is_same_agent) else {
        return format!("{summary}; raise `limits.hops`");
    };
    let cycle =
        Vec::from_iter(causes[..offset + 2].iter().rev().map(|&cause| run[cause].as_task().get_name()));
    format!(
        "{summary} in the cycle {}; give the agents a way to finish, or raise `limits.hops`",
        cycle.join(" -> ")
    )
}

pub fn dispatch_task(executor: &mut Executor, node: NodeId) {
    let run = &*executor.run;
    let awaits_lock = |ancestor| matches!(&run[ancestor].kind, NodeKind::Lock(state) if !state.is_held);
    if run.is_halted() || run.iter_ancestors(node).any(awaits_lock) {
        return block_task(executor, node);
    }
    match get_isolation_lock(run[node].as_task()) {
        Some(lock) => {
            let request = NamespaceRequest::AcquireLock { lock, node };
            executor.send_request(request, PendingRequest::IsolationLock(node));
        }
        None => request_budget(executor, node),
    }
}

pub fn on_isolation_lock_response(executor: &mut Executor, node: NodeId, is_acquired: bool) {
    if is_acquired {
        request_budget(executor, node);
    } else {
        executor.run[node].as_task_mut().phase = TaskPhase::WaitingForIsolationLock;
    }
}

fn request_budget(executor: &mut Executor, node: NodeId) {
    if !executor.run[node].as_task().is_agent() {
        send_dispatch(executor, node);
    } else if executor.run.identity.batch.is_some() {
        executor.send_request(NamespaceRequest::GetBatchAccount, PendingRequest::BatchAccount(node));
    } else {
        reserve_and_send(executor, node, None);
    }
}

pub fn reserve_and_send(executor: &mut Executor, node: NodeId, batch_account: Option<Account>) {
    match reserve_budget(executor, node, batch_account) {
        ReservationResult::Reserved => send_dispatch(executor, node),
        ReservationResult::MustWait(account_id) => {
            wait_queue::enqueue_task(executor, node, account_id);
            executor.run[node].as_task_mut().phase = TaskPhase::WaitingForBudget;
        }
        ReservationResult::RunLimitReached(failure) => {
            executor.run.halt(failure);
            block_task(executor, node);
        }
        ReservationResult::StepLimitReached(failure) => {
            fail_with_dead_letter(executor, failure);
            block_task(executor, node);
        }
    }
}

fn send_dispatch(executor: &mut Executor, node: NodeId) {
    let task_id = executor.run[node].as_task().id;
    // The step holds its locks again, and the next worker waits for any call that is still open.
    cancellation::finish_cancellation(executor, task_id);
    let task = executor.run[node].as_task_mut();
    task.dispatches.push(DispatchRecord { attempt: task.attempt, sent_at: executor.now, end: None });
    task.phase = TaskPhase::InFlight;
    executor.run.in_flight_tasks.insert(task_id, node);
    executor.run.message_count += 1;
    executor.emit(RunEffect::Dispatch(executor.run.get_dispatch_key(node)));
}

fn block_task(executor: &mut Executor, node: NodeId) {
    executor.run[node].as_task_mut().phase = TaskPhase::Ready;
    release_isolation_lock(executor, node);
}

/// A task that repeatedly loses its worker may be crashing it. Limiting the concurrency of such tasks in a
/// queue, first to 8 and then to 1, separates it from the tasks that only shared its worker.
fn get_isolation_lock(task: &Task) -> Option<LockSpec> {
    let capacity = match task.lost_dispatch_count {
        0 | 1 => return None,
        2 => 8,
        _ => 1,
    };
    Some(LockSpec { name: format!("suspects/{}/{capacity}", task.queue), capacity })
}

pub fn release_isolation_lock(executor: &mut Executor, node: NodeId) {
    if let Some(lock) = get_isolation_lock(executor.run[node].as_task()) {
        executor.emit(RunEffect::ReleaseLock { lock, node });
    }
}

pub fn on_lock_granted(executor: &mut Executor, node: NodeId) {
    if executor.run[node].as_task().phase == TaskPhase::WaitingForIsolationLock {
        dispatch_task(executor, node);
    }
}

/// The timer is either the expiry of a cancelled dispatch's open calls or the end of a delay.
pub fn on_timer(executor: &mut Executor, node: NodeId, due: u64) {
    let task_id = executor.run[node].as_task().id;
    if cancellation::get_call_expiry(executor.run, task_id) == Some(due) {
        cancellation::finish_cancellation(executor, task_id);
    } else {
        dispatch_task(executor, node);
    }
}

pub fn on_retry(executor: &mut Executor, node: NodeId) {
    let task = executor.run[node].as_task_mut();
    if task.unknown_outcome_call_id.is_some() {
        task.repeat_unknown_through = task.get_dispatch_number();
    }
    dispatch_with_new_attempts(executor, node);
}

/// Dispatches a task that had failed, allowing it `max_attempts` more attempts.
pub fn dispatch_with_new_attempts(executor: &mut Executor, node: NodeId) {
    let task = executor.run[node].as_task_mut();
    task.attempts_before_replay = task.attempt;
    task.attempt += 1;
    (task.lost_dispatch_count, task.unknown_outcome_call_id) = (0, None);
    dispatch_task(executor, node);
}

pub fn on_run_halted(executor: &mut Executor, node: NodeId) {
    if executor.run[node].as_task().phase != TaskPhase::Suspended {
        executor.set_timer(node, None);
        block_task(executor, node);
    }
}
