use anyhow::Result;
use hopwise_protocol::SubjectToken;
use hopwise_worker::Recording;

use super::arguments::parse_run_id;
use crate::{app::App, exit_code::ExitCode, terminal::print_raw_json};

/// Print a run's model replies and tool results, for `run --recording`
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hopwise record order-42 > recording.json")]
pub struct RecordArgs {
    #[arg(value_parser = parse_run_id)]
    run: SubjectToken,
}

impl RecordArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let session = app.open_existing_session().await?;
        let recording = Recording::from_run(&*session.acquire_leader().await?, &self.run).await?;
        print_raw_json(&recording.to_json())?;
        Ok(ExitCode::Success)
    }
}
