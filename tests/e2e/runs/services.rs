//! How the services start, stop and log.

use hopwise_tests::prelude::*;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

#[tokio::test]
async fn services_start_in_any_order_and_wait_for_each_other() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    environment.nats.get_server(0).kill().await?;
    let (worker, orchestrator) =
        (environment.prepare_worker().spawn()?, environment.prepare_orchestrator().spawn()?);
    for service in [&worker, &orchestrator] {
        wait_until_true(
            "/healthz to return 200",
            async || Ok(service.fetch_page("/healthz").await?.0 == 200),
        )
        .await?;
        assert_eq!(service.fetch_page("/readyz").await?.0, 503);
    }

    environment.nats.start_server(0).await?;
    orchestrator.wait_until_ready().await?;

    let run = environment
        .deploy_and_submit("name: ping\nsteps: { ping: { tool: echo, with: { a: 1 } } }", json!({}))
        .await?;
    assert_eq!(run.wait_for_output().await?, json!({"a": 1}));
    for service in [worker, orchestrator] {
        service.terminate()?;
        assert!(service.wait_for_exit().await?.success(), "{}", service.name());
    }
    Ok(())
}

#[tokio::test]
async fn json_logs_include_the_ids_and_the_hop_count() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    environment.mock_tool("broken").set_default_reply(tool::reply_transient_error("out of order"));
    let orchestrator = environment.prepare_orchestrator().args(["--log-format", "json"]).start().await?;
    let worker = environment.prepare_worker().args(["--log-format", "json"]).start().await?;
    let workflow = "
        name: logged
        steps:
          first: { tool: echo }
          second: { tool: broken, needs: [first], retry: { attempts: 2, delay: 10ms } }";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;
    run.wait_for_result().await?;
    let task = run.fetch_view().await?.steps.remove(1).task.context("the step has no task")?;

    for service in [orchestrator, worker] {
        service.terminate()?;
        service.wait_for_exit().await?;
        let lines =
            service.read_stderr().lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        let task_lines: Vec<_> = lines.iter().filter(|line| line["task_id"] == *task.id).collect();
        assert!(!task_lines.is_empty(), "{} logged nothing about the failing task", service.name());
        for line in task_lines {
            assert_eq!((&line["run_id"], &line["hop_count"]), (&json!(run.id), &json!(2)), "{line}");
            assert!(line["message_id"].as_str().is_some_and(|id| !id.is_empty()), "{line}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_program_rejects_a_server_older_than_2_10() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("nats://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve_old_server_handshake(stream));
        }
    });

    let environment = TestEnvironment::start_without_server().await?;
    for program in
        [environment.prepare_orchestrator(), environment.prepare_worker(), environment.prepare_cli(["runs"])]
    {
        let output = program.env("NATS_URL", &url).output().await?;
        assert_ne!(output.exit_code, 0);
        assert_contains!(output.stderr, "2.9.10", "2.10 or later", "fsync");
    }
    Ok(())
}

/// Serves only the handshake of nats-server 2.9, which must suffice for a program to reject it.
async fn serve_old_server_handshake(mut stream: tokio::net::TcpStream) -> Result<()> {
    let info =
        json!({"version": "2.9.10", "proto": 1, "headers": true, "jetstream": true, "max_payload": 1 << 20});
    let (reader, mut writer) = stream.split();
    writer.write_all(format!("INFO {info}\r\n").as_bytes()).await?;
    let mut lines = BufReader::new(reader).lines();
    while let Some(line) = lines.next_line().await? {
        if line == "PING" {
            writer.write_all(b"PONG\r\n").await?;
        }
    }
    Ok(())
}
