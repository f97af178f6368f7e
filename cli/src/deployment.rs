//! Storing workflow versions, and deciding which of them become live.

use anyhow::{Result, bail};
use hopwise_protocol::SubjectToken;

use crate::{
    project::Project,
    session::Session,
    stack::{LocalStack, Origin},
};

#[derive(Clone, Copy)]
enum UploadMode {
    Deploy,
    StoreOnly,
}

/// Makes the project's versions live, so that submissions and schedules use them.
pub async fn deploy_project(session: &Session, project: &Project) -> Result<()> {
    upload_sources(session, project, UploadMode::Deploy).await?;
    if let Some((stack, origin)) = build_origin(session, project)? {
        stack.origins.save_workflow_origin(&project.get_root_workflow().name, &origin)?;
    }
    Ok(())
}

/// Stores the project's versions for submissions that pin them. The live versions do not change.
pub async fn store_versions(session: &Session, project: &Project) -> Result<()> {
    require_children(session, project).await?;
    upload_sources(session, project, UploadMode::StoreOnly).await
}

/// For `run` and `rerun`. The versions become live only on a local stack without `dev`, which has no other
/// users.
pub async fn store_versions_for_run(session: &Session, project: &Project) -> Result<()> {
    // `dev` may have started since this command joined the stack.
    match session.get_on_demand_stack() {
        Some(stack) if !stack.is_dev_running()? => {
            require_children(session, project).await?;
            deploy_project(session, project).await
        }
        _ => store_versions(session, project).await,
    }
}

/// Lets `resume` and `rerun` find the files of a run on the local stack.
pub fn save_run_origin(session: &Session, run: &SubjectToken, project: &Project) -> Result<()> {
    build_origin(session, project)?
        .map_or(Ok(()), |(stack, origin)| stack.origins.save_run_origin(run, &origin))
}

fn build_origin<'a>(session: &'a Session, project: &Project) -> Result<Option<(&'a LocalStack, Origin)>> {
    let Some(stack) = &session.stack else { return Ok(None) };
    let fingerprint = stack.worker_registry.read_fingerprint()?;
    Ok(fingerprint.map(|fingerprint| (stack, Origin { workflow_file: project.file.clone(), fingerprint })))
}

/// A child workflow whose file is not in its parent's directory must have a live version.
async fn require_children(session: &Session, project: &Project) -> Result<()> {
    let mut missing: Vec<_> =
        project.iter_workflows().flat_map(|workflow| workflow.list_child_workflows()).collect();
    missing.retain(|child| project.iter_workflows().all(|workflow| workflow.name != *child));
    if missing.is_empty() {
        return Ok(());
    }
    let deployed = session.acquire_leader().await?.list_workflows().await?;
    missing.retain(|child| deployed.iter().all(|workflow| &*workflow.id != *child));
    let Some(child) = missing.first() else { return Ok(()) };
    let alternative = if session.is_on_demand() { "" } else { ", or run `hopwise deploy FILE`" };
    bail!(
        "the child workflow `{child}` is not deployed; put {child}.yaml beside {}{alternative}",
        project.get_root_source().file
    )
}

async fn upload_sources(session: &Session, project: &Project, mode: UploadMode) -> Result<()> {
    for (source, workflow) in &project.workflows {
        let leader = session.acquire_leader().await?;
        let (verdict, action) = match mode {
            UploadMode::Deploy => (leader.deploy_workflow(source).await?, "deployed"),
            UploadMode::StoreOnly => (leader.store_workflow_version(source).await?, "stored"),
        };
        if !verdict.rejection_reasons.is_empty() {
            bail!(
                "{} was not {action}: {}\n\
                 If `hopwise check` accepts the file, upgrade the orchestrators to this program's version.",
                source.file,
                verdict.rejection_reasons.join("\n")
            );
        }
        session.serve_queues(workflow.list_queues().into_iter().filter_map(|queue| queue.parse().ok()));
    }
    Ok(())
}
