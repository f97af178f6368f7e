//! A compiled workflow with its child workflows.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use hopwise_protocol::{SubjectToken, views::WorkflowView, wire::Submission};
use hopwise_workflow::{Diagnostics, Source, Workflow};
use serde_json::Value;

use crate::terminal::print_stderr;

pub const WORKER_CONFIG_FILE: &str = "worker.yaml";

pub struct Project {
    /// The absolute path of the root workflow, if it was read from a file.
    pub file: Option<PathBuf>,
    /// Children first, and the root workflow last.
    pub workflows: Vec<(Source, Workflow)>,
}

impl Project {
    pub fn from_file(file: &Path) -> Result<Self, Diagnostics> {
        let project = Self::from_sources(hopwise_workflow::read_with_children(file)?)?;
        Ok(Self { file: std::path::absolute(file).ok(), ..project })
    }

    pub fn from_sources(sources: impl IntoIterator<Item = Source>) -> Result<Self, Diagnostics> {
        let compile = |source: Source| Workflow::compile(&source).map(|workflow| (source, workflow));
        Ok(Self { file: None, workflows: sources.into_iter().map(compile).collect::<Result<_, _>>()? })
    }

    /// Compiles a generated workflow. Diagnostics show `label` as its file name.
    pub fn from_json(label: &str, workflow: &Value) -> Result<Self, Diagnostics> {
        // JSON is a subset of YAML.
        Self::from_sources([Source { file: label.into(), ..Source::from_yaml(&format!("{workflow:#}")) }])
    }

    /// Skips the checks for new files, which may have become stricter since the deployment.
    pub fn from_deployed(deployed: &WorkflowView) -> Result<Self> {
        let source = serde_json::from_str(deployed.source.get())?;
        let workflow = Workflow::load(&source)?;
        Ok(Self { file: None, workflows: vec![(source, workflow)] })
    }

    pub fn get_root_source(&self) -> &Source {
        &self.workflows.last().expect("`workflows` is not empty").0
    }

    pub fn get_root_workflow(&self) -> &Workflow {
        &self.workflows.last().expect("`workflows` is not empty").1
    }

    pub fn iter_workflows(&self) -> impl Iterator<Item = &Workflow> {
        self.workflows.iter().map(|(_, workflow)| workflow)
    }

    pub fn get_name(&self) -> SubjectToken {
        self.get_root_workflow().name.parse().expect("a compiled workflow's name is a subject token")
    }

    /// Makes `submission` use the project's versions instead of the live ones.
    pub fn pin_versions(&self, submission: Submission) -> Submission {
        let root = self.get_root_workflow();
        let children = self.iter_workflows().filter(|workflow| workflow.name != root.name);
        Submission {
            version: root.version.clone(),
            child_versions: children.map(|child| (child.name.clone(), child.version.clone())).collect(),
            ..submission
        }
    }

    pub fn print_warnings(&self) {
        for workflow in self.iter_workflows().filter(|workflow| !workflow.warnings.is_empty()) {
            print_stderr(&workflow.warnings);
        }
    }

    /// Checks that `worker` has every model and tool that the workflows use.
    pub fn check_capabilities(&self, worker: &hopwise_worker::WorkerCapabilities) -> Result<(), Diagnostics> {
        let priced =
            worker.models.iter().filter(|model| !worker.unpriced_models.contains(model)).cloned().collect();
        let capabilities = hopwise_workflow::WorkerCapabilities {
            models: worker.models.clone(),
            priced_models: priced,
            tools: worker.tools.clone(),
        };
        self.iter_workflows().try_for_each(|workflow| workflow.check_capabilities(&capabilities))
    }

    /// Like `check_capabilities`, with setup instructions in the error if `worker` has no model.
    pub fn require_capabilities(&self, worker: &hopwise_worker::WorkerCapabilities) -> Result<()> {
        if let Some(workflow) = self.iter_workflows().find(|workflow| !workflow.list_models().is_empty())
            && worker.models.is_empty()
        {
            bail!(
                "the workflow `{}` needs a model, and none is set.\n\
                 Set HOPWISE_MODEL to openai/NAME, anthropic/NAME, gemini/NAME or ollama/NAME, with that \
                 provider's key in its usual variable, or list `models` in {WORKER_CONFIG_FILE}.",
                workflow.name
            );
        }
        Ok(self.check_capabilities(worker)?)
    }
}
