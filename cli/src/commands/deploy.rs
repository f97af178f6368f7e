use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, bail};

use crate::{app::App, deployment::deploy_project, exit_code::ExitCode, project::Project};

/// Store a version of each workflow, and of the children beside it; new runs use it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hopwise deploy workflow.yaml --server nats://127.0.0.1:4222")]
pub struct DeployArgs {
    /// Workflow files. If one is invalid, none is deployed
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl DeployArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let projects =
            self.files.iter().map(|file| Project::from_file(file)).collect::<Result<Vec<_>, _>>()?;
        let mut versions = BTreeMap::new();
        for (source, workflow) in projects.iter().flat_map(|project| &project.workflows) {
            if let Some((version, file)) = versions.insert(&workflow.name, (&workflow.version, &source.file))
                && *version != workflow.version
            {
                bail!("{file} and {} are both named `{}`; rename one", source.file, workflow.name);
            }
        }
        let session = app.open_session_with_workers().await?;
        for project in &projects {
            project.print_warnings();
            deploy_project(session, project).await?;
        }
        let deployed =
            versions.iter().map(|(name, (version, _))| serde_json::json!({ "id": name, "version": version }));
        app.print_output(&deployed.collect::<Vec<_>>(), || {
            versions
                .iter()
                .map(|(name, (version, _))| format!("Deployed {name} (version {version})\n"))
                .collect()
        })?;
        Ok(ExitCode::Success)
    }
}
