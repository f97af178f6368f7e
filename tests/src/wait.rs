//! Waits for a condition, with a timeout.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};

/// Sized for a small, loaded machine. It elapses only in a failing test.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Awaits `future` for at most `WAIT_TIMEOUT`.
pub async fn await_with_timeout<T>(description: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(WAIT_TIMEOUT, future).await.with_context(|| format!("timed out waiting for {description}"))
}

/// Polls until `probe` returns a value. An error is retried, and the last one is reported at the timeout.
pub async fn wait_until<T>(description: &str, probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    wait_until_with_timeout(WAIT_TIMEOUT, description, probe).await
}

pub async fn wait_until_with_timeout<T>(
    wait_timeout: Duration,
    description: &str,
    mut probe: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let mut last_error = anyhow!("the condition was not met");
    let poll = async {
        let mut poll_interval = Duration::from_millis(2);
        loop {
            match probe().await {
                Ok(Some(value)) => return value,
                Ok(None) => last_error = anyhow!("the condition was not met"),
                Err(error) => last_error = error,
            }
            sleep(poll_interval).await;
            poll_interval = MAX_POLL_INTERVAL.min(poll_interval * 3 / 2);
        }
    };
    timeout(wait_timeout, poll).await.map_err(|_| {
        last_error.context(format!("timed out after {wait_timeout:?} waiting for {description}"))
    })
}

/// Polls until `condition` returns true.
pub async fn wait_until_true(
    description: &str,
    mut condition: impl AsyncFnMut() -> Result<bool>,
) -> Result<()> {
    wait_until(description, async || Ok(condition().await?.then_some(()))).await
}
