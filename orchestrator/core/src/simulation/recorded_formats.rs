//! The journals and snapshots of every released format must keep producing their recorded results.

use std::{collections::BTreeMap, path::Path};

use hopwise_protocol::wire::{Body, CURRENT_FORMAT, Envelope, RELEASED_FORMAT};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{journal::JournalMessage, simulator::Simulator, snapshot::Snapshot};
use crate::namespace::{Effect, NamespaceState, OutboxMessage};

#[derive(Serialize, Deserialize)]
struct Recording {
    journal: Vec<JournalMessage>,
    snapshot: Snapshot,
    /// By the journal position at which each result entered the outbox.
    results: BTreeMap<u64, Vec<Value>>,
}

/// Applies the rest of `journal` to `state`, and returns the stable fields of each result.
fn collect_results(mut state: NamespaceState, journal: &[JournalMessage]) -> BTreeMap<u64, Vec<Value>> {
    let mut results = BTreeMap::<_, Vec<_>>::new();
    for message in &journal[state.journal_sequence as usize..] {
        for effect in message.apply_to(&mut state) {
            if let Effect::OutboxEnqueued(outbox_id) = effect
                && let OutboxMessage::Result(result) = &state.shared.outbox[&outbox_id]
            {
                let stable_fields = (
                    &result.run,
                    &result.version,
                    result.revision,
                    result.status,
                    &result.reason,
                    &result.output,
                    result.usage,
                );
                results
                    .entry(state.journal_sequence)
                    .or_default()
                    .push(serde_json::to_value(stable_fields).unwrap());
            }
        }
    }
    results
}

/// `HOPWISE_RECORD=1` writes the fixture of a format when it is released. A fixture is never rewritten.
#[test]
fn every_recorded_format_replays() {
    let fixture_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    if std::env::var_os("HOPWISE_RECORD").is_some() {
        let build_recording = |Simulator { journal, snapshot, .. }| {
            Some(Recording {
                results: collect_results(NamespaceState::default(), &journal),
                snapshot: snapshot?,
                journal,
            })
        };
        let recordings: Vec<_> = (0..3).map(Simulator::run_seed).filter_map(build_recording).collect();
        let bytes = Envelope::new("", Body::encode_document(&recordings).unwrap()).to_bytes();
        std::fs::write(fixture_directory.join(format!("format-{CURRENT_FORMAT}.bin")), bytes).unwrap();
    }
    for format in 1..=RELEASED_FORMAT {
        let bytes = std::fs::read(fixture_directory.join(format!("format-{format}.bin"))).unwrap();
        let recordings: Vec<Recording> =
            Envelope::from_bytes(bytes.into()).unwrap().body.unwrap().decode_document().unwrap();
        assert!(!recordings.is_empty());
        for Recording { journal, snapshot, results: mut expected } in recordings {
            assert_eq!(collect_results(NamespaceState::default(), &journal), expected);
            let state = snapshot.to_state();
            let expected_after_snapshot = expected.split_off(&(state.journal_sequence + 1));
            assert_eq!(collect_results(state, &journal), expected_after_snapshot);
        }
    }
}
