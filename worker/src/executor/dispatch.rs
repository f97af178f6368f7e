//! Loads a dispatch's task, runs its work and builds its outcome.

use std::{
    panic::AssertUnwindSafe,
    sync::{Mutex, atomic::AtomicU64},
};

use futures_util::FutureExt;
use hopwise_client::{Error, get_unix_millis, retry_transient};
use hopwise_http::run_blocking;
use hopwise_protocol::{
    SubjectToken,
    failure_reason::FailureReason,
    wire::{Body, Envelope, Failure, Outcome, Task, outcome::End, task::Work},
};
use prost::Message;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{playback, reassignment::try_reassign_task, tool_step};
use crate::{
    agent,
    context::{DispatchContext, DispatchExit, DispatchMemory, TaskLog, WorkerContext, read_task_state},
    state::TaskState,
    telemetry::{TaskDurationMetrics, TraceSpan},
};

/// A dispatch as its queue delivered it.
pub struct ReceivedTask {
    pub task_id: SubjectToken,
    pub dispatch_number: u32,
    /// Its body is the task or a blob reference, and is absent with a `decode_error`.
    pub envelope: Envelope,
    pub decode_error: Option<Error>,
}

/// Returns the dispatch's header and its outcome, which is `None` for a duplicate. Without `has_slot`,
/// the outcome requeues the task. `memory` also covers the outcome, until it is stored.
pub async fn execute_dispatch(
    worker: &WorkerContext,
    queue: &SubjectToken,
    duration_metrics: &TaskDurationMetrics,
    received_task: ReceivedTask,
    cancellation_token: CancellationToken,
    has_slot: bool,
    memory: &DispatchMemory,
) -> (Envelope, Option<Outcome>) {
    let ReceivedTask { task_id, dispatch_number, envelope: mut header, decode_error } = received_task;
    let body = header.body.take();
    let mut outcome = Outcome {
        dispatch: dispatch_number,
        started: get_unix_millis(),
        idempotent: true,
        ..Outcome::default()
    };
    let (span, start_time) = (TraceSpan::start_dispatch(&header), Instant::now());
    let load_result = match decode_error {
        Some(error) => Err(error.into()),
        None if !has_slot || worker.is_draining() => Err(DispatchExit::requeue_task()),
        None => load_task(worker, memory, body).await,
    };
    let (task, work) = match load_result {
        Ok((task, work)) => (task, Ok(work)),
        Err(exit) => (Task::default(), Err(exit)),
    };
    let context = DispatchContext {
        worker,
        queue,
        header: &header,
        task_id,
        task: Task { dispatch: dispatch_number, ..task },
        memory,
        span,
        cancellation_token,
        start_time,
        excluded_millis: AtomicU64::new(0),
        passed_rates: Mutex::default(),
    };
    let (is_agent, mut final_state) = (matches!(work, Ok(Work::Agent(_))), None);
    let execution = async {
        let mut work = work?;
        let result = execute_work(&context, &mut work, &mut outcome, &mut final_state).await;
        duration_metrics.get_histogram(&work).record(start_time.elapsed());
        if let Err(DispatchExit::End(End::Failure(failure))) = &result
            && let Some(exit) =
                Box::pin(try_reassign_task(&context, &work, final_state.as_ref(), failure)).await
        {
            return Err(exit);
        }
        result
    };
    let result = AssertUnwindSafe(execution).catch_unwind().await.unwrap_or_else(|_| {
        Err(DispatchExit::retryable_failure(
            FailureReason::WorkerFailed,
            "the worker panicked; its log has the details",
        ))
    });
    let mut end = match result {
        Ok(end) | Err(DispatchExit::End(end)) => end,
        Err(DispatchExit::Duplicate | DispatchExit::StaleLog) => return (header, None),
    };
    if let End::Failure(failure) = &mut end {
        failure.message = worker.config.secrets.redact_text(std::mem::take(&mut failure.message));
        failure.repeats_side_effect =
            Some(Box::pin(would_repeat_side_effect(&context, failure, final_state, is_agent)).await);
    }
    outcome.passed_rates = context.passed_rates.lock().map_or_default(|rates| rates.clone());
    span.end_dispatch(&header, queue, &end);
    (header, Some(Outcome { end: Some(end), ..outcome }))
}

