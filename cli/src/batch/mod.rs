//! `submit --each`: one run for each row of a file.

mod ids;
mod in_flight;
mod options;
mod output;
mod revisions;
mod submitter;
mod summary;

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use hopwise_client::Error;
use hopwise_protocol::SubjectToken;
use hopwise_workflow::Schema;
use ids::{RowContent, RowIdGenerator};
use in_flight::InFlightRows;
pub use options::BatchOptions;
use output::{OutputFile, OutputFormat};
use revisions::RunRevisions;
use serde_json::Value;
use submitter::{PendingRow, RowSubmitter};
use summary::BatchSummary;

use crate::{
    app::App,
    exit_code::ExitCode,
    queries::require_workflow,
    recovery::print_batch_hints,
    rows::{self, RowError, RowFile},
    session::Session,
    terminal::{format::format_count, print_stderr},
};

pub async fn submit_batch(app: &App, options: &BatchOptions) -> Result<ExitCode> {
    let output_format = options.output_path.as_deref().map(OutputFormat::from_extension).transpose()?;
    let source = rows::open_input(&options.rows_path)?;
    let session = app.open_session_with_workers().await?;
    let format_read_error = || format!("cannot read {}", options.rows_path.display());
    let row_file = RowFile::detect_format(&options.rows_path, source).with_context(format_read_error)?;
    let is_json = row_file.is_json;
    let schema = fetch_input_schema(session, &options.workflow, is_json).await?;
    let rows = row_file.read_rows(schema.as_ref().map(Schema::as_value)).with_context(format_read_error)?;
    let revisions = RunRevisions::fetch(&session.client, &options.name).await;
    let output = match options.output_path.as_ref().zip(output_format) {
        Some((path, format)) => {
            Some(OutputFile::open(path, format, options, &session.client, &revisions).await?)
        }
        None => None,
    };
    print_stderr(format!("Batch {}", options.name));
    app.set_resume_hint("Submitted rows keep running. Repeat the command to resume the batch.");

    let submitter = Arc::new(RowSubmitter::new(options, session.client.clone()));
    let mut in_flight = InFlightRows::new(app, options, submitter.clone(), output)?;
    let mut id_generator = RowIdGenerator::new(&options.workflow, &options.name);
    for row in rows {
        let row = row.with_context(format_read_error)?;
        let row_number = in_flight.count_row();
        let (content, input_json) = match validate_row(row.json, schema.as_ref()) {
            Ok((input, input_json)) => (RowContent::new(input), input_json),
            Err(error) => {
                in_flight.report_invalid_row(row.line_number, error);
                continue;
            }
        };
        // The digest of the existing run with this id, if it can differ from the row's.
        let find_digits = async |run: &SubjectToken| {
            let record =
                in_flight.output().and_then(|output| Some((output, output.get_existing_record(run)?)));
            let (digits, may_be_rounded) = match record {
                Some((output, record)) => (Some(record.digits), output.is_json_lines() && !is_json),
                None if content.digits.is_some() && revisions.contains_run(run) == Some(true) => {
                    (submitter.fetch_digits(run).await?, true)
                }
                None => return Ok(None),
            };
            // Version 0.1 rounded CSV cells, and inputs to which it added defaults. Such a run matches the
            // row.
            Ok(digits.filter(|digits| digits.is_some() || !may_be_rounded))
        };
        let run = id_generator.assign_id(&content, find_digits).await?;
        let row = PendingRow {
            row_number,
            line_number: row.line_number,
            may_share_id: content.is_rounded && revisions.contains_run(&run) != Some(false),
            min_revision: revisions.get_revision(&run).unwrap_or(1),
            digits: content.digits,
            run,
            input_json,
        };
        in_flight.submit_row(row).await?;
    }
    let summary = in_flight.join_all_rows().await?;
    app.clear_resume_hint();
    print_summary(app, session, options, &summary).await
}

async fn fetch_input_schema(session: &Session, workflow: &str, is_json: bool) -> Result<Option<Schema>> {
    let schema = match require_workflow(session, workflow).await {
        Ok(workflow) => workflow.input_schema,
        // JSON values are typed, so only CSV needs the schema.
        Err(error) if matches!(error.downcast_ref(), Some(Error::PermissionDenied(_))) => {
            if !is_json {
                return Err(
                    error.context("cannot read the input schema, which CSV needs; JSON Lines does not")
                );
            }
            None
        }
        Err(error) => return Err(error),
    };
    schema
        .map(|schema| Schema::new(serde_json::from_str(schema.get())?).map_err(anyhow::Error::msg))
        .transpose()
}

/// Returns the input and its JSON text. The orchestrator validates it too, but cannot report a line number.
fn validate_row(json: Result<String, RowError>, schema: Option<&Schema>) -> Result<(Value, String)> {
    let json = json?;
    let input: Value = serde_json::from_str(&json)?;
    if let Some(schema) = schema {
        schema
            .apply_defaults_and_validate(&mut input.clone())
            .map_err(|error| anyhow!("it does not fit the workflow's input: {error}"))?;
    }
    Ok((input, json))
}

async fn print_summary(
    app: &App,
    session: &Session,
    options: &BatchOptions,
    summary: &BatchSummary,
) -> Result<ExitCode> {
    if options.output_path.as_deref().is_some_and(output::is_stdout) {
        print_stderr(summary);
    } else {
        app.print_output(summary, || summary.to_string())?;
    }
    if summary.already_written_count > 0 {
        print_stderr(format!(
            "{} of them were written before. A new --batch name with another --out file runs them again.",
            summary.already_written_count
        ));
    }
    if summary.unconfirmed_count > 0 {
        print_stderr(format!(
            "No orchestrator has confirmed that it accepts {}, which stay stored. \
             Repeat the command with --wait for their results.",
            format_count(summary.unconfirmed_count, "row")
        ));
    }
    let unsuccessful_count = summary.count_unsuccessful();
    if unsuccessful_count > 0 {
        print_batch_hints(session, &options.name, unsuccessful_count).await;
    }
    Ok(ExitCode::from_success(unsuccessful_count == 0 && summary.invalid_row_count == 0))
}
