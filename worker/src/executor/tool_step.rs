//! Runs a step that consists of one tool call.

use std::sync::Arc;

use hopwise_http::run_blocking;
use hopwise_protocol::{
    failure_reason::FailureReason,
    wire::{
        Outcome, Success, ToolCall, ToolFault, ToolWork, Usage, entry::Kind, outcome::End,
        tool_result::Answer,
    },
};
use hopwise_tools::Tool;

use crate::{
    context::{DispatchContext, DispatchExit, TaskLog},
    state::{CallStatus, TaskState, format_call_id},
    tool_calls::{self, CallPolicy, CallRoute, circuit},
};

/// Returns the step's tool if its call needs no checkpoint log: it is idempotent and needs no approval.
pub async fn find_unlogged_tool(
    context: &DispatchContext<'_>,
    step: &ToolWork,
) -> Result<Option<Arc<Tool>>, DispatchExit> {
    let tool = context.find_tool(&step.name).await?;
    let argument_bytes = tool.estimate_argument_bytes(&step.arguments_json).await;
    context.memory.reserve_additional(context.worker, argument_bytes).await?;
    // Replies imply a log, which a worker with a different configuration may have written.
    Ok((tool.is_idempotent && !tool.requires_approval && context.task.replies.is_empty()).then_some(tool))
}

pub async fn run_unlogged_step(
    context: &DispatchContext<'_>,
    tool: &Tool,
    step: &mut ToolWork,
    outcome: &mut Outcome,
) -> Result<End, DispatchExit> {
    let permit = circuit::admit_call(context, tool).await?;
    context.check_can_start_call()?;
    // The id that a log would assign, so that the idempotency key is the same with and without a log.
    let call_id = format_call_id(1);
    let idempotency_key = tool_calls::format_idempotency_key(context, &call_id);
    let arguments_json = std::mem::take(&mut step.arguments_json);
    // Without a log, each attempt counts as one call.
    outcome.usage = Some(Usage { tool_calls: context.header.attempt.max(1), ..Usage::default() });
    let mut has_valid_arguments = true;
    let call = context.span.trace_tool_call(tool, &call_id, async {
        if tool.is_passthrough() {
            return Ok(arguments_json);
        }
        let call = async {
            let arguments =
                tool.check_arguments(&arguments_json).await.inspect_err(|_| has_valid_arguments = false)?;
            tool.call(&arguments, &idempotency_key, &step.output_schema_json, &context.memory.response).await
        };
        // Boxed, so that a passthrough's future stays small.
        Box::pin(call).await
    });
    let result = context.run_while_active(call).await?;
    let circuit_wait = circuit::record_result(permit, tool, result.as_ref().err()).await;
    let result_json = result.map_err(|error| {
        let fault = if has_valid_arguments {
            tool_calls::classify_error(&error, true)
        } else {
            ToolFault::InvalidArguments
        };
        let wait = tool_calls::get_retry_after(&error, true).map(DispatchExit::suspend_for);
        wait.or(circuit_wait.map(Into::into))
            .unwrap_or_else(|| build_failure(&step.name, fault, &error.message))
    })?;
    let secrets = &context.worker.config.secrets;
    let output_json = run_blocking(result_json.len(), || secrets.redact_json(result_json)).await;
    Ok(End::Success(Success { output_json, ..Success::default() }))
}

pub async fn run_logged_step(
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    step: &ToolWork,
) -> Result<End, DispatchExit> {
    if log.state.calls.is_empty() {
        let call_id = log.state.generate_call_ids().next().unwrap_or_default();
        let call = ToolCall { call_id, tool: step.name.clone(), arguments_json: step.arguments_json.clone() };
        if context.find_tool(&step.name).await?.requires_approval {
            log.append_entry(Kind::Proposal(call));
        } else {
            log.state.add_call(call);
        }
    }
    // Retries and replays reuse a logged result, unless the orchestrator rejected it.
    if log.state.find_output_rejection(&context.task).is_some() {
        log.state.calls[0].status = CallStatus::Pending;
    }
    tool_calls::execute_pending_calls(context, log, &ToolStepPolicy(step)).await?;
    if let CallStatus::Done(result) = &log.state.calls[0].status
        && let Some(Answer::Error(error)) = &result.answer
    {
        return Err(build_failure(&step.name, result.fault(), error));
    }
    Ok(End::Success(log.state.get_output().unwrap_or_default()))
}

fn build_failure(tool_name: &str, fault: ToolFault, error: &str) -> DispatchExit {
    let message = format!("`{tool_name}`: {error}");
    match fault {
        ToolFault::InvalidArguments => {
            DispatchExit::permanent_failure(FailureReason::InvalidArguments, message)
        }
        ToolFault::NotApproved => DispatchExit::permanent_failure(FailureReason::NotApproved, message),
        ToolFault::Transient => DispatchExit::retryable_failure(FailureReason::ToolFailed, message),
        _ => DispatchExit::permanent_failure(FailureReason::ToolFailed, message),
    }
}

struct ToolStepPolicy<'a>(&'a ToolWork);

impl CallPolicy for ToolStepPolicy<'_> {
    fn route_call(&self, _: &TaskState, _: &ToolCall) -> CallRoute {
        CallRoute::Worker
    }

    fn needs_approval(&self, _: &str) -> bool {
        false
    }

    fn has_model_arguments(&self) -> bool {
        false
    }

    fn resends_throttled_calls(&self) -> bool {
        true
    }

    fn get_output_schema_json(&self) -> &str {
        &self.0.output_schema_json
    }
}
