//! A run that kills the orchestrator is failed, and the other runs go on.

use hopwise_client::provision_streams;
use hopwise_protocol::wire::{Body, Command, Deploy, Envelope, Event, Submission, Submitted, command, event};
use hopwise_tests::prelude::*;

/// Within every limit of a run, but not within `MEMORY_LIMIT_MIB`. The loop moves the step into a slice.
const FATAL_WORKFLOW: &str = "
name: fatal
steps:
  text: { value: \"{% for _ in range(40000) %}{% endfor %}{{ 'a' * input.size }}\" }
output: '{{ steps.text | length }}'";
const FATAL_INPUT: &str = r#"{"size": 66000000}"#;
const MEMORY_LIMIT_MIB: u64 = 110;

/// Restarts the orchestrator, as a supervisor would, until `run` has a result. Returns the number of crashes.
async fn restart_until_result(environment: &TestEnvironment, run: &RunHandle) -> Result<usize> {
    for crash_count in 0..10 {
        let orchestrator = environment.prepare_orchestrator().with_memory_limit(MEMORY_LIMIT_MIB).spawn()?;
        tokio::select! {
            result = run.wait_for_result() => return result.map(|_| crash_count),
            status = orchestrator.wait_for_exit() => assert_eq!(status?.code(), None, "a signal ends it"),
        }
    }
    bail!("the orchestrator keeps crashing")
}

/// An orchestrator with enough memory must reach the same state from the same journal.
async fn assert_durable_quarantine(
    environment: &TestEnvironment,
    run: &RunHandle,
    status: Status,
) -> Result<()> {
    run.wait_for_status(status, "quarantined").await?;
    let small_run =
        environment.deploy_and_submit("name: small\nsteps: { one: { value: 1 } }", json!({})).await?;
    assert_eq!(small_run.wait_for_output().await?, 1);
    let leader = environment.wait_for_leader().await?;
    environment.start_orchestrator().await?;
    leader.kill().await?;
    assert_eq!(run.fetch_view().await?.summary.status, status);
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_run_whose_slice_kills_the_leader_is_quarantined() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.deploy_workflow(FATAL_WORKFLOW).await?;
    environment.wait_for_leader().await?.kill().await?;
    let run = environment.submit_run("fatal", serde_json::from_str(FATAL_INPUT)?).await?;

    assert!(restart_until_result(&environment, &run).await? >= 3);
    assert_durable_quarantine(&environment, &run, Status::Failed).await
}

/// An entry of format 1 has no work limit, so it is the entry itself that kills each restart.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_journal_entry_that_kills_each_restart_is_quarantined() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let connection = environment.connection();
    provision_streams(connection, Duration::from_hours(1)).await?;
    let source_json = json!({"file": "fatal.yaml", "yaml": FATAL_WORKFLOW}).to_string();
    let deploy = Body::Command(Command { kind: Some(command::Kind::Deploy(Deploy { source_json })) });
    connection
        .store_message("hopwise.journal.control", None, Envelope::new("deploy", deploy).to_bytes())
        .await?;
    let submission = Some(Submission { input_json: FATAL_INPUT.into(), ..Submission::default() });
    let submitted = Submitted { workflow: "fatal".into(), submission, time: 1, ..Submitted::default() };
    let body = Body::Event(Event { kind: Some(event::Kind::Submitted(submitted)) });
    let entry = Envelope { format: 1, ..Envelope::new("fatal", body) };
    connection.store_message("hopwise.journal.core", None, entry.to_bytes()).await?;
    let run = environment.get_run("fatal");

    assert_eq!(restart_until_result(&environment, &run).await?, 3);
    assert_durable_quarantine(&environment, &run, Status::Rejected).await?;
    let dead_letter = run.wait_for_dead_letter().await?;
    environment
        .prepare_cli(["dlq", "resolve", &dead_letter.id, "--value", r#"{"size": 3}"#])
        .run_successfully()
        .await?;
    assert_eq!(run.with_revision(2).wait_for_output().await?, 3);
    Ok(())
}
