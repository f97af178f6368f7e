mod plan;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use hopwise_protocol::{
    SubjectToken,
    input::InputDigest,
    views::{RawJson, RunQuery, RunView, Status, StepView},
    wire::Submission,
};
use hopwise_workflow::Workflow;

use super::arguments::{WorkerOption, parse_run_id};
use crate::{
    admission::IdConflict,
    app::App,
    deployment::store_versions_for_run,
    exit_code::ExitCode,
    project::Project,
    queries::require_run,
    run_id::generate_run_id,
    run_startup::{check_existing_run, print_existing_run, submit_and_follow_run},
    session::Session,
    terminal::{
        format::{format_list, suggest_alternatives},
        hint::print_hint,
        is_interactive, print_stderr, prompt_for_line,
    },
    worker_startup::ensure_worker,
};

/// Start a new run on the latest version, reusing an earlier run's results before a step
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hopwise rerun order-42 --from report\n  hopwise rerun order-42 --from report --file workflow.yaml --yes"
)]
pub struct RerunArgs {
    #[arg(value_parser = parse_run_id)]
    run: SubjectToken,
    /// The first step to run again. Steps that depend on it or have no output also run again
    #[arg(long, value_name = "STEP")]
    from: String,
    /// Run this workflow file [default: on the local stack, the run's own; on a server, the deployed version]
    #[arg(long)]
    file: Option<PathBuf>,
    /// The new run's id
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Do not prompt before repeating steps that called a tool not known to be idempotent
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    worker: WorkerOption,
}

impl RerunArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let (session, previous_id) = (app.open_existing_session().await?, &self.run);
        let previous_run =
            require_run(session, RunQuery { max_children: Some(0), ..RunQuery::full(previous_id.clone()) })
                .await?;
        if previous_run.summary.status == Status::Running {
            bail!(
                "run {previous_id} has not ended; wait for it with `hopwise resume {previous_id}`, \
                 or cancel it with `hopwise cancel {previous_id}`"
            );
        }
        if previous_run.summary.status == Status::Rejected {
            bail!(
                "run {previous_id} was rejected, so it has no input or step to reuse; see `hopwise result {previous_id}`"
            );
        }
        let name = &previous_run.summary.workflow;
        let origin = session
            .stack
            .as_ref()
            .map(|stack| stack.origins.find_origin(previous_id, name))
            .transpose()?
            .flatten();
        let original_file = origin.as_ref().and_then(|origin| origin.workflow_file.clone());
        if let Some(file) = original_file.as_ref().filter(|file| self.file.is_none() && !file.exists()) {
            bail!(
                "run {previous_id} was started from {}, which is gone; name its file with --file FILE",
                file.display()
            );
        }
        let file = self.file.or(original_file);
        let project = match &file {
            Some(file) => Project::from_file(file)?,
            None => fetch_live_version(session, &previous_run).await?,
        };
        project.print_warnings();
        let workflow = project.get_root_workflow();
        if project.get_name() != *name {
            bail!(
                "the file defines `{}`, but the run belongs to `{name}`; name its file with --file",
                workflow.name
            );
        }
        let iter_step_names =
            || workflow.steps[..workflow.top_level_step_count].iter().map(|step| &*step.name);
        let from_index = workflow.find_step_index(&self.from).with_context(|| {
            format!(
                "`{name}` has no step `{}`; {}",
                self.from,
                suggest_alternatives(&self.from, iter_step_names())
            )
        })?;

        let input_json: String = previous_run.input.as_ref().map_or("{}", |input| input.get()).into();
        let input_digest = Some(InputDigest::compute(&input_json));
        if let Some(id) = &self.id
            && let Some(existing) = check_existing_run(session, id, &project, input_digest).await?
        {
            if existing.started_at <= previous_run.summary.started_at {
                let message =
                    format!("the run `{}` is not a rerun of {previous_id}; choose another --id", existing.id);
                return Err(IdConflict { message }.into());
            }
            print_existing_run(&existing);
        }
        let reused = plan::find_reusable_steps(&previous_run, workflow, from_index);
        if !self.yes && !confirm_repeated_calls(&previous_run, workflow, from_index).await? {
            print_stderr("Nothing was run.");
            return Ok(ExitCode::Failure);
        }

        let id = self.id.unwrap_or_else(generate_run_id);
        let original_config =
            origin.and_then(|origin| origin.fingerprint.config_file).filter(|_| session.is_on_demand());
        ensure_worker(
            session,
            self.worker.config_file.as_deref().or(original_config.as_deref()),
            &[&project],
            &[],
        )
        .await?;
        if file.is_some() {
            store_versions_for_run(session, &project).await?;
        }
        if !reused.is_empty() {
            print_stderr(format!(
                "Reusing from run {previous_id}: {}",
                format_list(iter_step_names().filter(|name| reused.contains_key(*name)))
            ));
        }
        if previous_run.summary.status == Status::Waiting {
            print_hint(format!(
                "Run {previous_id} still waits for a person; `hopwise cancel {previous_id}` cancels it."
            ));
        }
        let collect_json = |get_field: fn(&StepView) -> &Option<RawJson>| {
            let values = reused.iter().filter_map(|(name, step)| Some((name, get_field(step).as_ref()?)));
            values.map(|(name, json)| (name.clone(), json.get().to_owned())).collect()
        };
        let submission = Submission {
            input_json,
            reuse_json: collect_json(|step| &step.output),
            reuse_notes_json: collect_json(|step| &step.reuse_notes),
            from_step: self.from,
            ..Submission::default()
        };
        submit_and_follow_run(app, session, &project, &id, submission, input_digest).await
    }
}

async fn fetch_live_version(session: &Session, previous_run: &RunView) -> Result<Project> {
    let (run, name) = (&previous_run.summary.id, &previous_run.summary.workflow);
    let deployed = session.acquire_leader().await?.list_workflows().await?;
    let live = deployed.iter().find(|workflow| workflow.id == *name).with_context(|| {
        format!("run {run} came from a file, and `{name}` has no deployed version; add --file FILE")
    })?;
    if live.version != previous_run.version {
        print_stderr(format!(
            "Run {run} had version {}; using the deployed version {}.",
            previous_run.version, live.version
        ));
    }
    Project::from_deployed(live)
}

/// Prompts only if a rerun from the step at `from_index` may repeat a non-idempotent call.
async fn confirm_repeated_calls(
    previous_run: &RunView,
    workflow: &Workflow,
    from_index: usize,
) -> Result<bool> {
    let steps = format_list(plan::list_repeated_steps(previous_run, workflow, from_index));
    if steps.is_empty() {
        return Ok(true);
    }
    let warning =
        format!("would repeat steps that may have called a tool not known to be idempotent: {steps}");
    if !is_interactive() {
        let safe_index = (from_index + 1..workflow.top_level_step_count)
            .find(|&index| plan::list_repeated_steps(previous_run, workflow, index).is_empty());
        let alternative =
            safe_index.map_or_default(|index| format!(", or use --from {}", workflow.steps[index].name));
        bail!("this {warning}.\nAdd --yes to repeat them{alternative}.");
    }
    let reply = prompt_for_line(&format!("This {warning}. Continue? [yes/no]")).await;
    Ok(matches!(reply.unwrap_or_default().to_lowercase().as_str(), "y" | "yes"))
}
