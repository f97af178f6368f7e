//! Deduplicates submissions, and starts or rejects their runs.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use hopwise_protocol::{SubjectToken, failure_reason::FailureReason, ids, views::Status, wire::Submitted};

use super::{IndexEntry, NamespaceState, OutboxMessage, batch::MAX_BATCH_NAME_BYTES, mailbox::Message};
use crate::run::{Failure, Json, ROOT, RejectedSubmission, ResolvedSubmission, Run, RunEvent, RunIdentity};

impl NamespaceState {
    /// A new run is rejected with `rejection`, if that is given.
    pub(super) fn apply_submission(
        &mut self,
        message_id: String,
        traceparent: String,
        mut submitted: Submitted,
        rejection: Option<Failure>,
    ) {
        if !self.advance_submission_cursor(&mut submitted) {
            return;
        }
        let submission = submitted.submission.as_ref();
        let batch = submission
            .filter(|submission| (1..=MAX_BATCH_NAME_BYTES).contains(&submission.batch.len()))
            .map(|submission| self.shared.upsert_batch(&submission.batch, submission.batch_max_cost));
        let id = SubjectToken::from_message_id(&message_id);
        let workflow = submitted.workflow.parse().unwrap_or_else(|_| SubjectToken::unknown());
        if let Some(existing) = self.index.get(&id) {
            if existing.workflow != workflow && self.shared.format.rejects_id_conflicts() {
                return self.reject_id_conflict(
                    id,
                    workflow,
                    batch,
                    RejectedSubmission(message_id, submitted),
                );
            }
            if existing.get_evicted_record().is_none() {
                self.republish_expired_result(&id);
            } else if existing.get_end_time().is_some_and(|ended_at| ended_at < self.retention_cutoff) {
                self.send_message(&id, Message::Resubmitted);
            }
            return;
        }
        let identity = RunIdentity {
            key: ids::derive_uuid(
                ids::ROOT_UUID,
                &format!("{id}/{}/{}", self.journal_sequence, self.journal_time),
            ),
            id,
            workflow,
            message_id,
            batch,
            traceparent,
            started_at: self.journal_time,
            logical_time: submission.and_then(|submission| submission.time).unwrap_or(self.journal_time),
        };
        self.start_run(Run::new(identity, 1), submitted, rejection);
    }

    /// Returns false if this stream message or schedule tick has already been applied.
    fn advance_submission_cursor(&mut self, submitted: &mut Submitted) -> bool {
        if submitted.tick > 0 {
            // The version is removed, so that replaying a rejected tick uses the live version.
            let version = std::mem::take(&mut submitted.submission.get_or_insert_default().version);
            return self.shared.catalog.consume_tick(&submitted.workflow, &version, submitted.tick);
        }
        // A new leader copies the stream from its start. The timestamp detects a recreated stream, whose
        // sequences restart.
        if self.shared.format.orders_blob_submissions_separately() {
            self.blob_submission_cursor.get_or_insert(self.submission_cursor);
        }
        let blob_cursor = self.blob_submission_cursor.as_mut().filter(|_| submitted.is_from_blob);
        let cursor = blob_cursor.unwrap_or(&mut self.submission_cursor);
        let (last_time, last_sequence) = *cursor;
        let is_new = submitted.time > last_time || submitted.sequence > last_sequence;
        if is_new {
            *cursor = (submitted.time.max(last_time), submitted.sequence);
        }
        is_new
    }

    /// A dead letter can retain a run for longer than the result stream retains its result.
    pub(super) fn republish_expired_result(&mut self, run_id: &SubjectToken) {
        if let Some(run) = self.runs.get(run_id)
            && run.ended_at.is_some_and(|ended_at| ended_at < self.retention_cutoff)
        {
            self.shared.enqueue_outbox(OutboxMessage::Result(Arc::new(run.build_result())));
        }
    }

    /// Starts the next revision of a rejected run, with `corrected_input` if that is given.
    pub(super) fn resubmit_run(
        &mut self,
        run_id: &SubjectToken,
        mut submitted: Submitted,
        corrected_input: Option<&Json>,
    ) {
        let rejected_run = &self.runs[run_id];
        let mut run = Run::new(rejected_run.identity.clone(), rejected_run.revision + 1);
        run.short_id_count = rejected_run.short_id_count;
        if let Some(input) = corrected_input {
            submitted.submission.get_or_insert_default().input_json = input.as_str().into();
        }
        self.start_run(run, submitted, None);
    }

    fn start_run(&mut self, run: Run, submitted: Submitted, rejection: Option<Failure>) {
        let versions = rejection.map_or_else(|| self.resolve_versions(&submitted), Err);
        let run_id = run.identity.id.clone();
        self.index.insert(run_id.clone(), IndexEntry::from_run(&run), self.journal_sequence);
        self.runs.insert(run_id.clone(), Arc::new(run));
        self.open_run_count += 1;
        self.apply_to_run(&run_id, RunEvent::Submit(Box::new(ResolvedSubmission { submitted, versions })));
    }

    /// Returns the versions that the run pins. The run validates the input itself, which can be slow.
    fn resolve_versions(&self, submitted: &Submitted) -> Result<BTreeMap<String, String>, Failure> {
        let reject = |reason, message: &dyn Display| Failure::new(Status::Rejected, ROOT, reason, message);
        let Some(submission) = &submitted.submission else {
            return Err(reject(FailureReason::Malformed, &submitted.malformed));
        };
        let child_versions =
            self.shared.format.reads_format_2_requests().then_some(&submission.child_versions);
        let versions =
            self.shared.catalog.resolve_versions(&submitted.workflow, &submission.version, child_versions);
        let versions = versions.map_err(|error| reject(FailureReason::UnknownWorkflow, &error))?;
        if submission.batch.len() > MAX_BATCH_NAME_BYTES {
            let message = format!("the batch's name is longer than {MAX_BATCH_NAME_BYTES} bytes");
            return Err(reject(FailureReason::InvalidInput, &message));
        }
        Ok(versions)
    }
}
