//! Delivers messages to runs, in order.
//!
//! A message waits in its run's mailbox while the run has yielded or is evicted, or if the journal entry has
//! reached its work limit. The leader then journals a `Continued` or a `Restored` event.

use std::{collections::VecDeque, sync::Arc};

use hopwise_protocol::{
    RunId, SubjectToken,
    wire::{Outcome, Published},
};
use hopwise_workflow::meter;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Continuation, DispatchKey, Effect, NamespaceState, Timer};
use crate::run::{NodeId, Run, RunEvent, UNITS_PER_JOB};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    #[serde(rename = "admitted")]
    Admitted,
    #[serde(rename = "outcome")]
    Outcome {
        #[serde(rename = "queue")]
        queue: SubjectToken,
        #[serde(rename = "task")]
        task_id: Uuid,
        #[serde(rename = "worker")]
        worker: String,
        #[serde(rename = "outcome")]
        outcome: Box<Outcome>,
    },
    #[serde(rename = "timer_fired")]
    TimerFired {
        #[serde(rename = "node")]
        node: Option<NodeId>,
        #[serde(rename = "due")]
        due: u64,
    },
    #[serde(rename = "checkpoint_log_closed")]
    CheckpointLogClosed {
        #[serde(rename = "task")]
        task_id: Uuid,
        #[serde(rename = "log")]
        log: Published,
    },
    #[serde(rename = "lock_granted")]
    LockGranted {
        #[serde(rename = "lock")]
        lock_name: String,
        #[serde(rename = "node")]
        node: NodeId,
    },
    #[serde(rename = "batch_budget_available")]
    BatchBudgetAvailable,
    /// The run's id was submitted again.
    #[serde(rename = "resubmitted")]
    Resubmitted,
    /// The run is a target of the pending command `number`.
    #[serde(rename = "command")]
    Command {
        #[serde(rename = "number")]
        number: u64,
        #[serde(rename = "dead_letters")]
        dead_letter_ids: Vec<SubjectToken>,
    },
}

impl Message {
    /// Returns the dispatch of `run_id` that the message is an outcome of.
    fn get_dispatch_key(&self, run_id: &RunId) -> Option<DispatchKey> {
        let Self::Outcome { queue, task_id, outcome, .. } = self else { return None };
        let (run_id, queue) = (run_id.clone(), queue.clone());
        Some(DispatchKey { run_id, queue, task_id: *task_id, dispatch_number: outcome.dispatch })
    }
}

/// Exists only while its run has yielded or has messages waiting.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mailbox {
    #[serde(rename = "messages")]
    messages: VecDeque<Message>,
    /// Absent if the run is evicted.
    #[serde(rename = "continuation")]
    pub(super) continuation: Option<Continuation>,
}

impl NamespaceState {
    pub(super) fn is_entry_limit_reached(&self) -> bool {
        self.work_budget.get_entry_limit(self.shared.format).excludes(0)
    }

    /// Does nothing if there is no such run, unless the message is a command, which reports that.
    pub(super) fn send_message(&mut self, run_id: &RunId, message: Message) {
        let is_evicted = !self.runs.contains_key(run_id) && self.is_evicted(run_id);
        let is_busy = self.mailboxes.contains_key(run_id);
        let may_deliver = !is_busy || self.is_interrupt(&message) && self.is_interruptible(run_id);
        if !is_evicted && may_deliver && !self.is_entry_limit_reached() {
            return self.deliver_message(run_id, message);
        }
        // Otherwise the timer would fire again, and the dispatch would occupy its queue and be sent again.
        if let Message::TimerFired { node, due } = message {
            self.shared.timers.remove(&Timer { due, run_id: run_id.clone(), node });
        }
        let key =
            message.get_dispatch_key(run_id).filter(|key| self.find_dispatch_without_outcome(key).is_some());
        self.shared.effects.extend(key.map(Effect::DispatchClosed));
        self.mailboxes.entry(run_id.clone()).or_default().messages.push_back(message);
        match (is_busy, is_evicted) {
            (true, _) => {}
            (false, true) => self.shared.effects.push(Effect::RestoreDue(run_id.clone())),
            (false, false) => self.schedule_continuation(run_id),
        }
    }

