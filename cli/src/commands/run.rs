use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use hopwise_protocol::{SubjectToken, input::InputDigest, wire::Submission};
use hopwise_worker::{Recording, WorkerConfig};

use super::arguments::read_json_argument;
use crate::{
    app::App,
    deployment::{deploy_project, store_versions_for_run},
    exit_code::ExitCode,
    project::Project,
    run_id::generate_run_id,
    run_startup::{check_existing_run, print_existing_run, submit_and_follow_run},
    stack::WorkerFingerprint,
    terminal::print_stderr,
    worker_startup::{ensure_worker, find_worker_config},
};

/// Run a workflow file once with live progress, and print its output
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  hopwise run workflow.yaml --input '{"topic":"tides"}'
  hopwise run workflow.yaml --input @order.json --id order-42 --json
  hopwise run workflow.yaml --recording recording.json"#)]
pub struct RunArgs {
    /// The workflow file
    file: PathBuf,
    /// The run's input: JSON, @FILE, or @- for stdin [default: {}, or the recording's]
    #[arg(long, value_name = "JSON|@FILE")]
    input: Option<String>,
    /// The worker configuration [default: worker.yaml beside FILE; with a server, no worker is started]
    #[arg(long, value_name = "FILE")]
    worker: Option<PathBuf>,
    /// The run's id. An existing run with this id is continued or printed, unless the workflow or --input
    /// differs
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Read every model reply and tool result from this recording, on a temporary stack
    #[arg(long, value_name = "FILE", conflicts_with = "worker")]
    recording: Option<PathBuf>,
}

impl RunArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let project = Project::from_file(&self.file)?;
        project.print_warnings();
        let input = self.input.map(|input| read_json_argument("--input", &input)).transpose()?;
        let input_digest = input.as_deref().map(InputDigest::compute);
        if let Some(file) = &self.recording {
            let recording = Recording::from_file(file)?;
            let serialize_values = |values: &BTreeMap<String, serde_json::Value>| {
                values.iter().map(|(step, value)| (step.clone(), value.to_string())).collect()
            };
            let submission = Submission {
                input_json: input.unwrap_or_else(|| recording.input.to_string()),
                time: Some(recording.time),
                reuse_json: serialize_values(&recording.reused_outputs),
                reuse_notes_json: serialize_values(&recording.reused_notes),
                ..Submission::default()
            };
            let id = self.id.unwrap_or_else(|| recording.run.to_string());
            print_stderr(format!("Replaying {}: no model or tool is called.", file.display()));
            let session = app.open_temporary_session().await?;
            session
                .start_worker(WorkerConfig::from_recording(recording), WorkerFingerprint::compute(None)?, &[])
                .await?;
            deploy_project(session, &project).await?;
            return submit_and_follow_run(app, session, &project, &id, submission, input_digest).await;
        }

        let search_paths = if app.has_server() { &[] } else { std::slice::from_ref(&self.file) };
        let worker_config = find_worker_config(self.worker.as_deref(), search_paths)?;
        let session = app.open_session().await?;
        if let Some(id) = &self.id {
            check_existing_run(session, id, &project, input_digest).await?.inspect(print_existing_run);
        }
        let id = self.id.unwrap_or_else(generate_run_id);
        ensure_worker(session, worker_config.as_deref(), &[&project], &[SubjectToken::from_message_id(&id)])
            .await?;
        store_versions_for_run(session, &project).await?;
        let submission =
            Submission { input_json: input.unwrap_or_else(|| "{}".into()), ..Submission::default() };
        submit_and_follow_run(app, session, &project, &id, submission, input_digest).await
    }
}
