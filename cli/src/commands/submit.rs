use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use hopwise_protocol::{
    SubjectToken,
    input::InputDigest,
    views::{Admission, AdmissionQuery},
    wire::Submission,
};

use super::arguments::{parse_usd, read_json_argument};
use crate::{
    admission::{check_admission, wait_for_submission_result},
    app::App,
    batch::{BatchOptions, submit_batch},
    exit_code::ExitCode,
    follow::RunOutcome,
    run_id::generate_run_id,
    terminal::hint::print_hint,
};

/// Start a run of a deployed workflow, or one run for each row of a file
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  hopwise submit research --input '{"topic":"tides"}' --wait
  hopwise submit refund --input @order.json --id order-42
  hopwise submit triage --each tickets.csv --out results.csv --max-cost 5"#)]
pub struct SubmitArgs {
    /// The workflow's name
    workflow: SubjectToken,
    /// The run's input: JSON, @FILE, or @- for stdin [default: {}]
    #[arg(long, value_name = "JSON|@FILE", conflicts_with = "each")]
    input: Option<String>,
    /// The run's id. One id runs once; with another workflow or --input it is refused
    #[arg(long, value_parser = NonEmptyStringValueParser::new(), conflicts_with = "each")]
    id: Option<String>,
    /// Wait for the result
    #[arg(long)]
    wait: bool,
    /// Start a run for each row of a JSON Lines or CSV file (- for stdin). Repeating it resumes the batch
    #[arg(long, value_name = "ROWS", help_heading = "Batches")]
    each: Option<PathBuf>,
    /// The batch's name; a new name runs every row again [default: <workflow>-<file's name>]
    #[arg(long, value_name = "NAME", requires = "each", help_heading = "Batches")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    batch: Option<String>,
    /// Wait, and write each row's result to this file: CSV if it is .csv or .tsv, otherwise JSON Lines
    #[arg(long, value_name = "FILE", requires = "each", help_heading = "Batches")]
    out: Option<PathBuf>,
    /// The maximum total cost of the batch
    #[arg(long, value_name = "USD", requires = "each", value_parser = parse_usd, help_heading = "Batches")]
    max_cost: Option<f64>,
    /// While waiting, the maximum number of submitted rows without a result
    #[arg(long, value_name = "N", default_value = "1000", help_heading = "Batches")]
    in_flight: NonZeroUsize,
}

impl SubmitArgs {
    pub async fn execute(self, app: &App) -> Result<ExitCode> {
        let workflow = self.workflow;
        if let Some(rows_path) = self.each {
            let stem = rows_path.file_stem().unwrap_or_default().to_string_lossy();
            let options = BatchOptions {
                name: self
                    .batch
                    .unwrap_or_else(|| format!("{workflow}-{}", if stem == "-" { "stdin" } else { &stem })),
                workflow,
                waits_for_results: self.wait || self.out.is_some(),
                output_path: self.out,
                max_cost_usd: self.max_cost,
                max_in_flight_rows: self.in_flight.get(),
                rows_path,
            };
            return submit_batch(app, &options).await;
        }
        let input = self.input.map(|input| read_json_argument("--input", &input)).transpose()?;
        let input_digest = input.as_deref().map(InputDigest::compute);
        let submission =
            Submission { input_json: input.unwrap_or_else(|| "{}".into()), ..Submission::default() };
        let session = app.open_session_with_workers().await?;
        let run = session
            .client
            .submit_run(&workflow, &self.id.unwrap_or_else(generate_run_id), submission)
            .await?;
        let result_command = format!("hopwise result {run} --wait");
        app.set_resume_hint(format!(
            "The submission is stored and not cancelled: `{result_command}` waits for its result."
        ));
        let query = AdmissionQuery { run, workflow, input_digest };
        let admission = check_admission(session, &query).await?;
        if admission == Admission::Pending {
            let result_hint =
                if self.wait { String::new() } else { format!(" `{result_command}` shows its result.") };
            print_hint(format!(
                "The submission is stored, but no orchestrator has confirmed that it is accepted.{result_hint}"
            ));
        }
        if !self.wait && admission != Admission::Rejected {
            app.clear_resume_hint();
            let AdmissionQuery { run, workflow, .. } = query;
            app.print_output(&serde_json::json!({ "id": run, "workflow": workflow }), || run.to_string())?;
            return Ok(ExitCode::Success);
        }
        // No progress is shown, because a submitter's permissions may cover only results.
        let result = wait_for_submission_result(session, &query, admission).await?;
        app.clear_resume_hint();
        RunOutcome::Ended(result.into()).print_report(app, session, None).await
    }
}
