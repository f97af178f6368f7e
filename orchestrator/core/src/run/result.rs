//! The public result of a run.

use hopwise_protocol::{
    failure_reason::FailureReason,
    views::{RunResult, Status, UsageView},
    wire::Usage,
};

use super::{Failure, Json, Run};

impl Run {
    pub fn get_usage(&self) -> Usage {
        self.nodes.first().map_or_default(|root| root.usage)
    }

    pub fn build_result(&self) -> RunResult {
        let mut result = self.build_result_without_values();
        if self.is_halted() {
            result.partial = Some(self.partial_output.clone().unwrap_or_else(Json::null).to_raw());
        } else {
            result.output = self.nodes.first().and_then(|root| root.get_output()).map(Json::to_raw);
        }
        result
    }

    /// Omits `output` and `partial`, which may be large.
    pub(crate) fn build_result_without_values(&self) -> RunResult {
        let (reason, message) = self.get_failure().map(|failure| self.describe_failure(failure)).unzip();
        RunResult {
            run: self.identity.id.clone(),
            workflow: self.identity.workflow.clone(),
            version: self.get_workflow_version().into(),
            revision: self.revision,
            status: self.get_status(),
            output: None,
            reason: reason.map(String::from),
            message,
            partial: None,
            warnings: self.warnings.clone(),
            usage: UsageView::new(&self.get_usage(), self.hop_count),
            batch: self.identity.batch.as_deref().map(str::to_owned),
            dead_letter_count: self.dead_letter_ids.len(),
            existing_workflow: None,
            payload_reference: None,
        }
    }

    /// Returns the result's `reason` and `message`.
    fn describe_failure(&self, failure: &Failure) -> (FailureReason, String) {
        let Failure { status, reason, message, origin } = failure;
        match self.nodes.get(*origin).filter(|node| *status == Status::Failed && !node.path.is_empty()) {
            Some(node) if node.get_task().is_some() => {
                (FailureReason::TaskFailed, format!("step `{}` failed with {reason}: {message}", node.path))
            }
            Some(node) if *reason != FailureReason::FailStep => {
                (reason.clone(), format!("step `{}`: {message}", node.path))
            }
            _ => (reason.clone(), message.clone()),
        }
    }
}
