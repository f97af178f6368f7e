//! `eval`: runs the same cases against each candidate, which is a workflow or the baseline.

mod baseline;
mod cases;
mod checks;
mod report;
mod runner;
mod statistics;
mod trial;

use std::{iter::repeat_n, path::Path};

use anyhow::Result;
use cases::Case;
pub use cases::read_cases;
pub use checks::OutputChecker;
use futures_util::{StreamExt, TryStreamExt, stream};
use hopwise_protocol::{views::Status, wire::Submission};
use report::Report;
pub use runner::WorkflowRunner;
use serde_json::Value;
use trial::{Candidate, Trial};

use crate::{
    deployment::store_versions,
    project::Project,
    terminal::{format::truncate_to_line, print_stderr},
    worker_startup::ensure_worker,
};

const MAX_PROGRESS_LINE_CHARACTERS: usize = 300;

pub struct Evaluation<'a> {
    pub runner: WorkflowRunner<'a>,
    pub checker: OutputChecker,
    pub cases: Vec<Case>,
    /// The only step to run, from `--step`.
    pub step: Option<String>,
    pub trials_per_case: usize,
    pub concurrency: usize,
}

pub struct BaselineOptions {
    /// Defaults to the model of the workflow's last agent step.
    pub model: Option<String>,
}

impl Evaluation<'_> {
    /// Ensures a worker for `projects` and the check workflows, and stores their versions.
    pub async fn prepare_workflows(&self, projects: &[Project], worker_config: Option<&Path>) -> Result<()> {
        let projects: Vec<_> = projects.iter().chain(self.checker.iter_projects()).collect();
        ensure_worker(self.runner.session, worker_config, &projects, &[]).await?;
        for project in projects {
            store_versions(self.runner.session, project).await?;
        }
        Ok(())
    }

    /// Runs the candidates sequentially, so that one's calls do not delay another's.
    pub async fn compare_candidates(
        &self,
        projects: &[Project],
        baseline: Option<BaselineOptions>,
    ) -> Result<Report> {
        let mut candidates = Vec::new();
        for project in projects {
            let has_duplicate_name =
                projects.iter().filter(|other| other.get_name() == project.get_name()).count() > 1;
            let name = if has_duplicate_name {
                &project.get_root_source().file
            } else {
                &project.get_root_workflow().name
            };
            candidates.push(self.evaluate_candidate(name, project).await?);
        }
        if let Some(BaselineOptions { model }) = baseline {
            let trials = &candidates[0].trials;
            let sample_output = trials
                .iter()
                .filter(|trial| trial.passed)
                .chain(trials)
                .find_map(|trial| trial.output.as_ref());
            let baseline = baseline::build_baseline(&projects[0], model, sample_output)?;
            store_versions(self.runner.session, &baseline).await?;
            candidates.push(self.evaluate_candidate("baseline", &baseline).await?);
        }
        Ok(Report::new(&self.runner.batch, self.cases.len(), self.trials_per_case, candidates))
    }

    async fn evaluate_candidate(&self, name: &str, project: &Project) -> Result<Candidate> {
        let case_indices = (0..self.cases.len()).flat_map(|index| repeat_n(index, self.trials_per_case));
        let trials = stream::iter(case_indices).map(async |case_index| {
            let trial = self.run_trial(project, &self.cases[case_index]).await?;
            let symbol = if trial.passed { '✓' } else { '✗' };
            let suffix = trial.failure_message.as_ref().map_or_default(|message| format!(": {message}"));
            let line = format!("{symbol} {name}, {} (run {}){suffix}", trial.case, trial.run);
            print_stderr(truncate_to_line(&line, MAX_PROGRESS_LINE_CHARACTERS));
            anyhow::Ok((case_index, trial))
        });
        let mut trials: Vec<_> = trials.buffer_unordered(self.concurrency).try_collect().await?;
        trials.sort_by_key(|(case_index, _)| *case_index);
        Ok(Candidate { name: name.into(), trials: trials.into_iter().map(|(_, trial)| trial).collect() })
    }

    async fn run_trial(&self, project: &Project, case: &Case) -> Result<Trial> {
        let reused_outputs =
            case.step_outputs.iter().filter(|(name, _)| self.step.as_ref().is_some_and(|step| step != *name));
        let submission = Submission {
            input_json: case.input.to_string(),
            only_step: self.step.clone().unwrap_or_default(),
            reuse_json: reused_outputs.map(|(name, output)| (name.clone(), output.to_string())).collect(),
            ..Submission::default()
        };
        let (view, result) = self.runner.run_to_completion(project, submission).await?;
        let output = result.output.as_ref().filter(|_| result.status == Status::Succeeded);
        let output: Option<Value> = output.map(|output| serde_json::from_str(output.get())).transpose()?;
        let failure_message = match &output {
            Some(output) => self.checker.find_unmet_expectation(&self.runner, case, output).await?,
            None => {
                Some(format!("{}: {}", result.status.as_str(), result.message.as_deref().unwrap_or_default()))
            }
        };
        Ok(Trial::new(&case.name, &view, &result, output, failure_message))
    }
}
