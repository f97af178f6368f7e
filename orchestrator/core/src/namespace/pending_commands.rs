//! Commands and answers that have not yet reached all of their runs.
//!
//! A command sends one message to each target, as fast as the work limit and the runs' mailboxes allow. Its
//! verdict follows the last delivery.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use hopwise_protocol::{RunId, SubjectToken, views::Answer};
use serde::{Deserialize, Serialize};

use super::{Effect, NamespaceState, mailbox::Message, verdict::VerdictBuilder};
use crate::run::{BudgetAmount, Json};

/// While this many runs have a mailbox, a command waits before any evicted target but its first. That bounds
/// the number of runs that are being restored.
const MAX_MAILBOXES: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub enum Operation {
    #[serde(rename = "cancel")]
    Cancel {
        #[serde(rename = "requested_by")]
        requested_by: String,
    },
    #[serde(rename = "answer")]
    Answer(Answer),
    #[serde(rename = "replay")]
    Replay(ReplayOperation),
    #[serde(rename = "resolve")]
    Resolve(Json),
    #[serde(rename = "discard")]
    Discard,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReplayOperation {
    #[serde(rename = "budget_increase")]
    pub budget_increase: BudgetAmount,
    /// The operator named each dead letter, and so consents to repeating its call.
    #[serde(rename = "is_explicit")]
    pub is_explicit: bool,
    /// The batches to which `budget_increase` has been added.
    #[serde(rename = "raised_batches")]
    pub raised_batches: BTreeSet<Arc<str>>,
}

/// A run, and those of its dead letters that the command applies to.
pub type Target = (RunId, Vec<SubjectToken>);

#[derive(Clone, Serialize, Deserialize)]
pub struct PendingCommand {
    /// The id of the command, or of the answered question.
    #[serde(rename = "id")]
    id: SubjectToken,
    #[serde(rename = "operation")]
    operation: Operation,
    #[serde(rename = "unsent_targets")]
    unsent_targets: VecDeque<Target>,
    /// The number of targets that are unsent or whose message waits in a mailbox.
    #[serde(rename = "remaining")]
    remaining_count: usize,
    #[serde(rename = "verdict")]
    pub verdict: VerdictBuilder,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PendingCommands {
    #[serde(rename = "commands")]
    commands: BTreeMap<u64, PendingCommand>,
    #[serde(rename = "last_number")]
    last_number: u64,
    /// `Effect::CommandsDue` was returned, and its `Continued` event has not been applied.
    #[serde(rename = "is_continuation_due")]
    pub is_continuation_due: bool,
}

impl PendingCommands {
    pub fn is_cancellation(&self, number: u64) -> bool {
        self.commands
            .get(&number)
            .is_some_and(|command| matches!(command.operation, Operation::Cancel { .. }))
    }
}

impl NamespaceState {
    pub(super) fn start_command(
        &mut self,
        id: SubjectToken,
        operation: Operation,
        targets: Vec<Target>,
        verdict: VerdictBuilder,
    ) {
        if targets.is_empty() {
            return self.shared.effects.push(Effect::Verdict(id, verdict.build()));
        }
        let remaining_count = targets.len();
        let command =
            PendingCommand { id, operation, unsent_targets: targets.into(), remaining_count, verdict };
        self.pending_commands.last_number += 1;
        let number = self.pending_commands.last_number;
        self.pending_commands.commands.insert(number, command);
        self.send_next_target(number);
        self.advance_command(number);
    }

    /// Sends more messages of the pending commands, oldest first.
    pub(super) fn advance_commands(&mut self) {
        let commands = self.pending_commands.commands.iter();
        let unsent = commands.filter(|(_, command)| !command.unsent_targets.is_empty());
        for number in Vec::from_iter(unsent.map(|(&number, _)| number)) {
            self.advance_command(number);
        }
    }

    fn advance_command(&mut self, number: u64) {
        // Each mailbox is followed by a `Continued` or a `Restored` event, which advances the commands again.
        while let Some(command) = self.pending_commands.commands.get(&number)
            && let Some((run_id, _)) = command.unsent_targets.front()
            && (self.mailboxes.len() < MAX_MAILBOXES || !self.is_evicted(run_id))
        {
            if !self.is_entry_limit_reached() {
                self.send_next_target(number);
            } else {
                if !std::mem::replace(&mut self.pending_commands.is_continuation_due, true) {
                    self.shared.effects.push(Effect::CommandsDue);
                }
                return;
            }
        }
    }

    fn send_next_target(&mut self, number: u64) {
        let command = self.pending_commands.commands.get_mut(&number);
        if let Some((run_id, dead_letter_ids)) =
            command.and_then(|command| command.unsent_targets.pop_front())
        {
            self.send_message(&run_id, Message::Command { number, dead_letter_ids });
        }
    }

    /// Applies the command `number` to one target, whose run is ready for an event.
    pub(super) fn execute_command(&mut self, number: u64, run_id: &RunId, ids: Vec<SubjectToken>) {
        self.finish_target(number, |state, PendingCommand { id, operation, verdict, .. }| match operation {
            Operation::Cancel { requested_by } => {
                verdict.add_result(run_id, state.cancel_run(run_id, requested_by))
            }
            Operation::Answer(answer) => {
                verdict.add_result(id, state.answer_question(id, std::mem::take(answer)))
            }
            Operation::Replay(replay) => state.replay_run(run_id, &ids, replay, verdict),
            Operation::Resolve(value) => state.resolve_run(run_id, &ids, value, verdict),
            Operation::Discard => state.discard_from_run(run_id, &ids, verdict),
        });
    }

    /// Calls `add_result` for one target of the command `number`, and returns the verdict after the last.
    pub(super) fn finish_target(
        &mut self,
        number: u64,
        add_result: impl FnOnce(&mut Self, &mut PendingCommand),
    ) {
        let Some(mut command) = self.pending_commands.commands.remove(&number) else { return };
        add_result(self, &mut command);
        command.remaining_count -= 1;
        if command.remaining_count == 0 {
            self.shared.effects.push(Effect::Verdict(command.id, command.verdict.build()));
        } else {
            self.pending_commands.commands.insert(number, command);
        }
    }
}
