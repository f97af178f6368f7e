//! Submissions whose id already belongs to a different run. The existing run is never modified.

use std::sync::Arc;

use hopwise_protocol::{
    SubjectToken,
    failure_reason::FailureReason,
    ids,
    views::{Admission, AdmissionQuery, DeadLetterView, RunResult, Status, UsageView},
};

use super::{NamespaceState, OutboxMessage};
use crate::run::{Json, RejectedSubmission, ReplayTarget, derive_short_id};

fn describe_conflict(id: &SubjectToken, existing_run: &str) -> String {
    format!("the id `{id}` belongs to {existing_run}, and one id runs once; submit this under another id")
}

fn describe_workflow_conflict(id: &SubjectToken, existing_workflow: &SubjectToken) -> String {
    describe_conflict(id, &format!("a run of the workflow `{existing_workflow}`"))
}

impl NamespaceState {
    /// Publishes a `rejected` result under the submitted `workflow`, and creates a dead letter. A duplicate
    /// submission publishes the same result again, and creates no second dead letter.
    pub(super) fn reject_id_conflict(
        &mut self,
        id: SubjectToken,
        workflow: SubjectToken,
        batch: Option<Arc<str>>,
        submission: RejectedSubmission,
    ) {
        let existing = &self.index[&id];
        let message = describe_workflow_conflict(&id, &existing.workflow);
        let batch = batch.as_deref().map(str::to_owned);
        let dead_letter_id =
            derive_short_id(ids::ROOT_UUID, &format!("id_conflict/{id}/{workflow}/{}", existing.started_at));
        let result = RunResult {
            run: id,
            workflow: workflow.clone(),
            version: String::new(),
            revision: 1,
            status: Status::Rejected,
            output: None,
            reason: Some(FailureReason::IdConflict.into()),
            message: Some(message.clone()),
            partial: Some(Json::null().to_raw()),
            warnings: Vec::new(),
            usage: UsageView::default(),
            batch: batch.clone(),
            dead_letter_count: 1,
            existing_workflow: Some(existing.workflow.clone()),
            payload_reference: None,
        };
        if !self.shared.dead_letters.contains_key(&dead_letter_id) {
            let view = DeadLetterView {
                workflow: Some(workflow),
                batch,
                ..DeadLetterView::new(
                    dead_letter_id,
                    FailureReason::IdConflict.into(),
                    message,
                    self.journal_time,
                )
            };
            self.shared.add_dead_letter(view, ReplayTarget::NotReplayable, submission.to_original_bytes());
        }
        self.shared.enqueue_outbox(OutboxMessage::IdConflict(Box::new(result)));
    }

    pub fn get_admission(&self, query: &AdmissionQuery) -> Admission {
        let Some(existing) = self.index.get(&query.run) else { return Admission::Pending };
        let status = self.runs.get(&query.run).map_or(existing.status, |run| run.get_status());
        let digests = query.input_digest.zip(existing.input_digest);
        if existing.workflow != query.workflow {
            Admission::IdConflict { message: describe_workflow_conflict(&query.run, &existing.workflow) }
        } else if digests.is_some_and(|(submitted, existing)| submitted != existing) {
            let existing_run = format!("a run of `{}` with a different input", existing.workflow);
            Admission::IdConflict { message: describe_conflict(&query.run, &existing_run) }
        } else if self.runs.get(&query.run).is_some_and(|run| run.nodes.is_empty() && !run.has_ended()) {
            Admission::Pending
        } else if status == Status::Rejected {
            Admission::Rejected
        } else {
            Admission::Accepted
        }
    }
}
