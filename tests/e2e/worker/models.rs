//! Provider throttling, errors and truncation, with rate limits and budgets.

use futures_util::StreamExt;

use super::*;

/// Runs a fan-out on four workers with one rate limit, while the provider throttles for `throttle_duration`.
async fn assert_throttled_fan_out_succeeds(
    item_count: usize,
    throttle_duration: Duration,
    requests_per_minute: usize,
) -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let mut first_request_time = None;
    let agent = environment.mock_agent("SOLO").set_responder(move |request| {
        match request.arrival_time - *first_request_time.get_or_insert(request.arrival_time)
            < throttle_duration
        {
            true => model::reply_rate_limited(Duration::from_secs(1)),
            false => reply_text(request.get_prompt()),
        }
    });
    let config = json!({"models": {"default": {"rate": {"requests_per_minute": requests_per_minute}}}});
    for _ in 0..4 {
        environment.prepare_worker().with_config(config.clone()).start().await?;
    }
    let workflow = format!(
        "name: fan_out
agents: {{ solo: {{ instructions: SOLO }} }}
steps:
  each: {{ for_each: 'range({item_count}) | list', concurrency: {item_count}, agent: solo, prompt: 'n{{{{ item }}}}', retry: {{ attempts: 1 }} }}"
    );
    let run = environment.deploy_and_submit(&workflow, json!({})).await?.with_timeout_factor(4);
    assert_eq!(
        run.wait_for_output().await?,
        Value::from_iter((0..item_count).map(|item| format!("n{item}")))
    );
    assert_eq!(run.wait_for_result().await?.usage.model_calls as usize, item_count);

    let requests = agent.list_calls();
    let callers: std::collections::BTreeSet<_> = requests.iter().map(|request| &request.caller).collect();
    assert_eq!(callers.len(), 4);
    // A slow machine only delays requests, so it cannot cause a violation of these bounds.
    let start_time = Instant::now()
        - Duration::from_millis(
            hopwise_client::get_unix_millis() - run.fetch_view().await?.summary.started_at,
        );
    for (index, request) in requests.iter().enumerate() {
        let max_count =
            ((request.arrival_time - start_time).as_secs_f64() + 1.0) * requests_per_minute as f64 / 60.0;
        assert!(index as f64 <= max_count, "{index} requests by {:?}", request.arrival_time - start_time);
        let window_count = requests[index..]
            .partition_point(|later| later.arrival_time - request.arrival_time < Duration::from_secs(60));
        assert!(window_count <= requests_per_minute, "{window_count} requests in one minute");
    }
    Ok(())
}

#[tokio::test]
async fn throttling_loses_no_item_and_four_workers_share_one_rate_limit() -> Result<()> {
    assert_throttled_fan_out_succeeds(80, Duration::from_secs(2), 1200).await
}

#[tokio::test]
#[ignore = "takes about two minutes"]
async fn a_minute_of_throttling_loses_none_of_500_items() -> Result<()> {
    assert_throttled_fan_out_succeeds(500, Duration::from_secs(60), 900).await
}

#[tokio::test]
async fn a_long_wait_frees_the_slot_and_counts_toward_neither_attempts_nor_the_timeout() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let delays = [4, 1, 1, 1].map(Duration::from_secs);
    let agent = environment
        .mock_agent("SOLO")
        .queue_replies(delays.map(model::reply_rate_limited))
        .set_default_reply(reply_text("Done"));
    environment.prepare_worker().with_concurrency(1).start().await?;
    let run = environment
        .deploy_and_submit(
            &build_agent_workflow("", "timeout: 2s").replace("delay: 10ms", "attempts: 1"),
            build_input(),
        )
        .await?;
    assert_eq!(run.wait_for_output().await?, "Done");
    assert_eq!(list_dispatch_outcomes(&run).await?[0], "suspension");
    for (pair, delay) in agent.list_calls().windows(2).zip(delays) {
        assert!(pair[1].arrival_time - pair[0].arrival_time >= delay);
    }
    Ok(())
}

#[tokio::test]
async fn actual_usage_corrects_the_token_rate_limit() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("look");
    // The first call consumes 8 s of capacity and the burst tolerance is 5 s, so the second waits 3 s.
    let agent = environment
        .mock_agent("SOLO")
        .queue_replies([reply_text("One").with_usage(80_000, 10), reply_text("Two")]);
    let config = json!({"models": {"default": {"rate": {"tokens_per_minute": 650_000}}}});
    let first_worker = environment.prepare_worker().with_config(config.clone()).start().await?;
    environment
        .deploy_and_submit(&build_agent_workflow("", ""), build_input())
        .await?
        .wait_for_output()
        .await?;
    first_worker.terminate()?;
    first_worker.wait_for_exit().await?;
    environment.prepare_worker().with_config(config).start().await?;
    environment.submit_run("solo", build_input()).await?.wait_for_output().await?;
    let requests = agent.list_calls();
    assert!(requests[1].arrival_time - requests[0].arrival_time >= Duration::from_millis(2_900));
    Ok(())
}

