//! Health checks, metrics, traces and JSON logs.

use hopwise_tests::prelude::*;
use hopwise_tests::{Port, paths};

const WORKFLOW: &str = "
    name: lookup
    agents: { clerk: { instructions: CLERK, tools: [find] } }
    steps: { help: { agent: clerk, prompt: '{{ input.text }}' } }";

fn mock_one_tool_call(environment: &TestEnvironment) {
    environment.mock_tool("find");
    environment.mock_agent("CLERK").set_turn_replies([
        call_tool("find", json!({"name": "private"})).with_usage(10, 1),
        reply_text("private").with_usage(20, 2),
    ]);
}

/// Waits until a series whose line contains every one of `substrings` has `value`.
async fn wait_for_metric(process: &Process, substrings: &[&str], value: f64) -> Result<()> {
    wait_until_true(&format!("{substrings:?} to be {value}"), async || {
        let page = process.fetch_page("/metrics").await?.1;
        let lines = page.lines().filter(|line| substrings.iter().all(|substring| line.contains(substring)));
        let has_value =
            lines.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).any(|actual: f64| actual == value);
        ensure!(has_value, "{page}");
        Ok(true)
    })
    .await
}

#[tokio::test]
async fn the_health_check_reflects_the_nats_connection() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let services = [environment.find_process("orchestrator-1")?, environment.start_worker().await?];
    let wait_for_health_checks = async |expected_code| {
        for service in &services {
            let (program, address) =
                (paths::get_program("hopwise-worker")?, service.get_listen_address()?.to_string());
            let prepare_check =
                || environment.prepare_program(&program).args(["--health-check", "--listen", &address]);
            let description = format!("the health check of {} to exit with {expected_code}", service.name());
            wait_until_true(&description, async || {
                Ok(prepare_check().output().await?.exit_code.min(1) == expected_code)
            })
            .await?;
            ensure!(
                service.fetch_page("/healthz").await?.0 == 200,
                "/healthz must return 200 during a NATS outage"
            );
        }
        Ok(())
    };
    wait_for_health_checks(0).await?;
    environment.nats.get_server(0).kill().await?;
    wait_for_health_checks(1).await?;
    environment.nats.start_server(0).await?;
    wait_for_health_checks(0).await
}

