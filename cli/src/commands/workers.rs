use anyhow::Result;

use crate::{
    app::App,
    exit_code::ExitCode,
    terminal::{
        Table,
        format::{format_elapsed, format_list},
    },
};

/// List the workers with their queues, models, tools and load
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hopwise workers")]
pub struct WorkersArgs {}

impl WorkersArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let workers = match app.open_session_if_exists().await? {
            Some(session) => session.client.list_workers().await?,
            None => Vec::new(),
        };
        app.print_list(&workers, "No worker answers.", || {
            let mut table = Table::new(&["WORKER", "VERSION", "UP", "LOAD", "QUEUES", "MODELS", "TOOLS"]);
            for worker in &workers {
                table.add_row([
                    worker.id.clone(),
                    worker.version.clone(),
                    format_elapsed(Some(worker.started_at), None),
                    format!(
                        "{}/{}{}",
                        worker.running_count,
                        worker.slot_count,
                        if worker.is_draining { " draining" } else { "" }
                    ),
                    format_list(&worker.queues),
                    format_list(&worker.models),
                    format_list(&worker.tools),
                ]);
            }
            table.to_string()
        })
    }
}
