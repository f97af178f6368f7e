//! A nearly full store admits no run, and a full store loses no result.

use async_nats::jetstream::stream::Config;
use hopwise_protocol::StreamKind;
use hopwise_tests::NatsConfig;
use hopwise_tests::prelude::*;

use super::{
    PROGRESS_ACKS_PER_ACK_WAIT, TWO_STEP_WORKFLOW, assert_runs_succeed, submit_two_step_runs,
    wait_for_progress_acks,
};

const MIB: usize = 1 << 20;

/// Stores `mebibytes` in an unrelated stream, or as much as fits.
async fn fill_store(environment: &TestEnvironment, mebibytes: usize) -> Result<()> {
    environment
        .connection()
        .jetstream()
        .create_stream(Config { name: "filler".into(), ..Config::default() })
        .await?;
    let mut remaining_bytes = mebibytes * MIB;
    for size in [MIB / 2, 16 << 10, 512, 16] {
        while remaining_bytes >= size
            && environment.connection().store_message("filler", None, vec![0; size].into()).await.is_ok()
        {
            remaining_bytes -= size;
        }
    }
    Ok(())
}

#[tokio::test]
async fn when_storage_is_nearly_full_submissions_wait_and_running_work_finishes() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let orchestrator = environment.prepare_orchestrator().args(["--max-storage-mib", "10"]).start().await?;
    let gate = Gate::new();
    let work = environment.mock_tool("work").echo_after_gate(&gate);
    environment.start_worker().await?;
    environment.deploy_workflow(TWO_STEP_WORKFLOW).await?;
    let open_runs = submit_two_step_runs(&environment, 0..5).await?;
    work.wait_for_call(5).await?;

    fill_store(&environment, 9).await?;
    orchestrator.wait_for_line("storage is nearly full").await?;
    let waiting_runs = submit_two_step_runs(&environment, 5..10).await?;
    gate.open();
    assert_runs_succeed(open_runs).await?;
    assert_eq!(work.call_count(), 10);

    environment.connection().jetstream().delete_stream("filler").await?;
    assert_runs_succeed(waiting_runs).await
}

#[tokio::test]
async fn a_full_store_rejects_submissions_and_loses_no_finished_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    // The server reserves each stream's `max_bytes` from `max_file_store`, so lower that limit first.
    let submit_stream_config =
        environment.connection().get_stream_info(StreamKind::Submissions).await?.config;
    environment
        .connection()
        .jetstream()
        .update_stream(Config { max_bytes: MIB as i64, ..submit_stream_config })
        .await?;
    environment.nats.write_config(
        0,
        &NatsConfig { jetstream_options: "max_file_store: 8MB".into(), ..NatsConfig::default() },
    )?;
    environment.nats.restart_servers().await?;
    let gate = Gate::new();
    let work = environment.mock_tool("work").echo_after_gate(&gate);
    environment.start_worker().await?;
    environment.deploy_workflow(TWO_STEP_WORKFLOW).await?;
    let open_runs = submit_two_step_runs(&environment, 0..5).await?;
    work.wait_for_call(5).await?;

    fill_store(&environment, 16).await?;
    gate.open();
    assert!(
        environment
            .connection()
            .store_message("hopwise.submit.pair", None, vec![b' '; 64 << 10].into())
            .await
            .is_err()
    );
    // Keep the store full for longer than the lease duration and the ack wait.
    work.wait_until_idle().await?;
    wait_for_progress_acks(&environment, 2 * PROGRESS_ACKS_PER_ACK_WAIT).await?;
    environment.connection().jetstream().delete_stream("filler").await?;

    assert_runs_succeed(open_runs).await?;
    assert_eq!(work.call_count(), 10);
    Ok(())
}
