//! Runs whose history later builds would not produce. Entries of format 1 must give the state that they
//! gave in the released build, so only that build can run `prepare_runs`.

use super::*;
use crate::upgrade::cohort::wait_until_blocked_on_lock;

/// In format 1, `null` orders before every number.
const NULL_ORDERING_WORKFLOW: &str = "
    steps:
      pay: { when: input.total < 10000, tool: charge, with: { run: '{{ run.id }}', step: pay } }
      confirm: { needs: [pay], ask: Continue? }
    output: ['{{ steps.pay }}', '{{ steps.confirm }}']";

/// In format 1 this deploys, and a string orders after every number.
const STRING_ORDERING_WORKFLOW: &str = "
    input: { type: object, required: [total], properties: { total: { type: string } } }
    steps:
      begin: { ask: Begin? }
      pay: { needs: [begin], when: input.total > 10000, tool: charge, with: { run: '{{ run.id }}', step: pay } }
      confirm: { needs: [pay], ask: Continue? }
    output: ['{{ steps.pay }}', '{{ steps.confirm }}']";

/// In format 1, a non-idempotent step is retried although it sets no `retry`.
const IMPLICIT_RETRY_WORKFLOW: &str = "
    steps:
      pay: { tool: charge, with: { run: '{{ run.id }}', step: pay, faults: [server_error] } }
      confirm: { needs: [pay], ask: Continue? }
    output: ['{{ steps.pay }}', '{{ steps.confirm }}']";

/// The non-idempotent call outlasts its cancelled run. The worker aborts the idempotent one, so that its
/// outcome usually precedes the journal entry that confirms the cancellation.
const CANCELLED_TOOLS: [&str; 2] = ["charge", "lookup"];

const NEXT_HOLDER_CALLS: [&str; 5] = ["clerk:0", "pay", "clerk:1", "repay", "clerk:2"];

pub async fn prepare_runs(cohort: Cohort<'_>) -> Result<()> {
    let run = cohort.start_run("null-ordering", NULL_ORDERING_WORKFLOW, json!({"total": null})).await?;
    cohort.assert_parked(&run, &["pay"]).await?;

    let run = cohort.start_run("string-ordering", STRING_ORDERING_WORKFLOW, json!({"total": "5.00"})).await?;
    cohort.approve_question(&run).await?;
    cohort.assert_parked(&run, &["pay"]).await?;

    let run = cohort.start_run("implicit-retry", IMPLICIT_RETRY_WORKFLOW, json!({})).await?;
    cohort.assert_parked(&run, &["pay", "pay"]).await?;

    submit_conflicting_id(cohort).await?;
    // These later submissions also show that the conflicting one was applied.
    for tool in CANCELLED_TOOLS {
        cancel_lock_holder(cohort, tool).await?;
    }
    assert_conflicting_id_ignored(cohort).await
}

pub async fn finish_runs(cohort: Cohort<'_>) -> Result<()> {
    for (run_name, receipt, calls) in [
        ("null-ordering", "receipt-pay-1", &["pay"][..]),
        ("string-ordering", "receipt-pay-1", &["pay"]),
        ("implicit-retry", "receipt-pay-2", &["pay", "pay"]),
    ] {
        let run = cohort.get_run(run_name);
        cohort.approve_question(&run).await?;
        cohort.assert_success(&run, json!([receipt, true]), calls).await?;
    }
    assert_string_ordering_deployed(cohort).await?;
    for tool in CANCELLED_TOOLS {
        finish_next_lock_holder(cohort, tool).await?;
    }
    assert_conflicting_id_ignored(cohort).await
}

/// A new run starts on the stored version. It is cancelled before it evaluates the comparison.
async fn assert_string_ordering_deployed(cohort: Cohort<'_>) -> Result<()> {
    let run = cohort.submit_run("string-ordering", "string-ordering-new", json!({"total": "5.00"})).await?;
    assert_eq!(run.wait_for_question().await?.step, "begin");
    assert_eq!(
        run.fetch_view().await?.version,
        cohort.get_run("string-ordering").fetch_view().await?.version
    );
    cohort.run_cli(&["cancel", &run.id]).await?;
    run.wait_for_status(Status::Cancelled, "cancelled").await.map(drop)
}

