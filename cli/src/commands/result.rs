use anyhow::{Result, bail};
use hopwise_protocol::{
    SubjectToken,
    views::{RunQuery, Status},
};

use super::arguments::parse_run_id;
use crate::{
    app::App,
    exit_code::ExitCode,
    follow::RunOutcome,
    queries::wait_for_current_result,
    terminal::{hint::print_hint, print_json},
};

/// Print a run's result
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hopwise result order-42\n  hopwise result order-42 --wait --json")]
pub struct ResultArgs {
    #[arg(value_parser = parse_run_id)]
    run: SubjectToken,
    /// Wait until the run has a result
    #[arg(long)]
    wait: bool,
}

impl ResultArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let (session, run) = (app.open_existing_session().await?, &self.run);
        let stored = session.client.get_result(None, run).await?;
        if let Some(result) = stored.as_ref().filter(|result| result.status == Status::Succeeded) {
            return RunOutcome::Ended(result.clone().into()).print_report(app, session, None).await;
        }
        // A replay may have reopened the run. The query fails for a submitter, who gets the stored result.
        let view =
            session.acquire_leader().await?.get_run(RunQuery::outline(run.clone(), 0)).await.unwrap_or(None);
        let revision = match (&view, &stored) {
            (Some(view), _) if view.summary.status.has_ended() => {
                return RunOutcome::Ended(wait_for_current_result(session, view).await?.into())
                    .print_report(app, session, None)
                    .await;
            }
            (None, Some(stored)) => stored.revision,
            (None, None) if self.wait && !session.is_on_demand() => 1,
            (None, None) => {
                bail!("there is no result for {run}: the run is unknown, has expired or has not ended")
            }
            (Some(view), _) if self.wait && session.can_runs_progress()? => view.summary.revision,
            (Some(view), _) => {
                let status = view.summary.status;
                let hint = match session.can_runs_progress()? {
                    true => "add --wait to wait for it".into(),
                    false => format!("no worker runs it until `hopwise resume {run}`"),
                };
                print_hint(format!("Run {run} is {} and has no result yet; {hint}.", status.as_str()));
                if app.prints_json {
                    print_json(&serde_json::json!({ "run": run, "status": status }))?;
                }
                return Ok(ExitCode::Failure);
            }
        };
        RunOutcome::Ended(session.client.wait_for_result(None, run, revision).await?.into())
            .print_report(app, session, None)
            .await
    }
}
