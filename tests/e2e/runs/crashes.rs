//! SIGKILL during a run loses no result and repeats no finished work.

use hopwise_tests::prelude::*;

const CHAIN_WORKFLOW: &str = "
    name: chain
    steps:
      first: { tool: first, with: { n: 1 } }
      second: { tool: second, with: { n: '{{ steps.first.n + 1 }}' } }
      third: { tool: third, with: { n: '{{ steps.second.n + 1 }}' } }";

#[tokio::test]
async fn a_step_that_finishes_while_the_orchestrator_is_down_is_not_repeated() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let (first, second, third) = (
        environment.mock_tool("first"),
        environment.mock_tool("second").echo_after_gate(&gate),
        environment.mock_tool("third"),
    );
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(CHAIN_WORKFLOW, json!({})).await?;

    second.wait_for_call(1).await?;
    environment.find_process("orchestrator-1")?.kill().await?;
    gate.open();
    second.wait_until_idle().await?;
    environment.start_orchestrator().await?;

    assert_eq!(run.wait_for_output().await?, json!({"n": 3}));
    assert_eq!([first.call_count(), second.call_count(), third.call_count()], [1, 1, 1]);
    Ok(())
}

#[tokio::test]
async fn a_step_still_running_when_the_orchestrator_restarts_is_not_dispatched_again() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let (_, second, _) = (
        environment.mock_tool("first"),
        environment.mock_tool("second").idempotent().echo_after_gate(&gate),
        environment.mock_tool("third"),
    );
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(CHAIN_WORKFLOW, json!({})).await?;

    second.wait_for_call(1).await?;
    environment.find_process("orchestrator-1")?.kill().await?;
    environment.start_orchestrator().await?;
    environment
        .deploy_and_submit("name: later\nsteps: { ping: { tool: echo } }", json!({}))
        .await?
        .wait_for_output()
        .await?;
    gate.open();

    assert_eq!(run.wait_for_output().await?, json!({"n": 3}));
    assert_eq!(second.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_killed_worker_causes_only_the_model_call_in_flight_to_repeat() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let refund = environment.mock_tool("refund");
    let writer = environment.mock_agent("WRITER").queue_replies([reply_text("First draft")]);
    let editor = environment.mock_agent("EDITOR").queue_replies([
        call_tool("refund", json!({"order": 1})),
        hang(),
        reply_text("Approved"),
    ]);
    let worker = environment.start_worker().await?;
    let workflow = "
        name: edit
        agents: { writer: { instructions: WRITER }, editor: { instructions: EDITOR, tools: [refund] } }
        steps:
          write: { agent: writer, prompt: Write }
          edit: { agent: editor, prompt: '{{ steps.write }}', retry: { attempts: 1 } }";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;

    let interrupted_request = editor.wait_for_call(2).await?;
    worker.kill().await?;
    environment.start_worker().await?;

    assert_eq!(run.wait_for_output().await?, "Approved");
    assert_eq!([writer.call_count(), editor.call_count(), refund.call_count()], [1, 3, 1]);
    assert_eq!(editor.list_calls()[2].get_messages(), interrupted_request.get_messages());
    Ok(())
}

#[tokio::test]
async fn a_non_idempotent_call_in_flight_when_its_worker_is_killed_is_never_repeated() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (first, _) = (environment.mock_tool("first"), environment.mock_tool("third"));
    let second = environment.mock_tool("second").with_option("timeout", "3s").queue_replies([tool::hang()]);
    let worker = environment.start_worker().await?;
    let run = environment.deploy_and_submit(CHAIN_WORKFLOW, json!({})).await?;

    second.wait_for_call(1).await?;
    worker.kill().await?;
    environment.start_worker().await?;

    run.wait_for_status(Status::Failed, "task_failed").await?;
    assert_eq!(run.wait_for_dead_letter().await?.reason, "outcome_unknown");
    assert_eq!([first.call_count(), second.call_count()], [1, 1]);
    Ok(())
}

#[tokio::test]
async fn a_step_that_finishes_while_the_server_is_down_is_not_repeated() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let (first, second, third) = (
        environment.mock_tool("first"),
        environment.mock_tool("second").echo_after_gate(&gate),
        environment.mock_tool("third"),
    );
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(CHAIN_WORKFLOW, json!({})).await?;

    second.wait_for_call(1).await?;
    environment.nats.get_server(0).kill().await?;
    gate.open();
    second.wait_until_idle().await?;
    environment.nats.start_server(0).await?;

    assert_eq!(run.wait_for_output().await?, json!({"n": 3}));
    assert_eq!([first.call_count(), second.call_count(), third.call_count()], [1, 1, 1]);
    Ok(())
}

#[tokio::test]
async fn a_scheduled_retry_survives_a_restart() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let flaky = environment.mock_tool("flaky").queue_replies([tool::reply_transient_error("busy")]);
    environment.start_worker().await?;
    let run = environment
        .deploy_and_submit("name: retry\nsteps: { try: { tool: flaky, retry: { delay: 3s } } }", json!({}))
        .await?;

    wait_until_true("the failure to be in the journal", async || {
        Ok(run.fetch_view().await?.message_count >= 2)
    })
    .await?;
    environment.find_process("orchestrator-1")?.kill().await?;
    environment.start_orchestrator().await?;

    run.wait_for_output().await?;
    let calls = flaky.list_calls();
    assert_eq!(calls.len(), 2);
    assert!(calls[1].arrival_time - calls[0].arrival_time >= Duration::from_secs(3));
    Ok(())
}
