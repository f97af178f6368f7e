//! The invariants of runs and dispatches, which hold after every journal message.

use std::collections::{BTreeMap, BTreeSet};

use hopwise_protocol::{
    SubjectToken,
    views::{RunView, Status, StepState, StepView},
    wire::Published,
};
use serde::Deserialize;

use super::checker::{InvariantChecker, TaskHistory, Transition};
use crate::namespace::{DispatchKey, Effect, OutboxMessage};

const LOCKED_STEP: &str = "locked";

/// The items of the step with `concurrency: 2`.
const ITEM_PATH_PREFIX: &str = "child/each[";
const MAX_CONCURRENT_ITEMS: usize = 2;

/// The part of a stored run that no view shows.
#[derive(Deserialize)]
struct StoredRun {
    max_hops: u32,
}

fn has_unknown_outcome(step: &StepView) -> bool {
    step.task.is_some() && step.error.as_ref().is_some_and(|error| error.starts_with("outcome_unknown:"))
}

impl InvariantChecker {
    pub(super) fn check_runs(&mut self, transition: &Transition) {
        for id in self.list_changed_runs(transition) {
            let view = self.build_view(&id, &self.reference.runs[&id], false);
            self.check_run(&view);
            self.check_steps(&view);
        }
        for effect in &transition.effects {
            if let Effect::Dispatch(key) = effect {
                self.check_dispatch(key);
            }
        }
        let summaries = self.list_summaries();
        assert_eq!(
            BTreeSet::from_iter(summaries.iter().map(|summary| &summary.id)),
            BTreeSet::from_iter(self.retained_runs.keys()),
            "guarantees 1 and 2: the retained runs"
        );
        assert_eq!(
            self.reference.open_run_count,
            summaries.iter().filter(|run| !run.status.has_ended()).count()
        );
        self.check_concurrency();
    }

    fn check_run(&mut self, view: &RunView) {
        let id = &view.summary.id;
        let history = &mut self.histories[self.retained_runs[id]];
        assert_eq!(history.trace_id, view.trace_id, "guarantee 2: the id {id} started a second run");
        history.revision = view.summary.revision;
        if view.summary.status != Status::Rejected {
            history.release.get_or_insert(self.live_release);
        }
        let reason = view.result.as_ref().and_then(|result| result.reason.as_deref());
        assert_ne!(reason, Some("internal_error"), "{:?}", view.result);
        // Serializing a run after every message would dominate the simulation's time.
        let hops = (view.usage.hops, view.summary.revision);
        if std::mem::replace(&mut history.checked_hops, hops) != hops {
            let record = self.reference.runs[id].to_record().unwrap();
            let StoredRun { max_hops } = record.body.unwrap().decode_document().unwrap();
            assert!(view.usage.hops <= max_hops, "guarantee 5: {id} exceeded max_hops {max_hops}");
        }
    }

    fn check_steps(&mut self, view: &RunView) {
        let id = &view.summary.id;
        let run_index = self.retained_runs[id];
        for step in view.steps.iter().flat_map(StepView::iter_subtree) {
            let has_output = matches!(step.state, StepState::Succeeded | StepState::Skipped);
            let has_succeeded = has_output || view.summary.status == Status::Succeeded;
            assert!(
                !(has_succeeded && step.iter_subtree().any(has_unknown_outcome)),
                "guarantee 4: `{}` of {id} tolerated an unknown outcome",
                step.path
            );
            // A task that has not started has no id yet.
            if let Some(task) = step.task.as_ref().filter(|task| !task.dispatches.is_empty()) {
                let build_history =
                    || TaskHistory { run_index, path: task.path.clone(), ..TaskHistory::default() };
                self.tasks.entry(task.id.clone()).or_insert_with(build_history).has_succeeded |= has_output;
            }
        }
    }

    fn check_dispatch(&mut self, key: &DispatchKey) {
        let task = self.tasks.get_mut(&SubjectToken::from(key.task_id)).expect("the run's view has the task");
        assert!(!task.has_succeeded, "guarantee 3: {key:?} belongs to a task that has succeeded");
        task.dispatch_count += 1;
        assert_eq!(key.dispatch_number, task.dispatch_count, "dispatch numbers must be consecutive");
        self.cancelled_call
            .take_if(|(task_id, expiry)| *task_id == key.task_id || *expiry <= self.reference.journal_time);
        assert!(
            self.cancelled_call.is_none() || task.path != LOCKED_STEP,
            "{key:?} holds the lock while a cancelled call may be running"
        );
    }

    fn check_concurrency(&mut self) {
        let mut lock_holder_count = 0;
        let mut item_counts = BTreeMap::<usize, usize>::new();
        for key in self.reference.list_in_flight_dispatches() {
            let task = &self.tasks[&SubjectToken::from(key.task_id)];
            lock_holder_count += usize::from(task.path == LOCKED_STEP);
            *item_counts.entry(task.run_index).or_default() +=
                usize::from(task.path.starts_with(ITEM_PATH_PREFIX));
        }
        assert!(lock_holder_count <= 1, "{lock_holder_count} steps hold one lock");
        for (run_index, item_count) in item_counts {
            let history = &self.histories[run_index];
            assert!(item_count <= MAX_CONCURRENT_ITEMS, "{} runs {item_count} items", history.id);
            if item_count == MAX_CONCURRENT_ITEMS {
                self.record_coverage("concurrency limit reached");
            }
        }
    }

    /// Call this before `published` is applied, because applying it removes the outbox message.
    pub(super) fn track_cancelled_call(&mut self, published: &Published) {
        if let Some(OutboxMessage::CancelDispatch(key)) = self.reference.shared.outbox.get(&published.notice)
            && let Some(call) = published.open_calls.first()
            && self.tasks[&SubjectToken::from(key.task_id)].path == LOCKED_STEP
        {
            self.cancelled_call = Some((key.task_id, call.expires));
            self.record_coverage("cancelled call");
        }
    }
}
