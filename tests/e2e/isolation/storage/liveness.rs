//! Health and the lease do not depend on the main thread, but a leader that cannot work is replaced.

use std::io::{PipeReader, Write};

use hopwise_protocol::StreamKind;
use hopwise_tests::{ProcessBuilder, prelude::*};
use rustix::fs::{OFlags, fcntl_setfl};
use tokio::net::{TcpListener, TcpStream};

use super::MEASURE_WORKFLOW;

struct BlockedLeader {
    process: Process,
    /// Reading it unblocks the leader.
    log_reader: PipeReader,
    run: RunHandle,
}

/// Starts a leader whose stderr is a full pipe, and a run. Its main thread blocks when it logs the run's end.
async fn start_blocked_leader(
    environment: &TestEnvironment,
    builder: ProcessBuilder,
) -> Result<BlockedLeader> {
    let (log_reader, mut log_writer) = std::io::pipe()?;
    let process = builder.with_stderr(log_writer.try_clone()?).start().await?;
    environment.deploy_workflow(MEASURE_WORKFLOW).await?;
    fcntl_setfl(&log_writer, OFlags::NONBLOCK)?;
    while log_writer.write(b"\n").is_ok() {}
    fcntl_setfl(&log_writer, OFlags::empty())?;
    let run = environment.submit_run("measure", json!({"text": "abc"})).await?;
    Ok(BlockedLeader { process, log_reader, run })
}

/// Returns the sequence of the lease's last write, and its holder.
async fn read_lease(environment: &TestEnvironment) -> Result<(u64, bytes::Bytes)> {
    let subject = environment.connection().namespace().format_lease_subject();
    let lease = environment.connection().get_last_message(StreamKind::State, &subject).await?;
    lease.map(|lease| (lease.sequence, lease.payload)).context("no lease is stored")
}

#[tokio::test]
async fn a_leader_with_a_blocked_main_thread_renews_its_lease_and_answers_health_checks() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let leader = start_blocked_leader(&environment, environment.prepare_orchestrator()).await?;
    let (mut sequence, holder) = read_lease(&environment).await?;
    // More than the three renewals of one lease duration.
    for _ in 0..4 {
        let renewal = async || Ok(Some(read_lease(&environment).await?).filter(|lease| lease.0 > sequence));
        let (next_sequence, next_holder) = wait_until("a renewal", renewal).await?;
        assert_eq!(next_holder, holder);
        sequence = next_sequence;
    }
    assert_eq!(await_with_timeout("/healthz", leader.process.fetch_page("/healthz")).await??.0, 200);
    assert!(environment.client().get_result(None, &leader.run.id).await?.is_none());

    let mut log_reader = leader.log_reader;
    std::thread::spawn(move || std::io::copy(&mut log_reader, &mut std::io::sink()));
    assert_eq!(leader.run.wait_for_output().await?, 3);
    Ok(())
}

#[tokio::test]
async fn a_leader_blocked_past_the_watchdog_timeout_fails_its_health_check_and_is_replaced() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let builder = environment.prepare_orchestrator().env("HOPWISE_WATCHDOG_TIMEOUT", "2s");
    let leader = start_blocked_leader(&environment, builder).await?;
    wait_until_true("/healthz to fail", async || {
        let (status, body) = leader.process.fetch_page("/healthz").await?;
        Ok(status == 503 && body.contains("the main thread has been blocked"))
    })
    .await?;
    assert_eq!(leader.process.fetch_page("/readyz").await?.0, 503);

    environment.start_orchestrator().await?;
    assert_eq!(leader.run.wait_for_output().await?, 3);
    Ok(())
}

#[tokio::test]
async fn a_leader_is_replaced_if_only_its_main_connection_is_partitioned() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let (main_proxy, lease_proxy) =
        (environment.nats.start_proxy().await?, environment.nats.start_proxy().await?);
    let (main_address, lease_address) = (main_proxy.addresses()[0], lease_proxy.addresses()[0]);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("nats://{}", listener.local_addr()?);
    // Only the second connection is the lease's. Later ones are reconnections of the first.
    tokio::spawn(async move {
        for index in 0.. {
            let (mut client, _) = listener.accept().await?;
            let mut server =
                TcpStream::connect(if index == 1 { lease_address } else { main_address }).await?;
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
        std::io::Result::Ok(())
    });
    environment.prepare_orchestrator().env("NATS_URL", url).start().await?;
    environment.start_orchestrator().await?;
    environment.deploy_workflow(MEASURE_WORKFLOW).await?;

    main_proxy.stall();
    let run = environment.submit_run("measure", json!({"text": "abc"})).await?;
    assert_eq!(run.wait_for_output().await?, 3);
    Ok(())
}
