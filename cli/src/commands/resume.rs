use anyhow::Result;
use hopwise_protocol::{SubjectToken, views::RunQuery};

use super::arguments::{WorkerOption, parse_run_id};
use crate::{
    app::App,
    exit_code::ExitCode,
    follow::follow_run,
    queries::require_run,
    worker_startup::{ExistingRun, ensure_worker_for_runs},
};

/// Continue an interrupted run, and print its output
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hopwise resume order-42")]
pub struct ResumeArgs {
    #[arg(value_parser = parse_run_id)]
    run: SubjectToken,
    #[command(flatten)]
    worker: WorkerOption,
}

impl ResumeArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let session = app.open_existing_session().await?;
        let run = require_run(session, RunQuery::outline(self.run, 0)).await?.summary;
        if !run.status.has_ended() {
            let runs = [ExistingRun { id: run.id.clone(), workflow: run.workflow }];
            ensure_worker_for_runs(session, &runs, self.worker.config_file.as_deref()).await?;
        }
        follow_run(app, session, &run.id).await?.print_report(app, session, None).await
    }
}
