//! Applies a worker's outcome to its task.

use hopwise_protocol::{
    SubjectToken,
    failure_reason::FailureReason,
    ids,
    wire::{self, Outcome, Reply, Success, Suspension, outcome::End, reply::Answer},
};
use uuid::Uuid;

use super::{
    DispatchEnd, DispatchExit, Task, TaskPhase,
    dispatch::{dispatch_task, release_isolation_lock},
    output::parse_output,
    pause, requests,
};
use crate::run::{
    BudgetAmount, Failure, NodeId, RunEffect, admission,
    budget::{
        reservation::{UsageReport, release_budget},
        wait_queue,
    },
    cancellation,
    dead_letter::fail_with_dead_letter,
    executor::Executor,
    patterns::step_notes,
    termination, truncate_message,
    work_queue::Continuation,
};

/// Allows two dispatches under the isolation lock of capacity 1.
const MAX_LOST_DISPATCHES: u32 = 5;

/// The backoff doubles up to this value, or up to the step's `delay` if that is longer.
const MAX_BACKOFF_MILLIS: u64 = 5 * 60 * 1000;

/// The delay before dispatching again after a worker reported a deadline that has not passed.
const EARLY_DEADLINE_DELAY_MILLIS: u64 = 500;

/// Accepts only the first outcome of a task's latest dispatch, and only from the task's queue. May suspend.
pub fn on_outcome(
    executor: &mut Executor,
    queue: &SubjectToken,
    task_id: Uuid,
    worker: String,
    outcome: Outcome,
) {
    let Some(&node) = executor.run.in_flight_tasks.get(&task_id) else { return };
    let task = executor.run[node].as_task_mut();
    if task.queue != *queue || task.get_dispatch_number() != outcome.dispatch {
        return;
    }
    let end = outcome.end.unwrap_or_else(|| {
        let message = "the worker's outcome has no `end`".into();
        End::Failure(wire::Failure { reason: FailureReason::Malformed.into(), message, ..Default::default() })
    });
    let (exit, error) = classify_end(&end);
    let is_lost = exit == DispatchExit::Lost;
    task.has_checkpoints |= outcome.logged;
    if let End::Failure(failure) = &end
        && executor.format.guards_failed_calls()
    {
        let inferred = !task.is_agent() && outcome.logged && !outcome.idempotent;
        task.retry_repeats_side_effect = Some(failure.repeats_side_effect.unwrap_or(inferred));
    }
    let has_called_tools = !task.is_agent() || outcome.usage.is_some_and(|usage| usage.tool_calls > 0);
    executor.run.record_usage(node, outcome.usage, has_called_tools && !outcome.idempotent && !is_lost);
    if let Some(json) = &outcome.evidence_json {
        executor.run[node].as_task_mut().add_evidence(serde_json::from_str(json).unwrap_or_default());
    }
    let (started_at, ended_at) = (outcome.started, executor.now);
    close_dispatch(
        executor,
        node,
        DispatchEnd { exit, started_at, ended_at, worker: truncate_message(worker), error },
    );
    let usage_report = match outcome.usage {
        _ if is_lost => UsageReport::Unknown,
        Some(_) => UsageReport::Reported,
        None => UsageReport::Omitted,
    };
    release_budget(executor, node, usage_report);
    executor.run.message_count += 1;
    admission::on_outcome(executor, outcome.passed_rates);
    let task = executor.run[node].as_task_mut();
    task.count_pause(&end, executor.format);
    task.lost_dispatch_count = if is_lost { task.lost_dispatch_count + 1 } else { 0 };
    // The run may yield before it parses a large output.
    executor.push_continuation(Continuation::FinishOutcome(node, end));
    // Tasks that wait for budget have priority over this task's next dispatch.
    if !executor.run.budget_wait_queues.is_empty() {
        wait_queue::dispatch_waiting_tasks(executor);
    }
}

