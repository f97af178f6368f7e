//! The state that runs share, which they access only through effects.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    sync::Arc,
};

use hopwise_protocol::SubjectToken;
use serde::{Deserialize, Serialize};

use super::{
    Catalog, DeadLetter, Effect, OutboxMessage, QuestionId, Timer,
    batch::Batch,
    locks::{LockHolder, LockTable},
    questions::OpenQuestions,
};
use crate::{migration::JournalFormat, run::MemoryStore};

#[derive(Default, Serialize, Deserialize)]
pub struct SharedState {
    #[serde(rename = "format", default)]
    pub(super) format: JournalFormat,
    #[serde(rename = "catalog")]
    pub catalog: Catalog,
    #[serde(rename = "locks")]
    pub(super) locks: LockTable,
    /// By `<workflow>/<store>/<scope key>`.
    #[serde(rename = "memory")]
    pub(super) memory_stores: BTreeMap<String, Arc<MemoryStore>>,
    #[serde(rename = "batches")]
    pub(super) batches: BTreeMap<Arc<str>, Batch>,
    /// A snapshot stores those of evicted runs in its pages.
    #[serde(rename = "letters")]
    pub dead_letters: BTreeMap<SubjectToken, Arc<DeadLetter>>,
    /// The transactional outbox, by outbox id.
    #[serde(rename = "outbox")]
    pub outbox: BTreeMap<u64, OutboxMessage>,
    #[serde(rename = "notices")]
    last_outbox_id: u64,
    #[serde(skip)]
    pub timers: BTreeSet<Timer>,
    #[serde(skip)]
    pub(crate) open_questions: OpenQuestions,
    /// The questions in `outbox`.
    #[serde(skip)]
    pub(super) unpublished_questions: HashSet<QuestionId>,
    #[serde(skip)]
    pub(super) outbox_bytes: usize,
    #[serde(skip)]
    pub(super) wakeups: VecDeque<Wakeup>,
    /// The effects of the journal message being applied.
    #[serde(skip)]
    pub(super) effects: Vec<Effect>,
}

/// A notification for waiting runs, deferred until the current journal entry has been applied.
pub enum Wakeup {
    LockGranted { lock_name: String, holder: LockHolder },
    BatchBudgetAvailable(Arc<str>),
}

impl SharedState {
    /// Clones the serialized fields. The others are rebuilt on load.
    pub(super) fn clone_for_snapshot(&self) -> Self {
        let dead_letters =
            self.dead_letters.iter().filter(|(_, dead_letter)| dead_letter.evicted_run.is_none());
        Self {
            format: self.format,
            catalog: self.catalog.clone(),
            locks: self.locks.clone(),
            memory_stores: self.memory_stores.clone(),
            batches: self.batches.clone(),
            dead_letters: dead_letters.map(|(id, dead_letter)| (id.clone(), dead_letter.clone())).collect(),
            outbox: self.outbox.clone(),
            last_outbox_id: self.last_outbox_id,
            ..Self::default()
        }
    }

    /// Returns the message's outbox id.
    pub(super) fn enqueue_outbox(&mut self, message: OutboxMessage) -> u64 {
        self.last_outbox_id += 1;
        self.insert_outbox_message(self.last_outbox_id, message);
        self.effects.push(Effect::OutboxEnqueued(self.last_outbox_id));
        self.last_outbox_id
    }

    pub(super) fn insert_outbox_message(&mut self, outbox_id: u64, message: OutboxMessage) {
        self.outbox_bytes += message.get_size_bytes();
        if let OutboxMessage::Question(id) = &message {
            self.unpublished_questions.extend(QuestionId::parse(id));
        }
        self.outbox.insert(outbox_id, message);
    }

    pub(super) fn remove_outbox_message(&mut self, outbox_id: u64) -> Option<OutboxMessage> {
        let message = self.outbox.remove(&outbox_id)?;
        self.outbox_bytes -= message.get_size_bytes();
        if let OutboxMessage::Question(id) = &message
            && let Some(id) = QuestionId::parse(id)
        {
            self.unpublished_questions.remove(&id);
        }
        Some(message)
    }
}
