//! Sends tool calls in concurrent batches.

use hopwise_client::get_unix_millis;
use hopwise_http::{memory::Reservation, run_blocking};
use hopwise_protocol::wire::{ToolCall, ToolFault, ToolIntent, entry::Kind};
use hopwise_tools::CallError;
use tokio::{task::JoinSet, time::Instant};
use tracing::Instrument;

use super::{
    CallPolicy, circuit, classify_error, get_retry_after,
    plan::{CallPlan, ReadyCall, plan_calls},
};
use crate::{
    circuit::CallPermit,
    context::{DispatchContext, DispatchExit, TaskLog},
    state::{CallStatus, entries},
};

/// Each call may be a process.
const MAX_CONCURRENT_CALLS: usize = 16;

/// The same for every send of one call, so that the tool can detect duplicates.
pub fn format_idempotency_key(context: &DispatchContext<'_>, call_id: &str) -> String {
    format!("{}-{call_id}", context.task_id)
}

/// Returns `Ok` when every call in `log.state` is done.
pub async fn execute_pending_calls(
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    policy: &impl CallPolicy,
) -> Result<(), DispatchExit> {
    let mut expired_count = 0;
    loop {
        let CallPlan { ready_calls, requests } = plan_calls(context, log, policy).await?;
        if !ready_calls.is_empty() {
            let (mut batch, permits) = admit_batch(context, log, ready_calls).await?;
            if commit_batch_intents(context, log, &mut batch, expired_count).await? {
                send_batch(context, log, batch, permits, policy).await?;
                log.require_complete_state()?;
            } else {
                expired_count += 1;
            }
        } else if requests.is_empty() {
            return Ok(());
        } else {
            return Err(DispatchExit::suspend_until_replied(requests));
        }
    }
}

/// Selects the calls to send together. Only the first waits for its rate limit: an admission that is held
/// during another call's wait would be used late, in a burst. Also returns each call's permit.
async fn admit_batch(
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    ready_calls: Vec<ReadyCall>,
) -> Result<(Vec<ReadyCall>, Vec<Option<CallPermit>>), DispatchExit> {
    let (mut batch, mut permits) = (Vec::new(), Vec::new());
    for ready_call in ready_calls.into_iter().take(MAX_CONCURRENT_CALLS) {
        if batch.is_empty() {
            if ready_call.tool.rate.is_some() {
                log.commit_entries().await?;
            }
            permits.push(circuit::admit_call(context, &ready_call.tool).await?);
        } else if let Some(permit) = circuit::try_admit_call(context, &ready_call.tool) {
            permits.push(permit);
        } else {
            continue;
        }
        batch.push(ready_call);
    }
    Ok((batch, permits))
}

/// Stores the intents, and returns whether `batch` may still be sent. It may not if the write exceeded its
/// margin, because a call could then outlast its intent's expiry. The calls lose their `arguments_json`.
async fn commit_batch_intents(
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    batch: &mut [ReadyCall],
    expired_count: u32,
) -> Result<bool, DispatchExit> {
    log.reserve_memory().await?;
    let intent_writes = &context.worker.intent_writes;
    let non_idempotent_tools =
        batch.iter().map(|ready_call| &ready_call.tool).filter(|tool| !tool.is_idempotent);
    let min_timeout = non_idempotent_tools.map(|tool| tool.timeout).min();
    let _permit = match min_timeout {
        Some(_) => Some(context.exclude_from_timeout(intent_writes.acquire_permit()).await?),
        None => None,
    };
    let max_timeout = context.get_time_until_timeout();
    let margins =
        intent_writes.compute_margins(min_timeout.unwrap_or_default().min(max_timeout), expired_count);
    let (start_time, send_deadline_millis) =
        (Instant::now(), get_unix_millis() + margins.intent_write.as_millis() as u64);
    let build_intent = |ReadyCall { call, tool, approved_by, .. }: &mut ReadyCall| {
        let arguments_json = std::mem::take(&mut call.arguments_json);
        Kind::ToolIntent(ToolIntent {
            call: Some(ToolCall { arguments_json, ..call.clone() }),
            idempotent: tool.is_idempotent,
            expires: send_deadline_millis
                + (tool.timeout.min(max_timeout) + margins.result_write).as_millis() as u64,
            approved_by: approved_by.clone(),
        })
    };
    log.commit_intents(batch.iter_mut().map(build_intent).collect()).await?;
    intent_writes.record_latency(start_time.elapsed());
    let is_expired = min_timeout.is_some() && get_unix_millis() > send_deadline_millis;
    let may_send = !is_expired && context.check_active().is_ok();
    if !may_send {
        for ReadyCall { call, .. } in batch {
            log.append_entry(entries::build_unsent_result(&call.call_id));
        }
    }
    Ok(may_send)
}