async fn load_task(
    worker: &WorkerContext,
    memory: &DispatchMemory,
    mut body: Option<Body>,
) -> Result<(Task, Work), DispatchExit> {
    let task_bytes = match &body {
        Some(Body::Blob(blob)) => blob.size as usize,
        Some(Body::Task(task)) => task.encoded_len(),
        _ => 0,
    };
    memory.reserve_input(worker, task_bytes).await?;
    if let Some(Body::Blob(blob)) = &body {
        let bytes =
            Box::pin(retry_transient("read a large task", || worker.connection.get_blob(blob))).await?;
        body = run_blocking(task_bytes, || Envelope::from_bytes(bytes)).await.map_err(Error::from)?.body;
    }
    match body {
        Some(Body::Task(mut task)) => task.work.take().map(|work| (task, work)),
        _ => None,
    }
    .ok_or_else(|| Error::malformed("the body is neither an agent task nor a tool task").into())
}

/// The value of `Failure::repeats_side_effect`. `state` is `None` if the dispatch failed before reading its
/// log, which may still contain an earlier attempt's call.
async fn would_repeat_side_effect(
    context: &DispatchContext<'_>,
    failure: &Failure,
    state: Option<TaskState>,
    is_agent: bool,
) -> bool {
    let state = match state {
        _ if failure.reason == FailureReason::OutcomeUnknown.as_str() => return true,
        Some(state) => Ok(state),
        None => read_task_state(context).await,
    };
    // Without a readable log, a tool step may have sent its call. An agent never resends a finished one.
    state.map_or(!is_agent, |state| state.repeats_side_effect(&context.task))
}

/// Sets `final_state` to the state of the task's log, unless the dispatch suspends, or fails before reading it.
async fn execute_work(
    context: &DispatchContext<'_>,
    work: &mut Work,
    outcome: &mut Outcome,
    final_state: &mut Option<TaskState>,
) -> Result<End, DispatchExit> {
    context.check_hop_limit()?;
    if let (Work::Tool(step), None) = (&mut *work, &context.worker.config.recording)
        && let Some(tool) = tool_step::find_unlogged_tool(context, step).await?
    {
        *final_state = Some(TaskState::default());
        return tool_step::run_unlogged_step(context, &tool, step, outcome).await;
    }
    // Boxed, so that the future of an unlogged tool step does not have the size of an agent's.
    Box::pin(
        execute_logged_work(context, work, outcome, final_state).instrument(context.header.create_span()),
    )
    .await
}

async fn execute_logged_work(
    context: &DispatchContext<'_>,
    work: &Work,
    outcome: &mut Outcome,
    final_state: &mut Option<TaskState>,
) -> Result<End, DispatchExit> {
    // A first dispatch skips the read; the compare-and-set of its first write verifies that the log is empty.
    let mut assume_empty = context.task.dispatch <= 1;
    loop {
        let mut log = TaskLog::open(context, assume_empty).await?;
        let result = match (&context.worker.config.recording, work) {
            _ if log.is_duplicate() => {
                log.state.get_output().map(End::Success).ok_or(DispatchExit::Duplicate)
            }
            _ if log.is_cancelled() => Err(DispatchExit::cancelled()),
            (Some(recording), _) => playback::play_task(recording, context, &mut log, work),
            (None, Work::Tool(step)) => Box::pin(tool_step::run_logged_step(context, &mut log, step)).await,
            (None, Work::Agent(agent)) => agent::run_agent(context, &mut log, agent).await,
        };
        match log.commit_entries().await.and(result) {
            Err(DispatchExit::StaleLog) => assume_empty = false,
            Err(exit) if exit == DispatchExit::superseded() => return Err(exit),
            result => {
                outcome.usage = Some(log.state.usage);
                outcome.logged = log.has_checkpoints();
                outcome.idempotent = !log.state.has_non_idempotent_call;
                if let (Work::Agent(agent), Some(conversation), Ok(end) | Err(DispatchExit::End(end))) =
                    (work, &log.state.conversation, &result)
                    && agent.tracks_evidence
                {
                    let build_evidence = || agent::build_evidence_json(conversation, agent, end);
                    outcome.evidence_json =
                        Some(run_blocking(conversation.count_output_bytes(), build_evidence).await);
                }
                match &result {
                    Err(DispatchExit::End(End::Suspension(_))) => log.cache_state(),
                    _ => *final_state = Some(log.state),
                }
                return result;
            }
        }
    }
}
