//! A finished run keeps its result, its transcript and its id.

use super::*;

const CALLS: [&str; 3] = ["clerk:0", "pay", "clerk:1"];

fn build_input(cohort: Cohort<'_>) -> Value {
    json!({"calls": [cohort.build_tool_call("finished", "charge", "pay")]})
}

pub async fn prepare_runs(cohort: Cohort<'_>) -> Result<()> {
    let run = cohort.start_run("finished", &build_agent_workflow(""), build_input(cohort)).await?;
    cohort.assert_success(&run, json!("[receipt-pay-1]"), &CALLS).await
}

pub async fn finish_runs(cohort: Cohort<'_>) -> Result<()> {
    let run = cohort.get_run("finished");
    let transcript = cohort.run_cli(&["show", &run.id, "--step", "work"]).await?.stdout;
    assert_contains!(transcript, "CLERK", "charge", "receipt-pay-1\n", "[receipt-pay-1]");

    let start_time = run.fetch_view().await?.summary.started_at;
    cohort.submit_run("finished", "finished", build_input(cohort)).await?;
    // Submissions are applied in order, so this result shows that the duplicate was applied.
    let next_run = cohort.submit_run("finished", "after-duplicate", json!({"calls": []})).await?;
    cohort.assert_success(&next_run, json!("[]"), &["clerk:0"]).await?;

    let summary = run.fetch_view().await?.summary;
    assert_eq!((summary.started_at, summary.revision), (start_time, 1));
    cohort.assert_success(&run, json!("[receipt-pay-1]"), &CALLS).await
}