async fn send_batch(
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    batch: Vec<ReadyCall>,
    permits: Vec<Option<CallPermit>>,
    policy: &impl CallPolicy,
) -> Result<(), DispatchExit> {
    // Spawned, so that the calls make progress while a result is being stored.
    let (mut in_flight_calls, mut idempotent_handles) = (JoinSet::new(), Vec::new());
    for (ReadyCall { call, tool, arguments, .. }, permit) in batch.into_iter().zip(permits) {
        let idempotency_key = format_idempotency_key(context, &call.call_id);
        let (span, is_idempotent) = (context.span, tool.is_idempotent);
        let schema_json = policy.get_output_schema_json().to_owned();
        let send = async move {
            let reservation = Reservation::for_response();
            let send = tool.call(&arguments, &idempotency_key, &schema_json, &reservation);
            let result = span.trace_tool_call(&tool, &call.call_id, send).await;
            let circuit_wait = circuit::record_result(permit, &tool, result.as_ref().err()).await;
            (call.call_id, is_idempotent, result, reservation, circuit_wait)
        };
        let handle = in_flight_calls.spawn(send.in_current_span());
        idempotent_handles.extend(is_idempotent.then_some(handle));
    }
    let (mut pending_exit, mut max_retry_after, mut last_circuit_wait) = (None, None, None);
    loop {
        tokio::select! {
            biased;
            joined = in_flight_calls.join_next() => match joined {
                None => break,
                Some(Ok((call_id, is_idempotent, result, reservation, circuit_wait))) => {
                    let error = result.as_ref().err().filter(|_| policy.resends_throttled_calls());
                    let retry_after = error.and_then(|error| get_retry_after(error, is_idempotent));
                    max_retry_after = max_retry_after.max(retry_after);
                    let is_postponed = retry_after.is_some() || circuit_wait.is_some();
                    last_circuit_wait = circuit_wait.or(last_circuit_wait);
                    let entry = build_result_entry(context, &call_id, result, is_idempotent, is_postponed);
                    log.append_result(entry.await).await;
                    // The last result is stored with the next checkpoint, unless it holds reserved memory.
                    let must_commit = !in_flight_calls.is_empty() || !reservation.is_empty();
                    if must_commit && let Err(exit) = log.commit_entries().await {
                        pending_exit = Some(exit);
                    }
                    // A tool step's result becomes its outcome.
                    if log.state.conversation.is_none() {
                        context.memory.response.absorb(&reservation);
                    }
                }
                Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Some(Err(_)) => {}
            },
            exit = context.wait_for_cancel_or_deadline(), if pending_exit.is_none() => pending_exit = Some(exit),
            exit = context.wait_for_timeout() => return handle_timeout(log, pending_exit.unwrap_or(exit)),
        }
        // Non-idempotent calls run to completion, because aborting one would leave its outcome unknown.
        if pending_exit.is_some() {
            idempotent_handles.drain(..).for_each(|handle| handle.abort());
        }
    }
    if let Some(exit) = pending_exit {
        return Err(exit);
    }
    if let Some(delay) = max_retry_after {
        log.commit_entries().await?;
        return context.sleep_or_suspend(delay).await;
    }
    last_circuit_wait.map_or(Ok(()), |wait| Err(wait.into()))
}

/// Fails with `exit`, unless non-idempotent calls are in flight. Those are logged as unknown, for the next
/// `plan_calls` to report.
fn handle_timeout(log: &mut TaskLog<'_>, exit: DispatchExit) -> Result<(), DispatchExit> {
    let reason = "the step timed out before the tool answered; raise the step's `timeout` if it needs longer";
    let unknown_results: Vec<Kind> = (log.state.calls.iter())
        .filter(|call| matches!(call.status, CallStatus::Sent { is_idempotent: false, .. }))
        .map(|call| entries::build_error(call.id(), ToolFault::Unknown, reason))
        .collect();
    if unknown_results.is_empty() {
        return Err(exit);
    }
    unknown_results.into_iter().for_each(|entry| log.append_entry(entry));
    Ok(())
}

async fn build_result_entry(
    context: &DispatchContext<'_>,
    call_id: &str,
    result: Result<String, CallError>,
    is_idempotent: bool,
    is_postponed: bool,
) -> Kind {
    let secrets = &context.worker.config.secrets;
    match result {
        Ok(json) => {
            entries::build_result(call_id, run_blocking(json.len(), || secrets.redact_json(json)).await)
        }
        Err(error) => {
            let fault = if is_postponed { ToolFault::PutOff } else { classify_error(&error, is_idempotent) };
            let build_entry =
                if error.had_no_effect { entries::build_error_without_effect } else { entries::build_error };
            build_entry(call_id, fault, secrets.redact_text(error.message))
        }
    }
}
