//! Continues a run from its dead letters: `dlq replay` and `dlq resolve`.
//!
//! Every public function here may suspend the run.

use std::collections::{BTreeSet, VecDeque};

use hopwise_protocol::{
    failure_reason::FailureReason,
    views::Status,
    wire::{Reply, reply},
};

use super::{
    BudgetAmount, DeadLetterReference, DeadLetterSelector, Json, NodeId, NodeKind, NodeState, ROOT,
    ReplayTarget, Run, RunEffect, TaskPhase,
    budget::{account::AccountId, reservation},
    cancellation, dead_letter,
    executor::Executor,
    handlers,
    lifecycle::Lifecycle,
    patterns::for_each,
    task::{
        dispatch,
        output::{OutputError, validate_output},
    },
    termination,
    work_queue::Continuation,
};

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("its run was cancelled; check whether the call took effect, then drop the dead letter")]
    RunCancelled,
    #[error("its run exceeded the size limit; drop the dead letter, and submit the work as smaller runs")]
    RunTooLarge,
    #[error("its run was quarantined; drop the dead letter, and use `hopwise rerun`")]
    RunQuarantined,
    #[error("its run is stopping; try again")]
    RunStopping,
    #[error("it is about a limit, not a value; replay it")]
    LimitNotResolvable,
    #[error("the value does not fit: {0}")]
    InvalidValue(#[from] OutputError),
}

#[derive(Clone, Debug)]
pub struct ReplayProgress {
    remaining_dead_letters: VecDeque<DeadLetterReference>,
    budget_increase: BudgetAmount,
    /// One command adds `budget_increase` to an account at most once.
    raised_accounts: BTreeSet<AccountId>,
}

#[derive(Clone, Debug)]
pub struct Resolution {
    node: NodeId,
    value: Json,
    /// The agent's tool call that `value` is the result of. If absent, `value` is the node's output.
    call_id: Option<String>,
}

fn check_resumable(run: &Run) -> Result<(), ReplayError> {
    if run.get_failure().is_some_and(|failure| failure.status == Status::Cancelled) {
        Err(ReplayError::RunCancelled)
    } else if run.get_failure().is_some_and(|failure| failure.reason == FailureReason::Quarantined) {
        Err(ReplayError::RunQuarantined)
    } else if run.has_exceeded_size_limit() {
        Err(ReplayError::RunTooLarge)
    } else if !run.has_ended() && (run.is_cancelling() || run.is_awaiting_log_closure()) {
        Err(ReplayError::RunStopping)
    } else {
        Ok(())
    }
}

pub fn start_replay(
    executor: &mut Executor,
    dead_letters: Vec<DeadLetterReference>,
    budget_increase: BudgetAmount,
    is_batch_limit_raised: bool,
) {
    let raised_accounts = BTreeSet::from_iter(is_batch_limit_raised.then_some(AccountId::Batch));
    let remaining_dead_letters = dead_letters.into();
    replay_next(executor, ReplayProgress { remaining_dead_letters, budget_increase, raised_accounts });
}

pub fn replay_next(executor: &mut Executor, mut progress: ReplayProgress) {
    let Some(DeadLetterReference { id, reason, target }) = progress.remaining_dead_letters.pop_front() else {
        return;
    };
    if let Err(error) = check_resumable(executor.run) {
        executor.emit(RunEffect::ReplayResult { dead_letter_id: id, result: Err(error) });
        return executor.push_continuation(Continuation::Replay(progress));
    }
    let node = target.get_node().expect("the dead letter of a started run refers to a node");
    raise_limit(executor, node, &reason, &mut progress);
    dead_letter::discard_dead_letter(executor, id.clone());
    executor.emit(RunEffect::ReplayResult { dead_letter_id: id, result: Ok(()) });
    executor.push_continuation(Continuation::Replay(progress));
    if let ReplayTarget::Node(node) = target {
        executor.push_continuation(Continuation::Retry(node));
    }
    resume_run(executor);
}

/// Raises only the limit that `reason` names; the run's other limits still apply.
fn raise_limit(executor: &mut Executor, node: NodeId, reason: &FailureReason, progress: &mut ReplayProgress) {
    let limits = executor.get_workflow(ROOT).limits;
    let run = &mut *executor.run;
    match reason {
        FailureReason::HopLimit => run.max_hops = run.max_hops.saturating_add(limits.hops),
        FailureReason::TaskLimit => run.max_tasks = run.max_tasks.saturating_add(limits.tasks),
        FailureReason::TokenLimit | FailureReason::CostLimit => {
            if let Some(account_id) = run[node].as_task().reservation.exhausted_account
                && progress.raised_accounts.insert(account_id)
            {
                reservation::raise_limit(executor, account_id, progress.budget_increase);
            }
        }
        _ => {}
    }
}