#[tokio::test]
async fn an_invalid_key_an_exhausted_quota_and_a_refusal_fail_without_retry_and_can_be_replayed() -> Result<()>
{
    let environment = TestEnvironment::start().await?;
    let agent = environment.mock_agent("SOLO").set_default_reply(reply_text("Done"));
    environment.start_worker().await?;
    environment.deploy_workflow(&build_agent_workflow("", "")).await?;
    for (reply, reason) in [
        (model::reply_error(401, "invalid_api_key"), "bad_key"),
        (model::reply_error(429, "insufficient_quota"), "quota_spent"),
        (reply_text("No").with_refusal(), "refused"),
    ] {
        let previous_count = agent.queue_replies([reply]).call_count();
        let run = environment.submit_run("solo", build_input()).await?;
        let (dead_letter_id, _) = wait_for_dead_letter(&run, reason).await?;
        assert_eq!(agent.call_count(), previous_count + 1, "{reason}");
        environment.prepare_cli(["dlq", "replay", &dead_letter_id]).run_successfully().await?;
        assert_eq!(run.with_revision(2).wait_for_output().await?, "Done");
    }
    Ok(())
}

#[tokio::test]
async fn an_unknown_model_or_tool_fails_the_task_until_a_worker_provides_it() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("SOLO").set_default_reply(reply_text("Done"));
    let first_worker =
        environment.prepare_worker().with_config(json!({"models": {"strong": null}})).start().await?;
    let unknown_model_run =
        environment.deploy_and_submit(&build_agent_workflow("model: strong", ""), build_input()).await?;
    assert_contains!(wait_for_dead_letter(&unknown_model_run, "unknown_model").await?.1, "`strong`");
    let unknown_tool_run =
        environment.deploy_and_submit(&build_agent_workflow("tools: [look]", ""), build_input()).await?;
    assert_contains!(wait_for_dead_letter(&unknown_tool_run, "unknown_tool").await?.1, "`look`");

    first_worker.kill().await?;
    environment.mock_tool("look");
    environment.start_worker().await?;
    environment.prepare_cli(["dlq", "replay", "--all"]).run_successfully().await?;
    for run in [unknown_model_run, unknown_tool_run] {
        assert_eq!(run.with_revision(2).wait_for_output().await?, "Done");
    }
    Ok(())
}

#[tokio::test]
async fn a_fallback_model_answers_and_adds_a_warning() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("SOLO").set_responder(|request| match request.get_model() {
        "default" => model::reply_error(503, "overloaded"),
        "cheap" => model::reply_rate_limited(Duration::from_mins(10)),
        name => reply_text(name),
    });
    environment
        .prepare_worker()
        .with_config(json!({"models": {"default": {"fallback": ["cheap", "other"]}}}))
        .start()
        .await?;
    let run = environment.deploy_and_submit(&build_agent_workflow("", ""), build_input()).await?;
    assert_eq!(run.wait_for_output().await?, "other");
    assert_contains!(run.wait_for_result().await?.warnings.join("\n"), "fallback `other`");
    assert_eq!(list_dispatch_outcomes(&run).await?, ["success"]);
    Ok(())
}

#[tokio::test]
async fn a_truncated_interrupted_or_empty_reply_is_rejected_and_runs_no_tool() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let refund = environment.mock_tool("refund");
    let call_refund = || call_tool("refund", json!({}));
    environment.mock_agent("SOLO").queue_replies([
        call_refund().with_truncation(),
        call_refund().with_incomplete_stream(),
        reply_text("Half").with_truncation(),
        reply_text(""),
        reply_text("Whole"),
    ]);
    environment.start_worker().await?;
    assert_eq!(
        environment
            .deploy_and_submit(&build_agent_workflow("tools: [refund]", ""), build_input())
            .await?
            .wait_for_output()
            .await?,
        "Whole"
    );
    assert_eq!(refund.call_count(), 0);
    Ok(())
}

#[tokio::test]
async fn the_output_limit_is_reduced_so_that_the_budget_is_never_exceeded() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let agent = environment
        .mock_agent("SOLO")
        .queue_replies([reply_text("Short"), reply_text("Endless").with_output_tokens(100_000)]);
    environment.start_worker().await?;
    let workflow = format!("limits: {{ tokens: 1000 }}\n{}", build_agent_workflow("", ""));
    assert_eq!(
        environment.deploy_and_submit(&workflow, build_input()).await?.wait_for_output().await?,
        "Short"
    );

    let (previous_input_tokens, previous_output_tokens) = environment.model().get_billed_tokens();
    environment
        .submit_run("solo", build_input())
        .await?
        .wait_for_status(Status::Stopped, "token_limit")
        .await?;
    let billed = environment.model().get_billed_tokens();
    assert!(billed.0 - previous_input_tokens + billed.1 - previous_output_tokens <= 1000, "{billed:?}");
    assert_eq!(agent.call_count(), 2);

    let unpriced_run = environment
        .deploy_and_submit(&workflow.replace("tokens: 1000", "cost_usd: 1"), build_input())
        .await?;
    assert_contains!(wait_for_dead_letter(&unpriced_run, "unpriced_model").await?.1, "`price`");
    assert_eq!(agent.call_count(), 2);
    Ok(())
}

#[tokio::test]
async fn text_is_published_while_the_reply_is_streaming() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    environment.mock_agent("SOLO").set_default_reply(reply_text("Once upon a time").with_stall(&gate));
    environment.start_worker().await?;
    let mut live_messages = environment.client().subscribe("hopwise.live.>".into()).await?;
    let run = environment.deploy_and_submit(&build_agent_workflow("", ""), build_input()).await?;
    let mut text = String::new();
    while text != "Once upon a time" {
        let message =
            await_with_timeout("live text", live_messages.next()).await?.context("the subscription ended")?;
        text += &serde_json::from_slice::<hopwise_protocol::views::LiveText>(&message.payload)?.text;
    }
    gate.open();
    assert_eq!(run.wait_for_output().await?, text);
    Ok(())
}
