//! A directory that holds a stopped store of the released build, and what is needed to verify it.

use std::fs;
use std::path::Path;

use hopwise_tests::prelude::*;
use hopwise_tests::{Build, NatsConfig};

use super::cohort::Cohort;
use super::deployment::Deployment;
use super::scenario::{self, Manifest, ResumePoint, TAIL_COHORT};
use super::store::assert_store_contents;

const STORE_FILE: &str = "store.tar.gz";
const RUN_STATES_FILE: &str = "run-states.json";
const CALL_LOG_FILE: &str = "calls.json";
const RECORDING_FILE: &str = "recording.json";

/// A run that is submitted after the released orchestrator has stopped, so only the submission stream has it.
const PENDING_RUN: &str = "pending";

/// Runs the released programs on the empty `deployment`, and writes the fixture into `output_directory`.
pub async fn write_fixture(deployment: Deployment, output_directory: &Path) -> Result<()> {
    let manifest = scenario::populate_store(&deployment).await?;
    deployment.kill_services().await?;
    let cohort = Cohort { deployment: &deployment, name: TAIL_COHORT, cli_build: Build::Released };
    cohort.submit_run("conflict", PENDING_RUN, json!({})).await?;

    deployment.environment.nats.archive_store(0, &output_directory.join(STORE_FILE)).await?;
    for (file_name, text) in [
        (RUN_STATES_FILE, serde_json::to_string_pretty(&manifest.run_states)?),
        (CALL_LOG_FILE, serde_json::to_string_pretty(&deployment.mocks.get_call_log())?),
        (RECORDING_FILE, manifest.recording),
    ] {
        fs::write(output_directory.join(file_name), format!("{}\n", text.trim_end()))?;
    }
    Ok(())
}

/// Opens a copy of the fixture in `directory` with the current build, and finishes every run.
pub async fn verify_fixture(directory: &Path, resume_point: ResumePoint) -> Result<()> {
    let manifest = read_manifest(directory)?;
    let call_log = serde_json::from_str(&read_file(directory, CALL_LOG_FILE)?)?;
    let nats_config = NatsConfig { store_archive: Some(directory.join(STORE_FILE)), ..NatsConfig::default() };
    let deployment = Deployment::start(nats_config, call_log).await?;
    assert_store_contents(deployment.environment.connection(), &manifest).await?;
    let cohort = Cohort { deployment: &deployment, name: TAIL_COHORT, cli_build: Build::Current };
    let pending_run = cohort.get_run(PENDING_RUN);
    cohort.assert_calls(&pending_run, &[]);

    let upgrade_millis = hopwise_client::get_unix_millis();
    deployment.start_services(Build::Current).await?;
    cohort.assert_success(&pending_run, json!("receipt-pay-1"), &["pay"]).await?;
    scenario::verify_upgrade(&deployment, &manifest, upgrade_millis, resume_point).await
}

pub fn read_manifest(directory: &Path) -> Result<Manifest> {
    let run_states = serde_json::from_str(&read_file(directory, RUN_STATES_FILE)?)?;
    Ok(Manifest { run_states, recording: read_file(directory, RECORDING_FILE)? })
}

fn read_file(directory: &Path, file_name: &str) -> Result<String> {
    let path = directory.join(file_name);
    fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
}
