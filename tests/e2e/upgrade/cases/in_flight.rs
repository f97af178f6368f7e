//! Non-idempotent calls, of a tool step and of an agent, that are in flight while a program is replaced.

use super::*;

/// Returns once both calls have arrived. They stay in flight until `gate` opens.
pub async fn prepare_runs(cohort: Cohort<'_>, gate: &Gate) -> Result<()> {
    let agent_input = json!({"calls": [cohort.build_tool_call("agent-in-flight", "charge", "pay")]});
    for (name, workflow, input) in [
        ("step-in-flight", TOOL_WORKFLOW, json!({})),
        ("agent-in-flight", &build_agent_workflow(""), agent_input),
    ] {
        cohort.deployment.mocks.block_tool_calls(&cohort.get_id(name), gate);
        cohort.wait_for_call(&cohort.start_run(name, workflow, input).await?, "pay").await?;
    }
    Ok(())
}

/// `worker` is the process that must make the agent's next model call.
pub async fn finish_runs(cohort: Cohort<'_>, worker: &Process) -> Result<()> {
    cohort.assert_success(&cohort.get_run("step-in-flight"), json!("receipt-pay-1"), &["pay"]).await?;
    let agent = cohort.get_run("agent-in-flight");
    cohort.assert_success(&agent, json!("[receipt-pay-1]"), &["clerk:0", "pay", "clerk:1"]).await?;
    assert_eq!(cohort.deployment.mocks.get_calls(&agent.id)[2].caller, worker.name());
    Ok(())
}
