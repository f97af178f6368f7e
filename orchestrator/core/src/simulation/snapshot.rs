//! Snapshots in their stored form.

use bytes::Bytes;
use hopwise_protocol::wire::{Body, Envelope};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::namespace::{NamespaceState, PageId, SnapshotHead, SnapshotPage};

/// The field names are stored in `fixtures/format-*.bin`.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    head: Bytes,
    pages: Vec<(PageId, Bytes)>,
}

pub fn encode_page(page: &SnapshotPage) -> Bytes {
    page.to_envelope().unwrap().to_bytes()
}

fn decode_envelope(bytes: &Bytes) -> Envelope {
    Envelope::from_bytes(bytes.clone()).unwrap()
}

fn decode_document(bytes: &Bytes) -> Value {
    decode_envelope(bytes).body.unwrap().decode_document().unwrap()
}

impl Snapshot {
    pub fn from_state(state: &NamespaceState) -> Self {
        let pages =
            state.build_snapshot_pages(|_| true).iter().map(|page| (page.id, encode_page(page))).collect();
        Self { head: state.build_snapshot_head().to_envelope().unwrap().to_bytes(), pages }
    }

    /// An orchestrator reuses a stored page whose id is unchanged, whichever replica wrote it.
    pub fn assert_page_ids_identify_content(&self, previous: &Self) {
        for (previous_id, previous_bytes) in &previous.pages {
            let is_stale = self.pages.iter().any(|(id, bytes)| id == previous_id && bytes != previous_bytes);
            assert!(!is_stale, "guarantee 1: page {previous_id:?} changed and kept its id");
        }
    }

    pub fn to_state(&self) -> NamespaceState {
        let mut state =
            NamespaceState::from_head(SnapshotHead::from_envelope(&decode_envelope(&self.head)).unwrap());
        for (_, page) in &self.pages {
            state.restore_page(SnapshotPage::from_envelope(&decode_envelope(page)).unwrap());
        }
        state
    }

    pub fn decode_head(&self) -> Value {
        decode_document(&self.head)
    }

    /// Calls `edit` with the stored JSON of each run.
    pub fn edit_runs(&mut self, mut edit: impl FnMut(&mut Value)) {
        for (_, bytes) in &mut self.pages {
            let mut page = decode_document(bytes);
            page["runs"].as_array_mut().unwrap().iter_mut().for_each(&mut edit);
            *bytes = Envelope::new("", Body::encode_document(&page).unwrap()).to_bytes();
        }
    }
}
