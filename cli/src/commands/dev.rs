use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use hopwise_worker::{WorkerCapabilities, WorkerConfig};
use hopwise_workflow::Source;

use super::ui::DashboardOptions;
use crate::{
    app::App,
    deployment::deploy_project,
    exit_code::ExitCode,
    project::{Project, WORKER_CONFIG_FILE},
    session::Session,
    stack::{DevOptions, WorkerFingerprint},
    terminal::print_stderr,
    worker_startup::{ensure_worker, find_worker_config},
};

const FILE_POLL_INTERVAL: Duration = Duration::from_millis(300);

/// Run the local stack and the dashboard, and redeploy files when they change
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hopwise dev workflow.yaml\n  hopwise dev a.yaml b.yaml --worker tools.yaml --port 4222"
)]
pub struct DevArgs {
    /// Workflow files to deploy
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The worker configuration [default: worker.yaml beside the files, or in this directory]
    #[arg(long, value_name = "FILE")]
    worker: Option<PathBuf>,
    /// The port of the NATS server, on loopback [default: a free port]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    dashboard: DashboardOptions,
}

impl DevArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        if app.has_server() {
            bail!(
                "`dev` runs a local stack, so unset NATS_URL and --server; on a server, use `deploy` and `ui`"
            );
        }
        let projects =
            self.files.iter().map(|file| Project::from_file(file)).collect::<Result<Vec<_>, _>>()?;
        let search_paths =
            if self.files.is_empty() { vec![WORKER_CONFIG_FILE.into()] } else { self.files.clone() };
        let worker_config = find_worker_config(self.worker.as_deref(), &search_paths)?;
        let dashboard = self.dashboard.bind_dashboard().await?;

        let session = app.open_local_session(Some(DevOptions { port: self.port })).await?;
        let stack = session.stack.as_ref().context("a local session has a stack")?;
        let fingerprint = WorkerFingerprint::compute(worker_config.as_deref())?;
        ensure_worker(session, worker_config.as_deref(), &[], &[]).await?;
        let mut watcher = FileWatcher { session, worker_config, fingerprint, workflow_files: Vec::new() };
        for (file, project) in self.files.into_iter().zip(projects) {
            watcher.check_and_deploy(&project).await?;
            let state = FileState::from_sources(project.workflows.iter().map(|(source, _)| source));
            watcher.workflow_files.push((file, state));
        }

        print_scheduled_workflows(session).await?;
        let (token_path, namespace) = (stack.directory.get_token_path(), stack.connection.namespace());
        let endpoints = serde_json::json!({
            "dashboard": dashboard.get_url(),
            "server": stack.url,
            "token_file": token_path,
            "namespace": namespace.to_string(),
        });
        let shutdown = app.take_shutdown_token();
        app.print_output(&endpoints, || {
            format!(
                "Dashboard: {}\n\
                 `hopwise` commands in this directory use this stack. Other NATS clients connect with:\n  \
                 export NATS_URL={} NATS_TOKEN=\"$(cat {})\"\n\
                 and publish inputs to {namespace}.submit.<workflow>. Ready; Ctrl-C stops it.",
                dashboard.get_url(),
                stack.url,
                token_path.display(),
            )
        })?;
        let server = dashboard.serve(session.client.clone(), shutdown.cancelled_owned());
        tokio::select! {
            result = server => Ok(result.map(|()| ExitCode::Success)?),
            Err(error) = watcher.watch_files() => Err(error),
        }
    }
}

/// An earlier `hopwise run` in this directory also deployed its workflow, whose schedule may incur costs.
async fn print_scheduled_workflows(session: &Session) -> Result<()> {
    let deployed = session.acquire_leader().await?.list_workflows().await?;
    for workflow in deployed {
        if Project::from_deployed(&workflow)?.get_root_workflow().schedule.is_some() {
            print_stderr(format!("`{}` runs on its schedule until it is deployed without one.", workflow.id));
        }
    }
    Ok(())
}

/// The result of reading a workflow file with its children.
#[derive(PartialEq)]
enum FileState {
    Readable { versions: Vec<String> },
    Unreadable { diagnostics: String },
}

impl FileState {
    fn from_sources<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Self {
        Self::Readable { versions: sources.into_iter().map(Source::compute_version).collect() }
    }
}

struct FileWatcher<'a> {
    session: &'a Session,
    worker_config: Option<PathBuf>,
    fingerprint: WorkerFingerprint,
    /// Each file with its state at the last poll.
    workflow_files: Vec<(PathBuf, FileState)>,
}

impl FileWatcher<'_> {
    async fn watch_files(&mut self) -> Result<!> {
        loop {
            tokio::time::sleep(FILE_POLL_INTERVAL).await;
            self.restart_worker_if_changed().await?;
            for index in 0..self.workflow_files.len() {
                self.redeploy_if_changed(index).await;
            }
        }
    }

    /// An invalid file is reported once, and its previous version stays deployed.
    async fn redeploy_if_changed(&mut self, index: usize) {
        let (file, last_state) = &mut self.workflow_files[index];
        let sources = hopwise_workflow::read_with_children(&*file);
        let state = match &sources {
            Ok(sources) => FileState::from_sources(sources),
            Err(diagnostics) => FileState::Unreadable { diagnostics: diagnostics.to_string() },
        };
        if state == *last_state {
            return;
        }
        *last_state = state;
        let file = std::path::absolute(file).ok();
        match sources.and_then(Project::from_sources) {
            Ok(project) => {
                self.check_and_deploy(&Project { file, ..project }).await.unwrap_or_else(print_stderr)
            }
            Err(diagnostics) => print_stderr(format!("{diagnostics}\nThe version before stays in use.")),
        }
    }

    async fn restart_worker_if_changed(&mut self) -> Result<()> {
        let file = self.worker_config.as_deref();
        // The file is briefly missing while an editor saves it by renaming.
        let Some(fingerprint) =
            WorkerFingerprint::compute(file).ok().filter(|current| *current != self.fingerprint)
        else {
            return Ok(());
        };
        self.fingerprint = fingerprint.clone();
        match WorkerConfig::load(file) {
            Ok(config) => {
                self.session.start_worker(config, fingerprint, &[]).await?;
                print_stderr("Restarted the worker, whose configuration changed.");
            }
            Err(error) => print_stderr(format!("{error}\nThe worker keeps its previous configuration.")),
        }
        Ok(())
    }

    async fn check_and_deploy(&self, project: &Project) -> Result<()> {
        project.print_warnings();
        // A missing capability is only a warning, because the user may save the worker configuration next.
        if let Ok(capabilities) = WorkerCapabilities::load(self.worker_config.as_deref()) {
            project.require_capabilities(&capabilities).unwrap_or_else(print_stderr);
        }
        deploy_project(self.session, project).await?;
        let workflow = project.get_root_workflow();
        print_stderr(format!("Deployed {} (version {})", workflow.name, workflow.version));
        Ok(())
    }
}