async fn submit_conflicting_id(cohort: Cohort<'_>) -> Result<()> {
    cohort.start_run("conflict", TOOL_WORKFLOW, json!({})).await?.wait_for_output().await?;
    cohort.deploy_workflow("conflict-other", TOOL_WORKFLOW).await?;
    cohort.submit_run("conflict-other", "conflict", json!({})).await.map(drop)
}

/// In format 1, the id's submission to a second workflow leaves no result and no dead letter.
async fn assert_conflicting_id_ignored(cohort: Cohort<'_>) -> Result<()> {
    let (client, run) = (cohort.deployment.environment.client(), cohort.get_run("conflict"));
    let other_workflow = cohort.get_id("conflict-other").parse()?;
    std::assert_matches!(client.get_result(Some(&other_workflow), &run.id).await?, None);
    let mut dead_letters = client.list_dead_letters(Default::default()).await?;
    dead_letters.retain(|dead_letter| {
        dead_letter.run.as_ref() == Some(&run.id) || dead_letter.workflow.as_ref() == Some(&other_workflow)
    });
    assert!(dead_letters.is_empty(), "{dead_letters:?}");
    cohort.assert_success(&run, json!("receipt-pay-1"), &["pay"]).await
}

/// In format 1, a cancel ends the holder and releases its lock, whether or not its call of `tool` has ended.
async fn cancel_lock_holder(cohort: Cohort<'_>, tool: &str) -> Result<()> {
    let (holder_name, next_holder_name) = (format!("{tool}-holder"), format!("{tool}-next-holder"));
    let (key, gate) = (cohort.get_id(&format!("{tool}-key")), Gate::new());
    let workflow = format!(
        "
    steps:
      pay: {{ tool: {tool}, with: {{ run: '{{{{ run.id }}}}', step: pay }}, lock: {key} }}"
    );
    cohort.deployment.mocks.block_tool_calls(&cohort.get_id(&holder_name), &gate);
    let holder = cohort.start_run(&holder_name, &workflow, json!({})).await?;
    cohort.wait_for_call(&holder, "pay").await?;

    let calls = [("charge", "pay"), ("refund", "repay")]
        .map(|(tool, step)| cohort.build_tool_call(&next_holder_name, tool, step));
    let workflow = build_agent_workflow(&format!("lock: {key}"));
    let next_holder = cohort.start_run(&next_holder_name, &workflow, json!({"calls": calls})).await?;
    wait_until_blocked_on_lock(&next_holder, &key).await?;

    cohort.run_cli(&["cancel", &holder.id]).await?;
    holder.wait_for_status(Status::Cancelled, "cancelled").await?;
    cohort.assert_parked(&next_holder, &NEXT_HOLDER_CALLS[..3]).await?;
    gate.open();
    Ok(())
}

async fn finish_next_lock_holder(cohort: Cohort<'_>, tool: &str) -> Result<()> {
    let holder_name = format!("{tool}-holder");
    let (holder, next_holder) =
        (cohort.get_run(&holder_name), cohort.get_run(&format!("{tool}-next-holder")));
    holder.wait_for_status(Status::Cancelled, "cancelled").await?;
    cohort.assert_calls(&holder, &["pay"]);

    let waiter = cohort.submit_run(&holder_name, &format!("{tool}-last-holder"), json!({})).await?;
    wait_until_blocked_on_lock(&waiter, &cohort.get_id(&format!("{tool}-key"))).await?;
    cohort.approve_question(&next_holder).await?;
    cohort
        .assert_success(&next_holder, json!("[receipt-pay-1, receipt-repay-1]"), &NEXT_HOLDER_CALLS)
        .await?;
    cohort.assert_success(&waiter, json!("receipt-pay-1"), &["pay"]).await
}
