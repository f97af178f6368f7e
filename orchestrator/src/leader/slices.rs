//! Computes the slices of the runs that have yielded on other threads, and journals their continuations.

use std::collections::VecDeque;

use hopwise_core::namespace::{ComputedSlice, NamespaceState};
use hopwise_protocol::{
    RunId, WorkflowName,
    wire::{Continued, SliceAttempted, event},
};
use indexmap::IndexMap;
use tokio::task::JoinSet;

use super::event_writer::EventWriter;

/// Each belongs to another workflow, so one workflow never delays the slices of a second. Every standby
/// repeats all slices on one thread, and would fall behind with more.
const MAX_CONCURRENT_SLICES: usize = 2;

/// A run, and the number of its continuation.
type ContinuationKey = (RunId, u64);

pub struct SliceScheduler {
    event_writer: EventWriter,
    /// The workflows take turns.
    pending: IndexMap<WorkflowName, VecDeque<ContinuationKey>>,
    /// The slices that a previous leader did not finish, one of which may have killed it. They go first and
    /// alone, each after a `SliceAttempted` event, so that a crash has one suspect.
    inherited: VecDeque<ContinuationKey>,
    /// The `attempt` that was journalled for the first of `inherited`.
    journalled_attempt: Option<u32>,
    /// The run and the event that would retract the latest attempt.
    retraction: Option<(RunId, SliceAttempted)>,
    running_workflows: Vec<WorkflowName>,
    /// An inherited slice has no workflow in its result, or in `running_workflows`.
    running: JoinSet<(Option<WorkflowName>, ComputedSlice)>,
}

impl SliceScheduler {
    pub fn new(event_writer: EventWriter) -> Self {
        Self {
            event_writer,
            pending: IndexMap::new(),
            inherited: VecDeque::new(),
            journalled_attempt: None,
            retraction: None,
            running_workflows: Vec::new(),
            running: JoinSet::new(),
        }
    }

    pub fn enqueue_continuation(&mut self, run_id: RunId, number: u64, state: &NamespaceState) {
        match state.runs.get(&run_id).filter(|run| run.has_yielded()) {
            Some(run) => {
                self.pending.entry(run.identity.workflow.clone()).or_default().push_back((run_id, number))
            }
            None => self.write_continuation(Some(&run_id), number),
        }
    }

    pub fn inherit_continuation(&mut self, run_id: RunId, number: u64) {
        self.inherited.push_back((run_id, number));
    }

    /// `run_id` is `None` for the pending commands.
    pub fn write_continuation(&self, run_id: Option<&RunId>, number: u64) {
        self.event_writer.write_event(run_id, event::Kind::Continued(Continued { number }));
    }

    pub fn start_slices(&mut self, state: &NamespaceState) {
        self.start_inherited_slice(state);
        let is_recovering = !self.inherited.is_empty() || self.running.len() > self.running_workflows.len();
        while !is_recovering
            && self.running.len() < MAX_CONCURRENT_SLICES
            && let Some(index) = self.pending.keys().position(|name| !self.running_workflows.contains(name))
            && let Some((workflow, mut keys)) = self.pending.shift_remove_index(index)
        {
            if let Some(key) = keys.pop_front() {
                self.start_slice(Some(workflow.clone()), &key, state);
            }
            if !keys.is_empty() {
                self.pending.insert(workflow, keys);
            }
        }
    }

    fn start_inherited_slice(&mut self, state: &NamespaceState) {
        while let Some(key @ (run_id, number)) = self.inherited.front().filter(|_| self.running.is_empty()) {
            let continuation = state.get_continuation(run_id).filter(|continuation| {
                continuation.number == *number && state.runs.get(run_id).is_some_and(|run| run.has_yielded())
            });
            match (continuation, self.journalled_attempt) {
                (Some(continuation), None) => {
                    let attempt = *self.journalled_attempt.insert(continuation.attempt_count + 1);
                    self.retraction =
                        Some((run_id.clone(), SliceAttempted { number: *number, attempt: attempt - 1 }));
                    let event = event::Kind::SliceAttempted(SliceAttempted { number: *number, attempt });
                    return self.event_writer.write_event(Some(run_id), event);
                }
                (Some(continuation), Some(attempt)) if continuation.attempt_count < attempt => return,
                _ => self.start_slice(None, &key.clone(), state),
            }
            self.inherited.pop_front();
            self.journalled_attempt = None;
        }
    }

    /// Does nothing if the continuation has been replaced.
    fn start_slice(
        &mut self,
        workflow: Option<WorkflowName>,
        (run_id, number): &ContinuationKey,
        state: &NamespaceState,
    ) {
        if state.get_continuation(run_id).is_none_or(|continuation| continuation.number != *number) {
            return;
        }
        let Some(compute_slice) = state.prepare_slice(run_id) else {
            return self.write_continuation(Some(run_id), *number);
        };
        metrics::counter!("hopwise_slices_total").increment(1);
        self.running_workflows.extend(workflow.clone());
        self.running.spawn_blocking(move || (workflow, compute_slice()));
    }

    /// A shutdown must not count as a crash. The event is ignored if its slice has been applied.
    pub fn retract_attempt(&mut self) {
        if let Some((run_id, event)) = self.retraction.take() {
            self.event_writer.write_event(Some(&run_id), event::Kind::SliceAttempted(event));
        }
    }

    /// Never returns if no slice is running.
    pub async fn wait_for_slice(&mut self) -> anyhow::Result<ComputedSlice> {
        let Some(result) = self.running.join_next().await else { return std::future::pending().await };
        let (workflow, slice) = result?;
        self.running_workflows.retain(|running| Some(running) != workflow.as_ref());
        Ok(slice)
    }
}
