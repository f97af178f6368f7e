//! Applies the models' circuit breakers to an agent's fallback chain and to the results of its calls.

use std::time::Duration;

use hopwise_client::get_unix_millis;
use hopwise_models::{ModelError, ModelErrorKind};
use hopwise_protocol::wire::{ModelFault, ModelReply, entry::Kind};

use super::fallback::{ModelSelection, select_model};
use crate::{
    circuit::{CallPermit, OutageKind},
    config::NamedModel,
    context::{DispatchContext, DispatchExit, TaskLog},
    state::ModelFailure,
};

/// A call that the step's `timeout` interrupts sooner than this is no evidence of an outage.
const MIN_UNANSWERED_TIME: Duration = Duration::from_secs(10);

/// Like `select_model`, but skips each model whose circuit is open. Suspends the task if only those remain.
pub fn select_available_model(
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    models: &[NamedModel<'_>],
    failures: &[ModelFailure],
) -> Result<ModelSelection, DispatchExit> {
    let (mut available_indices, mut waits) = (Vec::new(), Vec::new());
    for (index, model) in models.iter().enumerate() {
        match context.get_model_circuit(model.name).check_circuit() {
            Ok(()) => available_indices.push(index),
            Err(wait) => waits.push((index, wait)),
        }
    }
    let names = Vec::from_iter(available_indices.iter().map(|&index| models[index].name));
    let index = match select_model(&names, failures, get_unix_millis()) {
        Ok(ModelSelection::Call { index }) => available_indices[index],
        Ok(wait) => return Ok(wait),
        Err(exit) => {
            let Some((_, mut wait)) = waits.into_iter().next() else { return Err(exit) };
            wait.circuit.is_own_failure = !failures.is_empty();
            return Err(wait.into());
        }
    };
    // The entry makes the run's warning and the transcript explain why a fallback answered.
    for (skipped_index, wait) in waits.into_iter().filter(|(skipped_index, _)| *skipped_index < index) {
        let model = models[skipped_index].name;
        if failures.iter().all(|failure| failure.model != model) {
            let error = format!("not called, because its circuit is open: {}", wait.circuit.error);
            let mut reply = ModelReply {
                model: model.into(),
                error,
                usage_estimated: Some(false),
                ..ModelReply::default()
            };
            postpone_call(&mut reply);
            log.append_entry(Kind::ModelReply(reply));
        }
    }
    Ok(ModelSelection::Call { index })
}

/// Logs a failure as throttling, which every worker retries without spending an attempt.
pub fn postpone_call(reply: &mut ModelReply) {
    reply.set_fault(ModelFault::Throttled);
    reply.retry_at = get_unix_millis();
}

/// Records a call's result, which is a success without `error`. Returns whether the call failed in an outage.
pub async fn record_result(permit: CallPermit, error: Option<&ModelError>, has_fallback: bool) -> bool {
    let (kind, error) = match error.map(|error| (error.kind, error)) {
        Some((ModelErrorKind::Transient { .. }, error)) => (OutageKind::Unavailable, error),
        Some((ModelErrorKind::InvalidApiKey | ModelErrorKind::QuotaExhausted, error)) => {
            (OutageKind::Unauthorized, error)
        }
        _ => {
            permit.record_success();
            return false;
        }
    };
    // The provider's own text is in parentheses.
    let summary = error.message.split(" (").next().unwrap_or_default().to_owned();
    permit.record_failure(kind, summary, !has_fallback).await.is_some()
}

/// Records a call that `exit` interrupted after `elapsed`, and returns the exit to report.
pub async fn record_interruption(
    context: &DispatchContext<'_>,
    permit: CallPermit,
    elapsed: Duration,
    exit: DispatchExit,
) -> DispatchExit {
    if elapsed < MIN_UNANSWERED_TIME || !context.get_time_until_timeout().is_zero() {
        return exit;
    }
    let summary = "no complete response within the step's `timeout`".into();
    permit.record_failure(OutageKind::Unavailable, summary, true).await.map_or(exit, Into::into)
}
