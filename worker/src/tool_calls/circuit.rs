//! Passes a tool call through its circuit breaker and its rate limit.

use hopwise_tools::{CallError, CallErrorKind, Tool};

use crate::{
    circuit::{CallPermit, CircuitHandle, CircuitWait, OutageKind},
    context::{DispatchContext, DispatchExit, wait_for_rate_limit},
    rate::RequestCost,
};

/// Returns when a call of `tool` may be sent, or suspends the task. A tool without a circuit needs no permit.
pub async fn admit_call(
    context: &DispatchContext<'_>,
    tool: &Tool,
) -> Result<Option<CallPermit>, DispatchExit> {
    let circuit = context.get_tool_circuit(tool);
    if let Some(limiter) = context.worker.rate_limiters.get_tool_limiter(tool) {
        circuit.as_ref().map(CircuitHandle::check_circuit).transpose()?;
        Box::pin(wait_for_rate_limit(context, &limiter, RequestCost::NO_TOKENS)).await?;
    }
    Ok(circuit.map(CircuitHandle::start_call).transpose()?)
}

/// Like `admit_call`, but returns `None` instead of waiting.
pub fn try_admit_call(context: &DispatchContext<'_>, tool: &Tool) -> Option<Option<CallPermit>> {
    let permit = context.get_tool_circuit(tool).map(CircuitHandle::start_call).transpose().ok()?;
    let limiter = context.worker.rate_limiters.get_tool_limiter(tool);
    limiter.is_none_or(|limiter| limiter.try_admit_call(RequestCost::NO_TOKENS)).then_some(permit)
}

/// Records a call's result, which is a success without `error`. Returns a wait if the call failed in an outage and
/// may be sent again.
pub async fn record_result(
    permit: Option<CallPermit>,
    tool: &Tool,
    error: Option<&CallError>,
) -> Option<CircuitWait> {
    let permit = permit?;
    let (kind, error) = match error.map(|error| (error.http_status, error.kind, error)) {
        Some((Some(401 | 403), _, error)) => (OutageKind::Unauthorized, error),
        Some(
            (Some(408 | 500..), _, error) | (None, CallErrorKind::NotSent | CallErrorKind::Unknown, error),
        ) => (OutageKind::Unavailable, error),
        // The tool's server was not involved.
        Some((None, ..)) => return None,
        Some((Some(_), ..)) | None => {
            permit.record_success();
            return None;
        }
    };
    let summary = error.message.split(": ").next().unwrap_or_default().to_owned();
    // The result of a non-idempotent call is logged without delay, because a crash would make it unknown.
    let wait = Box::pin(permit.record_failure(kind, summary, tool.is_idempotent)).await;
    wait.filter(|_| tool.is_idempotent || error.had_no_effect)
}
