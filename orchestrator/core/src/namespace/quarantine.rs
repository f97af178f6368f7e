//! Fails a run whose work kills the process, so that the other runs can go on.
//!
//! The I/O layer identifies such an entry, and every replica replaces it with [`Entry::Quarantined`].

use hopwise_protocol::{
    RunId, SubjectToken,
    failure_reason::FailureReason,
    views::Status,
    wire::{Event, event},
};

use super::{
    Effect, Entry, NamespaceState,
    verdict::{CommandError, VerdictBuilder},
};
use crate::run::{Failure, ROOT, RunEvent};

fn build_failure(status: Status) -> Failure {
    let message = "the orchestrator crashed twice while it worked on this run; give the orchestrators more \
                   memory or make the run's values smaller, and report it if neither helps";
    Failure::new(status, ROOT, FailureReason::Quarantined, message)
}

impl NamespaceState {
    pub(super) fn apply_quarantined_entry(&mut self, entry: Entry) {
        match entry {
            Entry::Event {
                message_id,
                traceparent,
                event: Event { kind: Some(event::Kind::Submitted(submitted)) },
                ..
            } => {
                self.apply_submission(
                    message_id,
                    traceparent,
                    submitted,
                    Some(build_failure(Status::Rejected)),
                );
            }
            Entry::Event { run_id, .. } | Entry::Outcome { run_id, .. }
                if let Ok(run_id) = run_id.parse() =>
            {
                self.quarantine_run(&run_id);
            }
            Entry::Command { message_id, .. } => {
                self.refuse_quarantined_command(SubjectToken::from_message_id(&message_id));
            }
            Entry::Answer { question_id, .. } => {
                if let Some(run_id) = self.shared.open_questions.get_run_id(&question_id).cloned() {
                    self.quarantine_run(&run_id);
                }
                self.refuse_quarantined_command(question_id);
            }
            Entry::Restored { record_sequence, run } => {
                if let Some(run_id) = self.restore_run(record_sequence, *run) {
                    self.quarantine_run(&run_id);
                }
            }
            // The leader repeats an event that belongs to no run, if the state still needs it.
            Entry::Event { .. } | Entry::Outcome { .. } | Entry::Malformed { .. } | Entry::Quarantined(_) => {
            }
        }
    }

    fn refuse_quarantined_command(&mut self, verdict_id: SubjectToken) {
        let mut verdict = VerdictBuilder::new(self.journal_sequence);
        verdict.add_error(CommandError::Quarantined);
        self.shared.effects.push(Effect::Verdict(verdict_id, verdict.build()));
    }

    /// Any of the run's waiting outcomes and commands may be what kills the process.
    pub(super) fn quarantine_run(&mut self, run_id: &RunId) {
        if self.is_evicted(run_id) {
            return;
        }
        for number in self.discard_outcomes_and_commands(run_id) {
            self.finish_target(number, |_, command| {
                command.verdict.add_result(run_id, Err(CommandError::Quarantined));
            });
        }
        if self.runs.get(run_id).is_some_and(|run| !run.has_ended()) {
            self.apply_to_run(run_id, RunEvent::Quarantine(build_failure(Status::Failed)));
        }
        self.drain_mailbox(run_id);
        self.advance_commands();
    }
}
