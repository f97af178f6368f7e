//! Converts SIGTERM and SIGINT to a request to drain.

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Returns a token that the first SIGTERM or SIGINT cancels. A second signal exits immediately.
pub fn shutdown_on_signal() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;
    let shutdown = CancellationToken::new();
    let token = shutdown.clone();
    tokio::spawn(async move {
        let mut wait_for_signal = async || {
            tokio::select! {
                _ = terminate.recv() => SignalKind::terminate(),
                _ = interrupt.recv() => SignalKind::interrupt(),
            }
        };
        wait_for_signal().await;
        tracing::info!("draining; a second signal exits at once");
        shutdown.cancel();
        // The exit code that a shell reports for a process killed by this signal.
        std::process::exit(128 + wait_for_signal().await.as_raw_value());
    });
    Ok(token)
}
