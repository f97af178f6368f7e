//! Calls to non-idempotent tools, and to tools that require approval.

use super::*;

#[tokio::test]
async fn an_interrupted_non_idempotent_call_is_sent_once_and_skipped_by_a_bulk_replay() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let slow = environment.mock_tool("slow").with_option("timeout", "1s").set_default_reply(tool::hang());
    let hanging = environment.mock_tool("hanging").set_default_reply(tool::hang());
    let refund = environment
        .mock_tool("refund")
        .with_option("timeout", "5s")
        .queue_replies([tool::hang(), tool::hang()]);
    let agent = environment
        .mock_agent("SOLO")
        .set_turn_replies([call_tool("refund", json!({"by": "agent"})), reply_text("Done")]);
    let first_worker = environment.start_worker().await?;

    let tool_timeout_run =
        environment.deploy_and_submit(&build_tool_workflow("slow", ""), build_input()).await?;
    let step_timeout_run =
        environment.deploy_and_submit(&build_tool_workflow("hanging", "timeout: 1s"), build_input()).await?;
    wait_for_dead_letter(&tool_timeout_run, "outcome_unknown").await?;
    wait_for_dead_letter(&step_timeout_run, "outcome_unknown").await?;
    environment.deploy_workflow(&build_tool_workflow("refund", "")).await?;
    let agent_run =
        environment.deploy_and_submit(&build_agent_workflow("tools: [refund]", ""), build_input()).await?;
    let tool_run = environment.submit_run("refund", build_input()).await?;
    refund.wait_for_call(2).await?;
    first_worker.kill().await?;
    environment.start_worker().await?;
    let (agent_dead_letter_id, message) = wait_for_dead_letter(&agent_run, "outcome_unknown").await?;
    let (step_dead_letter_id, _) = wait_for_dead_letter(&tool_run, "outcome_unknown").await?;
    assert_contains!(message, "`refund`", "may or may not have run", "`idempotent`");

    environment.prepare_cli(["dlq", "replay", "--all"]).output().await?;
    assert_eq!(environment.client().list_dead_letters(Default::default()).await?.len(), 4);
    assert_eq!((slow.call_count(), hanging.call_count(), refund.call_count()), (1, 1, 2));

    environment
        .prepare_cli(["dlq", "resolve", &agent_dead_letter_id, "--value", "\"receipt 7\""])
        .run_successfully()
        .await?;
    assert_eq!(agent_run.with_revision(2).wait_for_output().await?, "Done");
    assert_contains!(agent.wait_for_call(2).await?.get_last_text(), "receipt 7");
    assert_eq!(refund.call_count(), 2);

    environment.prepare_cli(["dlq", "replay", &step_dead_letter_id]).run_successfully().await?;
    assert_eq!(tool_run.with_revision(2).wait_for_output().await?, build_input());
    let keys: Vec<_> = refund
        .list_calls()
        .into_iter()
        .filter(|call| call.arguments == build_input())
        .map(|call| call.idempotency_key)
        .collect();
    assert!(keys.len() == 2 && keys[0] == keys[1], "{keys:?}");
    Ok(())
}

