//! Each message of the submission stream is applied once, although some overtake those that refer to a blob.

use hopwise_protocol::{
    subjects::Author,
    wire::{Envelope, Submitted},
};

use crate::namespace::{Entry, NamespaceState, SnapshotHead, build_submission_envelope};

#[test]
fn submissions_that_refer_to_a_blob_have_a_cursor_of_their_own() {
    let mut state = NamespaceState::default();
    for (index, (format, sequence, is_from_blob, expected, description)) in [
        (1, 2, false, true, "format 1 copies a submission that refers to a blob"),
        (2, 2, true, false, "the next leader copies it again"),
        (2, 4, false, true, "a submission overtakes another"),
        (2, 3, true, true, "the overtaken one still counts"),
        (2, 3, true, false, "it counts once"),
        (2, 6, true, true, "another refers to a blob"),
        (2, 4, false, false, "the first cursor is unchanged"),
        (2, 5, false, true, "the first cursor is still below it"),
    ]
    .into_iter()
    .enumerate()
    {
        // Each has a new id, so only the cursor can detect a repeat.
        let run_id = format!("run-{index}");
        let submitted = Submitted { sequence, time: sequence, is_from_blob, ..Submitted::default() };
        let envelope =
            Envelope { format, ..build_submission_envelope(run_id.clone(), String::new(), submitted) };
        state.apply(index as u64 + 1, 0, vec![Entry::from_envelope(&Author::Orchestrator, envelope)]);
        assert_eq!(state.index.get(run_id.as_str()).is_some(), expected, "{description}");
        let head = state.build_snapshot_head().to_envelope().unwrap();
        state = NamespaceState::from_head(SnapshotHead::from_envelope(&head).unwrap());
    }
}
