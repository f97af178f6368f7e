//! A server with its mocks, on which the programs of either build start.

use std::sync::Arc;

use hopwise_tests::prelude::*;
use hopwise_tests::{Build, NatsConfig, ProcessOutput};
use tokio::sync::Semaphore;

use super::mocks::{CallLog, Mocks};

/// The server applies the results stream's stored `max_age` as it starts, and an orchestrator applies
/// its own retention, so both builds need one that exceeds the fixture's age.
const RETENTION: &str = "36500d";

/// Cases run concurrently, and unbounded CLI processes would starve the services of CPU time.
const MAX_CLI_PROCESSES: usize = 2;

pub struct Deployment {
    pub environment: TestEnvironment,
    pub mocks: Arc<Mocks>,
    cli_permits: Semaphore,
}

impl Deployment {
    /// Starts the server alone. `call_log` holds the calls made for the runs in `nats_config.store_archive`.
    pub async fn start(nats_config: NatsConfig, call_log: CallLog) -> Result<Self> {
        let environment = TestEnvironment::start_with_nats_config(nats_config).await?;
        let mocks = Mocks::install(&environment, call_log).await?;
        Ok(Self { environment, mocks, cli_permits: Semaphore::new(MAX_CLI_PROCESSES) })
    }

    pub async fn start_orchestrator(&self, build: Build) -> Result<Process> {
        self.environment
            .prepare_service("orchestrator", build)
            .env("HOPWISE_RETENTION", RETENTION)
            .start()
            .await
    }

    pub async fn start_worker(&self, build: Build) -> Result<Process> {
        self.environment
            .prepare_service("worker", build)
            .with_config(self.mocks.get_worker_config())
            .start()
            .await
    }

    /// Starts one orchestrator and one worker.
    pub async fn start_services(&self, build: Build) -> Result<()> {
        self.start_orchestrator(build).await?;
        self.start_worker(build).await.map(drop)
    }

    /// SIGKILL, so that the leader writes no snapshot at exit.
    pub async fn kill_services(&self) -> Result<()> {
        for process in [
            self.environment.list_running_processes("worker"),
            self.environment.list_running_processes("orchestrator"),
        ]
        .concat()
        {
            process.kill().await?;
        }
        Ok(())
    }

    /// Stops the leader with SIGTERM, starts an orchestrator of `build`, and waits for a new leader.
    pub async fn restart_leader(&self, build: Build) -> Result<()> {
        stop_process(&self.environment.wait_for_leader().await?).await?;
        self.start_orchestrator(build).await?;
        self.environment.wait_for_leader().await.map(drop)
    }

    /// Runs `hopwise`, whatever its exit code.
    pub async fn try_cli(&self, build: Build, arguments: &[&str]) -> Result<ProcessOutput> {
        let _permit = self.cli_permits.acquire().await?;
        self.environment.prepare_cli_for_build(build).args(arguments).output().await
    }

    /// Runs `hopwise`, which must exit with 0.
    pub async fn run_cli(&self, build: Build, arguments: &[&str]) -> Result<ProcessOutput> {
        let output = self.try_cli(build, arguments).await?;
        ensure!(
            output.exit_code == 0,
            "{build:?} hopwise {arguments:?} exited with {}: {}",
            output.exit_code,
            output.stderr
        );
        Ok(output)
    }
}

/// Sends SIGTERM and waits for exit code 0.
pub async fn stop_process(process: &Process) -> Result<()> {
    process.terminate()?;
    wait_for_clean_exit(process).await
}

pub async fn wait_for_clean_exit(process: &Process) -> Result<()> {
    let status = process.wait_for_exit().await?;
    ensure!(status.success(), "{} exited with {status}", process.name());
    Ok(())
}
