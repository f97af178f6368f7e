//! Agents that are suspended in mid-loop, until a person approves a tool call.

use super::*;

const DELEGATING_WORKFLOW: &str = "
    agents:
      supervisor: { instructions: SUPERVISOR, tools: [charge], delegates: [clerk] }
      clerk: { description: Makes refunds., instructions: CLERK, tools: [charge, refund] }
    steps:
      work: { agent: supervisor, prompt: '{{ run.id }} {{ input.calls }}' }";

const AGENT_CALLS: [&str; 9] =
    ["clerk:0", "find", "clerk:1", "pay", "clerk:2", "repay", "clerk:3", "check", "clerk:4"];

const DELEGATION_CALLS: [&str; 9] = [
    "supervisor:0",
    "deposit",
    "supervisor:1",
    "clerk:0",
    "pay",
    "clerk:1",
    "repay",
    "clerk:2",
    "supervisor:2",
];

pub async fn prepare_runs(cohort: Cohort<'_>) -> Result<()> {
    let calls = [("lookup", "find"), ("charge", "pay"), ("refund", "repay"), ("lookup", "check")]
        .map(|(tool, step)| cohort.build_tool_call("agent", tool, step));
    let agent = cohort.start_run("agent", &build_agent_workflow(""), json!({"calls": calls})).await?;

    let build_call = |tool, step| cohort.build_tool_call("delegation", tool, step);
    let delegate_calls = json!([build_call("charge", "pay"), build_call("refund", "repay")]);
    let task = format!("{} {delegate_calls}", cohort.get_id("delegation"));
    let input = json!({"calls": [build_call("charge", "deposit"), ["delegate_to_clerk", {"task": task}]]});
    let delegation = cohort.start_run("delegation", DELEGATING_WORKFLOW, input).await?;

    cohort.assert_parked(&agent, &AGENT_CALLS[..5]).await?;
    cohort.assert_parked(&delegation, &DELEGATION_CALLS[..6]).await
}

pub async fn finish_runs(cohort: Cohort<'_>) -> Result<()> {
    let (agent, delegation) = (cohort.get_run("agent"), cohort.get_run("delegation"));
    cohort.approve_question(&agent).await?;
    cohort.approve_question(&delegation).await?;

    let output = json!("[receipt-find-1, receipt-pay-1, receipt-repay-1, receipt-check-1]");
    cohort.assert_success(&agent, output, &AGENT_CALLS).await?;
    let output = json!("[receipt-deposit-1, receipt-pay-1, receipt-repay-1]");
    cohort.assert_success(&delegation, output, &DELEGATION_CALLS).await?;

    let usage = agent.wait_for_result().await?.usage;
    assert_eq!((usage.model_calls, usage.tool_calls, usage.cost_usd), (5, 4, Some(5.0)));
    Ok(())
}
