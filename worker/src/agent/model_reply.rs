//! Converts the result of a model call to its checkpoint entry.

use hopwise_client::get_unix_millis;
use hopwise_models::{Model, ModelError, ModelErrorKind, StopReason, Turn};
use hopwise_protocol::wire::{ModelFault, ModelIntent, ModelReply, ToolCall};

use super::fallback::compute_throttle_delay;
use crate::state::Conversation;

/// A reply whose usage is the upper bounds in `intent`.
pub fn build_estimated_reply(intent: &ModelIntent) -> ModelReply {
    ModelReply {
        model: intent.model.clone(),
        input_tokens: intent.max_input_tokens,
        output_tokens: intent.max_output_tokens,
        cost: intent.max_cost,
        usage_estimated: Some(true),
        ..ModelReply::default()
    }
}

/// If the call may have been billed and the provider reported no usage, the usage is estimated.
pub fn build_model_reply(
    result: Result<Turn, ModelError>,
    model: &Model,
    intent: &ModelIntent,
    conversation: &Conversation,
    call_ids: impl Iterator<Item = String>,
) -> ModelReply {
    let unbilled_reply =
        ModelReply { model: intent.model.clone(), usage_estimated: Some(false), ..ModelReply::default() };
    let mut reply = match &result {
        Ok(Turn { usage: Some(usage), .. }) => ModelReply {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cost: model.price().map(|price| price.compute_cost(usage)),
            ..unbilled_reply
        },
        Err(error) if !error.maybe_billed => unbilled_reply,
        _ => build_estimated_reply(intent),
    };
    let mut turn = match result {
        Ok(turn) => turn,
        Err(error) => {
            let fault = match error.kind {
                ModelErrorKind::Throttled { retry_after } => {
                    let delay =
                        compute_throttle_delay(retry_after, conversation.throttle_count, fastrand::f64());
                    reply.retry_at = get_unix_millis().saturating_add(delay.as_millis() as u64 + 1);
                    ModelFault::Throttled
                }
                ModelErrorKind::Transient { .. } => ModelFault::Transient,
                ModelErrorKind::QuotaExhausted => ModelFault::QuotaSpent,
                ModelErrorKind::InvalidApiKey => ModelFault::BadKey,
                ModelErrorKind::ContextOverflow => ModelFault::ContextLimit,
                ModelErrorKind::BadRequest => ModelFault::BadRequest,
            };
            return ModelReply { error: error.message, fault: fault.into(), ..reply };
        }
    };
    let token_limit = intent.max_output_tokens;
    let allows_tools = !conversation.forbids_tools() && !conversation.tools.is_empty();
    let (fault, error) = match turn.stop_reason {
        StopReason::Truncated if token_limit < model.max_output_tokens() => {
            (ModelFault::Shortened, format!("truncated at the {token_limit} tokens that the budget allowed"))
        }
        StopReason::Truncated => {
            (ModelFault::CutOff, format!("truncated at the limit of {token_limit} tokens"))
        }
        StopReason::Refused => {
            let reason =
                Some(hopwise_http::sanitize_and_truncate(&turn.text)).filter(|reason| !reason.is_empty());
            let reason = reason.as_deref().unwrap_or("no reason given");
            (ModelFault::Refused, format!("it refused to answer: {reason}"))
        }
        _ if !turn.tool_calls.is_empty() && !allows_tools => {
            (ModelFault::StrayCall, "it called a tool when none was allowed".into())
        }
        StopReason::Completed | StopReason::ToolUse => {
            reply.raw_json = Conversation::take_raw_json(&mut turn);
            reply.calls = (turn.tool_calls.into_iter().zip(call_ids))
                .map(|(call, call_id)| ToolCall { call_id, tool: call.name, arguments_json: call.arguments })
                .collect();
            (ModelFault::None, String::new())
        }
    };
    ModelReply { text: turn.text, error, fault: fault.into(), ..reply }
}
