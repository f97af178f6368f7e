//! Commands against a server with a separate orchestrator and worker.

use futures_util::StreamExt;
use hopwise_tests::{NatsConfig, Port, paths, prelude::*};

use super::{CHAIN_WORKFLOW, require_string, split_arguments};

fn list_ids(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(|item| item["id"].as_str()).collect()
}

#[tokio::test]
async fn a_run_is_submitted_listed_awaited_and_cancelled() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let first = environment.mock_tool("first").echo_after_gate(&gate);
    environment.mock_tool("second");
    environment.prepare_worker().with_queues(&["default", "other"]).start().await?;
    environment.deploy_workflow(CHAIN_WORKFLOW).await?;
    assert_eq!(
        environment
            .prepare_cli(split_arguments(r#"submit chain --id kept --input {"n":1}"#))
            .run_successfully()
            .await?
            .stdout,
        "kept\n"
    );
    first.wait_for_call(1).await?;
    environment.prepare_cli(split_arguments("submit chain --id unwanted")).run_successfully().await?;
    first.wait_for_call(2).await?;
    assert_eq!(environment.prepare_cli(split_arguments("result kept")).output().await?.exit_code, 1);
    assert_contains!(
        environment.prepare_cli(["workers"]).run_successfully().await?.stdout,
        "2/64",
        "default, other",
        "second"
    );

    environment.prepare_cli(split_arguments("cancel unwanted")).run_successfully().await?;
    let follower = environment.prepare_cli(split_arguments("show kept --follow")).spawn()?;
    follower.wait_for_line("first: running").await?;
    gate.open();
    assert_eq!(
        environment.prepare_cli(split_arguments("result kept --wait")).run_for_json().await?["output"],
        json!({"n": 1})
    );
    assert!(follower.wait_for_exit().await?.success());
    assert_contains!(follower.read_stdout(), "✓ second");
    let cancelled =
        environment.prepare_cli(split_arguments("result unwanted --wait --json")).output().await?;
    assert_eq!((cancelled.exit_code, &cancelled.parse_json()?["status"]), (1, &json!("cancelled")));
    assert_eq!(environment.prepare_cli(split_arguments("cancel nothing")).output().await?.exit_code, 1);
    assert_eq!(environment.prepare_cli(split_arguments("result nothing")).output().await?.exit_code, 2);

    for (filter, expected) in [
        ("--since 1h --workflow chain", &["unwanted", "kept"][..]),
        ("--status succeeded", &["kept"]),
        ("--limit 1", &["unwanted"]),
        ("--until 1h", &[]),
        ("--workflow other", &[]),
    ] {
        assert_eq!(
            list_ids(&environment.prepare_cli(["runs"]).args(split_arguments(filter)).run_for_json().await?),
            expected,
            "{filter}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn run_includes_child_workflows_and_an_invalid_file_deploys_nothing() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment
        .write_file("parent.yaml", "name: parent\nsteps: { a: { workflow: child, with: { n: 2 } } }")?;
    environment.write_file("child.yaml", "name: child\nsteps: { a: { value: '{{ input.n * 2 }}' } }")?;
    environment.write_file("bad.yaml", "name: bad")?;
    assert_eq!(
        environment.prepare_cli(split_arguments("deploy parent.yaml bad.yaml")).output().await?.exit_code,
        2
    );
    assert!(environment.client().list_workflows().await?.is_empty());
    assert_eq!(
        environment.prepare_cli(split_arguments("run parent.yaml")).run_successfully().await?.stdout,
        "4\n"
    );
    assert_eq!(
        list_ids(&environment.prepare_cli(split_arguments("deploy parent.yaml")).run_for_json().await?),
        ["child", "parent"]
    );
    Ok(())
}

#[tokio::test]
async fn a_rejected_submission_is_a_dead_letter_that_can_be_dropped() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let rejected = environment.prepare_cli(split_arguments("submit nowhere --wait --json")).output().await?;
    assert_eq!((rejected.exit_code, &rejected.parse_json()?["status"]), (1, &json!("rejected")));
    let dead_letters = environment.prepare_cli(split_arguments("dlq list")).run_for_json().await?;
    assert_eq!(
        environment.prepare_cli(split_arguments("dlq drop")).output().await?.exit_code,
        2,
        "`dlq drop` must require a selector"
    );
    environment
        .prepare_cli(["dlq", "drop", require_string(&dead_letters[0]["id"])?])
        .run_successfully()
        .await?;
    assert_eq!(environment.prepare_cli(split_arguments("dlq list")).run_for_json().await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn a_replay_with_more_tokens_finishes_a_stopped_run() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("WRITER").set_default_reply(reply_text("Done"));
    environment.start_worker().await?;
    let workflow = "
        name: tight
        limits: { tokens: 5 }
        agents: { writer: { instructions: WRITER } }
        steps: { write: { agent: writer, prompt: Go } }";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;
    run.wait_for_status(Status::Stopped, "token_limit").await?;
    let dead_letter_id = run.wait_for_dead_letter().await?.id;
    assert_contains!(
        environment.prepare_cli(["dlq", "show", &dead_letter_id]).run_successfully().await?.stdout,
        "--tokens"
    );
    environment
        .prepare_cli(["dlq", "replay", &dead_letter_id, "--tokens", "100000"])
        .run_successfully()
        .await?;
    assert_eq!(
        environment.prepare_cli(["result", &run.id, "--wait"]).run_successfully().await?.stdout,
        "Done\n"
    );
    Ok(())
}

#[tokio::test]
async fn doctor_reports_missing_services_and_unverifiable_settings() -> Result<()> {
    let monitor_port = Port::reserve()?;
    let environment = TestEnvironment::start_with_nats_config(NatsConfig {
        server_options: format!("http: \"{}\"", monitor_port.address),
        ..NatsConfig::default()
    })
    .await?;
    let without_orchestrator = environment.prepare_cli(["doctor"]).output().await?;
    assert_eq!(without_orchestrator.exit_code, 1);
    assert_contains!(without_orchestrator.stdout, "no orchestrator answers");

    environment.prepare_orchestrator().args(["--max-storage-mib", "100"]).start().await?;
    environment.mock_tool("first");
    environment.start_worker().await?;
    environment.deploy_workflow(CHAIN_WORKFLOW).await?;
    let without_worker = environment.prepare_cli(["doctor"]).output().await?;
    assert_eq!(without_worker.exit_code, 1);
    assert_contains!(
        without_worker.stdout,
        "no worker serves `other`",
        "no worker has the tool `second`",
        "unknown  fsync",
        "--monitor"
    );

    let blocked_command = environment.prepare_cli(split_arguments("run chain.yaml --id stuck")).spawn()?;
    blocked_command.wait_for_line("second: running").await?;
    assert_contains!(
        environment.prepare_cli(split_arguments("show stuck")).run_successfully().await?.stderr,
        "No worker answers for the queue `other`"
    );

    environment.mock_tool("second");
    environment.prepare_worker().with_queues(&["other"]).start().await?;
    let findings = environment
        .prepare_cli(["doctor", "--monitor", &format!("http://{}", monitor_port.address)])
        .run_for_json()
        .await?;
    assert!(list_ids(&findings).contains(&"fsync"));
    assert!(
        findings.as_array().into_iter().flatten().all(|finding| finding["status"] == "ok"),
        "{findings:#}"
    );
    Ok(())
}

#[tokio::test]
async fn a_worker_with_a_delayed_reply_is_not_reported_missing() -> Result<()> {
    /// Injected latency, longer than the 150 ms that discovery waits between replies.
    const REPLY_LATENCY: Duration = Duration::from_millis(250);
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("first");
    environment.mock_tool("second");
    let delayed_worker = environment.prepare_worker().with_queues(&["other"]).start().await?;
    environment.deploy_workflow(CHAIN_WORKFLOW).await?;
    let mut discovery_requests = environment
        .client()
        .subscribe(environment.connection().namespace().format_worker_discovery_subject())
        .await?;
    let mut run_with_delayed_reply = async |command| {
        delayed_worker.suspend()?;
        let resume_worker = async {
            await_with_timeout("the worker discovery request", discovery_requests.next()).await?;
            tokio::time::sleep(REPLY_LATENCY).await;
            delayed_worker.resume()
        };
        Ok::<_, anyhow::Error>(
            tokio::try_join!(environment.prepare_cli([command]).output(), resume_worker)?.0.stdout,
        )
    };

    assert_contains!(run_with_delayed_reply("workers").await?, "other");
    environment.start_worker().await?;
    assert_contains!(run_with_delayed_reply("doctor").await?, "each has a worker");
    Ok(())
}

#[tokio::test]
async fn ui_prints_its_address_and_stops_cleanly() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let dashboard = environment.prepare_cli(split_arguments("ui --listen 127.0.0.1:0")).spawn()?;
    dashboard.wait_for_line("http://127.0.0.1:").await?;
    dashboard.terminate()?;
    assert!(dashboard.wait_for_exit().await?.success());
    Ok(())
}

#[tokio::test]
async fn doctor_reports_a_server_without_fsync() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let (port, monitor_port) = (Port::reserve()?, Port::reserve()?);
    let config = format!(
        "listen: \"{}\"\nhttp: \"{}\"\njetstream {{ store_dir: data }}",
        port.address, monitor_port.address
    );
    let server = environment
        .prepare_program(paths::get_nats_server()?)
        .args(["--config"])
        .args([environment.write_file("no-sync.conf", config)?]);
    server.spawn()?.wait_for_line("Server is ready").await?;
    let options = format!("doctor --server {} --monitor http://{}", port.address, monitor_port.address);
    assert_contains!(
        environment.prepare_cli(split_arguments(&options)).output().await?.stdout,
        "problem  fsync",
        "sync_interval: always"
    );
    Ok(())
}
