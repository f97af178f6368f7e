//! Dead letters, each with advice that names the commands that apply to it.
//!
//! Failure messages never advise a replay, because a failure that `on_failure` handles has no dead letter.

use std::sync::Arc;

use hopwise_protocol::{
    SubjectToken,
    failure_reason::FailureReason,
    views::{DeadLetterFilter, DeadLetterView},
};

use crate::{
    namespace::{DeadLetter, NamespaceState, RunFacts},
    run::ReplayTarget,
};

impl NamespaceState {
    /// Returns the matching dead letters, oldest first. Their views are built lazily, on any thread.
    pub fn iter_dead_letters(
        &self,
        filter: &DeadLetterFilter,
    ) -> impl Iterator<Item = DeadLetterView> + Send + use<> {
        let dead_letters = match &filter.id {
            Some(id) => self.shared.dead_letters.get(&**id).into_iter().collect(),
            None => self.find_dead_letters(filter.run.as_deref(), filter.batch.as_deref()),
        };
        let with_facts =
            |dead_letter: &Arc<DeadLetter>| (dead_letter.clone(), self.get_run_facts(dead_letter));
        let selected = Vec::from_iter(dead_letters.into_iter().map(with_facts));
        selected.into_iter().map(|(dead_letter, facts)| DeadLetterView {
            repeats_side_effect: facts.repeats_side_effect,
            advice: build_advice(&dead_letter, facts),
            ..dead_letter.view.clone()
        })
    }

    #[cfg(test)]
    pub fn list_dead_letters(&self, filter: &DeadLetterFilter) -> Vec<DeadLetterView> {
        self.iter_dead_letters(filter).collect()
    }
}

fn build_advice(
    dead_letter: &DeadLetter,
    RunFacts { repeats_side_effect, is_cancelled }: RunFacts,
) -> String {
    let DeadLetter { view, target, .. } = dead_letter;
    let id = &view.id;
    let resubmit_advice = format!("submit it under a new id, and then: hopwise dlq drop {id}");
    match (target, dead_letter.get_reason()) {
        (ReplayTarget::NotReplayable, FailureReason::IdConflict) => {
            format!("To run it, {resubmit_advice}")
        }
        (ReplayTarget::NotReplayable, _) => {
            format!("It cannot be replayed. To remove it: hopwise dlq drop {id}")
        }
        (ReplayTarget::Submission(_), _) if view.workflow == Some(SubjectToken::unknown()) => {
            format!("Correct the workflow's name, {resubmit_advice}")
        }
        (ReplayTarget::Submission(_), FailureReason::UnknownWorkflow) => format!(
            "Deploy the workflow, and then: hopwise dlq replay {id}\n\
                 If its name is misspelt, {resubmit_advice}"
        ),
        (ReplayTarget::Submission(_), _) => format!(
            "To run it with a corrected input: hopwise dlq resolve {id} --value JSON\n\
                 Its id counts once, so otherwise {resubmit_advice}"
        ),
        _ if is_cancelled => format!(
            "Its run was cancelled. Check whether the call took effect, and then: hopwise dlq drop {id}"
        ),
        (_, FailureReason::TokenLimit) => {
            format!("To continue with a larger budget: hopwise dlq replay {id} --tokens N")
        }
        (_, FailureReason::CostLimit) => {
            format!("To continue with a larger budget: hopwise dlq replay {id} --cost USD")
        }
        (_, reason) if repeats_side_effect => format!(
            "A replay repeats a side effect: the non-idempotent call {} sent. Find out whether it took \
                 effect.\n  \
                 If it did:      hopwise dlq resolve {id} --value JSON\n  \
                 If it did not:  hopwise dlq replay {id}",
            if reason == FailureReason::OutcomeUnknown { "may have been" } else { "was already" }
        ),
        _ => format!("Once the cause is fixed: hopwise dlq replay {id}"),
    }
}
