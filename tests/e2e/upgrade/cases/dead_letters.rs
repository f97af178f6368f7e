//! Dead letters of each kind, which are replayed or resolved by id.

use super::*;
use crate::upgrade::cohort::wait_for_dead_letter;

/// A workflow that calls `charge`, and then `tool` with `input.faults` and more `step_options`.
fn build_failing_workflow(tool: &str, step_options: &str) -> String {
    format!(
        "
    steps:
      first: {{ tool: charge, with: {{ run: '{{{{ run.id }}}}', step: first }} }}
      second:
        needs: [first]
        tool: {tool}
        with: {{ run: '{{{{ run.id }}}}', step: second, faults: '{{{{ input.faults }}}}' }}
        {step_options}
    output: ['{{{{ steps.first }}}}', '{{{{ steps.second }}}}']"
    )
}

/// Each run's name and its dead letter's reason.
pub const DEAD_LETTERS: [(&str, &str); 7] = [
    ("exhausted", "attempts_exhausted"),
    ("unknown-step", "outcome_unknown"),
    ("unknown-call", "outcome_unknown"),
    ("bad-output", "invalid_output"),
    ("over-budget", "cost_limit"),
    ("bad-input", "invalid_input"),
    ("undeployed", "unknown_workflow"),
];

pub async fn prepare_runs(cohort: Cohort<'_>) -> Result<()> {
    let workflow = build_failing_workflow("transfer", "");
    cohort.start_run("unknown-step", &workflow, json!({"faults": ["no_answer"]})).await?;

    let mut transfer = cohort.build_tool_call("unknown-call", "transfer", "send");
    transfer[1]["faults"] = json!(["no_answer"]);
    let input = json!({"calls": [cohort.build_tool_call("unknown-call", "charge", "pay"), transfer]});
    cohort.start_run("unknown-call", &build_agent_workflow(""), input).await?;

    let workflow = build_failing_workflow("lookup", "retry: { attempts: 2, delay: 10ms }");
    cohort.start_run("exhausted", &workflow, json!({"faults": ["server_error", "server_error"]})).await?;

    let workflow = build_failing_workflow("charge", "output: { type: string, pattern: ^receipt- }");
    cohort.start_run("bad-output", &workflow, json!({"faults": ["invalid_output"]})).await?;

    let workflow = build_agent_workflow("") + "\n    limits: { cost_usd: 1 }";
    let input = json!({"calls": [cohort.build_tool_call("over-budget", "charge", "pay")]});
    cohort.start_run("over-budget", &workflow, input).await?;

    let workflow = format!("{TOOL_WORKFLOW}\n    input: {{ type: object, required: [amount] }}");
    cohort.deploy_workflow("bad-input", &workflow).await?;
    // Published directly, because a CLI may validate a submission before it stores it.
    for id in ["bad-input", "undeployed"].map(|name| cohort.get_id(name)) {
        cohort.deployment.environment.publish_submission(&id, Some(&id), "{}").await?;
    }

    cohort.wait_for_call(&cohort.get_run("unknown-step"), "second").await?;
    cohort.wait_for_call(&cohort.get_run("unknown-call"), "send").await?;
    cohort.deployment.mocks.transfer_proxy.disconnect();
    for (run_name, reason) in DEAD_LETTERS {
        wait_for_dead_letter(&cohort.get_run(run_name), reason).await?;
    }
    cohort.deployment.mocks.transfer_proxy.restore();
    Ok(())
}

pub async fn finish_runs(cohort: Cohort<'_>) -> Result<()> {
    let run = handle_run_dead_letter(cohort, "exhausted", "replay", &[]).await?;
    let output = json!(["receipt-first-1", "receipt-second-3"]);
    cohort.assert_success(&run, output, &["first", "second", "second", "second"]).await?;

    let run = handle_run_dead_letter(cohort, "unknown-step", "replay", &[]).await?;
    let output = json!(["receipt-first-1", "receipt-second-2"]);
    cohort.assert_success(&run, output, &["first", "second", "second"]).await?;
    let calls = cohort.deployment.mocks.get_calls(&run.id);
    assert!(!calls[1].idempotency_key.is_empty());
    assert_eq!(calls[1].idempotency_key, calls[2].idempotency_key);

    let run =
        handle_run_dead_letter(cohort, "unknown-call", "resolve", &["--value", r#""receipt-resolved""#])
            .await?;
    let output = json!("[receipt-pay-1, receipt-resolved]");
    cohort.assert_success(&run, output, &["clerk:0", "pay", "clerk:1", "send", "clerk:2"]).await?;

    let run = handle_run_dead_letter(cohort, "bad-output", "resolve", &["--value", r#""receipt-corrected""#])
        .await?;
    cohort
        .assert_success(&run, json!(["receipt-first-1", "receipt-corrected"]), &["first", "second"])
        .await?;

    let run = handle_run_dead_letter(cohort, "over-budget", "replay", &["--cost", "1"]).await?;
    cohort.assert_success(&run, json!("[receipt-pay-1]"), &["clerk:0", "pay", "clerk:1"]).await?;
    assert_eq!(run.wait_for_result().await?.usage.cost_usd, Some(2.0));

    let run =
        handle_run_dead_letter(cohort, "bad-input", "resolve", &["--value", r#"{"amount": 5}"#]).await?;
    cohort.assert_success(&run, json!("receipt-pay-1"), &["pay"]).await?;

    cohort.deploy_workflow("undeployed", TOOL_WORKFLOW).await?;
    let run = handle_run_dead_letter(cohort, "undeployed", "replay", &[]).await?;
    cohort.assert_success(&run, json!("receipt-pay-1"), &["pay"]).await
}

async fn handle_run_dead_letter(
    cohort: Cohort<'_>,
    run_name: &str,
    action: &str,
    options: &[&str],
) -> Result<RunHandle> {
    let (_, reason) =
        DEAD_LETTERS.iter().find(|(name, _)| *name == run_name).context("unknown `run_name`")?;
    cohort.handle_dead_letter(&cohort.get_run(run_name), reason, action, options).await
}
