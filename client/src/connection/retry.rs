//! Retries transient errors with exponential backoff. No other file uses the `backoff` crate.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff};

use crate::Result;

const MIN_DELAY: Duration = Duration::from_millis(10);
const MAX_DELAY: Duration = Duration::from_secs(1);
const MIN_FAILURES_TO_LOG: u32 = 8;

/// Calls `attempt` until it succeeds or returns an error that is not transient. `action` is a verb phrase for
/// the log.
pub async fn retry_transient<T, F: Future<Output = Result<T>>>(
    action: &str,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let mut delays = None;
    let mut failure_count = 0_u32;
    loop {
        match attempt().await {
            Err(error) if error.is_transient() => {
                failure_count += 1;
                // A few failures are normal at startup, and a long outage must not flood the log.
                if failure_count >= MIN_FAILURES_TO_LOG && failure_count.is_power_of_two() {
                    tracing::warn!("failed to {action} after {failure_count} attempts, retrying: {error}");
                }
                let delays = delays.get_or_insert_with(|| {
                    ExponentialBackoffBuilder::new()
                        .with_initial_interval(MIN_DELAY)
                        .with_max_interval(MAX_DELAY)
                        .with_max_elapsed_time(None)
                        .build()
                });
                tokio::time::sleep(delays.next_backoff().unwrap_or(MAX_DELAY)).await;
            }
            result => return result,
        }
    }
}
