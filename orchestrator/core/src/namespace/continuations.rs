//! Continues the work that a journal entry left at its limit.
//!
//! A continuation starts with a slice of the run's work queue. The slice depends only on the run, so the
//! leader computes it on another thread and journals `Continued` when it has the result. Any other replica
//! computes the same slice when it applies that event.

use std::sync::Arc;

use hopwise_protocol::RunId;
use hopwise_workflow::meter;
use serde::{Deserialize, Serialize};

use super::{Catalog, Effect, NamespaceState};
use crate::{
    migration::JournalFormat,
    run::{Environment, Run, RunEffect, RunEvent, WorkLimit},
};

/// A slice that has been attempted this often without a result kills the process.
const MAX_SLICE_ATTEMPTS: u32 = 2;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Continuation {
    /// Unique in the namespace. Any change to a run that has yielded replaces its continuation.
    #[serde(rename = "number")]
    pub number: u64,
    /// The timestamp at which the slice is applied.
    #[serde(rename = "time")]
    time: u64,
    /// The `attempt` of the latest `SliceAttempted` event.
    #[serde(rename = "attempts")]
    pub attempt_count: u32,
}

/// A run after its slice, and the slice's effects.
pub struct ComputedSlice {
    number: u64,
    run: Run,
    effects: Vec<RunEffect>,
}

struct Slice {
    continuation: Continuation,
    run: Arc<Run>,
    catalog: Catalog,
    format: JournalFormat,
    max_units: u64,
}

impl Slice {
    fn compute(self) -> ComputedSlice {
        let mut run = Arc::unwrap_or_clone(self.run);
        let work_limit = WorkLimit::Slice(meter::get_total() + self.max_units);
        let environment = Environment { workflows: &self.catalog, format: self.format, work_limit };
        let effects = run.apply(self.continuation.time, RunEvent::Continue, environment);
        ComputedSlice { number: self.continuation.number, run, effects }
    }
}

impl NamespaceState {
    /// Lists the effects that ask for the pending continuations and restores, for a new leader.
    pub fn list_deferred_work(&self) -> Vec<Effect> {
        let run_effects = self.mailboxes.iter().map(|(run_id, mailbox)| match mailbox.continuation {
            Some(continuation) => Effect::ContinuationDue(run_id.clone(), continuation.number),
            None => Effect::RestoreDue(run_id.clone()),
        });
        run_effects.chain(self.pending_commands.is_continuation_due.then_some(Effect::CommandsDue)).collect()
    }

    pub fn get_continuation(&self, run_id: &str) -> Option<Continuation> {
        self.mailboxes.get(run_id)?.continuation
    }

    /// Returns a function that computes the slice of the run's continuation, if it has one.
    pub fn prepare_slice(&self, run_id: &str) -> Option<impl FnOnce() -> ComputedSlice + Send + use<>> {
        let slice = Slice {
            continuation: self.get_continuation(run_id)?,
            run: self.runs.get(run_id).filter(|run| run.has_yielded())?.clone(),
            catalog: self.shared.catalog.clone(),
            format: self.shared.format,
            max_units: self.work_budget.limits.slice_units,
        };
        Some(move || slice.compute())
    }

    /// Keeps `slice` for its `Continued` event. Returns that event's run and number, unless the run has changed.
    pub fn cache_slice(&mut self, slice: ComputedSlice) -> Option<(RunId, u64)> {
        let (run_id, number) = (slice.run.identity.id.clone(), slice.number);
        self.get_continuation(&run_id).filter(|continuation| continuation.number == number)?;
        self.computed_slices.insert(run_id.clone(), slice);
        Some((run_id, number))
    }

    pub(super) fn schedule_continuation(&mut self, run_id: &RunId) {
        self.continuation_count += 1;
        let continuation =
            Continuation { number: self.continuation_count, time: self.journal_time, attempt_count: 0 };
        self.mailboxes.entry(run_id.clone()).or_default().continuation = Some(continuation);
        self.computed_slices.remove(run_id);
        self.shared.effects.push(Effect::ContinuationDue(run_id.clone(), continuation.number));
    }

    pub(super) fn continue_run(&mut self, run_id: &RunId, number: u64) {
        if self.get_continuation(run_id).is_none_or(|continuation| continuation.number != number) {
            return;
        }
        let cached_slice = self.computed_slices.remove(run_id);
        let slice = self.prepare_slice(run_id).map(|compute| cached_slice.unwrap_or_else(compute));
        self.mailboxes.entry(run_id.clone()).or_default().continuation = None;
        // Whether this thread computed the slice must not affect what else the entry does.
        self.work_budget.start_entry();
        if let Some(ComputedSlice { run, effects, .. }) = slice {
            self.open_run_count += usize::from(!run.has_ended());
            let previous_run = self.runs.insert(run_id.clone(), Arc::new(run));
            self.open_run_count -= usize::from(previous_run.is_some_and(|run| !run.has_ended()));
            self.apply_slice_effects(run_id, effects);
        }
        self.drain_mailbox(run_id);
    }

    /// Counts an attempt at a slice, and quarantines its run if the earlier attempts killed their leaders.
    pub(super) fn record_slice_attempt(&mut self, run_id: &RunId, number: u64, attempt: u32) {
        let continuation = self.mailboxes.get_mut(run_id).and_then(|mailbox| mailbox.continuation.as_mut());
        let Some(continuation) = continuation.filter(|continuation| continuation.number == number) else {
            return;
        };
        continuation.attempt_count = attempt;
        if continuation.attempt_count > MAX_SLICE_ATTEMPTS {
            self.quarantine_run(run_id);
        }
    }
}
