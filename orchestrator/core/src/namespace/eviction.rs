//! Moves parked runs between memory and the record stream.
//!
//! The leader stores a run's record and journals `Evicted`. When a message arrives for the run, the leader
//! journals `Restored` with the record's content, so that no replica has to read anything else to apply it.

use std::sync::Arc;

use hopwise_protocol::{
    DecodeError, RunId,
    wire::{Envelope, Evicted},
};

use super::{
    DeadLetter, Effect, IndexEntry, NamespaceState, Timer,
    index_entry::{Eviction, Handle},
    iter_questions,
};
use crate::run::{RejectedSubmission, ReplayTarget, Run};

/// Where an evicted run is stored.
#[derive(Clone, Copy, Debug)]
pub struct EvictedRecord {
    pub sequence: u64,
    /// The run's size in memory.
    pub size_bytes: usize,
    /// One of its tasks may have a checkpoint log.
    pub has_checkpoints: bool,
}

fn iter_timers(run: &Run) -> impl Iterator<Item = Timer> {
    let node_timers = run.nodes.iter().enumerate().filter_map(|(id, node)| Some((node.timer_due?, Some(id))));
    let timers = node_timers.chain(run.get_deadline().map(|due| (due, None)));
    timers.map(|(due, node)| Timer { due, run_id: run.identity.id.clone(), node })
}

impl NamespaceState {
    pub(super) fn is_evicted(&self, run_id: &str) -> bool {
        self.get_evicted_record(run_id).is_some()
    }

    pub fn get_evicted_record(&self, run_id: &str) -> Option<EvictedRecord> {
        self.index.get(run_id)?.get_evicted_record()
    }

    /// A question can be published only while its run is in memory.
    fn find_evictable_run(&self, run_id: &str) -> Option<&Arc<Run>> {
        let run =
            self.runs.get(run_id).filter(|run| run.is_parked() && !self.mailboxes.contains_key(run_id))?;
        let unpublished_ids = &self.shared.unpublished_questions;
        iter_questions(run).all(|(id, ..)| !unpublished_ids.contains(&id)).then_some(run)
    }

    /// Returns the dead letter that holds the submission of a rejected run.
    fn get_rejection(&self, run: &Run) -> Option<&Arc<DeadLetter>> {
        self.shared.dead_letters.get(run.dead_letter_ids.first().filter(|_| run.nodes.is_empty())?)
    }

    pub(super) fn get_rejected_submission(&self, run: &Run) -> Option<&RejectedSubmission> {
        let ReplayTarget::Submission(submission) = &self.get_rejection(run)?.target else { return None };
        Some(submission)
    }

    /// Returns a function that encodes the record to which the run can be evicted, if it can be.
    pub fn prepare_eviction(
        &self,
        run_id: &str,
    ) -> Option<impl FnOnce() -> Result<Envelope, DecodeError> + Send + use<>> {
        let run = self.find_evictable_run(run_id)?.clone();
        let rejection = self.get_rejection(&run).cloned();
        Some(move || match rejection.as_ref().map(|dead_letter| &dead_letter.target) {
            Some(ReplayTarget::Submission(submission)) => {
                let mut run = Arc::unwrap_or_clone(run);
                run.rejected_submission = Some(submission.clone());
                run.to_record()
            }
            _ => run.to_record(),
        })
    }

