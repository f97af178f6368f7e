//! Starting a run of a project, for `run` and `rerun`.

use anyhow::Result;
use hopwise_protocol::{
    SubjectToken,
    input::InputDigest,
    views::{Admission, AdmissionQuery, RunQuery, RunSummary},
    wire::Submission,
};

use crate::{
    admission::check_admission, app::App, deployment::save_run_origin, exit_code::ExitCode,
    follow::follow_run, project::Project, session::Session, terminal::print_stderr,
};

/// Returns the existing run with `id`. Fails on an id conflict, so call it before starting a worker or
/// storing a version. `input_digest` is `None` if the user passed no input.
pub async fn check_existing_run(
    session: &Session,
    id: &str,
    project: &Project,
    input_digest: Option<InputDigest>,
) -> Result<Option<RunSummary>> {
    let run = SubjectToken::from_message_id(id);
    let existing = session.acquire_leader().await?.get_run(RunQuery::outline(run.clone(), 0)).await?;
    if existing.is_some() {
        check_admission(session, &AdmissionQuery { run, workflow: project.get_name(), input_digest }).await?;
    }
    Ok(existing.map(|view| view.summary))
}

pub fn print_existing_run(run: &RunSummary) {
    print_stderr(format!("Run {} exists, and keeps the input and version that it started with.", run.id));
}

/// Submits a run that is pinned to the project's versions, follows it and prints its outcome.
pub async fn submit_and_follow_run(
    app: &App,
    session: &Session,
    project: &Project,
    id: &str,
    submission: Submission,
    input_digest: Option<InputDigest>,
) -> Result<ExitCode> {
    let (run, workflow) = (SubjectToken::from_message_id(id), project.get_root_workflow());
    save_run_origin(session, &run, project)?;
    session.client.submit_run(&project.get_name(), id, project.pin_versions(submission)).await?;
    // Another submission may have used the id since `check_existing_run`.
    let query = AdmissionQuery { run: run.clone(), workflow: project.get_name(), input_digest };
    if check_admission(session, &query).await? != Admission::Rejected {
        print_stderr(format!("Run {run} of {} (version {})", workflow.name, workflow.version));
    }
    follow_run(app, session, &run).await?.print_report(app, session, project.file.as_deref()).await
}