#[tokio::test]
async fn a_disconnected_worker_can_still_log_the_result_of_a_non_idempotent_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (gate, proxy) = (Gate::new(), environment.nats.start_proxy().await?);
    let refund = environment.mock_tool("refund").echo_after_gate(&gate);
    environment.prepare_worker().with_proxy(&proxy).start().await?;
    let run = environment.deploy_and_submit(&build_tool_workflow("refund", ""), build_input()).await?;
    refund.wait_for_call(1).await?;
    proxy.disconnect();
    environment.start_worker().await?;
    wait_until_true("the dispatch to be lost", async || Ok(!list_dispatch_outcomes(&run).await?.is_empty()))
        .await?;
    gate.open();
    proxy.restore();

    assert_eq!(run.wait_for_output().await?, build_input());
    assert_eq!(refund.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_step_that_sets_retry_retries_a_definite_failure_with_the_same_idempotency_key() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let refund = environment
        .mock_tool("refund")
        .into_command()
        .queue_replies([tool::reply_transient_error("busy"), tool::reply_transient_error("busy")]);
    let missing =
        environment.mock_tool("missing").set_default_reply(tool::reply_status(404, "no such order"));
    environment.start_worker().await?;

    assert_eq!(
        environment
            .deploy_and_submit(&build_tool_workflow("refund", ""), build_input())
            .await?
            .wait_for_output()
            .await?,
        build_input()
    );
    let keys: Vec<_> = refund.list_calls().into_iter().map(|call| call.idempotency_key).collect();
    assert!(keys.len() == 3 && keys.iter().all(|key| *key == keys[0] && !key.is_empty()), "{keys:?}");

    let (_, message) = wait_for_dead_letter(
        &environment.deploy_and_submit(&build_tool_workflow("missing", ""), build_input()).await?,
        "tool_failed",
    )
    .await?;
    assert_contains!(message, "no such order");
    assert_eq!(missing.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_call_with_a_rejected_output_is_resent_only_by_a_replay() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let count_tool = environment
        .mock_tool("count")
        .queue_replies([tool::reply_json(json!("many")), tool::reply_json(json!(3))]);
    environment.start_worker().await?;
    let run = environment
        .deploy_and_submit(&build_tool_workflow("count", "output: { type: integer }"), build_input())
        .await?;
    let (dead_letter_id, _) = wait_for_dead_letter(&run, "invalid_output").await?;
    assert_eq!(count_tool.call_count(), 1);
    environment.prepare_cli(["dlq", "replay", &dead_letter_id]).run_successfully().await?;
    assert_eq!(run.with_revision(2).wait_for_output().await?, 3);
    Ok(())
}

#[tokio::test]
async fn a_configured_approval_applies_to_a_tool_step_and_a_replay_asks_again() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let refund = environment.mock_tool("refund").idempotent().with_option("approve", true);
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(&build_tool_workflow("refund", ""), build_input()).await?;
    run.answer_open_question(json!({"approve": false})).await?;
    let (dead_letter_id, _) = wait_for_dead_letter(&run, "not_approved").await?;
    assert_eq!(refund.call_count(), 0);

    environment.prepare_cli(["dlq", "replay", &dead_letter_id]).run_successfully().await?;
    run.answer_open_question(json!({"approve": true})).await?;
    assert_eq!(run.with_revision(2).wait_for_output().await?, build_input());
    assert_eq!(refund.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_turns_other_calls_are_made_before_it_waits_for_approval() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (refund, look) = (environment.mock_tool("refund"), environment.mock_tool("look"));
    let turn =
        call_tools([("refund", json!({"usd": 5})), ("look", json!({})), ("refund", json!({"usd": 500}))]);
    let agent = environment.mock_agent("SOLO").set_turn_replies([turn, reply_text("Done")]);
    environment.start_worker().await?;
    let run = environment
        .deploy_and_submit(
            &build_agent_workflow("tools: [refund, look], approve: [refund]", ""),
            build_input(),
        )
        .await?;
    for question in run.wait_for_questions::<2>().await? {
        assert_eq!(look.call_count(), 1);
        let is_large_refund = question.details.as_ref().is_some_and(|details| details.get().contains("500"));
        run.send_answer(&question, json!({"approve": !is_large_refund})).await?;
    }
    assert_eq!(run.wait_for_output().await?, "Done");
    assert_eq!(
        refund.list_calls().into_iter().map(|call| call.arguments).collect::<Vec<_>>(),
        [json!({"usd": 5})]
    );
    let results = agent.wait_for_call(2).await?.list_tool_results();
    assert_eq!(
        results.iter().map(|result| result.contains("ERROR")).collect::<Vec<_>>(),
        [false, false, true]
    );
    Ok(())
}

#[tokio::test]
async fn a_cancel_aborts_a_model_call_but_lets_a_non_idempotent_call_log_its_result() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let refund = environment.mock_tool("refund").echo_after_gate(&gate);
    let agent =
        environment.mock_agent("SOLO").queue_replies([call_tool("refund", json!({"order": "A-17"})), hang()]);
    environment.start_worker().await?;
    let tool_call_run =
        environment.deploy_and_submit(&build_agent_workflow("tools: [refund]", ""), build_input()).await?;
    refund.wait_for_call(1).await?;
    let model_call_run = environment.submit_run("solo", build_input()).await?;
    agent.wait_for_call(2).await?;
    for run in [&tool_call_run, &model_call_run] {
        environment.prepare_cli(["cancel", &run.id]).run_successfully().await?;
    }
    agent.wait_until_idle().await?;
    assert_eq!(refund.open_call_count(), 1);
    gate.open();

    let is_result_logged = async || {
        Ok(json!(read_transcript(&environment, &tool_call_run).await?).to_string().contains("tool_result"))
    };
    wait_until_true("the result to be logged", is_result_logged).await?;
    wait_until_true("the worker to be idle", async || {
        Ok(environment.client().list_workers().await?.iter().any(|worker| worker.running_count == 0))
    })
    .await?;
    assert_eq!(agent.call_count(), 2);
    Ok(())
}
