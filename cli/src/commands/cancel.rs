use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use hopwise_protocol::SubjectToken;

use super::{arguments::parse_run_id, verdict::report_verdict};
use crate::{app::App, exit_code::ExitCode, queries::require_batch, terminal::format::format_count};

/// Cancel a run with all its tasks and children, or every unfinished run of a batch
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(after_help = "Examples:\n  hopwise cancel order-42\n  hopwise cancel --batch triage-tickets")]
pub struct CancelArgs {
    #[arg(value_parser = parse_run_id)]
    run: Option<SubjectToken>,
    /// Cancel this batch's runs
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    batch: Option<String>,
}

impl CancelArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let session = app.open_existing_session().await?;
        let verdict = match (&self.run, &self.batch) {
            (Some(run), _) => session.acquire_leader().await?.cancel_run(run).await?,
            (None, Some(batch)) => session.acquire_leader().await?.cancel_batch(batch).await?,
            (None, None) => unreachable!("clap requires `run` or `batch`"),
        };
        if let Some(batch) = self.batch.filter(|_| verdict.applied_count == 0) {
            require_batch(session, &batch).await?;
        }
        let message = format!("Cancelled {}.", format_count(verdict.applied_count, "run"));
        report_verdict(app, session, &verdict, message, &[]).await
    }
}
