//! Selects the next model from a fallback chain, given the failures of the current turn.

use std::time::Duration;

use hopwise_protocol::{failure_reason::FailureReason, wire::ModelFault};

use crate::{context::DispatchExit, state::ModelFailure};

const INITIAL_THROTTLE_BACKOFF: Duration = Duration::from_millis(250);
const MAX_THROTTLE_BACKOFF: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq)]
pub enum ModelSelection {
    Call { index: usize },
    Wait(Duration),
}

/// Prefers a model that has not been tried, then the throttled model with the earliest retry time.
pub fn select_model(
    model_names: &[&str],
    failures: &[ModelFailure],
    now_millis: u64,
) -> Result<ModelSelection, DispatchExit> {
    if let Some(index) =
        model_names.iter().position(|name| failures.iter().all(|failure| failure.model != *name))
    {
        return Ok(ModelSelection::Call { index });
    }
    let earliest_retry = (failures.iter())
        .filter(|failure| failure.fault == ModelFault::Throttled)
        .filter_map(|failure| {
            Some((failure.retry_time_millis, model_names.iter().position(|name| *name == failure.model)?))
        })
        .min();
    match earliest_retry {
        Some((retry_time_millis, _)) if retry_time_millis > now_millis => {
            Ok(ModelSelection::Wait(Duration::from_millis(retry_time_millis - now_millis)))
        }
        Some((_, index)) => Ok(ModelSelection::Call { index }),
        None => Err(build_task_failure(failures)),
    }
}

fn build_task_failure(failures: &[ModelFailure]) -> DispatchExit {
    let causes: Vec<String> =
        failures.iter().map(|failure| format!("model `{}`: {}", failure.model, failure.message)).collect();
    let message = causes.join("; then ");
    if failures.iter().any(|failure| failure.fault == ModelFault::Transient) {
        return DispatchExit::retryable_failure(FailureReason::ModelFailed, message);
    }
    match failures.first().map(|failure| failure.fault) {
        Some(ModelFault::QuotaSpent) => DispatchExit::permanent_failure(FailureReason::QuotaSpent, message),
        Some(ModelFault::BadKey) => DispatchExit::permanent_failure(FailureReason::BadKey, message),
        Some(ModelFault::Refused) => DispatchExit::permanent_failure(
            FailureReason::Refused,
            format!("{message}; change the prompt, or give the model a `fallback`"),
        ),
        Some(ModelFault::ContextLimit) => DispatchExit::permanent_failure(
            FailureReason::ContextLimit,
            format!(
                "{message}; use a model with a larger context or a lower `page_bytes`, or split the task"
            ),
        ),
        _ => DispatchExit::permanent_failure(FailureReason::BadRequest, message),
    }
}

/// Exponential backoff, with `jitter` in `0.0..1.0`. It grows even if `retry_after` stays short, because
/// tasks that all retry at the same time keep the provider throttling.
pub fn compute_throttle_delay(retry_after: Option<Duration>, throttle_count: u32, jitter: f64) -> Duration {
    let backoff = (INITIAL_THROTTLE_BACKOFF * (1 << throttle_count.min(8))).min(MAX_THROTTLE_BACKOFF);
    backoff.mul_f64(0.5 + jitter / 2.0).max(retry_after.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use hopwise_protocol::wire::{ModelFault::*, outcome::End};

    use super::*;

    #[test]
    fn selection_tries_fallbacks_then_waits_for_throttled_models_then_fails() {
        let call = |index| Ok(ModelSelection::Call { index });
        let wait = |millis| Ok(ModelSelection::Wait(Duration::from_millis(millis)));
        let fail = |reason, is_retryable| Err((reason, is_retryable));
        for (case, faults, now_millis, expected) in [
            ("no failure", vec![], 0, call(0)),
            ("an untried fallback", vec![BadKey], 0, call(1)),
            ("before the earliest retry time", vec![Throttled, Throttled], 400, wait(500)),
            ("at the earliest retry time", vec![Throttled, Throttled], 900, call(1)),
            ("throttling does not fail the task", vec![Throttled, BadKey], 0, wait(1000)),
            (
                "any transient failure is retryable",
                vec![BadKey, Transient],
                0,
                fail(FailureReason::ModelFailed, true),
            ),
            (
                "the first failure is the reason",
                vec![QuotaSpent, BadKey],
                0,
                fail(FailureReason::QuotaSpent, false),
            ),
            (
                "a context overflow is permanent",
                vec![ContextLimit, ContextLimit],
                0,
                fail(FailureReason::ContextLimit, false),
            ),
        ] {
            let failures: Vec<_> = (faults.into_iter().zip([("a", 1000), ("b", 900)]))
                .map(|(fault, (model, retry_time_millis))| ModelFailure {
                    model: model.into(),
                    fault,
                    message: String::new(),
                    retry_time_millis,
                })
                .collect();
            let actual = select_model(&["a", "b"], &failures, now_millis).map_err(|exit| match exit {
                DispatchExit::End(End::Failure(failure)) => {
                    (FailureReason::from(&*failure.reason), failure.retryable)
                }
                other => panic!("expected a failure, got {other:?}"),
            });
            assert_eq!(actual, expected, "{case}");
        }
    }
}
