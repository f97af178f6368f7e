//! Workers under large values, with a blocked task thread, and with different configurations.

mod heartbeats;
mod memory;
mod mixed_configurations;

use hopwise_protocol::views::DispatchView;
use hopwise_tests::prelude::*;

/// The dispatches of every task of the steps of `run`, including those of items.
async fn list_dispatches(run: &RunHandle) -> Result<Vec<DispatchView>> {
    let (mut steps, mut dispatches) = (run.fetch_view().await?.steps, Vec::new());
    while let Some(step) = steps.pop() {
        dispatches.extend(step.task.into_iter().flat_map(|task| task.dispatches));
        steps.extend(step.children);
    }
    ensure!(!dispatches.is_empty(), "run {} has no dispatch", run.id);
    Ok(dispatches)
}

/// Asserts that every dispatch of `run` succeeded or was suspended, so none was lost or spent an attempt.
async fn assert_no_dispatch_failed(run: &RunHandle) -> Result<()> {
    for dispatch in list_dispatches(run).await? {
        std::assert_matches!(dispatch.outcome.as_deref(), Some("success" | "suspension"), "{dispatch:?}");
    }
    Ok(())
}
