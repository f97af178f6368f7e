//! The detailed view of one run.

use std::collections::BTreeMap;

use hopwise_protocol::{
    SubjectToken,
    views::{RunQuery, RunView, TaskRole, UsageView},
    wire::Usage,
};
use hopwise_workflow::meter;
use uuid::Uuid;

use super::{steps::StepViewBuilder, task::MAX_RENDER_UNITS, wait_reasons::list_wait_reasons};
use crate::{
    namespace::{Catalog, IndexEntry},
    run::{ROOT, Run},
};

impl Run {
    pub fn build_view(&self, query: &RunQuery, catalog: &Catalog) -> RunView {
        let usage = self.get_usage();
        let mut usage_by_model = BTreeMap::<&str, Usage>::new();
        let mut coordination_tokens = 0;
        // Skips the scan for a run without model calls, which may have a million nodes.
        let tasks = (usage.model_calls > 0).then(|| self.iter_tasks()).into_iter().flatten();
        for (node, task) in tasks {
            if let Some(model) = task.get_model(self.get_scope_workflow(node.scope, catalog)) {
                usage_by_model.entry(model).or_default().add(&task.usage);
                coordination_tokens += if task.role == TaskRole::Work { 0 } else { task.usage.sum_tokens() };
            }
        }
        let root = self.nodes.first();
        let max_meter_total = meter::get_total() + MAX_RENDER_UNITS;
        let builder = StepViewBuilder { run: self, catalog, query, max_meter_total };
        RunView {
            summary: IndexEntry::from_run(self).to_summary(&self.identity.id),
            version: self.get_workflow_version().into(),
            trace_id: SubjectToken::from(Uuid::from_bytes(self.derive_trace_context().trace_id)).to_string(),
            message_id: self.identity.message_id.clone(),
            input: root.filter(|_| query.include_values).map(|root| root.as_scope().input.to_raw()),
            time: self.identity.logical_time,
            deadline: self.get_deadline(),
            usage: UsageView::new(&usage, self.hop_count),
            usage_by_model: usage_by_model
                .iter()
                .map(|(model, usage)| (model.to_string(), UsageView::new(usage, 0)))
                .collect(),
            coordination_share: coordination_tokens as f64 / usage.sum_tokens().max(1) as f64,
            message_count: self.message_count,
            waiting_for: list_wait_reasons(self),
            result: self.has_ended().then(|| {
                if query.include_values { self.build_result() } else { self.build_result_without_values() }
            }),
            steps: match (root, &query.path) {
                (None, _) => Vec::new(),
                (Some(_), None) => builder.build_scope_steps(ROOT, 0),
                (Some(_), Some(path)) => builder.build_step_at_path(path).into_iter().collect(),
            },
        }
    }
}
