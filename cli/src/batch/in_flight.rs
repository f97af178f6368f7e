//! Concurrent submission of rows with backpressure, and the recording of their outcomes.

use std::{fmt::Display, sync::Arc};

use anyhow::{Context, Result, bail};
use hopwise_protocol::{
    failure_reason::FailureReason,
    limits::MAX_VALUE_BYTES,
    views::{RunResult, Status},
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::task::JoinSet;

use super::{
    options::BatchOptions,
    output::OutputFile,
    submitter::{PendingRow, RowOutcome, RowSubmitter},
    summary::{BatchSummary, ResultSummary},
};
use crate::{
    app::App,
    rows::estimate_row_count,
    terminal::{format::format_list, hint::quote_shell_word, print_stderr},
};

pub struct InFlightRows<'a> {
    app: &'a App,
    options: &'a BatchOptions,
    submitter: Arc<RowSubmitter>,
    tasks: JoinSet<Result<(PendingRow, RowOutcome)>>,
    /// The total input size of the rows in `tasks`.
    input_bytes: usize,
    output: Option<OutputFile>,
    summary: BatchSummary,
    progress_bar: ProgressBar,
}

impl<'a> InFlightRows<'a> {
    pub fn new(
        app: &'a App,
        options: &'a BatchOptions,
        submitter: Arc<RowSubmitter>,
        output: Option<OutputFile>,
    ) -> Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} rows, {eta} left {msg}")?;
        let progress_bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
        if !progress_bar.is_hidden() && options.rows_path.is_file() {
            progress_bar.set_length(estimate_row_count(&options.rows_path)?);
            progress_bar.tick();
        }
        let summary = BatchSummary { batch: options.name.clone(), ..BatchSummary::default() };
        Ok(Self {
            app,
            options,
            submitter,
            tasks: JoinSet::new(),
            input_bytes: 0,
            output,
            summary,
            progress_bar,
        })
    }

    pub fn output(&self) -> Option<&OutputFile> {
        self.output.as_ref()
    }

    /// Counts one more row of the file, and returns its 1-based number.
    pub fn count_row(&mut self) -> u64 {
        self.summary.row_count += 1;
        self.summary.row_count
    }

    /// Waits for capacity, then submits `row`. Skips a row whose result is already in the output file.
    pub async fn submit_row(&mut self, row: PendingRow) -> Result<()> {
        if let Some(result) =
            self.output().and_then(|output| Some(output.get_existing_record(&row.run)?.summary))
        {
            self.summary.already_written_count += 1;
            self.count_result(result);
            return Ok(());
        }
        while self.tasks.len() >= self.options.max_in_flight_rows || self.input_bytes > MAX_VALUE_BYTES {
            self.join_next_row().await?;
        }
        self.input_bytes += row.input_json.len();
        let submitter = self.submitter.clone();
        self.tasks.spawn(async move { submitter.submit_row(&row).await.map(|outcome| (row, outcome)) });
        Ok(())
    }

    /// Waits for the remaining rows, and syncs the output file.
    pub async fn join_all_rows(mut self) -> Result<BatchSummary> {
        self.progress_bar.set_length(self.summary.row_count);
        while !self.tasks.is_empty() {
            self.join_next_row().await?;
        }
        self.output.iter().try_for_each(OutputFile::sync_to_disk)?;
        self.progress_bar.finish_and_clear();
        Ok(self.summary)
    }

    /// Waits until one row is admitted or, with `waits_for_results`, has a result.
    async fn join_next_row(&mut self) -> Result<()> {
        let (row, outcome) = self.tasks.join_next().await.context("no row is in flight")???;
        self.input_bytes -= row.input_json.len();
        match outcome {
            RowOutcome::Accepted | RowOutcome::Unconfirmed => {
                self.summary.submitted_count += 1;
                self.summary.unconfirmed_count += u64::from(matches!(outcome, RowOutcome::Unconfirmed));
                self.progress_bar.inc(1);
            }
            RowOutcome::IdConflict(conflict) => {
                let error = format!("{conflict}. A new --batch name gives the row another id.");
                self.report_invalid_row(row.line_number, error);
            }
            RowOutcome::Ended(result) => {
                if result.status == Status::Rejected {
                    self.report_rejection(row.line_number, &result)?;
                }
                self.output.iter_mut().try_for_each(|output| output.append_result(&row, &result))?;
                self.count_result((&*result).into());
            }
        }
        Ok(())
    }

    /// Fails if the workflow is unknown, because every further row would also become a dead letter.
    fn report_rejection(&self, line_number: u64, result: &RunResult) -> Result<()> {
        let cause = format_list(result.reason.iter().chain(&result.message));
        if result.reason.as_deref() == Some(FailureReason::UnknownWorkflow.as_str()) {
            let batch = quote_shell_word(&self.options.name);
            self.app.set_resume_hint(format!(
                "Once it is deployed, run `hopwise dlq replay --batch {batch}` and repeat this command."
            ));
            bail!("line {line_number} was rejected: {cause}");
        }
        self.print_row_error(line_number, format!("rejected: {cause}"));
        Ok(())
    }

    pub fn report_invalid_row(&mut self, line_number: u64, error: impl Display) {
        self.print_row_error(line_number, error);
        self.summary.invalid_row_count += 1;
        self.progress_bar.inc(1);
    }

    fn print_row_error(&self, line_number: u64, error: impl Display) {
        let path = self.options.rows_path.display();
        self.progress_bar.suspend(|| print_stderr(format!("{path}, line {line_number}: {error}")));
    }

    fn count_result(&mut self, result: ResultSummary) {
        let status_count = self.summary.add_result(result);
        if result.status != Status::Succeeded {
            self.progress_bar.set_message(format!("({status_count} {})", result.status.as_str()));
        }
        self.progress_bar.inc(1);
    }
}