    /// A cancellation, the deadline and its restart overtake the other messages and the remaining work of a run.
    fn is_interrupt(&self, message: &Message) -> bool {
        match message {
            Message::Admitted => true,
            Message::TimerFired { node, .. } => node.is_none(),
            Message::Command { number, .. } => self.pending_commands.is_cancellation(*number),
            _ => false,
        }
    }

    fn is_interruptible(&self, run_id: &str) -> bool {
        self.runs.get(run_id).is_some_and(|run| run.has_yielded() && run.is_interruptible())
    }

    /// Delivers the waiting messages of a run that is not evicted, until it yields or the entry's limit is
    /// reached.
    pub(super) fn drain_mailbox(&mut self, run_id: &RunId) {
        while let Some(index) = self.find_deliverable_message(run_id)
            && !self.is_entry_limit_reached()
            && let Some(message) =
                self.mailboxes.get_mut(run_id).and_then(|mailbox| mailbox.messages.remove(index))
        {
            let is_batch_wakeup = matches!(message, Message::BatchBudgetAvailable);
            self.deliver_message(run_id, message);
            if is_batch_wakeup {
                self.wake_rest_of_batch(run_id);
            }
        }
        let has_yielded = self.runs.get(run_id).is_some_and(|run| run.has_yielded());
        match self.mailboxes.get(run_id) {
            Some(mailbox) if mailbox.messages.is_empty() && !has_yielded => _ = self.mailboxes.remove(run_id),
            Some(Mailbox { continuation: None, .. }) => self.schedule_continuation(run_id),
            _ => {}
        }
    }

    /// Keeps cancellations. Returns the number of each command whose message was discarded.
    pub(super) fn discard_outcomes_and_commands(&mut self, run_id: &str) -> Vec<u64> {
        let mut numbers = Vec::new();
        if let Some(mailbox) = self.mailboxes.get_mut(run_id) {
            mailbox.messages.retain(|message| match *message {
                Message::Command { number, .. } if !self.pending_commands.is_cancellation(number) => {
                    numbers.push(number);
                    false
                }
                _ => !matches!(message, Message::Outcome { .. }),
            });
        }
        numbers
    }

    fn find_deliverable_message(&self, run_id: &str) -> Option<usize> {
        let messages = &self.mailboxes.get(run_id)?.messages;
        match self.runs.get(run_id) {
            Some(run) if run.has_yielded() => messages
                .iter()
                .position(|message| self.is_interrupt(message))
                .filter(|_| run.is_interruptible()),
            _ => (!messages.is_empty()).then_some(0),
        }
    }

    fn deliver_message(&mut self, run_id: &RunId, message: Message) {
        meter::charge(UNITS_PER_JOB);
        let event = match message {
            Message::Admitted => RunEvent::Admitted,
            Message::Outcome { queue, task_id, worker, outcome } => {
                RunEvent::Outcome { queue, task_id, worker, outcome }
            }
            Message::TimerFired { node, due } => RunEvent::TimerFired { node, due },
            Message::CheckpointLogClosed { task_id, log } => RunEvent::CheckpointLogClosed { task_id, log },
            Message::LockGranted { lock_name, node } => {
                let is_held = self.shared.locks.is_held_by(&lock_name, &(run_id.clone(), node));
                RunEvent::LockGranted { node, is_held }
            }
            Message::BatchBudgetAvailable => RunEvent::BatchBudgetAvailable,
            Message::Resubmitted => return self.republish_expired_result(run_id),
            Message::Command { number, dead_letter_ids } => {
                return self.execute_command(number, run_id, dead_letter_ids);
            }
        };
        self.apply_to_run(run_id, event);
    }

    /// Returns the run and the node of the dispatch `key`, unless the journal has an outcome for it.
    pub(super) fn find_dispatch_without_outcome(&self, key: &DispatchKey) -> Option<(&Arc<Run>, NodeId)> {
        let run = self.runs.get(&key.run_id)?;
        let node = *run.in_flight_tasks.get(&key.task_id)?;
        let mut messages = self.mailboxes.get(&key.run_id).into_iter().flat_map(|mailbox| &mailbox.messages);
        let has_outcome = messages.any(|message| {
            matches!(message, Message::Outcome { task_id, .. } if *task_id == key.task_id)
                && message.get_dispatch_key(&key.run_id).as_ref() == Some(key)
        });
        (run.get_dispatch_key(node) == *key && !has_outcome).then_some((run, node))
    }
}
