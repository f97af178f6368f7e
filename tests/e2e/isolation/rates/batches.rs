//! Submits a batch, and waits for its rows.

use hopwise_protocol::views::{RunFilter, RunSummary};
use hopwise_tests::{WAIT_TIMEOUT, prelude::*, wait_until_with_timeout};

const BATCH_NAME: &str = "rows";

/// Deploys `workflow`, and submits the inputs `{"index": 0}` and so on. Returns once the leader has all rows.
pub async fn submit_rows(environment: &TestEnvironment, workflow: &str, row_count: usize) -> Result<()> {
    let name = environment.deploy_workflow(workflow).await?;
    let rows = String::from_iter((0..row_count).map(|index| format!("{}\n", json!({"index": index}))));
    let command = environment.prepare_cli(["submit", &name, "--each", "-", "--batch", BATCH_NAME]);
    command.stdin(rows).run_successfully().await?;
    wait_until_true("every row to have a run", async || {
        Ok(environment.client().list_runs(build_filter(None)).await?.len() == row_count)
    })
    .await
}

fn build_filter(status: Option<Status>) -> RunFilter {
    RunFilter { batch: Some(BATCH_NAME.into()), status, ..RunFilter::default() }
}

/// Newest first.
pub async fn list_rows(environment: &TestEnvironment, status: Status) -> Result<Vec<RunSummary>> {
    Ok(environment.client().list_runs(build_filter(Some(status))).await?)
}

/// Waits until exactly `expected_count` rows have `status`, and returns them.
pub async fn wait_for_rows(
    environment: &TestEnvironment,
    status: Status,
    expected_count: usize,
) -> Result<Vec<RunSummary>> {
    wait_until_with_timeout(
        3 * WAIT_TIMEOUT,
        &format!("{expected_count} {} rows", status.as_str()),
        async || {
            let rows = list_rows(environment, status).await?;
            ensure!(rows.len() == expected_count, "there are {}", rows.len());
            Ok(Some(rows))
        },
    )
    .await
}
