//! One model call: model selection, the budget check, the rate limit, the intent and the request.

use hopwise_models::Request;
use hopwise_protocol::{
    failure_reason::FailureReason,
    wire::{AgentWork, ModelIntent, Suspension, entry::Kind},
};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    budget::{CallBounds, fit_output_limit},
    fallback::ModelSelection,
    live_text::call_with_live_text,
    model_circuit,
    model_reply::{build_estimated_reply, build_model_reply},
};
use crate::{
    config::NamedModel,
    context::{DispatchContext, DispatchExit, TaskLog, wait_for_rate_limit},
    rate::RequestCost,
    state::{Conversation, TaskState},
};

/// What a rate limit reserves for a reply until its length is known. Reserving `max_output_tokens` would
/// leave most of the rate unused.
const EXPECTED_OUTPUT_TOKENS: u64 = 1000;

/// The agent's model and its fallbacks. Under a cost limit, fallbacks without a price are excluded.
pub fn list_eligible_models<'a>(
    context: &'a DispatchContext<'_>,
    work: &'a AgentWork,
) -> Result<Vec<NamedModel<'a>>, DispatchExit> {
    let mut models = (context.worker.config.models.get_fallback_chain(&work.model))
        .map_err(|error| DispatchExit::permanent_failure(FailureReason::UnknownModel, error.to_string()))?;
    if context.task.allowance.is_some_and(|allowance| allowance.cost.is_some()) {
        if models[0].model.price().is_none() {
            let message = format!(
                "a cost limit applies, but the model `{}` has no `price`; set one in the worker configuration",
                work.model
            );
            return Err(DispatchExit::permanent_failure(FailureReason::UnpricedModel, message));
        }
        models.retain(|named_model| named_model.model.price().is_some());
    }
    Ok(models)
}

/// Logs one reply or failure, or only waits if every remaining model is throttled or has an open circuit.
pub async fn call_model(
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    work: &AgentWork,
) -> Result<(), DispatchExit> {
    let models = list_eligible_models(context, work)?;
    let failures = get_conversation(&log.state).model_failures.clone();
    let model_index = match model_circuit::select_available_model(context, log, &models, &failures)? {
        ModelSelection::Call { index } => index,
        ModelSelection::Wait(delay) => {
            log.commit_entries().await?;
            return Box::pin(context.sleep_or_suspend(delay)).await;
        }
    };
    let (named_model, conversation) = (models[model_index], get_conversation(&log.state));
    let model = named_model.model;
    let schema = serde_json::from_str::<Value>(&work.output_schema_json).ok();
    let input_size = model.estimate_input_tokens(&build_request(conversation, schema.as_ref(), None));
    let bounds = CallBounds {
        max_input_tokens: input_size.upper_bound,
        max_output_tokens: model.max_output_tokens(),
        price: model.price(),
        insufficient_output_tokens: conversation.insufficient_output_tokens,
    };
    let output_limit =
        fit_output_limit(&bounds, &log.state.usage, context.task.allowance.as_ref()).map_err(|required| {
            DispatchExit::from_suspension(Suspension { needs: Some(required), ..Suspension::default() })
        })?;

    let limiter = context.worker.rate_limiters.get_model_limiter(named_model);
    let expected_cost =
        RequestCost { tokens: input_size.expected + output_limit.min(EXPECTED_OUTPUT_TOKENS) };
    if let Some(limiter) = &limiter {
        // Results are stored before a wait that may be long. An opening alone can be rebuilt.
        if log.has_checkpoints() {
            log.commit_entries().await?;
        }
        Box::pin(wait_for_rate_limit(context, limiter, expected_cost)).await?;
    }
    // The circuit may have opened during the wait. The caller then selects a model again.
    let Ok(permit) = context.get_model_circuit(named_model.name).start_call() else {
        if let Some(limiter) = limiter {
            limiter.correct_tokens(expected_cost, 0);
        }
        return Ok(());
    };
    let intent = ModelIntent {
        model: named_model.name.into(),
        max_input_tokens: bounds.max_input_tokens,
        max_output_tokens: output_limit,
        max_cost: bounds.price.map(|price| price.compute_max_cost(bounds.max_input_tokens, output_limit)),
    };
    log.commit_intents(vec![Kind::ModelIntent(intent.clone())]).await?;
    context.check_active()?;

    let span = context.span.start_child();
    let conversation = get_conversation(&log.state);
    let request = build_request(conversation, schema.as_ref(), Some(output_limit));
    let start_time = Instant::now();
    let result = match call_with_live_text(context, model, &request, conversation.model_call_count).await {
        Ok(result) => result,
        Err(exit) => {
            span.end_abandoned_model_call(&work.name, named_model, &build_estimated_reply(&intent));
            return Err(Box::pin(model_circuit::record_interruption(
                context,
                permit,
                start_time.elapsed(),
                exit,
            ))
            .await);
        }
    };
    let error = result.as_ref().err().cloned();
    let mut reply = build_model_reply(result, model, &intent, conversation, log.state.generate_call_ids());
    reply.error = context.worker.config.secrets.redact_text(reply.error);
    span.end_model_call(&work.name, named_model, &reply);
    // An estimated usage is an upper bound, which is less accurate than `expected_cost`.
    if let Some(limiter) = limiter
        && !reply.usage_estimated()
    {
        limiter.correct_tokens(expected_cost, reply.input_tokens + reply.output_tokens);
    }
    if Box::pin(model_circuit::record_result(permit, error.as_ref(), model_index + 1 < models.len())).await {
        model_circuit::postpone_call(&mut reply);
    }
    log.append_entry(Kind::ModelReply(reply));
    Ok(())
}

fn get_conversation(state: &TaskState) -> &Conversation {
    state.conversation.as_ref().expect("a model is called only after the opening is logged")
}

fn build_request<'a>(
    conversation: &'a Conversation,
    schema: Option<&'a Value>,
    max_output_tokens: Option<u64>,
) -> Request<'a> {
    let forbid_tools = conversation.forbids_tools();
    Request {
        system_prompt: &conversation.system_prompt,
        tools: &conversation.tools,
        messages: &conversation.messages,
        // Given both a schema and tools, some servers call no tool and fabricate the data.
        output_schema: schema.filter(|_| forbid_tools || conversation.tools.is_empty()),
        forbid_tools,
        max_output_tokens,
    }
}
