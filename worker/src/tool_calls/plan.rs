//! Determines which pending calls can be sent, and which need a reply from the orchestrator.

use std::sync::Arc;

use hopwise_http::run_blocking;
use hopwise_protocol::{
    failure_reason::FailureReason,
    wire::{Failure, Request, ToolCall, ToolFault, outcome::End},
};
use hopwise_tools::{Arguments, Tool};

use super::{CallPolicy, CallRoute};
use crate::{
    context::{DispatchContext, DispatchExit, TaskLog},
    state::{CallAction, CallStatus, TaskState, entries},
};

#[derive(Default)]
pub struct CallPlan {
    pub ready_calls: Vec<ReadyCall>,
    /// Approvals, and calls that the orchestrator serves.
    pub requests: Vec<Request>,
}

/// A call with valid arguments and any required approval.
pub struct ReadyCall {
    pub call: ToolCall,
    pub tool: Arc<Tool>,
    pub arguments: Arguments,
    pub approved_by: String,
}

/// Logs the result of each call that need not be sent, and plans the others. Fails if a call's outcome is
/// unknown.
pub async fn plan_calls(
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    policy: &impl CallPolicy,
) -> Result<CallPlan, DispatchExit> {
    let (mut plan, mut unknown_outcomes) = (CallPlan::default(), Vec::new());
    let has_unknown_outcome = log.state.has_unknown_outcome(&context.task);
    let unfinished_calls: Vec<_> = log.state.calls.iter().filter(|call| !call.is_done()).cloned().collect();
    for call_state in unfinished_calls {
        let (call, call_id) = (&call_state.request, call_state.id());
        let route = run_blocking(call.arguments_json.len(), || policy.route_call(&log.state, call)).await;
        match (call_state.get_next_action(&context.task), route) {
            (CallAction::Skip, _) => {}
            (CallAction::LogResult(json), _) => {
                log.append_result(entries::build_result(call_id, json.into())).await
            }
            (CallAction::LogError(message), CallRoute::Orchestrator) => {
                log.append_entry(entries::build_error(call_id, ToolFault::Permanent, message));
            }
            (CallAction::LogError(message), _) => {
                log.append_entry(entries::build_error(call_id, ToolFault::NotApproved, message));
            }
            (CallAction::ReportUnknown { reason }, _) => {
                // This write fences the sender, so a late result cannot contradict the dead letter.
                if matches!(call_state.status, CallStatus::Sent { .. }) {
                    log.append_entry(entries::build_error(call_id, ToolFault::Unknown, reason));
                }
                let description = format!("`{}` ({call_id}) may or may not have run: {reason}", call.tool);
                unknown_outcomes.push((call_id.to_owned(), description));
            }
            (CallAction::Send { .. }, CallRoute::Resolved(entry)) => log.append_entry(entry),
            (CallAction::Send { .. }, CallRoute::Orchestrator) => {
                plan.requests.push(build_request(&log.state, call.clone(), false));
            }
            // A failed tool lookup would mask the unknown outcome.
            (CallAction::Send { .. }, CallRoute::Worker) if has_unknown_outcome => {}
            (CallAction::Send { approved_by }, CallRoute::Worker) => {
                let tool = context.find_tool(&call.tool).await?;
                let needs_approval =
                    approved_by.is_none() && (tool.requires_approval || policy.needs_approval(&call.tool));
                let arguments = if policy.has_model_arguments() || tool.requires_approval {
                    tool.check_and_deduplicate_arguments(&call.arguments_json).await
                } else {
                    tool.check_arguments(&call.arguments_json).await
                };
                match arguments {
                    Err(error) => {
                        log.append_entry(entries::build_error(
                            call_id,
                            ToolFault::InvalidArguments,
                            error.message,
                        ));
                    }
                    Ok(arguments) if needs_approval => {
                        // Reserialized, so that the approver sees only the effective value of a duplicate key.
                        let call = ToolCall { arguments_json: arguments.into_json(), ..call.clone() };
                        plan.requests.push(build_request(&log.state, call, true));
                    }
                    Ok(arguments) => {
                        let approved_by = approved_by.unwrap_or_default().into();
                        plan.ready_calls.push(ReadyCall { call: call.clone(), tool, arguments, approved_by });
                    }
                }
            }
        }
    }
    let Some((call_id, _)) = unknown_outcomes.first().cloned() else {
        return log.require_complete_state().map(|()| plan);
    };
    let descriptions: Vec<String> =
        unknown_outcomes.into_iter().map(|(_, description)| description).collect();
    let message = format!(
        "{}. If a repeated call is harmless, mark the tool `idempotent` in the worker configuration",
        descriptions.join("; ")
    );
    let reason = FailureReason::OutcomeUnknown.into();
    Err(DispatchExit::End(End::Failure(Failure { reason, message, call_id, ..Failure::default() })))
}

/// A request that the orchestrator serve `call` or, if `is_approval`, ask a question to approve it.
pub fn build_request(state: &TaskState, call: ToolCall, is_approval: bool) -> Request {
    let turn = state.conversation.as_ref().and_then(|conversation| conversation.get_current_turn());
    Request {
        call_id: call.call_id,
        tool: call.tool,
        arguments_json: call.arguments_json,
        approval: is_approval,
        remark: turn.map_or_default(|turn| turn.text.clone()),
    }
}
