//! The event loop of a run.

use std::panic::{AssertUnwindSafe, catch_unwind};

use hopwise_protocol::views::Status;
use hopwise_workflow::meter;

use super::{
    Failure, NamespaceResponse, NodeKind, NodeState, Run, RunEffect, RunEvent, WorkflowLookup,
    budget::wait_queue,
    cancellation, dead_letter,
    executor::Executor,
    handlers,
    patterns::lock,
    question, replay, submission,
    task::{dispatch, outcome, requests},
    termination,
    work_limit::{UNITS_PER_JOB, WorkLimit},
    work_queue::{Continuation, Job, PendingRequest, WorkQueue},
};
use crate::migration::JournalFormat;

/// The read-only inputs of [`Run::apply`].
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    pub workflows: &'a dyn WorkflowLookup,
    pub format: JournalFormat,
    pub work_limit: WorkLimit,
}

impl Run {
    /// Applies `event` at the journal timestamp `now`, and continues until the run is idle, sends a
    /// request or yields at the work limit.
    ///
    /// A panic fails this run with `internal_error`. Propagating it would stop every orchestrator
    /// permanently, because each restart applies the same journal entry again.
    pub fn apply(&mut self, now: u64, event: RunEvent, environment: Environment<'_>) -> Vec<RunEffect> {
        let Environment { workflows, format, work_limit } = environment;
        let work_queue = self.suspended_work.take().map_or_default(|work_queue| *work_queue);
        let mut executor = Executor { run: self, now, format, workflows, work_queue, effects: Vec::new() };
        let result = catch_unwind(AssertUnwindSafe(|| {
            handle_event(&mut executor, event);
            drain_work_queue(&mut executor, work_limit)
        }));
        match result {
            Ok(Progress::Idle) => {}
            Ok(Progress::Suspended) => executor.run.suspended_work = Some(Box::new(executor.work_queue)),
            Err(payload) => abort_run(&mut executor, Failure::from_panic(&*payload)),
        }
        executor.effects
    }

    /// Whether the run has work left. Its next event must then be [`RunEvent::Continue`], a quarantine or, if it
    /// [`Self::is_interruptible`], a cancellation or its deadline.
    pub fn has_yielded(&self) -> bool {
        self.suspended_work.is_some()
    }

    /// Whether the run is between two jobs.
    pub fn is_interruptible(&self) -> bool {
        self.suspended_work.as_ref().is_none_or(|work_queue| work_queue.continuations.is_empty())
    }
}

enum Progress {
    Idle,
    /// The run sent a request, or yielded.
    Suspended,
}

fn abort_run(executor: &mut Executor, failure: Failure) {
    termination::abort_run(executor, failure);
    executor.work_queue = WorkQueue::default();
    executor.emit(RunEffect::Aborted);
}

fn handle_event(executor: &mut Executor, event: RunEvent) {
    match event {
        RunEvent::Submit(submission) => executor.push_continuation(Continuation::Submit(submission)),
        RunEvent::Continue => {}
        RunEvent::Admitted => {
            if executor.run.is_awaiting_first_outcome() && executor.run.get_deadline().is_some() {
                termination::restart_deadline(executor);
            }
        }
        RunEvent::Outcome { queue, task_id, worker, outcome } => {
            cancellation::on_outcome(executor, &queue, task_id, &outcome);
            outcome::on_outcome(executor, &queue, task_id, worker, *outcome);
        }
        RunEvent::TimerFired { node: Some(node), due } => handlers::on_timer(executor, node, due),
        RunEvent::TimerFired { node: None, due } => termination::on_deadline_timer(executor, due),
        RunEvent::CheckpointLogClosed { task_id, log } => {
            cancellation::on_log_closed(executor, task_id, &log);
        }
        RunEvent::LockGranted { node, is_held } => handlers::on_lock_granted(executor, node, is_held),
        RunEvent::BatchBudgetAvailable => wait_queue::dispatch_waiting_tasks(executor),
        RunEvent::Answer { node, answer } => {
            let result = question::on_answer(executor, node, answer);
            executor.emit(RunEffect::AnswerResult(result));
        }
        RunEvent::Cancel { requested_by } => termination::cancel_run(executor, &requested_by),
        RunEvent::Replay { dead_letters, budget_increase, is_batch_limit_raised } => {
            replay::start_replay(executor, dead_letters, budget_increase, is_batch_limit_raised);
        }
        RunEvent::Resolve { dead_letter, value } => replay::start_resolution(executor, dead_letter, value),
        RunEvent::DiscardDeadLetter(id) => dead_letter::discard_dead_letter(executor, id),
        RunEvent::Response(response) => handle_response(executor, response),
        RunEvent::Abort(failure) => abort_run(executor, failure),
        RunEvent::Quarantine(failure) => match executor.work_queue.continuations.last_mut() {
            // A rejection keeps the submission in a dead letter.
            Some(Continuation::Submit(submission)) if submission.versions.is_ok() => {
                submission.versions = Err(Failure { status: Status::Rejected, ..failure });
            }
            _ => {
                executor.work_queue = WorkQueue::default();
                termination::halt_quarantined_run(executor, failure);
            }
        },
    }
}

