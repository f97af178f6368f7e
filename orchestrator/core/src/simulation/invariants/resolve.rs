//! What a `Resolve` command changes.

use hopwise_protocol::{
    views::{RawJson, Status, StepView},
    wire::Resolve,
};
use serde_json::json;

use super::checker::{InvariantChecker, Transition};
use crate::namespace::Effect;

impl InvariantChecker {
    pub(super) fn check_resolve(&mut self, resolve: &Resolve, transition: &Transition) {
        if self.is_constrained() {
            return;
        }
        let is_applied = transition
            .effects
            .iter()
            .any(|effect| matches!(effect, Effect::Verdict(_, verdict) if verdict.applied_count > 0));
        let Some(dead_letter) = &transition.resolved_dead_letter else {
            assert!(!is_applied, "the dead letter {} was resolved after its removal", resolve.letter);
            return self.record_coverage("resolve of a removed dead letter");
        };
        assert_eq!(self.find_dead_letter(&resolve.letter).is_none(), is_applied, "{dead_letter:?}");
        let Some(id) = &dead_letter.run else {
            return assert!(!is_applied, "a dead letter without a run was resolved: {dead_letter:?}");
        };
        let previous = self.build_view(id, &transition.previous_runs[id], true);
        let actual = self.build_view(id, &self.reference.runs[id], true);
        if !is_applied {
            assert_eq!(json!(actual), json!(previous), "a refused resolve changed {id}");
            return self.record_coverage("resolve refused");
        }
        assert_ne!(previous.summary.status, Status::Cancelled, "a resolve reopened {id}");
        let expected_revision = previous.summary.revision + u32::from(previous.summary.ended_at.is_some());
        assert_eq!(actual.summary.revision, expected_revision, "{id}");
        let is_resolved_value =
            |value: &Option<RawJson>| value.as_ref().is_some_and(|it| it.get() == resolve.value_json);
        if previous.summary.status != Status::Rejected {
            let mut steps = actual.steps.iter().flat_map(StepView::iter_subtree);
            let has_output =
                steps.any(|step| step.path == dead_letter.step && is_resolved_value(&step.output));
            assert!(
                has_output,
                "`{}` of {id} does not have the output {}",
                dead_letter.step, resolve.value_json
            );
            let is_unknown_outcome = dead_letter.reason == "outcome_unknown";
            self.record_coverage(if is_unknown_outcome {
                "unknown outcome resolved"
            } else {
                "failed step resolved"
            });
        } else if &*actual.summary.workflow != "missing" {
            assert!(is_resolved_value(&actual.input), "{id} does not have the input {}", resolve.value_json);
            self.record_coverage("rejected submission resolved");
        }
    }
}
