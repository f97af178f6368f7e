use std::path::{Path, PathBuf};

use anyhow::Result;
use hopwise_worker::WorkerCapabilities;
use hopwise_workflow::{Diagnostic, Diagnostics, Severity};
use serde::Serialize;
use tokio::{runtime::Handle, task::block_in_place};

use crate::{
    app::App,
    exit_code::ExitCode,
    project::Project,
    terminal::{format::format_list, print_json, print_stderr, print_stdout},
};

/// Validate workflow files; it calls no model and needs no server
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hopwise check workflow.yaml\n  hopwise check a.yaml b.yaml --worker worker.yaml"
)]
pub struct CheckArgs {
    /// Workflow files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also check this worker configuration, and that it has every model and tool that the workflows name.
    /// It starts the MCP servers whose tools an `approve` or `idempotent` pattern names
    #[arg(long, value_name = "FILE")]
    worker: Option<PathBuf>,
}

#[derive(Serialize)]
struct FileReport {
    id: String,
    #[serde(rename = "valid")]
    is_valid: bool,
    workflow: Option<String>,
    version: Option<String>,
    diagnostics: Vec<Diagnostic>,
}

impl CheckArgs {
    pub fn execute(self, app: &App) -> Result<ExitCode> {
        let projects: Vec<_> = self.files.iter().map(|file| Project::from_file(file)).collect();
        let capabilities =
            self.worker.as_deref().map(|file| discover_capabilities(file, &projects)).transpose()?;
        if let Some(capabilities) =
            capabilities.as_ref().filter(|capabilities| !capabilities.unset_variables.is_empty())
        {
            print_stderr(format!(
                "warning: the worker will need these variables, which are not set: {}",
                format_list(&capabilities.unset_variables)
            ));
        }
        let reports: Vec<_> = self
            .files
            .iter()
            .zip(projects)
            .map(|(file, project)| check_file(file, project, capabilities.as_ref()))
            .collect();
        if app.prints_json {
            print_json(&reports)?;
        }
        for report in reports.iter().filter(|_| !app.prints_json) {
            report.diagnostics.iter().for_each(print_stderr);
            if let (true, Some(workflow), Some(version)) =
                (report.is_valid, &report.workflow, &report.version)
            {
                print_stdout(format!("{}: {workflow} (version {version}) is valid", report.id))?;
            }
        }
        Ok(if reports.iter().all(|report| report.is_valid) { ExitCode::Success } else { ExitCode::Error })
    }
}

/// Reads the worker configuration, and lists the tools of the MCP servers that `approve` patterns refer to.
fn discover_capabilities(
    file: &Path,
    projects: &[Result<Project, Diagnostics>],
) -> Result<WorkerCapabilities> {
    let agents = projects
        .iter()
        .flatten()
        .flat_map(Project::iter_workflows)
        .flat_map(|workflow| workflow.agents.values());
    let patterns: Vec<_> = agents.flat_map(|agent| &agent.approve).map(String::as_str).collect();
    let (capabilities, warnings) = block_in_place(|| {
        Handle::current().block_on(WorkerCapabilities::load_with_mcp_tools(file, &patterns))
    })?;
    warnings.iter().for_each(|warning| print_stderr(format!("warning: {warning}")));
    Ok(capabilities)
}

fn check_file(
    file: &Path,
    project: Result<Project, Diagnostics>,
    capabilities: Option<&WorkerCapabilities>,
) -> FileReport {
    let diagnostics = match &project {
        Ok(project) => {
            let missing_capabilities = capabilities
                .and_then(|capabilities| project.check_capabilities(capabilities).err())
                .unwrap_or_default();
            project
                .iter_workflows()
                .flat_map(|workflow| workflow.warnings.iter())
                .chain(missing_capabilities.iter())
                .cloned()
                .collect()
        }
        Err(diagnostics) => diagnostics.to_vec(),
    };
    let workflow = project.as_ref().ok().map(Project::get_root_workflow);
    FileReport {
        id: file.display().to_string(),
        is_valid: diagnostics.iter().all(|diagnostic| diagnostic.severity != Severity::Error),
        workflow: workflow.map(|workflow| workflow.name.clone()),
        version: workflow.map(|workflow| workflow.version.clone()),
        diagnostics,
    }
}
