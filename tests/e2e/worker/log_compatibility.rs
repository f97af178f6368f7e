//! Checkpoint logs that an older or a newer worker wrote.

use hopwise_client::CheckpointLog;
use hopwise_protocol::wire::{
    Claim, Entry, ModelReply, ToolCall, ToolFault, ToolIntent, ToolResult, entry::Kind, tool_result::Answer,
};

use super::*;

/// Appends a checkpoint of `dispatch` to the log of the run's first task.
async fn append_entries(
    environment: &TestEnvironment,
    run: &RunHandle,
    dispatch: u32,
    kinds: Vec<Option<Kind>>,
) -> Result<()> {
    let task = wait_until("the task", async || Ok(run.fetch_view().await?.steps.remove(0).task)).await?;
    let mut log = CheckpointLog::default();
    environment.connection().read_checkpoint_log(&task.queue, &task.id, &mut log).await?;
    let entries = kinds.into_iter().map(|kind| Entry { kind }).collect();
    let checkpoint = Checkpoint { dispatch, entries, ..Checkpoint::default() };
    environment
        .connection()
        .append_checkpoint(&task.queue, &run.id, &task.id, log.last_sequence, checkpoint)
        .await?;
    Ok(())
}

/// Submits a run while no worker is running, and stores `kinds` as the log that its first dispatch continues.
async fn run_with_log(
    environment: &TestEnvironment,
    workflow: &str,
    kinds: Vec<Option<Kind>>,
) -> Result<RunHandle> {
    let run = environment.deploy_and_submit(workflow, build_input()).await?;
    let claim = Some(Kind::Claim(Claim { attempt: 1, ..Claim::default() }));
    append_entries(environment, &run, 0, [vec![claim], kinds].concat()).await?;
    Ok(run)
}

fn build_call() -> ToolCall {
    ToolCall { call_id: "call-1".into(), tool: "pay".into(), arguments_json: "{}".into() }
}

fn build_failed_call(fault: i32, error: &str) -> Vec<Option<Kind>> {
    let answer = Some(Answer::Error(error.into()));
    vec![
        Some(Kind::ToolIntent(ToolIntent { call: Some(build_call()), ..ToolIntent::default() })),
        Some(Kind::ToolResult(ToolResult {
            call_id: "call-1".into(),
            answer,
            fault,
            ..ToolResult::default()
        })),
    ]
}

const PAY_WORKFLOW: &str = "name: pay\nsteps: { work: { tool: pay } }";

#[tokio::test]
async fn a_log_of_a_newer_format_is_rejected_without_any_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay");
    let agent = environment.mock_agent("SOLO").set_default_reply(reply_text("Done"));
    let runs = [
        run_with_log(&environment, PAY_WORKFLOW, vec![None]).await?,
        run_with_log(&environment, PAY_WORKFLOW, build_failed_call(99, "")).await?,
        run_with_log(&environment, &build_agent_workflow("", ""), vec![None]).await?,
    ];
    environment.start_worker().await?;
    for run in runs {
        assert_contains!(run.wait_for_result().await?.message.unwrap_or_default(), "newer format", "upgrade");
    }
    assert_eq!((pay.call_count(), agent.call_count()), (0, 0));
    Ok(())
}

#[tokio::test]
async fn an_older_workers_failed_call_is_sent_again_only_if_it_was_throttled() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay");
    let submit_with_failure = async |fault: ToolFault, error| {
        run_with_log(&environment, PAY_WORKFLOW, build_failed_call(fault.into(), error)).await
    };
    let failed = submit_with_failure(ToolFault::Transient, "the command exited with code 1").await?;
    let unavailable = submit_with_failure(ToolFault::PutOff, "HTTP 503 Service Unavailable: ").await?;
    let throttled = submit_with_failure(ToolFault::PutOff, "HTTP 429 Too Many Requests: ").await?;
    environment.start_worker().await?;

    wait_for_dead_letter(&failed, "tool_failed").await?;
    wait_for_dead_letter(&unavailable, "tool_failed").await?;
    throttled.wait_for_output().await?;
    assert_eq!(pay.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_resumed_agent_with_an_unmatched_approve_pattern_makes_no_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay");
    environment.start_worker().await?;
    environment.deploy_workflow(&build_agent_workflow("tools: ['*'], approve: [pya]", "")).await?;
    let unknown_call = build_failed_call(ToolFault::Unknown.into(), "timed out");
    for (later_kinds, expected_reason) in [(vec![], "unknown_tool"), (unknown_call, "outcome_unknown")] {
        let run = environment.submit_run("solo", build_input()).await?;
        let (dead_letter_id, _) = wait_for_dead_letter(&run, "unknown_tool").await?;
        // A worker without the check would have continued with these entries.
        let reply = Some(Kind::ModelReply(ModelReply { calls: vec![build_call()], ..ModelReply::default() }));
        append_entries(&environment, &run, 1, [vec![reply], later_kinds].concat()).await?;
        environment.prepare_cli(["dlq", "replay", &dead_letter_id]).run_successfully().await?;
        assert_contains!(wait_for_dead_letter(&run.with_revision(2), expected_reason).await?.1, "`pay`");
    }
    assert_eq!((pay.call_count(), environment.model().request_count()), (0, 0));
    Ok(())
}
