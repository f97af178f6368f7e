//! Usage that a provider reported is counted separately from the upper bounds of calls without a report.

use hopwise_protocol::views::UsageSubtotal;
use hopwise_tests::{Port, paths};

use super::*;

const MAX_OUTPUT_TOKENS: u64 = 1000;

fn build_priced_config() -> Value {
    json!({"models": {"default": {"price": {"input": 1, "output": 2}, "max_output_tokens": MAX_OUTPUT_TOKENS}}})
}

/// Asserts that the run made one call of 10 and 30 tokens and `estimated_call_count` calls of unknown usage.
async fn assert_usage(run: &RunHandle, estimated_call_count: u64) -> Result<()> {
    run.wait_for_output().await?;
    let usage = run.wait_for_result().await?.usage;
    assert_eq!(
        usage.measured,
        Some(UsageSubtotal { input_tokens: 10, output_tokens: 30, cost_usd: Some(70e-6) })
    );
    let estimated = usage.estimated.context("no usage is estimated")?;
    assert_eq!(estimated.output_tokens, estimated_call_count * MAX_OUTPUT_TOKENS);
    assert_eq!(
        (usage.input_tokens, usage.output_tokens),
        (estimated.input_tokens + 10, estimated.output_tokens + 30)
    );
    assert!(estimated.cost_usd > Some(2e-6 * estimated.output_tokens as f64), "{estimated:?}");
    Ok(())
}

#[tokio::test]
async fn a_call_whose_worker_was_killed_is_estimated() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let agent = environment
        .mock_agent("SOLO")
        .queue_replies([reply_text("Do").with_stall(&Gate::new())])
        .set_default_reply(reply_text("Done").with_usage(10, 30));
    let worker = environment.prepare_worker().with_config(build_priced_config()).start().await?;
    let run = environment.deploy_and_submit(&build_agent_workflow("", ""), build_input()).await?;
    agent.wait_for_call(1).await?;
    worker.kill().await?;
    environment.prepare_worker().with_config(build_priced_config()).start().await?;
    assert_usage(&run, 1).await?;

    let measured_run = environment.submit_run("solo", build_input()).await?;
    assert_eq!(measured_run.wait_for_result().await?.usage.estimated, None);
    Ok(())
}

#[tokio::test]
async fn unreported_usage_is_estimated_in_results_metrics_and_spans() -> Result<()> {
    let (environment, port) = (TestEnvironment::start().await?, Port::reserve()?);
    let receiver = environment
        .prepare_program(paths::get_venv_program("python")?)
        .args([paths::get_workspace_root().join("tests/e2e/operations/receive_spans.py")]);
    let receiver = receiver.args([port.address.port().to_string()]).spawn()?;
    receiver.wait_for_line("listening").await?;
    let reply_without_usage = call_tool("echo", json!({})).without_usage();
    environment.mock_agent("SOLO").queue_replies([
        hang(),
        reply_text("Do").with_incomplete_stream(),
        reply_without_usage,
        reply_text("Done").with_usage(10, 30),
    ]);
    let worker = environment.prepare_worker().with_config(build_priced_config());
    let worker =
        worker.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", port.address)).start().await?;
    assert_usage(
        &environment
            .deploy_and_submit(&build_agent_workflow("tools: [echo]", "timeout: 5s"), build_input())
            .await?,
        3,
    )
    .await?;

    let metrics = worker.fetch_page("/metrics").await?.1;
    let series = r#"hopwise_tokens_total{model="default",direction="output",source="#;
    assert_contains!(
        metrics,
        format!("{series}\"measured\"}} 30\n"),
        format!("{series}\"estimated\"}} 3000\n")
    );
    worker.terminate()?;
    worker.wait_for_exit().await?;
    let spans: Vec<Value> =
        receiver.read_stdout().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let list_values =
        |attribute: &str| Vec::from_iter(spans.iter().filter_map(|span| span[attribute].as_u64()));
    assert_eq!(list_values("gen_ai.usage.output_tokens"), [30]);
    assert_eq!(list_values("hopwise.usage.estimated_output_tokens"), [MAX_OUTPUT_TOKENS; 3]);
    Ok(())
}
