//! The stored forms of the state: snapshots, and the record of an ended run.
//!
//! A snapshot is a head, which holds the shared state, and the pages of the run index. Unchanged pages are
//! reused, so a snapshot's cost depends on recent activity and not on the number of retained runs.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use hopwise_protocol::{
    DecodeError, SubjectToken,
    wire::{Body, Envelope},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{DeadLetter, IndexEntry, NamespaceState, PageId, index::RunIndex, run_cache::RunCache};
use crate::run::Run;

const MAX_SMALL_RUN_NODES: usize = 1000;

/// The state without its index and runs.
#[derive(Serialize, Deserialize)]
pub struct SnapshotHead(NamespaceState);

#[derive(Serialize, Deserialize)]
pub struct SnapshotPage {
    #[serde(rename = "id")]
    pub id: PageId,
    #[serde(rename = "summaries")]
    entries: Vec<(SubjectToken, IndexEntry)>,
    /// The runs of `entries` that are in memory.
    #[serde(rename = "runs")]
    runs: Vec<Arc<Run>>,
    /// The dead letters of the evicted runs of `entries`.
    #[serde(rename = "dead_letters", default, skip_serializing_if = "Vec::is_empty")]
    dead_letters: Vec<Arc<DeadLetter>>,
}

fn decode_document<T: DeserializeOwned>(envelope: &Envelope) -> Result<T, DecodeError> {
    envelope
        .body
        .as_ref()
        .ok_or_else(|| DecodeError::malformed("the envelope has no `body`"))?
        .decode_document()
}

impl SnapshotHead {
    pub fn to_envelope(&self) -> Result<Envelope, DecodeError> {
        Ok(Envelope::new("", Body::encode_document(self)?))
    }

    pub fn from_envelope(envelope: &Envelope) -> Result<Self, DecodeError> {
        decode_document(envelope)
    }
}

impl SnapshotPage {
    pub fn to_envelope(&self) -> Result<Envelope, DecodeError> {
        Ok(Envelope::new("", Body::encode_document(self)?))
    }

    pub fn from_envelope(envelope: &Envelope) -> Result<Self, DecodeError> {
        decode_document(envelope)
    }
}

impl NamespaceState {
    pub fn build_snapshot_head(&self) -> SnapshotHead {
        SnapshotHead(Self {
            index: RunIndex::default(),
            runs: HashMap::new(),
            command_times: self.command_times.clone(),
            shared: self.shared.clone_for_snapshot(),
            mailboxes: self.mailboxes.clone(),
            pending_commands: self.pending_commands.clone(),
            computed_slices: HashMap::new(),
            run_cache: RunCache::default(),
            ..*self
        })
    }

    /// Builds the pages whose id satisfies `predicate`, in index order.
    pub fn build_snapshot_pages(&self, predicate: impl Fn(&PageId) -> bool) -> Vec<SnapshotPage> {
        let selected_pages = self.index.iter_pages().filter(|(id, _)| predicate(id));
        let pages = selected_pages.map(|(id, entries)| {
            let in_memory = entries.iter().filter(|(_, entry)| entry.is_in_memory());
            let dead_letter_ids = entries.values().flat_map(IndexEntry::iter_dead_letter_ids);
            SnapshotPage {
                id,
                dead_letters: dead_letter_ids.map(|id| self.shared.dead_letters[id].clone()).collect(),
                entries: entries.iter().map(|(run_id, entry)| (run_id.clone(), entry.clone())).collect(),
                runs: in_memory.filter_map(|(run_id, _)| self.runs.get(run_id).cloned()).collect(),
            }
        });
        pages.collect()
    }

    /// The caller must then restore the snapshot's pages, in order.
    pub fn from_head(SnapshotHead(mut state): SnapshotHead) -> Self {
        for (outbox_id, message) in std::mem::take(&mut state.shared.outbox) {
            state.shared.insert_outbox_message(outbox_id, message);
        }
        state
    }

    pub fn restore_page(&mut self, SnapshotPage { id, mut entries, runs, dead_letters }: SnapshotPage) {
        self.intern_names(&mut entries);
        for (run_id, entry) in &entries {
            entry.eviction.iter().for_each(|eviction| self.add_handles(run_id, eviction));
        }
        self.index.append_page(id, entries);
        let dead_letters =
            dead_letters.into_iter().map(|dead_letter| (dead_letter.view.id.clone(), dead_letter));
        self.shared.dead_letters.extend(dead_letters);
        runs.into_iter().for_each(|run| self.insert_run(run));
    }

    /// Makes `entries` share one allocation for each workflow name and batch name.
    fn intern_names(&self, entries: &mut [(SubjectToken, IndexEntry)]) {
        let mut workflow_names = HashSet::new();
        for (_, entry) in entries {
            match workflow_names.get(&entry.workflow) {
                Some(name) => entry.workflow.clone_from(name),
                None => _ = workflow_names.insert(entry.workflow.clone()),
            }
            if let Some((name, _)) =
                entry.batch.as_ref().and_then(|name| self.shared.batches.get_key_value(name))
            {
                entry.batch = Some(name.clone());
            }
        }
    }
}

impl Run {
    /// Whether encoding or decoding the run's record is slow enough to delay other runs.
    pub fn is_large(&self) -> bool {
        self.nodes.len() > MAX_SMALL_RUN_NODES
    }

    pub fn to_record(&self) -> Result<Envelope, DecodeError> {
        let envelope = Envelope::new(self.derive_result_id(), Body::encode_document(self)?);
        Ok(Envelope { run_id: self.identity.id.to_string(), ..envelope })
    }

    pub fn from_record(record: &Envelope) -> Result<Self, DecodeError> {
        decode_document(record)
    }

    /// Returns the `message_id` of this revision's result and record.
    pub fn derive_result_id(&self) -> String {
        format!("{}-result-{}", self.identity.key.simple(), self.revision)
    }
}