pub fn start_resolution(executor: &mut Executor, dead_letter: DeadLetterReference, value: Json) {
    let dead_letter_id = dead_letter.id;
    let resolution = match validate_resolution(executor, &dead_letter.target, value) {
        Ok(resolution) => resolution,
        Err(error) => return executor.emit(RunEffect::ReplayResult { dead_letter_id, result: Err(error) }),
    };
    if let Some(task_id) = executor.run[resolution.node].get_task().map(|task| task.id) {
        cancellation::finish_cancellation(executor, task_id);
    }
    dead_letter::discard_dead_letter(executor, dead_letter_id.clone());
    executor.emit(RunEffect::ReplayResult { dead_letter_id, result: Ok(()) });
    executor.push_continuation(Continuation::Resolve(resolution));
    resume_run(executor);
}

fn validate_resolution(
    executor: &Executor,
    target: &ReplayTarget,
    value: Json,
) -> Result<Resolution, ReplayError> {
    check_resumable(executor.run)?;
    let ReplayTarget::Node(node) = *target else { return Err(ReplayError::LimitNotResolvable) };
    let task = executor.run[node].get_task();
    let call_id = task.filter(|task| task.is_agent()).and_then(|task| task.unknown_outcome_call_id.clone());
    if task.is_some() && call_id.is_none() {
        validate_output(executor, node, &value)?;
    }
    Ok(Resolution { node, value, call_id })
}

pub fn finish_resolution(executor: &mut Executor, Resolution { node, value, call_id }: Resolution) {
    reopen_node(executor, node);
    executor.add_warning(node, "a person settled its dead letter with a value");
    match call_id {
        Some(call_id) => {
            let answer = Some(reply::Answer::ResultJson(value.as_str().to_owned()));
            executor.run[node].as_task_mut().replies.push(Reply { call_id, answer });
            dispatch::dispatch_with_new_attempts(executor, node);
        }
        None => executor.complete_node(node, value),
    }
}

/// Returns the run to `Running` with a new deadline. Its usage carries over. May suspend.
fn resume_run(executor: &mut Executor) {
    let run = &mut *executor.run;
    let was_halted = run.is_halted();
    if run.has_ended() {
        run.revision += 1;
    }
    (run.lifecycle, run.ended_at) = (Lifecycle::Running, None);
    termination::restart_deadline(executor);
    if was_halted {
        executor.push_continuation(Continuation::Resume(ROOT));
        // A limit that still applies halts the run again and creates a new dead letter.
        dead_letter::discard_dead_letters(executor, DeadLetterSelector::Limits);
    }
}

/// Continues, depth first, the nodes in the subtree of `node` that a halt or a lock had blocked.
pub fn resume_node(executor: &mut Executor, node: NodeId) {
    match (&executor.run[node].state, &executor.run[node].kind) {
        (NodeState::Pending, _) => executor.restart_node(node),
        (NodeState::Running, NodeKind::Task(task)) if task.phase == TaskPhase::Ready => {
            dispatch::dispatch_task(executor, node);
        }
        (NodeState::Running, _) => {
            let children = executor.run[node].children.iter().rev();
            executor.work_queue.continuations.extend(children.map(|&child| Continuation::Resume(child)));
        }
        (NodeState::Succeeded(_) | NodeState::Failed(_), _) => {}
    }
}

pub fn retry_node(executor: &mut Executor, node: NodeId) {
    if for_each::defer_retry(executor, node) {
        return;
    }
    reopen_node(executor, node);
    let result = handlers::on_retry(executor, node);
    executor.fail_node_on_error(node, result);
}

/// Returns `failed_node`, and every ancestor that failed because of it, to `Running`.
fn reopen_node(executor: &mut Executor, failed_node: NodeId) {
    let mut node = failed_node;
    loop {
        (executor.run[node].state, executor.run[node].ended_at) = (NodeState::Running, None);
        // A lock node released its lock when it failed, and must acquire it again.
        if node != failed_node && matches!(executor.run[node].kind, NodeKind::Lock(_)) {
            executor.restart_node(node);
        }
        let Some(parent) = executor.run[node].parent else { return };
        handlers::on_child_reopened(executor, parent);
        if executor.run[parent].get_failure().is_none() {
            return;
        }
        node = parent;
    }
}
