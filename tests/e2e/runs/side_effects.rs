//! A sent non-idempotent call is repeated only by the step's own `retry` or by an operator.

use hopwise_tests::prelude::*;

#[tokio::test]
async fn only_the_steps_own_retry_repeats_a_failed_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay").set_default_reply(tool::reply_transient_error("declined"));
    environment.start_worker().await?;
    environment.deploy_workflow("name: child\nsteps: { pay: { tool: pay } }").await?;
    let retry = "retry: { attempts: 2, delay: 1ms }";
    for (step, reason, expected_call_count) in [
        ("tool: pay".to_owned(), "tool_failed", 1),
        (format!("tool: pay, {retry}"), "attempts_exhausted", 2),
        (format!("workflow: child, {retry}"), "tool_failed", 1),
        (format!("tool: echo, review: {{ tool: pay }}, {retry}"), "tool_failed", 1),
    ] {
        let initial_count = pay.call_count();
        let run = environment
            .deploy_and_submit(&format!("name: order\nsteps: {{ step: {{ {step} }} }}"), json!({}))
            .await?;
        let result = run.wait_for_status(Status::Failed, "task_failed").await?;
        assert_eq!(
            (run.wait_for_dead_letter().await?.reason.as_str(), pay.call_count() - initial_count),
            (reason, expected_call_count),
            "{step}"
        );
        assert_eq!(result["dead_letter_count"], 1, "{step}");
    }
    Ok(())
}

#[tokio::test]
async fn a_call_that_was_sent_is_replayed_only_by_its_id() -> Result<()> {
    for first_reply in [
        tool::reply_transient_error("declined"),
        tool::reply_status(404, "no such order"),
        tool::reply_json(json!("text")),
    ] {
        let environment = TestEnvironment::start().await?;
        let pay = environment.mock_tool("pay").queue_replies([first_reply, tool::reply_json(json!(7))]);
        environment.start_worker().await?;
        let run = environment
            .deploy_and_submit(
                "name: order\nsteps: { pay: { tool: pay, output: { type: integer } } }",
                json!({}),
            )
            .await?;
        run.wait_for_status(Status::Failed, "task_failed").await?;
        let dead_letter = run.wait_for_dead_letter().await?;

        for filter in [&["--all"][..], &["--run", &run.id]] {
            let rejected = environment.prepare_cli(["dlq", "replay"]).args(filter).output().await?;
            assert_contains!(rejected.stderr, "would repeat a non-idempotent call");
        }
        assert!(dead_letter.repeats_side_effect);
        assert_contains!(dead_letter.advice, "repeats a side effect");
        assert_eq!(pay.call_count(), 1);

        environment.prepare_cli(["dlq", "replay", &dead_letter.id]).run_successfully().await?;
        assert_eq!(run.with_revision(2).wait_for_output().await?, 7);
        assert_eq!(pay.call_count(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_question_states_whether_approval_repeats_a_side_effect() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("pay").set_default_reply(tool::reply_json(json!("text")));
    environment.mock_tool("look").idempotent().set_default_reply(tool::reply_json(json!("text")));
    environment.start_worker().await?;
    for (tool, expected) in [("pay", true), ("look", false)] {
        let step = format!("{{ tool: {tool}, output: {{ type: integer }}, on_failure: ask }}");
        let run = environment
            .deploy_and_submit(&format!("name: order\nsteps: {{ step: {step} }}"), json!({}))
            .await?;
        let question = run.wait_for_question().await?;
        assert_eq!(question.question.contains("repeats a side effect"), expected, "{tool}");
        assert_eq!(json!(question.details)["repeats_side_effect"], expected, "{tool}");
    }
    Ok(())
}

#[tokio::test]
async fn a_bulk_replay_repeats_a_call_only_if_its_step_allows_more_than_one_attempt() -> Result<()> {
    for (attempts, expected_call_count) in [(1, 1), (2, 3)] {
        let environment = TestEnvironment::start().await?;
        let pay = environment
            .mock_tool("pay")
            .queue_replies(vec![tool::reply_transient_error("declined"); attempts]);
        environment.start_worker().await?;
        let step = format!("{{ tool: pay, retry: {{ attempts: {attempts}, delay: 1ms }} }}");
        let run = environment
            .deploy_and_submit(&format!("name: order\nsteps: {{ pay: {step} }}"), json!({}))
            .await?;
        run.wait_for_status(Status::Failed, "task_failed").await?;

        let replay = environment.prepare_cli(["dlq", "replay", "--all"]).output().await?;
        assert_eq!(replay.exit_code == 0, attempts > 1, "{replay:?}");
        if attempts > 1 {
            run.with_revision(2).wait_for_output().await?;
        }
        assert_eq!(pay.call_count(), expected_call_count);
    }
    Ok(())
}
