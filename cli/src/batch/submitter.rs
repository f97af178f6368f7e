//! Submitting one row, and waiting for its outcome.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use hopwise_client::{Client, retry_transient};
use hopwise_protocol::{
    SubjectToken,
    input::InputDigest,
    views::{Admission, AdmissionQuery, RunQuery, RunResult},
    wire::{Submission, from_usd},
};
use tokio::sync::Semaphore;

use super::{
    ids::{DigitsDigest, RowContent},
    options::{BatchOptions, MAX_CONCURRENT_REQUESTS},
};
use crate::admission::IdConflict;

/// A valid row with its run id.
pub struct PendingRow {
    /// 1-based, and counts invalid rows too.
    pub row_number: u64,
    pub line_number: u64,
    pub run: SubjectToken,
    pub input_json: String,
    pub digits: DigitsDigest,
    /// Whether an existing run whose input differs only beyond 64 bits may have the id `run`.
    pub may_share_id: bool,
    /// A result with a lower revision predates a replay.
    pub min_revision: u32,
}

pub enum RowOutcome {
    Accepted,
    /// Stored, but no orchestrator has confirmed its admission.
    Unconfirmed,
    Ended(Box<RunResult>),
    IdConflict(IdConflict),
}

pub struct RowSubmitter {
    client: Client,
    workflow: SubjectToken,
    /// The fields that all rows share.
    template: Submission,
    waits_for_results: bool,
    store_permits: Semaphore,
    /// The orchestrator reads submissions in order, so only the oldest rows need to poll it.
    admission_permits: Semaphore,
    /// Set once a row stays pending, so that the others do not each wait for the same timeout.
    skips_admission: AtomicBool,
}

impl RowSubmitter {
    pub fn new(options: &BatchOptions, client: Client) -> Self {
        Self {
            client,
            workflow: options.workflow.clone(),
            template: Submission {
                batch: options.name.clone(),
                batch_max_cost: options.max_cost_usd.map(from_usd),
                ..Submission::default()
            },
            waits_for_results: options.waits_for_results,
            store_permits: Semaphore::new(MAX_CONCURRENT_REQUESTS),
            admission_permits: Semaphore::new(MAX_CONCURRENT_REQUESTS),
            skips_admission: false.into(),
        }
    }

    pub async fn submit_row(&self, row: &PendingRow) -> Result<RowOutcome> {
        {
            let _permit = self.store_permits.acquire().await;
            let build_submission =
                || Submission { input_json: row.input_json.clone(), ..self.template.clone() };
            retry_transient("submit a row", || {
                self.client.submit_run(&self.workflow, &row.run, build_submission())
            })
            .await?;
        }
        if !self.waits_for_results {
            match self.check_admission(row).await? {
                Admission::Accepted => return Ok(RowOutcome::Accepted),
                Admission::Pending => return Ok(RowOutcome::Unconfirmed),
                Admission::IdConflict { message } => {
                    return Ok(RowOutcome::IdConflict(IdConflict { message }));
                }
                Admission::Rejected => {}
            }
        }
        let wait_for_result =
            || self.client.wait_for_result(Some(&self.workflow), &row.run, row.min_revision);
        let result = retry_transient("wait for a result", wait_for_result).await?;
        // Within one batch an id implies the content, except for rounded numbers. So most rows need no query.
        let is_outside_batch = result.existing_workflow.is_some()
            || result
                .batch
                .as_ref()
                .map_or(!result.version.is_empty(), |batch| *batch != self.template.batch);
        if is_outside_batch {
            let message = format!("the id `{}` belongs to a run that is not a row of this batch", row.run);
            return Ok(RowOutcome::IdConflict(IdConflict { message }));
        }
        if row.may_share_id
            && let Admission::IdConflict { message } = self.check_admission(row).await?
        {
            return Ok(RowOutcome::IdConflict(IdConflict { message }));
        }
        Ok(RowOutcome::Ended(result.into()))
    }

    async fn check_admission(&self, row: &PendingRow) -> Result<Admission> {
        let _permit = self.admission_permits.acquire().await;
        if !self.waits_for_results && self.skips_admission.load(Relaxed) {
            return Ok(Admission::Pending);
        }
        let input_digest = Some(InputDigest::compute(&row.input_json));
        let mut query =
            AdmissionQuery { run: row.run.clone(), workflow: self.workflow.clone(), input_digest };
        let mut admission = self.client.wait_for_admission(&query).await?;
        // `input_digest` distinguishes 1.10 from 1.1, but a row that was only reformatted is the same row.
        if matches!(admission, Admission::IdConflict { .. })
            && self.fetch_digits(&row.run).await.is_ok_and(|digits| digits == Some(row.digits))
        {
            query.input_digest = None;
            admission = self.client.wait_for_admission(&query).await?;
        }
        self.skips_admission.fetch_or(admission == Admission::Pending, Relaxed);
        Ok(admission)
    }

    /// The digest of the run's input, if the run is in this batch. Fails with a submitter's permissions.
    pub async fn fetch_digits(&self, run: &SubjectToken) -> Result<Option<DigitsDigest>> {
        let view =
            self.client.get_run(RunQuery { max_children: Some(0), ..RunQuery::full(run.clone()) }).await?;
        let view = view.filter(|view| view.summary.batch.as_ref() == Some(&self.template.batch));
        view.and_then(|view| view.input).map(|input| Ok(RowContent::parse(input.get())?.digits)).transpose()
    }
}
