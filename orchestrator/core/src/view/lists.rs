//! Lists of runs and workflows, and counts.

use std::borrow::Cow;

use hopwise_protocol::views::{PendingCounts, RunFilter, RunSummary, WorkflowView};

use crate::{
    namespace::{IndexEntry, NamespaceState},
    run::Json,
};

impl NamespaceState {
    /// Lists the runs that match `filter`, newest first.
    pub fn list_runs(&self, filter: &RunFilter) -> Vec<RunSummary> {
        let candidates = self.index.iter().rev().filter(|(_, entry)| {
            filter.workflow.as_deref().is_none_or(|workflow| workflow == &*entry.workflow)
                && filter.batch.as_deref().is_none_or(|batch| Some(batch) == entry.batch.as_deref())
                && filter.since.is_none_or(|since| entry.started_at >= since)
                && filter.until.is_none_or(|until| entry.started_at < until)
        });
        // The index entry of a run that is still in memory has a stale status and stale totals.
        let refreshed = candidates.map(|(run_id, entry)| {
            let run = entry.is_in_memory().then(|| self.runs.get(run_id)).flatten();
            (run_id, run.map_or(Cow::Borrowed(entry), |run| Cow::Owned(IndexEntry::from_run(run))))
        });
        refreshed
            .filter(|(_, entry)| filter.status.is_none_or(|status| status == entry.status))
            .skip(filter.offset)
            .take(filter.limit.unwrap_or(usize::MAX))
            .map(|(run_id, entry)| entry.to_summary(run_id))
            .collect()
    }

    /// Counts the items of the run `run_id`, or of all runs.
    pub fn count_pending_items(&self, run_id: Option<&str>) -> PendingCounts {
        let Some(run_id) = run_id else {
            let (question_count, dead_letter_count) =
                (self.shared.open_questions.count(), self.shared.dead_letters.len());
            return PendingCounts { question_count, dead_letter_count };
        };
        let question_count = match self.runs.get(run_id) {
            Some(run) => {
                if run.has_ended() {
                    0
                } else {
                    run.open_question_count
                }
            }
            None => self.index.get(run_id).map_or(0, IndexEntry::count_questions),
        };
        PendingCounts { question_count, dead_letter_count: self.find_dead_letters(Some(run_id), None).len() }
    }

    pub fn list_workflows(&self) -> Vec<WorkflowView> {
        let views = self.shared.catalog.list_live().filter_map(|version| {
            let workflow = &version.workflow;
            Some(WorkflowView {
                id: workflow.name.parse().ok()?,
                version: workflow.version.clone(),
                input_schema: workflow
                    .input
                    .as_ref()
                    .and_then(|schema| serde_json::from_str(&schema.json).ok()),
                steps: workflow.steps[..workflow.top_level_step_count]
                    .iter()
                    .map(|step| step.name.clone())
                    .collect(),
                queues: workflow.list_queues().iter().filter_map(|queue| queue.parse().ok()).collect(),
                source: Json::encode(&version.source).to_raw(),
            })
        });
        views.collect()
    }
}
