//! The run's deadline, and the transitions that halt and end a run.

use std::panic::{AssertUnwindSafe, catch_unwind};

use hopwise_protocol::{failure_reason::FailureReason, views::Status};

use super::{
    Failure, Node, NodeId, NodeState, ROOT, Run, RunEffect, cancellation, dead_letter, executor::Executor,
    handlers, lifecycle::DeadlineTimer, task::outcome, to_millis, work_queue::Continuation,
};

/// How long cancelled dispatches have to report their usage before the result is published.
const CANCEL_GRACE_PERIOD_MILLIS: u64 = 750;

fn set_deadline_timer(executor: &mut Executor, timer: DeadlineTimer) {
    if let DeadlineTimer::Running(due) = executor.run.deadline_timer {
        executor.emit(RunEffect::ClearTimer { node: None, due });
    }
    if let DeadlineTimer::Running(due) = timer {
        executor.emit(RunEffect::SetTimer { node: None, due });
    }
    executor.run.deadline_timer = timer;
}

/// Sets the deadline to `limits.deadline` from now.
pub fn restart_deadline(executor: &mut Executor) {
    let duration = executor.get_workflow(ROOT).limits.deadline;
    set_deadline_timer(executor, DeadlineTimer::Running(executor.now.saturating_add(to_millis(duration))));
}

/// Has no effect unless the deadline timer is running.
pub fn extend_deadline(executor: &mut Executor, millis: u64) {
    if let Some(due) = executor.run.get_deadline() {
        set_deadline_timer(executor, DeadlineTimer::Running(due.saturating_add(millis)));
    }
}

pub fn on_deadline_timer(executor: &mut Executor, due: u64) {
    if executor.run.deadline_timer != DeadlineTimer::Running(due) {
        return;
    }
    if executor.run.is_cancelling() {
        set_deadline_timer(executor, DeadlineTimer::Stopped);
        abandon_in_flight_dispatches(executor);
    } else if executor.run.has_requested_admission() {
        restart_deadline(executor);
    } else {
        halt_at_deadline(executor);
    }
}

pub fn halt_at_deadline(executor: &mut Executor) {
    let run = &mut *executor.run;
    let oldest_task = run.in_flight_tasks.values().min().copied();
    let queue = oldest_task.map(|node| &run[node].as_task().queue);
    let hint = queue.map_or_default(|queue| format!(", or check that a worker serves the queue `{queue}`"));
    let cause = run.find_circuit_wait().map_or_default(|wait| format!(" while it waited for {wait}"));
    let message = format!("the run passed its deadline{cause}; raise `limits.deadline`{hint}");
    run.halt(Failure::new_stopped(oldest_task.unwrap_or(ROOT), FailureReason::Deadline, message));
    cancel_in_flight_dispatches(executor);
}

pub fn halt_at_task_limit(run: &mut Run, node: NodeId) {
    let message = format!("the run reached its limit of {} tasks; raise `limits.tasks`", run.max_tasks);
    run.halt(Failure::new_stopped(node, FailureReason::TaskLimit, message));
}

pub fn cancel_run(executor: &mut Executor, requested_by: &str) {
    let attribution = if requested_by.is_empty() { String::new() } else { format!(" by {requested_by}") };
    let message = format!("the run was cancelled{attribution}");
    let failure = Failure::new(Status::Cancelled, ROOT, FailureReason::Cancelled, message);
    executor.run.lifecycle.set_failure(failure);
    cancel_in_flight_dispatches(executor);
}

/// A run that is already cancelling keeps its failure.
pub fn halt_quarantined_run(executor: &mut Executor, failure: Failure) {
    if !executor.run.is_cancelling() {
        executor.run.lifecycle.set_failure(failure);
        cancel_in_flight_dispatches(executor);
    }
}

/// Ends a run whose state may be inconsistent.
pub fn abort_run(executor: &mut Executor, failure: Failure) {
    let run = &mut *executor.run;
    run.lifecycle.set_failure(failure);
    // Upper bounds, so that the cleanup cannot underflow a wrong count.
    (run.open_question_count, run.active_timer_count) = (run.nodes.len(), run.nodes.len());
    // The cleanup may panic again, and the result must still be published.
    let _ = catch_unwind(AssertUnwindSafe(|| {
        cancel_in_flight_dispatches(executor);
        abandon_in_flight_dispatches(executor);
        release_node_resources(executor);
    }));
    executor.run.in_flight_tasks.clear();
    if !executor.run.has_ended() {
        publish_result(executor);
    }
}

fn cancel_in_flight_dispatches(executor: &mut Executor) {
    if executor.run.lifecycle.start_cancelling() {
        for node in Vec::from_iter(executor.run.in_flight_tasks.values().copied()) {
            cancellation::cancel_dispatch(executor, node);
        }
        set_deadline_timer(executor, DeadlineTimer::Running(executor.now + CANCEL_GRACE_PERIOD_MILLIS));
    }
}

fn abandon_in_flight_dispatches(executor: &mut Executor) {
    for node in Vec::from_iter(executor.run.in_flight_tasks.values().copied()) {
        outcome::abandon_dispatch(executor, node);
    }
}

/// Ends the run, or pauses or resumes its deadline, once the work queue is empty. May suspend.
pub fn on_idle(executor: &mut Executor) {
    let run = &mut *executor.run;
    if run.has_ended() {
        return;
    }
    if let Some(failure) = run.nodes.first().map(AsRef::as_ref).and_then(Node::get_failure) {
        run.halt(failure.clone());
    }
    if !run.in_flight_tasks.is_empty() || !(run.is_halted() || run[ROOT].has_ended()) {
        return update_deadline_timer(executor);
    }
    if run.is_awaiting_log_closure() {
        return;
    }
    executor.push_continuation(Continuation::EndRun);
    match executor.run.get_failure().cloned() {
        None => executor.run.partial_output = None,
        Some(failure) => {
            release_node_resources(executor);
            dead_letter::on_run_failed(executor, &failure);
        }
    }
}

/// Time during which the run waits only for answers to questions does not count toward its deadline.
fn update_deadline_timer(executor: &mut Executor) {
    let (run, now) = (&*executor.run, executor.now);
    let awaits_only_answers =
        run.open_question_count > 0 && run.in_flight_tasks.is_empty() && run.active_timer_count == 0;
    match (run.deadline_timer, awaits_only_answers) {
        (DeadlineTimer::Running(due), true) => {
            set_deadline_timer(executor, DeadlineTimer::Paused(due.saturating_sub(now)));
        }
        (DeadlineTimer::Paused(remaining_millis), false) => {
            set_deadline_timer(executor, DeadlineTimer::Running(now.saturating_add(remaining_millis)));
        }
        _ => {}
    }
}

pub fn finalize_run(executor: &mut Executor) {
    cancellation::restore_timers(executor);
    publish_result(executor);
}

fn publish_result(executor: &mut Executor) {
    set_deadline_timer(executor, DeadlineTimer::Stopped);
    executor.run.lifecycle.end();
    executor.run.ended_at = Some(executor.now);
    executor.emit(RunEffect::PublishResult(Box::new(executor.run.build_result())));
}

fn release_node_resources(executor: &mut Executor) {
    for node in 0..executor.run.nodes.len() {
        if matches!(executor.run[node].state, NodeState::Running) {
            handlers::on_run_halted(executor, node);
        }
    }
}