#[tokio::test]
async fn metrics_report_backlog_runs_tokens_and_cost() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let orchestrator = environment.find_process("orchestrator-1")?;
    mock_one_tool_call(&environment);
    environment.mock_tool("broken").set_default_reply(tool::reply_transient_error("down"));
    let run = environment.deploy_and_submit(WORKFLOW, json!({"text": "Hello"})).await?;
    wait_for_metric(&orchestrator, &["hopwise_orchestrator_active"], 1.0).await?;
    wait_for_metric(&orchestrator, &["hopwise_queue_backlog", "queue=\"default\""], 1.0).await?;
    wait_for_metric(&orchestrator, &["hopwise_runs_open"], 1.0).await?;

    let price_config = json!({"models": {"default": {"price": {"input": 1.0, "output": 10.0}}}});
    let worker = environment.prepare_worker().with_config(price_config).start().await?;
    run.wait_for_output().await?;
    let failing_workflow =
        "name: failing\nsteps: { go: { tool: broken, retry: { attempts: 3, delay: 1ms } } }";
    environment.deploy_and_submit(failing_workflow, json!({})).await?.wait_for_dead_letter().await?;

    for (process, substrings, value) in [
        (&orchestrator, &["hopwise_queue_backlog", "queue=\"default\""][..], 0.0),
        (&orchestrator, &["hopwise_queue_oldest_task_age_seconds", "queue=\"default\""], 0.0),
        (&orchestrator, &["hopwise_runs_open"], 0.0),
        (&orchestrator, &["hopwise_runs_total", "workflow=\"lookup\"", "status=\"succeeded\""], 1.0),
        (&orchestrator, &["hopwise_runs_total", "workflow=\"failing\"", "status=\"failed\""], 1.0),
        (&orchestrator, &["hopwise_run_duration_seconds_count", "workflow=\"lookup\""], 1.0),
        (&orchestrator, &["hopwise_retries_total", "queue=\"default\""], 2.0),
        (&orchestrator, &["hopwise_dead_letters"], 1.0),
        (&worker, &["hopwise_tasks_running"], 0.0),
        (&worker, &["hopwise_task_duration_seconds_count", "queue=\"default\"", "kind=\"agent\""], 1.0),
        (&worker, &["hopwise_tokens_total", "model=\"default\"", "direction=\"input\""], 30.0),
        (&worker, &["hopwise_tokens_total", "model=\"default\"", "direction=\"output\""], 3.0),
        (&worker, &["hopwise_cost_nano_usd_total", "model=\"default\""], 60_000.0),
        (&worker, &["hopwise_model_calls_total", "model=\"default\""], 2.0),
        (&worker, &["hopwise_tool_calls_total", "tool=\"broken\""], 3.0),
    ] {
        wait_for_metric(process, substrings, value).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_run_is_one_trace_under_its_publishers_span_and_contains_no_payload() -> Result<()> {
    const TRACE_ID: &str = "0123456789abcdef0123456789abcdef";
    const PUBLISHER_SPAN_ID: &str = "00f1e2d3c4b5a697";
    let (environment, port) = (TestEnvironment::start_without_orchestrator().await?, Port::reserve()?);
    let script = paths::get_workspace_root().join("tests/e2e/operations/receive_spans.py");
    let receiver = environment
        .prepare_program(paths::get_venv_program("python")?)
        .args([script])
        .args([port.address.port().to_string()]);
    let receiver = receiver.spawn()?;
    receiver.wait_for_line("listening").await?;
    mock_one_tool_call(&environment);
    let endpoint = format!("http://{}", port.address);
    let orchestrator =
        environment.prepare_orchestrator().env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint).start().await?;
    let worker = environment.prepare_worker().env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint).start().await?;

    environment.deploy_workflow(WORKFLOW).await?;
    let mut headers = async_nats::HeaderMap::new();
    headers.insert("Nats-Msg-Id", "traced");
    headers.insert("traceparent", format!("00-{TRACE_ID}-{PUBLISHER_SPAN_ID}-01"));
    environment
        .connection()
        .store_message("hopwise.submit.lookup", Some(headers), r#"{"text": "private"}"#.into())
        .await?;
    environment.get_run("traced").wait_for_output().await?;
    for service in [worker, orchestrator] {
        service.terminate()?;
        assert!(service.wait_for_exit().await?.success());
    }

    let printed = receiver.read_stdout();
    assert!(!printed.contains("private") && !printed.contains("CLERK"), "{printed}");
    let spans: Vec<Value> = printed.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    for span in &spans {
        let mut ancestors = std::iter::successors(Some(span), |span| {
            spans.iter().find(|candidate| candidate["id"] == span["parent"])
        });
        let root = ancestors.find(|span| span["parent"] == PUBLISHER_SPAN_ID);
        assert!(
            root.is_some_and(|root| root["service.name"] == "hopwise-orchestrator"),
            "{span} in {printed}"
        );
        assert_eq!(span["trace"], TRACE_ID);
    }
    let list_attribute_values = |operation: &str, attribute: &str| -> Vec<Value> {
        let matching = spans.iter().filter(|span| span["gen_ai.operation.name"] == operation);
        matching.map(|span| span[attribute].clone()).collect()
    };
    assert_eq!(list_attribute_values("chat", "gen_ai.usage.input_tokens"), [10, 20], "{printed}");
    assert_eq!(list_attribute_values("chat", "gen_ai.request.model"), ["default", "default"], "{printed}");
    assert_eq!(list_attribute_values("execute_tool", "gen_ai.tool.name"), ["find"], "{printed}");
    Ok(())
}

#[tokio::test]
async fn json_log_lines_identify_their_message() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("broken").set_default_reply(tool::reply_transient_error("down"));
    let worker = environment.prepare_worker().env("HOPWISE_LOG_FORMAT", "json").start().await?;
    let run = environment
        .deploy_and_submit(
            "name: failing\nsteps: { go: { tool: broken, retry: { attempts: 1 } } }",
            json!({}),
        )
        .await?;

    let line: Value = serde_json::from_str(&worker.wait_for_line(&run.id).await?)?;
    assert_eq!((&line["run_id"], &line["hop_count"]), (&json!(run.id), &json!(1)));
    for id in ["task_id", "message_id"] {
        assert!(line[id].as_str().is_some_and(|id| !id.is_empty()), "{line}");
    }
    Ok(())
}
