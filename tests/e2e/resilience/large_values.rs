//! Values above the message limit are passed by reference, transparently to the workflow.

use futures_util::StreamExt;
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use hopwise_protocol::wire::Submission;
use hopwise_tests::prelude::*;
use tokio::io::AsyncReadExt;

/// Builds text in which a lost, repeated or reordered chunk is detectable.
fn build_text(byte_count: usize) -> String {
    let mut text: String =
        (0..byte_count.div_ceil(1000)).map(|line| format!("{line:09}{}", "x".repeat(991))).collect();
    text.truncate(byte_count);
    text
}

#[tokio::test]
async fn input_arguments_result_and_output_may_all_be_large_and_any_client_can_fetch_them() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let work = environment.mock_tool("work").echo_after_gate(&gate);
    environment.start_worker().await?;
    let mut results = environment.client().subscribe("hopwise.result.large.*".into()).await?;
    let input = json!({"text": build_text(3 << 20)});
    let run = environment
        .deploy_and_submit("name: large\nsteps: { work: { tool: work, with: '{{ input }}' } }", input.clone())
        .await?;

    work.wait_for_call(1).await?;
    environment.find_process("orchestrator-1")?.kill().await?;
    gate.open();
    environment.start_orchestrator().await?;
    assert!(run.wait_for_output().await? == input);

    let published =
        await_with_timeout("the result", results.next()).await?.context("the subscription ended")?;
    let published: Value = serde_json::from_slice(&published.payload)?;
    let get_stored_field = |key: &str| published["stored"][key].as_str().unwrap_or_default();
    assert_eq!(published["status"], "succeeded");
    assert_contains!(get_stored_field("fetch"), get_stored_field("name"));
    let mut result_json = String::new();
    let bucket = environment.connection().jetstream().get_object_store(get_stored_field("bucket")).await?;
    bucket.get(get_stored_field("name")).await?.read_to_string(&mut result_json).await?;
    assert!(serde_json::from_str::<Value>(&result_json)?["output"] == input);
    Ok(())
}

#[tokio::test]
async fn a_large_conversation_is_resumed_by_another_worker() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (prompt, answer) = (build_text(2 << 20), build_text(1_500_000));
    let read = environment.mock_tool("read").set_default_reply(tool::reply_json(json!(build_text(2 << 20))));
    let reader = environment.mock_agent("READER").queue_replies([
        call_tool("read", json!({})),
        hang(),
        reply_text(&answer).with_output_tokens(100),
    ]);
    let worker = environment.start_worker().await?;
    let workflow = "
        name: read
        agents: { reader: { instructions: READER, tools: [read] } }
        steps: { read: { agent: reader, prompt: '{{ input.text }}' } }";
    let run = environment.deploy_and_submit(workflow, json!({"text": prompt})).await?;

    reader.wait_for_call(2).await?;
    worker.kill().await?;
    environment.start_worker().await?;

    assert!(run.wait_for_output().await? == answer);
    assert!(reader.list_calls()[2].get_prompt() == prompt && read.call_count() == 1);
    Ok(())
}

#[tokio::test]
async fn a_value_of_the_maximum_size_passes_from_a_tool_to_the_result() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let largest_value = build_text(MAX_VALUE_BYTES - 2);
    let export = environment
        .mock_tool("export")
        .set_default_reply(tool::reply_status(200, &format!("\"{largest_value}\"")));
    environment.start_worker().await?;

    let run =
        environment.deploy_and_submit("name: export\nsteps: { export: { tool: export } }", json!({})).await?;
    let output =
        run.with_timeout_factor(4).wait_for_result().await?.output.context("the result has no output")?;
    assert!(output.get().trim_matches('"') == largest_value && export.call_count() == 1);
    Ok(())
}

#[tokio::test]
async fn an_oversized_value_is_rejected_with_the_limit() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let oversized_value = format!("\"{}\"", "x".repeat(MAX_VALUE_BYTES));
    let export = environment.mock_tool("export").set_default_reply(tool::reply_status(200, &oversized_value));
    environment.start_worker().await?;

    let run =
        environment.deploy_and_submit("name: export\nsteps: { export: { tool: export } }", json!({})).await?;
    assert_contains!(run.wait_for_status(Status::Failed, "task_failed").await?["message"], "64 MiB");
    assert_eq!(export.call_count(), 1);

    let submission = Submission { input_json: oversized_value, ..Submission::default() };
    let error = match environment.client().submit_run(&"export".parse()?, "larger", submission).await {
        Ok(_) => environment
            .get_run("larger")
            .with_timeout_factor(4)
            .wait_for_status(Status::Rejected, "invalid_input")
            .await?
            .to_string(),
        Err(error) => error.to_string(),
    };
    assert_contains!(error, "64 MiB");
    Ok(())
}
