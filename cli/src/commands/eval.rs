use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::{Result, bail};

use crate::{
    app::App,
    eval::{BaselineOptions, Evaluation, OutputChecker, WorkflowRunner, read_cases},
    exit_code::ExitCode,
    project::Project,
    terminal::{format::format_count, print_stderr},
    worker_startup::find_worker_config,
};

/// Run cases against workflows, and compare success, cost and time
#[derive(clap::Args)]
#[command(
    after_help = r#"A case is one line: {"input": {"text": "..."}, "expect": ["output.total == 42", {"judge": "It is polite"}]}

Examples:
  hopwise eval cases.jsonl workflow.yaml --baseline
  hopwise eval cases.jsonl old.yaml new.yaml --repeats 5
  hopwise eval cases.jsonl workflow.yaml --step triage --min-success 0.9"#
)]
pub struct EvalArgs {
    /// A JSON Lines file of cases
    cases: PathBuf,
    /// Workflow files; the others are compared with the first
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also evaluate a single agent with the first workflow's task, tools and budget
    #[arg(long, conflicts_with = "step")]
    baseline: bool,
    /// The baseline's model [default: that of the workflow's last agent step]
    #[arg(long, value_name = "NAME", requires = "baseline")]
    baseline_model: Option<String>,
    /// Run only this step; each case provides the outputs that it needs under `steps`
    #[arg(long)]
    step: Option<String>,
    /// The number of runs for each case
    #[arg(long, value_name = "N", default_value = "1")]
    repeats: NonZeroUsize,
    /// The maximum number of concurrent runs
    #[arg(long, value_name = "N", default_value = "4")]
    concurrency: NonZeroUsize,
    /// Exit with 1 if a workflow's success rate is below this fraction, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    min_success: f64,
    /// The worker configuration [default: worker.yaml beside the files; with a server, no worker is started]
    #[arg(long, value_name = "FILE")]
    worker: Option<PathBuf>,
}

impl EvalArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        if !(0.0..=1.0).contains(&self.min_success) {
            bail!("--min-success must be a fraction from 0 to 1, such as 0.9");
        }
        let cases = read_cases(&self.cases)?;
        let projects =
            self.files.iter().map(|file| Project::from_file(file)).collect::<Result<Vec<_>, _>>()?;
        for workflow in projects.iter().map(Project::get_root_workflow) {
            cases.iter().try_for_each(|case| case.validate_against(workflow, self.step.as_deref()))?;
        }
        let search_paths = if app.has_server() { &[] } else { &self.files[..] };
        let worker_config = find_worker_config(self.worker.as_deref(), search_paths)?;
        let evaluation = Evaluation {
            runner: WorkflowRunner::new(app.open_session().await?),
            checker: OutputChecker::new(&cases)?,
            cases,
            step: self.step,
            trials_per_case: self.repeats.get(),
            concurrency: self.concurrency.get(),
        };
        evaluation.prepare_workflows(&projects, worker_config.as_deref()).await?;

        let baseline = self.baseline.then_some(BaselineOptions { model: self.baseline_model });
        let comparison = evaluation.compare_candidates(&projects, baseline);
        let result = app.take_shutdown_token().run_until_cancelled(comparison).await;
        let Some(Ok(report)) = result else {
            // The results of the unfinished runs would never be read.
            let cancelled_count = evaluation.runner.cancel_unfinished_runs().await;
            result.transpose()?;
            print_stderr(format!("Interrupted; cancelled {}.", format_count(cancelled_count?, "run")));
            return Ok(ExitCode::Failure);
        };
        app.print_output(&report, || report.to_string())?;
        if let count @ 1.. = evaluation.checker.judge_failure_count.get() {
            print_stderr(format!(
                "A judge gave no verdict on {}, so the rates may be too low. Fix the cause above, and repeat the command.",
                format_count(count, "output")
            ));
            return Ok(ExitCode::Failure);
        }
        let scores = &report.candidates[..projects.len()];
        Ok(ExitCode::from_success(scores.iter().all(|score| score.success_rate >= self.min_success)))
    }
}