/// Returns the `exit` and the `error` of a [`DispatchEnd`].
fn classify_end(end: &End) -> (DispatchExit, Option<String>) {
    match end {
        End::Success(_) => (DispatchExit::Success, None),
        End::Suspension(_) => (DispatchExit::Suspension, None),
        End::Failure(failure) => (
            DispatchExit::Failure,
            Some(truncate_message(format!("{}: {}", failure.reason, failure.message))),
        ),
        End::Lost(_) => (DispatchExit::Lost, Some("lost: its worker died, froze or was cut off".into())),
    }
}

/// Completes, fails, suspends or dispatches the task again. May suspend.
pub fn finish_outcome(executor: &mut Executor, node: NodeId, end: End) {
    match end {
        End::Success(success) => on_success(executor, node, success),
        End::Failure(failure) => on_failure(executor, node, failure),
        End::Suspension(suspension) => on_suspension(executor, node, suspension),
        End::Lost(_) => on_worker_lost(executor, node),
    }
}

/// Closes a cancelled dispatch whose worker has not reported.
pub fn abandon_dispatch(executor: &mut Executor, node: NodeId) {
    let (exit, ended_at) = (DispatchExit::Abandoned, executor.now);
    let end = DispatchEnd { exit, started_at: 0, ended_at, worker: String::new(), error: None };
    close_dispatch(executor, node, end);
    release_budget(executor, node, UsageReport::Unknown);
    assume_non_idempotent_calls(executor, node);
}

/// Without a report from its worker, a task may have called any of its tools.
fn assume_non_idempotent_calls(executor: &mut Executor, node: NodeId) {
    let may_call_tools = executor.run.may_call_tools(node, executor.workflows);
    executor.run.record_usage(node, None, may_call_tools);
}

fn close_dispatch(executor: &mut Executor, node: NodeId, end: DispatchEnd) {
    executor.emit(RunEffect::DispatchClosed(executor.run.get_dispatch_key(node)));
    release_isolation_lock(executor, node);
    let task = executor.run[node].as_task_mut();
    task.phase = TaskPhase::Ready;
    task.dispatches.last_mut().expect("an in-flight task has a dispatch").end = Some(end);
    let task_id = task.id;
    executor.run.in_flight_tasks.remove(&task_id);
}

fn on_success(executor: &mut Executor, node: NodeId, success: Success) {
    match parse_output(executor, node, success.output_json) {
        Ok(output) => {
            success.warnings.iter().for_each(|warning| executor.add_warning(node, warning));
            executor.run[node].as_task_mut().tool_errors =
                success.tool_errors.into_iter().map(truncate_message).collect();
            step_notes::record_doubtful_items(executor.run, node, &success.doubtful_json);
            executor.complete_node(node, output);
        }
        // Not retried, because the tool ran and may be non-idempotent. After a replay, the reply tells the
        // worker to discard the output in its checkpoint log.
        Err(error) => {
            let message = format!("the output is invalid: {error}");
            let task = executor.run[node].as_task_mut();
            let call_id = format!("output-{}", task.get_dispatch_number());
            task.replies
                .push(Reply { call_id, answer: Some(Answer::Error(truncate_message(message.clone()))) });
            fail_with_dead_letter(executor, Failure::new_failed(node, FailureReason::InvalidOutput, message));
        }
    }
}