fn handle_response(executor: &mut Executor, response: NamespaceResponse) {
    let pending_request = executor.work_queue.pending_request.take();
    match (pending_request.expect("a response follows a request"), response) {
        (PendingRequest::StepLock(node), NamespaceResponse::AcquireLock { is_acquired }) => {
            lock::on_acquire_response(executor, node, is_acquired);
        }
        (PendingRequest::IsolationLock(node), NamespaceResponse::AcquireLock { is_acquired }) => {
            dispatch::on_isolation_lock_response(executor, node, is_acquired);
        }
        (PendingRequest::BatchAccount(node), NamespaceResponse::GetBatchAccount(account)) => {
            dispatch::reserve_and_send(executor, node, Some(account));
        }
        (PendingRequest::Memory { progress, call_id }, NamespaceResponse::AccessMemory(result)) => {
            requests::on_memory_response(executor, progress, call_id, result);
        }
        (PendingRequest::Memory { progress, call_id }, NamespaceResponse::SearchMemory { store, query }) => {
            requests::search_memory(executor, progress, call_id, store, query);
        }
        (PendingRequest::DeadLetterDiscard, NamespaceResponse::DiscardDeadLetters { discarded_ids }) => {
            for id in &discarded_ids {
                executor.run.dead_letter_ids.remove(id);
            }
        }
        (pending_request, _) => unreachable!("the response does not match {pending_request:?}"),
    }
}

fn drain_work_queue(executor: &mut Executor, limit: WorkLimit) -> Progress {
    let mut must_progress = matches!(limit, WorkLimit::Slice(_));
    while executor.work_queue.pending_request.is_none() {
        let work_queue = &mut executor.work_queue;
        if work_queue.continuations.is_empty() && work_queue.jobs.is_empty() {
            termination::on_idle(executor);
            if executor.work_queue.continuations.is_empty() {
                return Progress::Idle;
            }
            continue;
        }
        let estimated_units = work_queue.continuations.last().map_or(0, Continuation::estimate_units);
        if !std::mem::take(&mut must_progress) && limit.excludes(estimated_units) && work_queue.can_yield() {
            break;
        }
        meter::charge(UNITS_PER_JOB);
        let inline_units = limit.get_inline_allowance();
        if let Some(continuation) = work_queue.continuations.pop() {
            if !try_continuation(executor, continuation, inline_units) {
                break;
            }
        } else if let Some(job) = work_queue.jobs.pop_front()
            && !try_job(executor, job, inline_units)
        {
            break;
        }
    }
    Progress::Suspended
}

/// Returns `None` if `operation` failed because its expressions need more than `max_units`.
fn try_within(
    max_units: Option<u64>,
    operation: impl FnOnce() -> Result<(), Failure>,
) -> Option<Result<(), Failure>> {
    let Some(max_units) = max_units else { return Some(operation()) };
    let (result, is_exceeded) = meter::with_soft_limit(max_units, operation);
    (!is_exceeded || result.is_ok()).then_some(result)
}

/// Returns false, and puts the continuation back, if its expressions need more than `max_units`.
fn try_continuation(executor: &mut Executor, continuation: Continuation, max_units: Option<u64>) -> bool {
    match continuation {
        Continuation::Evaluate(node, evaluation) => {
            let max_units = max_units.filter(|_| executor.work_queue.can_yield());
            let Some(result) = try_within(max_units, || evaluation.execute(executor, node)) else {
                executor.schedule_evaluation(node, evaluation);
                return false;
            };
            executor.fail_node_on_error(node, result);
        }
        Continuation::Submit(submission) => submission::start_or_reject(executor, *submission),
        Continuation::SearchMemory(search) => requests::finish_memory_search(executor, *search),
        Continuation::Resume(node) => replay::resume_node(executor, node),
        Continuation::Retry(node) => replay::retry_node(executor, node),
        Continuation::FinishOutcome(node, end) => outcome::finish_outcome(executor, node, end),
        Continuation::ScanWaitQueues(scan) => wait_queue::continue_scan(executor, scan),
        Continuation::Replay(progress) => replay::replay_next(executor, progress),
        Continuation::Resolve(resolution) => replay::finish_resolution(executor, resolution),
        Continuation::EndRun => termination::finalize_run(executor),
    }
    true
}

/// Returns false, and puts the job back, if its expressions need more than `max_units`.
fn try_job(executor: &mut Executor, job: Job, max_units: Option<u64>) -> bool {
    let (node, result) = match job {
        // A planned node evaluates its expressions before it changes anything but its own state.
        Job::Start(node) if matches!(executor.run[node].kind, NodeKind::Planned(_)) => {
            let Some(result) = try_within(max_units, || handlers::start_node(executor, node)) else {
                executor.run[node].state = NodeState::Pending;
                executor.work_queue.jobs.push_front(job);
                return false;
            };
            (node, result)
        }
        Job::Start(node) => (node, handlers::start_node(executor, node)),
        Job::NotifyParent(child) => match executor.run[child].parent {
            Some(parent) => (parent, handlers::on_child_ended(executor, parent, child)),
            None => return true,
        },
    };
    executor.fail_node_on_error(node, result);
    true
}
