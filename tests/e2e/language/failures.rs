//! `retry` and `timeout`.

use hopwise_client::get_unix_millis;
use hopwise_tests::prelude::*;

#[tokio::test]
async fn a_permanent_failure_is_not_retried() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let find = environment.mock_tool("find").set_default_reply(tool::reply_status(404, "no such order"));
    environment.start_worker().await?;
    let run = environment.deploy_and_submit("name: find\nsteps: { find: { tool: find } }", json!({})).await?;

    assert_contains!(
        run.wait_for_status(Status::Failed, "task_failed").await?["message"],
        "404",
        "no such order"
    );
    assert_eq!((find.call_count(), run.list_dead_letters().await?.len()), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_retry_continues_the_agents_conversation() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let refund = environment.mock_tool("refund").queue_replies([tool::reply_json(json!("receipt 81"))]);
    let replies =
        [call_tool("refund", json!({})), model::reply_error(500, "server_error"), reply_text("Done")];
    let clerk = environment.mock_agent("CLERK").queue_replies(replies);
    environment.start_worker().await?;
    let workflow = "
        name: refund
        agents: { clerk: { instructions: CLERK, tools: [refund] } }
        steps: { help: { agent: clerk, prompt: Refund, retry: { delay: 10ms } } }";

    assert_eq!(environment.deploy_and_submit(workflow, json!({})).await?.wait_for_output().await?, "Done");
    assert_eq!(refund.call_count(), 1);
    assert_contains!(clerk.list_calls()[2].get_last_text(), "receipt 81");
    Ok(())
}

#[tokio::test]
async fn a_timeout_ends_one_attempt_and_excludes_the_time_in_the_queue() -> Result<()> {
    const TIMEOUT_MILLIS: u64 = 5000;
    let environment = TestEnvironment::start().await?;
    let lookup = environment.mock_tool("lookup").idempotent().queue_replies([tool::hang()]);
    let workflow = format!(
        "name: slow
steps:
  lookup: {{ tool: lookup, with: {{ n: 1 }}, timeout: {TIMEOUT_MILLIS}ms, retry: {{ attempts: 2, delay: 10ms }} }}"
    );
    let run = environment.deploy_and_submit(&workflow, json!({})).await?;
    let get_first_dispatch = async || {
        let task = run.fetch_view().await?.steps.remove(0).task.context("the step has no task")?;
        task.dispatches.into_iter().next().context("the task has no dispatch")
    };
    let sent_time = get_first_dispatch().await?.sent_at;
    wait_until_true("the time in the queue to exceed the timeout", async || {
        Ok(get_unix_millis() > sent_time + TIMEOUT_MILLIS)
    })
    .await?;
    environment.start_worker().await?;

    assert_eq!(run.wait_for_output().await?, json!({"n": 1}));
    assert_eq!(lookup.call_count(), 2);
    assert_contains!(get_first_dispatch().await?.error.unwrap_or_default(), "within 5s");
    lookup.wait_until_idle().await
}
