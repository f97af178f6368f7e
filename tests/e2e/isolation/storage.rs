//! The storage limit pauses admission, and a backlog never blocks itself.

#[cfg(target_os = "linux")]
mod liveness;
#[cfg(target_os = "linux")]
mod write_errors;

use hopwise_protocol::StreamKind;
use hopwise_tests::prelude::*;

use super::ORCHESTRATOR_MEMORY_MIB;

const MEASURE_WORKFLOW: &str = "
name: measure
steps:
  length: { value: '{{ input.text | length }}' }";

/// Submits `run_count` distinct inputs of `input_bytes` while no orchestrator runs. They hold at least 85% of
/// the 10 MiB limit, which is scaled down from 100 MiB.
async fn assert_backlog_drains(run_count: usize, input_bytes: usize) -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.deploy_workflow(MEASURE_WORKFLOW).await?;
    environment.wait_for_leader().await?.kill().await?;
    let mut runs = Vec::new();
    for index in 0..run_count {
        let text = hopwise_tests::build_random_text(index as u64, input_bytes);
        runs.push(environment.submit_run("measure", json!({"text": text})).await?);
    }
    let used_bytes = environment.connection().jetstream().query_account().await?.storage;
    assert!(used_bytes > 85 * (10 << 20) / 100, "the backlog has only {used_bytes} bytes");

    let orchestrator = environment.prepare_orchestrator().with_memory_limit(ORCHESTRATOR_MEMORY_MIB);
    // Each measurement decides about the next submissions, as it does for a backlog of the full size.
    let orchestrator = orchestrator.env("HOPWISE_INTAKE_MAINTENANCE_INTERVAL", "10ms");
    orchestrator.args(["--max-storage-mib", "10"]).start().await?;
    for run in runs {
        assert_eq!(run.wait_for_output().await?, input_bytes);
    }
    wait_until_true("the submission stream to be trimmed", async || {
        Ok(environment.connection().get_stream_info(StreamKind::Submissions).await?.state.messages == 1)
    })
    .await
}

#[tokio::test]
async fn a_backlog_of_submissions_above_the_storage_threshold_drains() -> Result<()> {
    assert_backlog_drains(18, 512 << 10).await
}

#[tokio::test]
async fn a_backlog_of_blobs_above_the_storage_threshold_drains() -> Result<()> {
    assert_backlog_drains(6, 1536 << 10).await
}

#[tokio::test]
async fn a_journal_above_the_storage_threshold_is_trimmed_so_that_admission_resumes() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    let orchestrator = environment.prepare_orchestrator().env("HOPWISE_INTAKE_MAINTENANCE_INTERVAL", "10ms");
    orchestrator.args(["--max-storage-mib", "1"]).start().await?;
    environment.deploy_workflow(MEASURE_WORKFLOW).await?;
    // The records compress these inputs. The journal does not, and stays below a snapshot's threshold. There
    // are enough runs to need several trims, and the regular sweep happens only once.
    for index in 0..12 {
        let run = environment.submit_run("measure", json!({"text": "x".repeat((400 << 10) + index)})).await?;
        assert_eq!(run.wait_for_output().await?, (400 << 10) + index);
    }
    Ok(())
}

#[tokio::test]
async fn submissions_wait_while_other_files_nearly_fill_the_disk() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    // The filesystem exists only in this process's mount namespace. It is 4 MiB larger than the reserve.
    let script =
        "mkdir disk && mount -t tmpfs -o size=260m tmpfs disk && cd disk && echo ready && exec sleep 600";
    let mount = environment.prepare_program("unshare").args(["-Urm", "sh", "-c", script]).spawn();
    let is_settled = |mount: &Process| !mount.is_running() || mount.read_stdout().contains("ready");
    wait_until_true("the mount", async || Ok(mount.as_ref().ok().is_none_or(is_settled))).await?;
    let Some(mount) = mount.ok().filter(Process::is_running) else {
        eprintln!("skipped: this user may not mount a tmpfs with `unshare`");
        return Ok(());
    };
    let directory = format!("/proc/{}/cwd", mount.id());
    let orchestrator =
        environment.prepare_orchestrator().args(["--store-directory", &directory]).start().await?;
    environment.deploy_workflow(MEASURE_WORKFLOW).await?;

    std::fs::write(format!("{directory}/filler"), vec![0; 5 << 20])?;
    orchestrator.wait_for_line("storage is nearly full").await?;
    let run = environment.submit_run("measure", json!({"text": "abc"})).await?;
    let doctor = environment.prepare_cli(["doctor"]).output().await?;
    assert_contains!(doctor.stdout, "problem  storage_limit", "submissions wait", "free disk space");
    assert!(environment.client().get_result(None, &run.id).await?.is_none());

    std::fs::remove_file(format!("{directory}/filler"))?;
    assert_eq!(run.wait_for_output().await?, 3);
    Ok(())
}