    pub(super) fn evict_run(&mut self, run_id: &RunId, Evicted { record, sequence }: Evicted) {
        self.shared.effects.push(Effect::EvictionEnded(run_id.clone()));
        // The current leader does not know a previous leader's record, and may have trimmed it.
        let is_current = |run: &&Arc<Run>| sequence >= run.modified_sequence.max(self.leader_sequence);
        let Some(run) = self.find_evictable_run(run_id).filter(is_current).cloned() else { return };
        let size_bytes = self.measure_run(&run);

        let mut handles = Vec::from_iter(iter_timers(&run).map(|timer| timer.due).min().map(Handle::Timer));
        iter_timers(&run).for_each(|timer| _ = self.shared.timers.remove(&timer));
        handles.extend(iter_questions(&run).map(|(id, asked_at, _)| Handle::Question(id, asked_at)));
        for id in &run.dead_letter_ids {
            let dead_letter = &self.shared.dead_letters[id];
            let target = match &dead_letter.target {
                ReplayTarget::Submission(_) => ReplayTarget::Submission(Box::default()),
                target => target.clone(),
            };
            let dead_letter = dead_letter.copy_with(target, Some(self.get_run_facts(dead_letter)));
            self.shared.dead_letters.insert(id.clone(), dead_letter);
            handles.push(Handle::DeadLetter(id.clone()));
        }
        let has_checkpoints = run.iter_tasks().any(|(_, task)| task.may_have_checkpoints());
        let eviction = Eviction::new(handles, size_bytes, has_checkpoints);
        self.add_handles(&run.identity.id, &eviction);
        self.remove_run(run_id, record, Some(eviction));
    }

    /// Replaces a run in memory with its summary. Without an `eviction`, the run must be final.
    pub(super) fn remove_run(&mut self, run_id: &RunId, record_sequence: u64, eviction: Option<Eviction>) {
        if let (Some(run), Some(entry)) =
            (self.runs.remove(run_id), self.index.mark_modified(run_id, self.journal_sequence))
        {
            *entry = IndexEntry::from_run(&run);
            (entry.record_sequence, entry.eviction) = (record_sequence, eviction);
            self.run_cache.remove(run_id);
        }
    }

    /// Adds the timer and the questions of an evicted run.
    pub(super) fn add_handles(&mut self, run_id: &RunId, eviction: &Eviction) {
        for handle in eviction.iter_handles() {
            match *handle {
                Handle::Timer(due) => {
                    _ = self.shared.timers.insert(Timer { due, run_id: run_id.clone(), node: None })
                }
                Handle::Question(id, asked_at) => {
                    self.shared.open_questions.insert(id, asked_at, run_id, None)
                }
                Handle::DeadLetter(_) => {}
            }
        }
    }

    /// Returns the run's id unless the event is stale. The caller must then drain the run's mailbox.
    pub(super) fn restore_run(&mut self, record_sequence: u64, mut run: Run) -> Option<RunId> {
        let run_id = run.identity.id.clone();
        self.shared.effects.push(Effect::RestoreEnded(run_id.clone()));
        self.get_evicted_record(&run_id).filter(|record| record.sequence == record_sequence)?;
        let entry = self.index.mark_modified(&run_id, self.journal_sequence)?;
        for handle in entry.take_eviction().iter().flat_map(Eviction::iter_handles) {
            if let Handle::Timer(due) = *handle {
                self.shared.timers.remove(&Timer { due, run_id: run_id.clone(), node: None });
            }
        }
        for id in &run.dead_letter_ids {
            let dead_letter = &self.shared.dead_letters[id];
            let submission = run.rejected_submission.take();
            let target = submission.map_or_else(|| dead_letter.target.clone(), ReplayTarget::Submission);
            self.shared.dead_letters.insert(id.clone(), dead_letter.copy_with(target, None));
        }
        // Its first record may have been trimmed since.
        run.set_record_sequence(record_sequence);
        run.modified_sequence = self.journal_sequence;
        self.insert_run(Arc::new(run));
        Some(run_id)
    }

    /// Adds a loaded `run`, with its timers and open questions.
    pub(super) fn insert_run(&mut self, run: Arc<Run>) {
        let run_id = &run.identity.id;
        self.shared.timers.extend(iter_timers(&run));
        for (id, asked_at, node) in iter_questions(&run) {
            self.shared.open_questions.insert(id, asked_at, run_id, Some(node));
        }
        self.run_cache.update(&run, self.measure_run(&run), self.journal_time);
        self.runs.insert(run_id.clone(), run);
    }
}
