//! Makes a dispatch wait for a rate limit.

use std::sync::PoisonError;

use hopwise_protocol::wire::Suspension;

use super::{DispatchContext, DispatchExit};
use crate::rate::{RateLimiter, RateRequest, RequestCost};

/// Returns when `limiter` has admitted a call, or suspends the task if the wait is too long to keep its slot.
pub async fn wait_for_rate_limit(
    context: &DispatchContext<'_>,
    limiter: &RateLimiter,
    cost: RequestCost,
) -> Result<(), DispatchExit> {
    context.check_can_start_call()?;
    let lock_passed_rates = || context.passed_rates.lock().unwrap_or_else(PoisonError::into_inner);
    // An orchestrator that sends no history does not extend the deadline of a deferred run.
    let is_first_call = context.task.history.as_ref().is_some_and(|history| {
        !history.passed_rates.contains(&limiter.name) && !lock_passed_rates().contains(&limiter.name)
    });
    let request = RateRequest { cost, workflow: context.task.workflow.clone(), is_first_call };
    match context.exclude_from_timeout(limiter.admit_call(request, context.get_max_inline_wait())).await?? {
        None => {
            lock_passed_rates().extend(is_first_call.then(|| limiter.name.clone()));
            Ok(())
        }
        Some(delay) => Err(DispatchExit::from_suspension(Suspension {
            pause: Some(delay.as_millis() as u64),
            deferring_rate: if is_first_call { limiter.name.clone() } else { String::new() },
            ..Suspension::default()
        })),
    }
}
