//! The part of an orchestrator's I/O layer that continues, evicts and restores runs.

use hopwise_protocol::{
    RunId,
    views::{Question, QuestionFilter},
    wire::{Body, Continued, Envelope, Event, Evicted, Restored, SliceAttempted, event},
};
use serde_json::json;

use super::{journal::JournalMessage, simulator::Simulator};
use crate::{
    namespace::{Effect, NamespaceState, RunLocation},
    run::Run,
};

/// The record stream. A record's sequence is its index.
pub type Records = Vec<Envelope>;

/// Lists the open questions as the leader's query does, including those of evicted runs.
pub fn list_all_questions(state: &NamespaceState, records: &Records) -> Vec<Question> {
    let mut selection = state.select_questions(QuestionFilter::default());
    for location in std::mem::take(&mut selection.runs).into_values() {
        match location {
            RunLocation::Memory(run) => selection.add_run(&run),
            RunLocation::Record(sequence) => {
                selection.add_run(&Run::from_record(&records[sequence as usize]).unwrap())
            }
        }
    }
    selection.build_page().questions
}

/// Stores the record of the run, if it can be evicted, and returns the event that evicts it.
pub fn store_evicted_run(state: &NamespaceState, run_id: &str, records: &mut Records) -> Option<event::Kind> {
    records.push(state.prepare_eviction(run_id)?().unwrap());
    Some(event::Kind::Evicted(Evicted { record: records.len() as u64 - 1, sequence: state.journal_sequence }))
}

/// Returns the run id and the event with which a leader responds to `effect`, if that asks for one.
pub fn respond_to_effect(
    state: &NamespaceState,
    effect: &Effect,
    records: &Records,
) -> Option<(String, event::Kind)> {
    match effect {
        Effect::ContinuationDue(run_id, number) => {
            Some((run_id.to_string(), event::Kind::Continued(Continued { number: *number })))
        }
        Effect::CommandsDue => Some((String::new(), event::Kind::Continued(Continued::default()))),
        Effect::RestoreDue(run_id) => {
            let record = state.get_evicted_record(run_id)?.sequence;
            let Some(Body::Document(document)) = records[record as usize].body.clone() else { return None };
            Some((run_id.to_string(), event::Kind::Restored(Restored { record, document })))
        }
        _ => None,
    }
}

impl Simulator {
    pub fn execute_deferred_work(&mut self, replica: usize, effect: &Effect) {
        match effect {
            Effect::ContinuationDue(..) => self.record_coverage("continuation"),
            Effect::CommandsDue => self.record_coverage("command continued"),
            Effect::RestoreDue(_) => self.record_coverage("restore"),
            _ => return,
        }
        if let Effect::ContinuationDue(run_id, _) = effect {
            if self.rng.u16(..500) == 0 && self.injects_faults {
                return self.crash_during_slice(replica, run_id);
            }
            // The reference state computes every slice when it applies the event.
            let state = &mut self.replicas[replica].state;
            if let Some(compute_slice) = state.prepare_slice(run_id).filter(|_| self.rng.bool()) {
                state.cache_slice(compute_slice());
            }
        }
        if let Some((run_id, event)) = respond_to_effect(&self.replicas[replica].state, effect, &self.records)
        {
            self.send_event(replica, &run_id, event);
        }
    }

    /// Journals the attempts of three leaders in a row, none of which finishes the slice.
    fn crash_during_slice(&mut self, replica: usize, run_id: &RunId) {
        let Some(continuation) = self.replicas[replica].state.get_continuation(run_id) else { return };
        for attempt in 1..=3 {
            let attempted = SliceAttempted { number: continuation.number, attempt };
            self.send_event(replica, run_id, event::Kind::SliceAttempted(attempted));
        }
    }

    /// Appends a message. An eviction must change no view.
    pub fn append_constrained(&mut self, message: JournalMessage) {
        let body = Envelope::from_bytes(message.payload.clone()).unwrap_or_default().body;
        let is_eviction = matches!(body, Some(Body::Event(Event { kind: Some(event::Kind::Evicted(_)) })));
        let build_views = |simulator: &Self| {
            let state = &simulator.checker.reference;
            let dead_letters = state.list_dead_letters(&Default::default());
            let counts =
                Vec::from_iter(state.index.keys().map(|run_id| state.count_pending_items(Some(run_id))));
            json!((
                state.list_runs(&Default::default()),
                dead_letters,
                list_all_questions(state, &simulator.records),
                counts
            ))
        };
        let previous_views = is_eviction.then(|| build_views(self));
        let resident_count = self.checker.reference.runs.len();
        self.checker.apply_message(&message);
        self.journal.push(message);
        if let Some(expected) = previous_views {
            assert_eq!(build_views(self), expected, "an eviction changed a view");
            let is_evicted = self.checker.reference.runs.len() < resident_count;
            self.record_coverage(if is_evicted { "run evicted" } else { "stale eviction ignored" });
        }
    }

    fn record_coverage(&mut self, case: &str) {
        *self.checker.coverage.entry(case.into()).or_default() += 1;
    }

    /// Evicts every parked run, on the basis of a state that may be stale.
    pub fn evict_runs(&mut self, replica: usize) {
        let state = &self.replicas[replica].state;
        let mut run_ids =
            Vec::from_iter(state.iter_eviction_candidates(u64::MAX).map(|(run_id, _)| run_id.clone()));
        run_ids.sort();
        for run_id in run_ids {
            if let Some(event) = store_evicted_run(&self.replicas[replica].state, &run_id, &mut self.records)
            {
                self.send_event(replica, &run_id, event);
            }
        }
    }
}
