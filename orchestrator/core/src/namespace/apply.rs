//! Applies journal entries to the namespace.

use std::{collections::BTreeSet, sync::Arc};

use hopwise_protocol::{
    RunId,
    wire::{Event, Published, event},
};

use super::{Effect, Entry, NamespaceState, OutboxMessage, mailbox::Message, shared::Wakeup};

impl NamespaceState {
    /// Applies the `entries` of the journal message with this `sequence` and server timestamp.
    pub fn apply(&mut self, sequence: u64, timestamp: u64, entries: Vec<Entry>) -> Vec<Effect> {
        self.start_message(sequence, timestamp);
        entries.into_iter().for_each(|entry| self.apply_entry(entry));
        self.finish_message()
    }

    /// With [`Self::apply_entry`] and [`Self::finish_message`], equivalent to [`Self::apply`].
    pub fn start_message(&mut self, sequence: u64, timestamp: u64) {
        // The clock of a new stream leader may be behind that of the previous one.
        (self.journal_sequence, self.journal_time) = (sequence, timestamp.max(self.journal_time));
        self.work_budget.start_message();
    }

    pub fn apply_entry(&mut self, entry: Entry) {
        if let Entry::Event { format, .. } = entry {
            self.shared.format.raise_to(format);
        }
        self.work_budget.start_entry();
        self.shared.format.with_semantics(|| {
            self.route_entry(entry);
            self.deliver_wakeups();
        });
        self.work_budget.finish_entry();
    }

    pub fn finish_message(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.shared.effects)
    }

    fn route_entry(&mut self, entry: Entry) {
        match entry {
            Entry::Outcome { queue, run_id, task_id, worker, outcome } => {
                // An evicted run has no dispatch in flight.
                if let Some((run_id, _)) = self.runs.get_key_value(&*run_id) {
                    let message = Message::Outcome { queue, task_id, worker, outcome: outcome.into() };
                    self.send_message(&run_id.clone(), message);
                }
            }
            Entry::Event { message_id, run_id, traceparent, event, .. } => {
                self.apply_event(message_id, &run_id, traceparent, event);
            }
            Entry::Command { message_id, requested_by, command } => {
                self.apply_command(message_id, &requested_by, command);
            }
            Entry::Answer { question_id, answer } => self.apply_answer(question_id, answer),
            Entry::Restored { record_sequence, run } => {
                if let Some(run_id) = self.restore_run(record_sequence, *run) {
                    self.drain_mailbox(&run_id);
                }
                self.advance_commands();
            }
            Entry::Malformed { error, original } => self.reject_malformed_entry(&error, original),
            Entry::Quarantined(entry) => self.apply_quarantined_entry(*entry),
        }
    }

    fn apply_event(&mut self, message_id: String, run_id: &str, traceparent: String, event: Event) {
        let Some(kind) = event.kind else { return };
        match kind {
            event::Kind::Submitted(submitted) => {
                self.apply_submission(message_id, traceparent, submitted, None)
            }
            event::Kind::Published(published) => self.acknowledge_outbox_message(published),
            event::Kind::Expired(expired) => self.expire_runs(expired.before),
            event::Kind::LeaderElected(_) => self.leader_sequence = self.journal_sequence,
            event::Kind::Continued(_) if run_id.is_empty() => {
                self.pending_commands.is_continuation_due = false;
                self.advance_commands();
            }
            kind => run_id.parse().into_iter().for_each(|run_id| self.apply_run_event(&run_id, &kind)),
        }
    }

    fn apply_run_event(&mut self, run_id: &RunId, kind: &event::Kind) {
        match *kind {
            event::Kind::Admitted(_) => {
                self.send_message(run_id, Message::Admitted);
                self.shared.effects.push(Effect::Admitted(run_id.clone()));
            }
            event::Kind::TimerFired(timer) => {
                let node = timer.node.map(|node| node as usize);
                self.send_message(run_id, Message::TimerFired { node, due: timer.due });
            }
            event::Kind::Continued(continued) => {
                self.continue_run(run_id, continued.number);
                self.advance_commands();
            }
            event::Kind::SliceAttempted(attempted) => {
                self.record_slice_attempt(run_id, attempted.number, attempted.attempt);
            }
            event::Kind::Evicted(evicted) => self.evict_run(run_id, evicted),
            // These belong to no run, or are decoded as another kind of `Entry`.
            event::Kind::Submitted(_)
            | event::Kind::Published(_)
            | event::Kind::Expired(_)
            | event::Kind::LeaderElected(_)
            | event::Kind::Restored(_) => {}
        }
    }

    /// Notifies the runs that wait for a lock or a batch budget that the last entry released.
    fn deliver_wakeups(&mut self) {
        while let Some(wakeup) = self.shared.wakeups.pop_front() {
            match wakeup {
                Wakeup::LockGranted { lock_name, holder: (run_id, node) } => {
                    self.send_message(&run_id, Message::LockGranted { lock_name, node });
                }
                Wakeup::BatchBudgetAvailable(batch_name) => self.wake_batch_runs(&batch_name),
            }
        }
    }

    fn acknowledge_outbox_message(&mut self, published: Published) {
        match self.shared.remove_outbox_message(published.notice) {
            Some(OutboxMessage::Result(result)) => {
                self.on_record_stored(&result.run, result.revision, published.record)
            }
            Some(OutboxMessage::StoreDeadLetter { id, queue, .. }) => {
                self.shared.on_dead_letter_stored(id, queue)
            }
            Some(OutboxMessage::CancelDispatch(key)) => {
                self.send_message(
                    &key.run_id,
                    Message::CheckpointLogClosed { task_id: key.task_id, log: published },
                );
            }
            Some(
                OutboxMessage::IdConflict(_)
                | OutboxMessage::Question(_)
                | OutboxMessage::DeleteDeadLetter { .. },
            )
            | None => {}
        }
    }

    fn on_record_stored(&mut self, run_id: &RunId, revision: u32, record_sequence: u64) {
        let Some(run) = self.runs.get_mut(run_id).filter(|run| run.revision == revision && run.has_ended())
        else {
            return;
        };
        if run.is_final() {
            self.remove_run(run_id, record_sequence, None);
        } else {
            Arc::make_mut(run).set_record_sequence(record_sequence);
            self.on_run_changed(run_id);
        }
    }

    fn expire_runs(&mut self, cutoff: u64) {
        self.retention_cutoff = self.retention_cutoff.max(cutoff);
        self.index.remove_expired(cutoff, self.journal_sequence);
        self.command_times.retain(|_, seen_at| *seen_at >= cutoff);
        let retained_batches =
            BTreeSet::from_iter(self.index.values().filter_map(|entry| entry.batch.as_ref()));
        self.shared.batches.retain(|name, _| retained_batches.contains(name));
    }
}
