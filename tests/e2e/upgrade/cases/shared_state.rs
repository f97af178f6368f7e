//! State that runs share: keyed memory, a held lock and a batch's budget.

use hopwise_protocol::views::RunFilter;

use super::*;
use crate::upgrade::cohort::wait_until_blocked_on_lock;

const MEMORY_WORKFLOW: &str = "
    memory:
      notes: { scope: '{{ input.customer }}', schema: { type: string } }
    agents:
      clerk: { instructions: CLERK, memory: [notes] }
    steps:
      work: { agent: clerk, prompt: '{{ run.id }} {{ input.calls }}' }";

/// Each run makes one model call, which costs one dollar.
const BATCH_WORKFLOW: &str = "
    agents:
      clerk: { instructions: CLERK }
    steps:
      confirm: { ask: Spend a dollar? }
      work: { needs: [confirm], agent: clerk, prompt: '{{ run.id }} []' }";

pub async fn prepare_runs(cohort: Cohort<'_>) -> Result<()> {
    tokio::try_join!(write_memory(cohort), acquire_lock(cohort), start_batch(cohort)).map(drop)
}

pub async fn finish_runs(cohort: Cohort<'_>) -> Result<()> {
    tokio::try_join!(read_memory(cohort), release_lock(cohort), finish_batch(cohort)).map(drop)
}

fn build_memory_write(value: &str, replaced_version: u32) -> Value {
    json!(["notes_write", {"key": "order", "value": value, "version": replaced_version}])
}

async fn write_memory(cohort: Cohort<'_>) -> Result<()> {
    let input = json!({"customer": "ada", "calls": [build_memory_write("receipt-stored", 0)]});
    cohort.start_run("memory", MEMORY_WORKFLOW, input).await?.wait_for_output().await.map(drop)
}

async fn read_memory(cohort: Cohort<'_>) -> Result<()> {
    cohort.assert_calls(&cohort.get_run("memory"), &["clerk:0", "clerk:1"]);
    let read = json!(["notes_read", {"key": "order"}]);

    // The write succeeds only if the stored entry has kept its version.
    let input = json!({"customer": "ada", "calls": [read, build_memory_write("receipt-updated", 1), read]});
    let run = cohort.submit_run("memory", "same-scope", input).await?;
    let output = json!("[receipt-stored, receipt-updated]");
    cohort.assert_success(&run, output, &["clerk:0", "clerk:1", "clerk:2", "clerk:3"]).await?;

    let run = cohort.submit_run("memory", "other-scope", json!({"customer": "bo", "calls": [read]})).await?;
    cohort.assert_success(&run, json!("[]"), &["clerk:0", "clerk:1"]).await
}

async fn acquire_lock(cohort: Cohort<'_>) -> Result<()> {
    let workflow = build_agent_workflow(&format!("lock: {}", cohort.get_id("lock-key")));
    let input = json!({"calls": [cohort.build_tool_call("lock", "refund", "repay")]});
    cohort.assert_parked(&cohort.start_run("lock", &workflow, input).await?, &["clerk:0"]).await
}

async fn release_lock(cohort: Cohort<'_>) -> Result<()> {
    let holder = cohort.get_run("lock");
    let waiter = cohort.submit_run("lock", "lock-waiter", json!({"calls": []})).await?;
    wait_until_blocked_on_lock(&waiter, &cohort.get_id("lock-key")).await?;
    cohort.assert_calls(&waiter, &[]);

    cohort.approve_question(&holder).await?;
    cohort.assert_success(&holder, json!("[receipt-repay-1]"), &["clerk:0", "repay", "clerk:1"]).await?;
    cohort.assert_success(&waiter, json!("[]"), &["clerk:0"]).await
}

/// Spends one dollar of a budget of two, and leaves two rows parked.
async fn start_batch(cohort: Cohort<'_>) -> Result<()> {
    cohort.deploy_workflow("batch", BATCH_WORKFLOW).await?;
    let batch = cohort.get_id("batch");
    let file_name = format!("{batch}.jsonl");
    cohort.deployment.environment.write_file(&file_name, "{}\n".repeat(3))?;
    cohort.run_cli(&["submit", &batch, "--each", &file_name, "--batch", &batch, "--max-cost", "2"]).await?;

    let [first, second, third] = get_batch_runs(cohort).await?;
    cohort.approve_question(&first).await?;
    cohort.assert_success(&first, json!("[]"), &["clerk:0"]).await?;
    cohort.assert_parked(&second, &[]).await?;
    cohort.assert_parked(&third, &[]).await
}

async fn finish_batch(cohort: Cohort<'_>) -> Result<()> {
    let [first, second, third] = get_batch_runs(cohort).await?;
    cohort.assert_success(&first, json!("[]"), &["clerk:0"]).await?;
    cohort.approve_question(&second).await?;
    cohort.assert_success(&second, json!("[]"), &["clerk:0"]).await?;

    // This row is stopped only if both the limit and the first row's cost were kept.
    cohort.approve_question(&third).await?;
    third.wait_for_status(Status::Stopped, "cost_limit").await?;
    cohort.assert_calls(&third, &[]);
    let third = cohort.handle_dead_letter(&third, "cost_limit", "replay", &["--cost", "1"]).await?;
    cohort.assert_success(&third, json!("[]"), &["clerk:0"]).await
}

/// Sorted by id.
async fn get_batch_runs(cohort: Cohort<'_>) -> Result<[RunHandle; 3]> {
    let environment = &cohort.deployment.environment;
    let filter = RunFilter { batch: Some(cohort.get_id("batch")), ..RunFilter::default() };
    wait_until("the three runs of the batch", async || {
        let mut summaries = environment.client().list_runs(filter.clone()).await?;
        summaries.sort_by(|left, right| left.id.cmp(&right.id));
        Ok(summaries
            .iter()
            .map(|summary| environment.get_run(&summary.id))
            .collect::<Vec<_>>()
            .try_into()
            .ok())
    })
    .await
}
