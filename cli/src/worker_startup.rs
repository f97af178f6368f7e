//! Deciding whether a command starts a worker, and with which worker configuration.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hopwise_protocol::SubjectToken;
use hopwise_worker::{WorkerCapabilities, WorkerConfig};

use crate::{
    project::{Project, WORKER_CONFIG_FILE},
    session::Session,
    stack::{Origin, WorkerFingerprint},
};

pub struct ExistingRun {
    pub id: SubjectToken,
    pub workflow: SubjectToken,
}

/// Returns `explicit_file`, or else the worker configuration in the directory of `workflow_files`.
pub fn find_worker_config(
    explicit_file: Option<&Path>,
    workflow_files: &[PathBuf],
) -> Result<Option<PathBuf>> {
    if let Some(file) = explicit_file {
        return Ok(Some(file.into()));
    }
    let mut candidates = workflow_files
        .iter()
        .map(|file| file.with_file_name(WORKER_CONFIG_FILE))
        .filter(|file| file.exists());
    let Some(first) = candidates.next() else { return Ok(None) };
    if let Some(other) = candidates.find(|file| file.canonicalize().ok() != first.canonicalize().ok()) {
        bail!(
            "both {} and {} could be the worker configuration; choose one with --worker",
            first.display(),
            other.display()
        );
    }
    Ok(Some(first))
}

/// Starts a worker for `projects` unless `hopwise dev` serves them. On a server it starts one only if
/// `config_file` is set. See [`Session::start_worker`] for `target_runs`.
pub async fn ensure_worker(
    session: &Session,
    config_file: Option<&Path>,
    projects: &[&Project],
    target_runs: &[SubjectToken],
) -> Result<()> {
    match &session.stack {
        None if config_file.is_none() => Ok(()),
        Some(stack) if stack.uses_external_dev => {
            let requested = WorkerFingerprint::compute(config_file)?;
            let running = stack.worker_registry.read_fingerprint()?;
            running.map_or(Ok(()), |running| require_compatible_dev_worker(&running, &requested))
        }
        _ => {
            let config = WorkerConfig::load(config_file)?;
            projects.iter().try_for_each(|project| project.require_capabilities(config.capabilities()))?;
            session.start_worker(config, WorkerFingerprint::compute(config_file)?, target_runs).await
        }
    }
}

fn require_compatible_dev_worker(running: &WorkerFingerprint, requested: &WorkerFingerprint) -> Result<()> {
    if requested.config_file.is_some() && requested.config_file != running.config_file {
        bail!(
            "the `hopwise dev` in this directory has {running}, but this command has {requested}.\n\
             Stop it, or start it with that file as --worker."
        );
    }
    if requested.model.is_some() && requested.model != running.model {
        bail!(
            "the `hopwise dev` in this directory runs the tasks, and it has another HOPWISE_MODEL.\n\
             Stop it, or unset the variable here to use its models."
        );
    }
    Ok(())
}

/// Like [`ensure_worker`]. On an on-demand stack, `config_file` defaults to the one that `runs` were started
/// with.
pub async fn ensure_worker_for_runs(
    session: &Session,
    runs: &[ExistingRun],
    config_file: Option<&Path>,
) -> Result<()> {
    let ids: Vec<_> = runs.iter().map(|run| run.id.clone()).collect();
    let Some(stack) = session.get_on_demand_stack() else {
        return ensure_worker(session, config_file, &[], &ids).await;
    };
    let origins = runs
        .iter()
        .map(|run| stack.origins.find_origin(&run.id, &run.workflow))
        .collect::<Result<Vec<_>>>()?;
    if config_file.is_none() {
        return ensure_worker(session, get_original_config_file(&origins)?, &[], &ids).await;
    }
    ensure_worker(session, config_file, &[], &ids).await?;
    let fingerprint = WorkerFingerprint::compute(config_file)?;
    ids.iter().zip(origins).try_for_each(|(run, origin)| {
        let workflow_file = origin.and_then(|origin| origin.workflow_file);
        stack.origins.save_run_origin(run, &Origin { workflow_file, fingerprint: fingerprint.clone() })
    })
}

/// Fails if `origins` name different files, or if they depend on a `HOPWISE_MODEL` that is unset.
fn get_original_config_file(origins: &[Option<Origin>]) -> Result<Option<&Path>> {
    let mut fingerprints = origins.iter().flatten().map(|origin| &origin.fingerprint);
    let Some(first) = fingerprints.next() else { return Ok(None) };
    if let Some(other) = fingerprints.find(|other| other.config_file != first.config_file) {
        bail!(
            "some of these runs were started with {first} and some with {other}; \
             select one run at a time with --run"
        );
    }
    let config_file = first.config_file.as_deref();
    if let Some(model) = &first.model
        && WorkerFingerprint::compute(config_file)?.model.is_none()
        && WorkerCapabilities::load(config_file)?.models.is_empty()
    {
        bail!("the run was started with HOPWISE_MODEL={model}, which is not set now; set it and try again");
    }
    Ok(config_file)
}
