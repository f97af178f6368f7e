//! Values above the message limit: in an input, a task, an outcome, a checkpoint and a result.

use super::*;
use crate::upgrade::mocks::build_large_text;

const RESULT_WORKFLOW: &str = "
    steps:
      export: { tool: charge, with: { run: '{{ run.id }}', step: export, large: true } }";

const INPUT_WORKFLOW: &str = "
    steps:
      confirm: { ask: Copy it? }
      copy: { needs: [confirm], tool: charge, with: { run: '{{ run.id }}', step: copy, text: '{{ input.text }}' } }";

const CHECKPOINT_CALLS: [&str; 5] = ["clerk:0", "export", "clerk:1", "repay", "clerk:2"];

pub async fn prepare_runs(cohort: Cohort<'_>) -> Result<()> {
    cohort.start_run("large-result", RESULT_WORKFLOW, json!({})).await?;
    let input_run =
        cohort.start_run("large-input", INPUT_WORKFLOW, json!({"text": build_large_text()})).await?;
    let mut export = cohort.build_tool_call("large-checkpoint", "charge", "export");
    export[1]["large"] = json!(true);
    let input = json!({"calls": [export, cohort.build_tool_call("large-checkpoint", "refund", "repay")]});
    let checkpoint_run = cohort.start_run("large-checkpoint", &build_agent_workflow(""), input).await?;

    assert_large_result(cohort).await?;
    cohort.assert_parked(&input_run, &[]).await?;
    cohort.assert_parked(&checkpoint_run, &CHECKPOINT_CALLS[..3]).await
}

pub async fn finish_runs(cohort: Cohort<'_>) -> Result<()> {
    let (input_run, checkpoint_run) = (cohort.get_run("large-input"), cohort.get_run("large-checkpoint"));
    cohort.approve_question(&input_run).await?;
    cohort.approve_question(&checkpoint_run).await?;

    assert_large_result(cohort).await?;
    let output = json!(format!("receipt-copy-1 {}", build_large_text()));
    cohort.assert_success(&input_run, output, &["copy"]).await?;
    let output = json!("[receipt-export-1, receipt-repay-1]");
    cohort.assert_success(&checkpoint_run, output, &CHECKPOINT_CALLS).await
}

/// Reads the result with the cohort's CLI as well as with the test's own client.
async fn assert_large_result(cohort: Cohort<'_>) -> Result<()> {
    let run = cohort.get_run("large-result");
    let output = json!(format!("receipt-export-1 {}", build_large_text()));
    cohort.assert_success(&run, output.clone(), &["export"]).await?;
    let printed_result = cohort.run_cli(&["result", &run.id, "--json"]).await?.parse_json()?;
    ensure!(printed_result["output"] == output, "`hopwise result {}` printed another output", run.id);
    Ok(())
}
