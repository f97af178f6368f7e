mod envelopes;

use anyhow::{Result, bail};
use envelopes::{EnvelopeSummary, build_envelope_table, list_envelopes};
use hopwise_client::build_transcript;
use hopwise_protocol::{
    SubjectToken,
    views::{RunQuery, RunView, Status, StepView},
    wire::Checkpoint,
};
use serde::Serialize;

use super::arguments::parse_run_id;
use crate::{
    app::App,
    exit_code::ExitCode,
    follow::{ProgressDisplay, RunObservation, RunWatcher},
    queries::{require_run, warn_about_unserved_queues},
    recovery,
    session::Session,
    terminal::{
        format::{format_json, suggest_alternatives},
        hint::{print_hint, quote_shell_word},
        transcript::{format_section, format_transcript},
        tree,
    },
};

/// Per step. `--all`, `--messages` and `--json` remove the limit.
const MAX_DISPLAYED_CHILDREN: usize = 12;

/// Show a run's steps, time and cost, or one step's full transcript
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hopwise show order-42
  hopwise show order-42 --follow
  hopwise show order-42 --step research[3]
  hopwise show order-42 --messages")]
pub struct ShowArgs {
    #[arg(value_parser = parse_run_id)]
    run: SubjectToken,
    /// Show this step's prompts, replies, tool calls and output. Identify a child step by its path
    #[arg(long, value_name = "STEP")]
    step: Option<String>,
    /// List every envelope between the orchestrator and the workers
    #[arg(long)]
    messages: bool,
    /// Show progress until the run ends
    #[arg(long, short)]
    follow: bool,
    /// Show every child of each step [default: 12, failed and unfinished ones first]
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct ShowOutput<'a> {
    id: &'a SubjectToken,
    #[serde(flatten)]
    view: &'a RunView,
    #[serde(skip_serializing_if = "Option::is_none")]
    envelopes: Option<Vec<EnvelopeSummary<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transcripts: Option<Vec<TaskCheckpoints<'a>>>,
}

#[derive(Serialize)]
struct TaskCheckpoints<'a> {
    path: &'a str,
    checkpoints: Vec<Checkpoint>,
}

