//! Journal messages in their stored form.

use bytes::Bytes;
use hopwise_protocol::{Namespace, subjects::Author, wire::Envelope};
use serde::{Deserialize, Serialize};

use crate::namespace::{Effect, Entry, NamespaceState};

/// The field names are stored in `fixtures/format-*.bin`.
#[derive(Clone, Serialize, Deserialize)]
pub struct JournalMessage {
    pub subject: String,
    pub time: u64,
    pub payload: Bytes,
    #[serde(default)]
    pub is_quarantined: bool,
}

impl JournalMessage {
    /// Applies the message to `state` as the next one in its journal.
    pub fn apply_to(&self, state: &mut NamespaceState) -> Vec<Effect> {
        let entry = match get_namespace().parse_author(&self.subject) {
            Author::Approver { question } => Entry::from_answer_json(question, &self.payload),
            author => Entry::from_envelope(&author, Envelope::from_bytes(self.payload.clone()).unwrap()),
        };
        let entry = if self.is_quarantined { Entry::Quarantined(entry.into()) } else { entry };
        state.apply(state.journal_sequence + 1, self.time, vec![entry])
    }
}

pub fn get_namespace() -> Namespace {
    "sim".parse().unwrap()
}
