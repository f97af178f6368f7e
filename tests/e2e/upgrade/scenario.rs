//! The two halves of every upgrade test: the released build fills a store, and the current one finishes it.

use hopwise_protocol::StreamKind;
use hopwise_protocol::wire::CURRENT_FORMAT;
use hopwise_tests::Build;
use hopwise_tests::prelude::*;

use super::cases::{self, changed_behavior};
use super::cohort::Cohort;
use super::deployment::Deployment;
use super::run_state::{RunStates, assert_run_states, read_run_states};
use super::{recording, schedule, store};

/// The cohort that the released build's snapshot covers.
pub const SNAPSHOT_COHORT: &str = "snapshot";

/// The cohort that exists only as journal entries after that snapshot.
pub const TAIL_COHORT: &str = "tail";

/// What the released CLI reported about the store.
pub struct Manifest {
    pub run_states: RunStates,
    pub recording: String,
}

/// When the current build finishes the released build's runs.
#[derive(Clone, Copy, PartialEq)]
pub enum ResumePoint {
    /// From the state that it loaded from the released build's snapshot and journal.
    BeforeRestart,
    /// From a snapshot that it has written itself.
    AfterRestart,
}

/// Fills an empty store, and leaves one released orchestrator and one released worker running.
pub async fn populate_store(deployment: &Deployment) -> Result<Manifest> {
    let get_cohort = |name| Cohort { deployment, name, cli_build: Build::Released };
    let (snapshot_cohort, tail_cohort) = (get_cohort(SNAPSHOT_COHORT), get_cohort(TAIL_COHORT));
    deployment.start_services(Build::Released).await?;

    prepare_released_cohort(snapshot_cohort).await?;
    let recording = recording::record_run(snapshot_cohort).await?;
    // A released leader writes a snapshot at its first retention sweep, 30 s after its election, and
    // then only hourly or after 8 MiB of journal. Waiting for that one keeps the tail out of any snapshot.
    deployment.restart_leader(Build::Released).await?;
    let scheduled_run = schedule::deploy_schedule(snapshot_cohort).await?;
    let connection = deployment.environment.connection();
    store::wait_for_snapshot(connection, connection.get_last_sequence(StreamKind::Journal).await?).await?;
    prepare_released_cohort(tail_cohort).await?;

    let is_selected =
        |id: &str, workflow: &str| !schedule::is_scheduled(workflow) || id == &*scheduled_run.id;
    let run_states = read_run_states(deployment, Build::Released, is_selected).await?;
    for (id, state) in &run_states {
        ensure!(
            !state.contains_key("view/deadline"),
            "run {id} has a deadline, so it would expire in a fixture"
        );
    }
    Ok(Manifest { run_states, recording })
}

/// Verifies and finishes all that [`populate_store`] left. No released program has run since
/// `upgrade_millis`, and a current orchestrator and worker are running.
pub async fn verify_upgrade(
    deployment: &Deployment,
    manifest: &Manifest,
    upgrade_millis: u64,
    resume_point: ResumePoint,
) -> Result<()> {
    let get_cohort = |name| Cohort { deployment, name, cli_build: Build::Current };
    let released_cohorts = [SNAPSHOT_COHORT, TAIL_COHORT].map(get_cohort);
    assert_run_states(deployment, Build::Current, &manifest.run_states).await?;
    schedule::wait_for_scheduled_run(get_cohort(SNAPSHOT_COHORT), upgrade_millis).await?;
    recording::verify_recorded_run(get_cohort(SNAPSHOT_COHORT)).await?;

    if resume_point == ResumePoint::BeforeRestart {
        finish_released_cohorts(released_cohorts).await?;
    }
    restart_from_new_snapshot(get_cohort("upgraded")).await?;
    if resume_point == ResumePoint::AfterRestart {
        finish_released_cohorts(released_cohorts).await?;
    }
    assert_all_work_finished(deployment).await
}

async fn prepare_released_cohort(cohort: Cohort<'_>) -> Result<()> {
    tokio::try_join!(cases::prepare_runs(cohort), Box::pin(changed_behavior::prepare_runs(cohort))).map(drop)
}

async fn finish_released_cohorts(cohorts: [Cohort<'_>; 2]) -> Result<()> {
    for cohort in cohorts {
        tokio::try_join!(cases::finish_runs(cohort), Box::pin(changed_behavior::finish_runs(cohort)))?;
    }
    Ok(())
}

/// Takes `new_cohort`, and the released cohorts, through a snapshot of the current build and a crash of
/// all processes.
async fn restart_from_new_snapshot(new_cohort: Cohort<'_>) -> Result<()> {
    let (deployment, connection) = (new_cohort.deployment, new_cohort.deployment.environment.connection());
    cases::prepare_runs(new_cohort).await?;
    let cohort_names = [SNAPSHOT_COHORT, TAIL_COHORT, new_cohort.name];
    let is_selected = |_: &str, workflow: &str| {
        cohort_names.iter().any(|name| workflow.starts_with(name)) && !schedule::is_scheduled(workflow)
    };
    let run_states = read_run_states(deployment, Build::Current, is_selected).await?;

    // The leader writes the snapshot as it exits, or else its successor does at its first retention sweep.
    let sequence = connection.get_last_sequence(StreamKind::Journal).await?;
    deployment.restart_leader(Build::Current).await?;
    assert_eq!(store::wait_for_snapshot(connection, sequence).await?.format, CURRENT_FORMAT);

    deployment.kill_services().await?;
    deployment.environment.nats.restart_servers().await?;
    deployment.start_services(Build::Current).await?;
    assert_run_states(deployment, Build::Current, &run_states).await?;
    cases::finish_runs(new_cohort).await
}

async fn assert_all_work_finished(deployment: &Deployment) -> Result<()> {
    let client = deployment.environment.client();
    let mut summaries = client.list_runs(Default::default()).await?;
    summaries.retain(|summary| !matches!(summary.status, Status::Succeeded | Status::Cancelled));
    assert!(summaries.is_empty(), "runs are open or have failed: {summaries:#?}");
    let dead_letters = client.list_dead_letters(Default::default()).await?;
    assert!(dead_letters.is_empty(), "dead letters remain: {dead_letters:#?}");
    deployment.mocks.assert_no_other_calls();
    Ok(())
}