impl ShowArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let session = app.open_existing_session().await?;
        if self.follow {
            self.display_progress(session).await?;
        }
        let query = RunQuery {
            path: self.step.clone(),
            include_values: app.prints_json || self.step.is_some(),
            max_children: (!(self.all || self.messages || app.prints_json)).then_some(MAX_DISPLAYED_CHILDREN),
            ..RunQuery::full(self.run.clone())
        };
        let view = self.fetch_view(session, query).await?;
        let transcripts = match self.step {
            Some(_) => Some(read_task_checkpoints(session, &view).await?),
            None => None,
        };
        let envelopes = self.messages.then(|| list_envelopes(&view, self.step.is_none()));
        let output = ShowOutput { id: &self.run, view: &view, envelopes, transcripts };
        app.print_output(&output, || {
            let mut text = output.transcripts.as_ref().map_or_else(
                || tree::format_run(&view),
                |transcripts| format_step_details(&view, transcripts),
            );
            text.extend(
                output
                    .envelopes
                    .iter()
                    .map(|envelopes| format!("\n{}", build_envelope_table(&view, envelopes))),
            );
            text
        })?;
        if !app.prints_json {
            warn_about_unserved_queues(session, &view).await;
            self.print_hints(session, &view)?;
        }
        Ok(ExitCode::Success)
    }

    async fn display_progress(&self, session: &Session) -> Result<()> {
        let query = RunQuery::outline(self.run.clone(), MAX_DISPLAYED_CHILDREN);
        require_run(session, query.clone()).await?;
        let (mut watcher, mut progress) = (RunWatcher::new(session, query).await?, ProgressDisplay::new());
        while session.can_runs_progress()? {
            match watcher.poll_run().await? {
                RunObservation::Unfinished(view) => progress.update(&view),
                RunObservation::Unavailable => {}
                RunObservation::Ended(..) => break,
            }
        }
        progress.clear();
        Ok(())
    }

    /// If `--step` matches no step, the error suggests alternatives.
    async fn fetch_view(&self, session: &Session, query: RunQuery) -> Result<RunView> {
        let view = require_run(session, query).await;
        let Some(path) =
            self.step.as_ref().filter(|_| !view.as_ref().is_ok_and(|view| !view.steps.is_empty()))
        else {
            return view;
        };
        let outline =
            require_run(session, RunQuery::outline(self.run.clone(), MAX_DISPLAYED_CHILDREN)).await?;
        let paths = outline.steps.iter().flat_map(StepView::iter_subtree).map(|step| &*step.path);
        bail!("run {} has no step `{path}`; {}", self.run, suggest_alternatives(path, paths))
    }

    fn print_hints(&self, session: &Session, view: &RunView) -> Result<()> {
        let run = &self.run;
        if view.summary.status == Status::Running && !session.can_runs_progress()? {
            print_hint(format!(
                "\nNo worker runs in this directory: `hopwise resume {run}` continues the run."
            ));
        }
        let tasks = view.steps.iter().flat_map(StepView::iter_subtree).filter(|step| step.task.is_some());
        match (&self.step, tasks.min_by_key(|step| step.error.is_none())) {
            (None, Some(step)) => {
                let path = quote_shell_word(&step.path);
                print_hint(format!("\nFor a step's transcript: hopwise show {run} --step {path}"));
            }
            (Some(path), _) if view.summary.status != Status::Running => {
                let top_level_step = path.split(['[', '/']).next().unwrap_or(path);
                let command = recovery::format_rerun_command(session, view, top_level_step, None);
                print_hint(format!("\nTo run it again after an edit, reusing what came before: {command}"));
            }
            _ => {}
        }
        Ok(())
    }
}

async fn read_task_checkpoints<'a>(session: &Session, view: &'a RunView) -> Result<Vec<TaskCheckpoints<'a>>> {
    let mut transcripts = Vec::new();
    for step in view.steps.iter().flat_map(StepView::iter_subtree) {
        if let Some(task) = step.task.as_ref().filter(|task| task.has_checkpoints) {
            let checkpoints = session.client.read_checkpoints(&task.queue, &task.id).await?;
            transcripts.push(TaskCheckpoints { path: &step.path, checkpoints });
        }
    }
    Ok(transcripts)
}

fn format_step_details(view: &RunView, transcripts: &[TaskCheckpoints]) -> String {
    let mut text = tree::build_step_table(&view.steps).to_string();
    let mut transcripts = transcripts.iter().peekable();
    for step in view.steps.iter().flat_map(StepView::iter_subtree) {
        if let Some(task) = &step.task {
            text += &format!("\n== {}: {} on queue {} ==\n", step.path, task.name, task.queue);
            let transcript = transcripts.next_if(|transcript| transcript.path == step.path);
            match transcript
                .map(|transcript| format_transcript(&build_transcript(&transcript.checkpoints)))
                .filter(|transcript| !transcript.is_empty())
            {
                Some(transcript) => text += &transcript,
                None => text.extend(
                    task.input.iter().map(|input| format_section("Input", &format_json(input.get()))),
                ),
            }
            for (dispatch, error) in
                task.dispatches.iter().filter_map(|dispatch| Some((dispatch, dispatch.error.as_ref()?)))
            {
                text += &format_section(&format!("Attempt {} failed", dispatch.attempt), error);
            }
        }
    }
    for step in &view.steps {
        text.extend(
            step.output.iter().map(|output| {
                format_section(&format!("Output of {}", step.path), &format_json(output.get()))
            }),
        );
        text.extend(step.error.iter().map(|error| format_section(&format!("Error of {}", step.path), error)));
    }
    text
}
