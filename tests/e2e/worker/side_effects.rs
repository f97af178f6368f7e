//! A non-idempotent call that its tool may have received is not sent again by default.

use super::*;

/// A workflow whose only step calls `tool` and sets no `retry`.
fn build_default_step(tool: &str) -> String {
    format!("name: {}\nsteps: {{ work: {{ tool: {tool} }} }}", tool.replace('.', "_"))
}

#[tokio::test]
async fn a_non_idempotent_call_that_fails_is_sent_once_and_is_not_replayed_in_bulk() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let unavailable = tool::reply_with_header(503, "retry-after", "0", "upstream reset");
    let tools = [
        (
            "exit_1",
            environment
                .mock_tool("exit_1")
                .into_command()
                .set_default_reply(tool::reply_transient_error("declined")),
        ),
        ("http_500", environment.mock_tool("http_500").set_default_reply(tool::reply_status(500, ""))),
        ("http_408", environment.mock_tool("http_408").set_default_reply(tool::reply_status(408, ""))),
        ("http_404", environment.mock_tool("http_404").set_default_reply(tool::reply_status(404, ""))),
        ("retry_after", environment.mock_tool("retry_after").queue_replies([unavailable])),
    ];
    environment.start_worker().await?;
    for (name, tool) in &tools {
        wait_for_dead_letter(
            &environment.deploy_and_submit(&build_default_step(name), build_input()).await?,
            "tool_failed",
        )
        .await?;
        assert_eq!(tool.call_count(), 1, "{name}");
    }

    environment.prepare_cli(["dlq", "replay", "--all"]).output().await?;
    assert_eq!(environment.client().list_dead_letters(Default::default()).await?.len(), tools.len());
    assert!(tools.iter().all(|(_, tool)| tool.call_count() == 1));
    Ok(())
}

#[tokio::test]
async fn an_mcp_tool_that_raises_timeout_error_is_called_once() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment
        .prepare_worker()
        .with_config(json!({"tools": {"bank": get_payment_server_entry()?}}))
        .start()
        .await?;
    let run = environment.deploy_and_submit(&build_default_step("bank.pay"), build_input()).await?;
    run.wait_for_result().await?;
    assert_eq!(std::fs::read_to_string(environment.working_directory().join("payments"))?, "paid\n");
    assert_contains!(wait_for_dead_letter(&run, "tool_failed").await?.1, "the tool reported an error");
    Ok(())
}

#[tokio::test]
async fn a_throttled_unsent_or_idempotent_call_is_still_retried() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let build_retry_reply = |status| tool::reply_with_header(status, "retry-after", "0", "");
    let throttled = environment
        .mock_tool("throttled")
        .queue_replies([build_retry_reply(429), tool::reply_status(429, "")]);
    let lookup = environment
        .mock_tool("lookup")
        .idempotent()
        .queue_replies([build_retry_reply(503), tool::reply_transient_error("busy")]);
    environment
        .prepare_worker()
        .with_config(json!({"tools": {"missing": {"command": ["./missing"]}}}))
        .start()
        .await?;
    let mut runs = Vec::new();
    for tool in ["missing", "throttled", "lookup"] {
        runs.push(environment.deploy_and_submit(&build_default_step(tool), build_input()).await?);
    }

    wait_for_dead_letter(&runs[0], "attempts_exhausted").await?;
    assert_eq!(list_dispatch_outcomes(&runs[0]).await?.len(), 3);
    runs[1].wait_for_output().await?;
    runs[2].wait_for_output().await?;
    assert_eq!((throttled.call_count(), lookup.call_count()), (3, 3));
    Ok(())
}

#[tokio::test]
async fn a_failure_before_the_log_is_read_does_not_mask_an_earlier_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay").set_default_reply(tool::reply_transient_error("declined"));
    let first_worker = environment.start_worker().await?;
    let run = environment.deploy_and_submit(&build_default_step("pay"), build_input()).await?;
    let (dead_letter_id, _) = wait_for_dead_letter(&run, "tool_failed").await?;
    first_worker.terminate()?;
    first_worker.wait_for_exit().await?;

    environment.prepare_worker().with_config(json!({"tools": {"pay": null}})).start().await?;
    environment.prepare_cli(["dlq", "replay", &dead_letter_id]).run_successfully().await?;
    let (dead_letter_id, _) = wait_for_dead_letter(&run.with_revision(2), "unknown_tool").await?;
    environment.prepare_cli(["dlq", "replay", "--all"]).output().await?;
    assert_eq!((run.wait_for_dead_letter().await?.id.to_string(), pay.call_count()), (dead_letter_id, 1));
    Ok(())
}

#[tokio::test]
async fn no_progress_is_replayed_in_bulk_only_if_the_pending_call_is_idempotent() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (pay, look) = (environment.mock_tool("pay"), environment.mock_tool("look").idempotent());
    environment.mock_agent("SOLO").set_responder(|request| call_tool(&request.get_prompt(), json!({})));
    environment.start_worker().await?;
    let pay_run = environment
        .deploy_and_submit(&build_agent_workflow("tools: [pay, look]", ""), json!({"text": "pay"}))
        .await?;
    let look_run = environment.submit_run("solo", json!({"text": "look"})).await?;
    let (dead_letter_id, _) = wait_for_dead_letter(&pay_run, "no_progress").await?;
    wait_for_dead_letter(&look_run, "no_progress").await?;
    let (pay_count, look_count) = (pay.call_count(), look.call_count());

    environment.prepare_cli(["dlq", "replay", "--all"]).output().await?;
    look.wait_for_call(look_count + 1).await?;
    assert_eq!(
        (pay_run.wait_for_dead_letter().await?.id.to_string(), pay.call_count()),
        (dead_letter_id, pay_count)
    );
    Ok(())
}

#[tokio::test]
async fn a_timeout_names_its_setting_and_gives_no_dead_letter_advice() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("slow").with_option("timeout", "100ms").set_default_reply(tool::hang());
    environment.start_worker().await?;
    let run = environment
        .deploy_and_submit(&build_tool_workflow("slow", "on_failure: skip"), build_input())
        .await?;
    run.wait_for_result().await?;
    let task = run
        .fetch_view()
        .await?
        .steps
        .remove(0)
        .iter_subtree()
        .find_map(|step| step.task.clone())
        .context("no task")?;
    let error = task.dispatches[0].error.clone().context("the dispatch has no error")?;
    assert_contains!(error, "timed out after 100ms", "the tool's `timeout`", "`idempotent`");
    assert!(["replay", "resolve", "letter"].iter().all(|word| !error.contains(word)), "{error}");
    Ok(())
}
