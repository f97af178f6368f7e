//! An orchestrator does not start on a store that has lost data.

use hopwise_protocol::StreamKind;
use hopwise_tests::prelude::*;

/// Creates finished runs, optionally a snapshot, and later journal entries. Leaves no orchestrator running.
async fn build_store(has_snapshot: bool) -> Result<TestEnvironment> {
    let environment = TestEnvironment::start().await?;
    environment.deploy_workflow("name: one\nsteps: { one: { value: 1 } }").await?;
    // An orchestrator that exits after a mebibyte of journal stores a snapshot.
    let padding = "x".repeat(if has_snapshot { 500_000 } else { 1 });
    for _ in 0..3 {
        environment.submit_run("one", json!({"padding": padding})).await?.wait_for_output().await?;
    }
    stop_leader(&environment).await?;
    assert_eq!(
        environment
            .connection()
            .get_last_message(StreamKind::State, "hopwise.state.snapshot")
            .await?
            .is_some(),
        has_snapshot
    );
    environment.start_orchestrator().await?;
    environment.submit_run("one", json!({})).await?.wait_for_output().await?;
    stop_leader(&environment).await?;
    Ok(environment)
}

async fn stop_leader(environment: &TestEnvironment) -> Result<()> {
    let leader = environment.wait_for_leader().await?;
    leader.terminate()?;
    leader.wait_for_exit().await.map(drop)
}

async fn assert_start_fails(environment: &TestEnvironment, expected_error: &str) -> Result<()> {
    // The first start must not recreate the missing data, so the second must fail too.
    for _ in 0..2 {
        let orchestrator = environment.prepare_orchestrator().spawn()?;
        assert!(!orchestrator.wait_for_exit().await?.success());
        assert_contains!(orchestrator.read_stderr(), expected_error, "backup");
    }
    Ok(())
}

#[tokio::test]
async fn a_deleted_stream_is_reported_by_the_orchestrator_and_by_doctor() -> Result<()> {
    for (stream, has_snapshot) in [
        ("hopwise_JOURNAL", true),
        ("hopwise_JOURNAL", false),
        ("hopwise_TURNS", false),
        ("OBJ_hopwise_BLOBS", false),
    ] {
        let environment = build_store(has_snapshot).await?;
        environment.connection().jetstream().delete_stream(stream).await?;

        let expected_error = format!("{stream} was deleted");
        assert_start_fails(&environment, &expected_error).await?;
        let doctor = environment.prepare_cli(["doctor"]).output().await?;
        assert_ne!(doctor.exit_code, 0);
        assert_contains!(doctor.stdout, expected_error);
    }
    Ok(())
}

#[tokio::test]
async fn a_recreated_journal_is_rejected_at_any_length() -> Result<()> {
    let environment = build_store(true).await?;
    let (jetstream, journal) = (
        environment.connection().jetstream(),
        environment.connection().get_stream_info(StreamKind::Journal).await?,
    );
    jetstream.delete_stream("hopwise_JOURNAL").await?;
    jetstream.create_stream(journal.config).await?;
    assert_start_fails(&environment, "hopwise_JOURNAL ends at entry 0").await?;

    for _ in 0..journal.state.last_sequence {
        environment.connection().store_message("hopwise.answer.unknown", None, "{}".into()).await?;
    }
    assert_start_fails(&environment, "hopwise_JOURNAL was deleted").await
}

#[tokio::test]
async fn a_purged_journal_or_snapshot_is_rejected() -> Result<()> {
    for (stream_kind, expected_error) in [
        (StreamKind::Journal, "hopwise_JOURNAL starts at entry"),
        (StreamKind::Snapshots, "the snapshot cannot be read"),
    ] {
        let environment = build_store(true).await?;
        environment.connection().get_stream(stream_kind).await?.purge().await?;
        assert_start_fails(&environment, expected_error).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_running_orchestrator_exits_when_a_stream_is_deleted() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let start_orchestrator =
        || environment.prepare_orchestrator().env("HOPWISE_INTEGRITY_CHECK_INTERVAL", "200ms").start();
    let first_orchestrator = start_orchestrator().await?;
    environment.start_worker().await?;
    let workflow =
        environment.deploy_workflow("name: echo\nsteps: { back: { tool: echo, with: { n: 7 } } }").await?;

    environment.connection().jetstream().delete_stream("hopwise_TASKS").await?;
    assert!(!first_orchestrator.wait_for_exit().await?.success());
    assert_contains!(first_orchestrator.read_stderr(), "hopwise_TASKS was deleted", "restart");
    let second_orchestrator = start_orchestrator().await?;
    assert_eq!(environment.submit_run(&workflow, json!({})).await?.wait_for_output().await?["n"], 7);

    environment.connection().jetstream().delete_stream("hopwise_JOURNAL").await?;
    assert!(!second_orchestrator.wait_for_exit().await?.success());
    assert_contains!(second_orchestrator.read_stderr(), "hopwise_JOURNAL was deleted", "backup");
    Ok(())
}
