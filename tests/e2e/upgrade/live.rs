//! Upgrades of running released programs. These tests need `HOPWISE_RELEASED_BIN_DIR`.

use std::path::PathBuf;

use hopwise_tests::prelude::*;
use hopwise_tests::{Build, NatsConfig, paths};

use super::cases::{self, in_flight};
use super::cohort::Cohort;
use super::deployment::{Deployment, stop_process, wait_for_clean_exit};
use super::fixture::{verify_fixture, write_fixture};
use super::run_state::assert_run_states;
use super::scenario::{ResumePoint, populate_store, verify_upgrade};
use super::store::assert_store_contents;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Worker,
    Standby,
    Leader,
}

#[tokio::test]
async fn work_continues_when_workers_are_replaced_first() -> Result<()> {
    run_rolling_upgrade([Role::Worker, Role::Standby, Role::Leader], ResumePoint::BeforeRestart).await
}

#[tokio::test]
async fn work_continues_when_orchestrators_are_replaced_first() -> Result<()> {
    run_rolling_upgrade([Role::Standby, Role::Leader, Role::Worker], ResumePoint::AfterRestart).await
}

/// With `HOPWISE_WRITE_UPGRADE_FIXTURE`, it keeps the stopped store as a new fixture in that directory.
#[tokio::test]
async fn work_continues_when_all_programs_are_stopped_and_replaced() -> Result<()> {
    let deployment = Deployment::start(NatsConfig::default(), Default::default()).await?;
    let temporary_directory = tempfile::tempdir()?;
    let output_directory = match std::env::var_os("HOPWISE_WRITE_UPGRADE_FIXTURE") {
        Some(directory) => {
            create_fixture_directory(&deployment, paths::get_workspace_root().join(directory))?
        }
        None => temporary_directory.path().into(),
    };
    write_fixture(deployment, &output_directory).await?;
    verify_fixture(&output_directory, ResumePoint::BeforeRestart).await
}

fn create_fixture_directory(deployment: &Deployment, directory: PathBuf) -> Result<PathBuf> {
    let version = deployment.environment.connection().client().server_info().version;
    ensure!(
        version.starts_with("2.10."),
        "nats-server is {version}; set HOPWISE_NATS_SERVER to a 2.10, whose store every supported server opens"
    );
    std::fs::create_dir(&directory)
        .with_context(|| format!("cannot create {}; a fixture is never overwritten", directory.display()))?;
    Ok(directory)
}

/// Replaces one released program at a time. One cohort, and two calls in flight, cross each replacement.
async fn run_rolling_upgrade(order: [Role; 3], resume_point: ResumePoint) -> Result<()> {
    let deployment = &Deployment::start(NatsConfig::default(), Default::default()).await?;
    let environment = &deployment.environment;
    let manifest = populate_store(deployment).await?;
    let mut worker = environment.list_running_processes("worker").pop().context("no worker is running")?;
    let mut leader = environment.wait_for_leader().await?;
    deployment.start_orchestrator(Build::Released).await?;
    // Always the build that the leader does not have.
    let mut cli_build = Build::Current;

    for role in order {
        let name = &format!("{role:?}").to_lowercase();
        let (cohort, gate) = (Cohort { deployment, name, cli_build }, Gate::new());
        cases::prepare_runs(cohort).await?;
        in_flight::prepare_runs(cohort, &gate).await?;
        if role == order[0] {
            assert_store_contents(environment.connection(), &manifest).await?;
            assert_run_states(deployment, cli_build, &manifest.run_states).await?;
        }

        match role {
            Role::Worker => worker = replace_worker(deployment, &worker, &gate).await?,
            Role::Standby => leader = replace_standby(deployment).await?,
            Role::Leader => {
                replace_leader(deployment, &leader).await?;
                cli_build = Build::Released;
            }
        }
        gate.open();

        let cohort = Cohort { cli_build, ..cohort };
        in_flight::finish_runs(cohort, &worker).await?;
        cases::finish_runs(cohort).await?;
    }
    assert_run_states(deployment, cli_build, &manifest.run_states).await?;
    verify_upgrade(deployment, &manifest, hopwise_client::get_unix_millis(), resume_point).await
}

/// Opens `gate` once `released_worker` is draining, and returns its replacement.
async fn replace_worker(deployment: &Deployment, released_worker: &Process, gate: &Gate) -> Result<Process> {
    let current_worker = deployment.start_worker(Build::Current).await?;
    released_worker.terminate()?;
    let client = deployment.environment.client();
    wait_until_true("the worker to drain", async || {
        Ok(client.list_workers().await?.iter().any(|worker| worker.is_draining))
    })
    .await?;
    gate.open();
    wait_for_clean_exit(released_worker).await?;
    Ok(current_worker)
}

/// Returns the released leader, which must keep its role while the current standby starts.
async fn replace_standby(deployment: &Deployment) -> Result<Process> {
    let leader = deployment.environment.wait_for_leader().await?;
    let mut orchestrators = deployment.environment.list_running_processes("orchestrator").into_iter();
    let standby = orchestrators.find(|process| process.name() != leader.name());
    stop_process(&standby.context("no standby is running")?).await?;
    deployment.start_orchestrator(Build::Current).await?;
    assert_eq!(deployment.environment.wait_for_leader().await?.name(), leader.name());
    Ok(leader)
}

/// The current standby takes over, and another standby starts.
async fn replace_leader(deployment: &Deployment, released_leader: &Process) -> Result<()> {
    // On an overloaded machine its lease may have expired, and then it has exited at the new format.
    if released_leader.is_running() {
        released_leader.terminate()?;
    }
    released_leader.wait_for_exit().await?;
    deployment.environment.wait_for_leader().await?;
    deployment.start_orchestrator(Build::Current).await.map(drop)
}