fn on_failure(executor: &mut Executor, node: NodeId, failure: wire::Failure) {
    let run = &mut *executor.run;
    let is_cancelling = run.is_cancelling();
    let is_before_deadline = run.get_deadline().is_some_and(|deadline| deadline > executor.now);
    let may_retry = failure.retryable
        && (!executor.format.guards_failed_calls()
            || !run.retry_repeats_side_effect(node)
            || run.has_explicit_retry(node, executor.workflows));
    let task = run[node].as_task_mut();
    let attempt_count = task.attempt - task.attempts_before_replay;
    let (reason, message) = match FailureReason::from(failure.reason.as_str()) {
        FailureReason::OutcomeUnknown => {
            task.unknown_outcome_call_id = Some(failure.call_id);
            (FailureReason::OutcomeUnknown, failure.message)
        }
        _ if is_cancelling => return,
        // A replay moved the deadline after the dispatch was sent, or the worker's clock is ahead.
        FailureReason::Deadline if is_before_deadline => {
            return dispatch_after_delay(executor, node, EARLY_DEADLINE_DELAY_MILLIS);
        }
        FailureReason::Deadline => return termination::halt_at_deadline(executor),
        _ if may_retry && attempt_count < task.max_attempts => {
            let backoff_millis = compute_backoff_millis(task, attempt_count);
            task.attempt += 1;
            executor.emit(RunEffect::RetryScheduled(executor.run.get_dispatch_key(node)));
            return dispatch_after_delay(executor, node, backoff_millis);
        }
        _ if may_retry => {
            let plural = if attempt_count == 1 { "" } else { "s" };
            let message = format!("after {attempt_count} attempt{plural}: {}", failure.message);
            (FailureReason::AttemptsExhausted, message)
        }
        reason if failure.retryable => {
            let message = format!(
                "the call is not idempotent and may have taken effect, so it was not retried (mark the \
                 tool `idempotent`, or set `retry` on the step, to allow that): {}",
                failure.message
            );
            (reason, message)
        }
        reason => (reason, failure.message),
    };
    fail_with_dead_letter(executor, Failure::new_failed(node, reason, message));
}

/// Exponential backoff plus up to 25% jitter. The jitter is derived from the dispatch id, so that every
/// orchestrator computes the same value.
fn compute_backoff_millis(task: &Task, attempt_count: u32) -> u64 {
    let max_backoff = MAX_BACKOFF_MILLIS.max(task.retry_delay_millis);
    let backoff =
        task.retry_delay_millis.saturating_mul(2_u64.saturating_pow(attempt_count - 1)).min(max_backoff);
    let jitter_seed = ids::derive_dispatch_id(task.id, task.get_dispatch_number()).as_u64_pair().1;
    backoff.saturating_add(jitter_seed % (backoff / 4 + 1))
}

fn on_suspension(executor: &mut Executor, node: NodeId, suspension: Suspension) {
    if !suspension.requests.is_empty() {
        return requests::serve_requests(executor, node, suspension.requests);
    }
    if let Some(required) = suspension.needs {
        executor.run[node].as_task_mut().reservation.required =
            BudgetAmount { tokens: required.tokens.unwrap_or(0), cost: required.cost.unwrap_or(0) };
    }
    let mut delay_millis = suspension.pause.unwrap_or(0);
    if executor.format.tracks_pauses() {
        if let Some(circuit) = suspension.circuit {
            return pause::wait_for_circuit(executor, node, *circuit, delay_millis);
        }
        if !suspension.deferring_rate.is_empty() {
            delay_millis = admission::defer_task(executor, node, &suspension.deferring_rate, delay_millis);
        }
    }
    if delay_millis > 0 {
        executor.emit(RunEffect::Throttled { delay_millis });
    }
    dispatch_after_delay(executor, node, delay_millis);
}

fn on_worker_lost(executor: &mut Executor, node: NodeId) {
    // A draining run makes no later dispatch that would wait for a call of the disconnected worker.
    if executor.run.is_halted() && !executor.run.is_cancelling() && executor.format.tracks_cancelled_calls() {
        cancellation::cancel_dispatch(executor, node);
    }
    if executor.run[node].as_task().lost_dispatch_count < MAX_LOST_DISPATCHES {
        return dispatch_task(executor, node);
    }
    let message = format!(
        "{MAX_LOST_DISPATCHES} workers in a row were lost while they held this task, which may be what kills \
         them; check its tool and the workers' memory"
    );
    assume_non_idempotent_calls(executor, node);
    fail_with_dead_letter(executor, Failure::new_failed(node, FailureReason::WorkerLost, message));
}

fn dispatch_after_delay(executor: &mut Executor, node: NodeId, delay_millis: u64) {
    if delay_millis == 0 {
        return dispatch_task(executor, node);
    }
    executor.run[node].as_task_mut().phase = TaskPhase::Delayed;
    executor.set_timer(node, Some(executor.now.saturating_add(delay_millis)));
}
