//! A server whose write has failed is reported and restarted. A file size limit stands in for a full disk.

use hopwise_client::{ConnectArgs, NatsConnection, provision_streams};
use hopwise_tests::{Port, paths, prelude::*};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::MEASURE_WORKFLOW;

/// Sets the largest file that the process `pid` can write. `None` restores this process's own limit.
fn limit_file_size(pid: u32, limit_bytes: Option<u64>) -> Result<()> {
    let inherited = getrlimit(Resource::Fsize);
    let limit = Rlimit { current: limit_bytes.or(inherited.current), ..inherited };
    prlimit(Pid::from_raw(pid as i32), Resource::Fsize, limit)?;
    Ok(())
}

/// Fails one write to the submission stream, and then removes the limit. Returns whether the stream stays
/// disabled, which it does not on nats-server 2.10.
async fn fail_one_write(connection: &NatsConnection, server_pid: u32) -> Result<bool> {
    if !connection.client().is_server_compatible(2, 15, 0) {
        eprintln!("skipped: this nats-server recovers from a failed write without a restart");
        return Ok(false);
    }
    limit_file_size(server_pid, Some(256 << 10))?;
    let error = connection.store_message("hopwise.submit.measure", None, vec![b' '; 512 << 10].into()).await;
    assert!(error.is_err(), "the write exceeded the file size limit");
    // A supervisor may already have stopped the server.
    let _ = limit_file_size(server_pid, None);
    Ok(true)
}

/// A line of the server's `log` starts with `[PID]`.
fn parse_server_pid(log: &str) -> Result<u32> {
    Ok(log.split(['[', ']']).nth(1).context("the log is empty")?.parse()?)
}

async fn assert_write_failure_is_reported(environment: &TestEnvironment, cause: &str) -> Result<()> {
    let orchestrator = environment.find_process("orchestrator-1")?;
    let expected = [cause, "free space and then restart nats-server"];
    wait_until_true("/readyz to name the cause and the remedy", async || {
        let (status, body) = orchestrator.fetch_page("/readyz").await?;
        Ok(status == 503 && expected.iter().all(|text| body.contains(text)))
    })
    .await?;
    let doctor = environment.prepare_cli(["doctor"]).output().await?;
    assert_eq!(doctor.exit_code, 1);
    assert_contains!(doctor.stdout, "problem  writes", expected[0], expected[1]);
    assert_eq!(orchestrator.fetch_page("/healthz").await?.0, 200);
    Ok(())
}

async fn assert_recovery_after_restart(environment: &TestEnvironment) -> Result<()> {
    environment.nats.restart_servers().await?;
    let run = environment.deploy_and_submit(MEASURE_WORKFLOW, json!({"text": "abc"})).await?;
    assert_eq!(run.wait_for_output().await?, 3);
    environment.find_process("orchestrator-1")?.wait_until_ready().await?;
    assert_contains!(environment.prepare_cli(["doctor"]).output().await?.stdout, "ok       writes");
    Ok(())
}

#[tokio::test]
async fn readiness_and_doctor_fail_while_the_server_cannot_write() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    limit_file_size(environment.nats.get_server(0).id(), Some(4096))?;
    assert_write_failure_is_reported(&environment, "file too large").await?;
    assert_recovery_after_restart(&environment).await
}

#[tokio::test]
async fn readiness_and_doctor_name_the_one_stream_that_a_failed_write_disabled() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    if fail_one_write(environment.connection(), environment.nats.get_server(0).id()).await? {
        assert_write_failure_is_reported(&environment, "hopwise_SUBMIT is disabled").await?;
        assert_recovery_after_restart(&environment).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_local_stack_has_a_storage_limit_and_restarts_a_disabled_server() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.write_file("measure.yaml", MEASURE_WORKFLOW)?;
    let dev = environment.prepare_cli(["dev", "--listen", "127.0.0.1:0", "measure.yaml"]).spawn()?;
    dev.wait_for_line("Ready").await?;
    assert_contains!(environment.prepare_cli(["doctor"]).output().await?.stdout, "MiB limit are used");
    let read_file =
        |name| std::fs::read_to_string(environment.working_directory().join(".hopwise").join(name));
    let connect_args = ConnectArgs {
        token: Some(read_file("token")?),
        ..ConnectArgs::new(read_file("url")?, "hopwise".parse()?)
    };
    let connection = NatsConnection::connect(&connect_args, "test").await?;

    if fail_one_write(&connection, parse_server_pid(&read_file("nats-server.log")?)?).await? {
        wait_until_true("the server to restart", async || {
            Ok(read_file("nats-server.log")?.matches("Server is ready").count() == 2)
        })
        .await?;
        let submit =
            environment.prepare_cli(["submit", "measure", "--wait", "--input", r#"{"text": "abc"}"#]);
        assert_eq!(submit.run_for_json().await?["output"], 3);
        assert!(dev.is_running());
    }
    Ok(())
}

#[tokio::test]
async fn the_containers_entrypoint_forwards_signals_and_stops_a_disabled_server() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let port = Port::reserve()?;
    environment
        .write_file("nats.conf", format!("listen: {}\njetstream {{ store_dir: \".\" }}", port.address))?;
    let start_entrypoint = async || {
        let entrypoint = environment
            .prepare_program("sh")
            .args([
                paths::get_workspace_root().join("deploy/nats/supervise"),
                ".".into(),
                paths::get_nats_server()?,
            ])
            .args(["--config", "nats.conf"])
            .env("TMPDIR", environment.working_directory())
            .spawn()?;
        entrypoint.wait_for_line("Server is ready").await.map(|_| entrypoint)
    };
    let entrypoint = start_entrypoint().await?;
    let connect_args = ConnectArgs::new(port.address.to_string(), "hopwise".parse()?);
    let connection = NatsConnection::connect(&connect_args, "test").await?;
    provision_streams(&connection, Duration::from_hours(1)).await?;
    entrypoint.terminate()?;
    entrypoint.wait_for_exit().await?;
    assert_contains!(entrypoint.read_stderr(), "Server Exiting");

    let entrypoint = start_entrypoint().await?;
    let connection = NatsConnection::connect(&connect_args, "test").await?;
    if fail_one_write(&connection, parse_server_pid(&entrypoint.read_stderr())?).await? {
        entrypoint.wait_for_exit().await?;
        assert_contains!(entrypoint.read_stderr(), "nats-server failed a write", "Server Exiting");
    }
    Ok(())
}
