//! Inspects the streams directly, so that it needs no orchestrator.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use hopwise_client::NatsConnection;
use hopwise_protocol::wire::{Blob, Body, Envelope, command, event};
use hopwise_protocol::{StreamKind, subjects::Author};
use hopwise_tests::prelude::*;

use super::cases::dead_letters::DEAD_LETTERS;
use super::scenario::{Manifest, SNAPSHOT_COHORT, TAIL_COHORT};

const RELEASED_FORMAT: u32 = 1;

pub struct Snapshot {
    /// The sequence of the last journal message that it covers.
    pub position: u64,
    /// The format of its head.
    pub format: u32,
    /// The head, then a reference to each page.
    parts: Vec<Envelope>,
}

/// Waits for a snapshot that covers all that the journal held at `sequence`.
pub async fn wait_for_snapshot(connection: &NatsConnection, sequence: u64) -> Result<Snapshot> {
    wait_until(&format!("a snapshot at or after journal sequence {sequence}"), async || {
        Ok(Some(read_snapshot(connection).await?).filter(|snapshot| snapshot.position >= sequence))
    })
    .await
}

/// Asserts that the store has everything that the upgrade is meant to be tested on.
pub async fn assert_store_contents(connection: &NatsConnection, manifest: &Manifest) -> Result<()> {
    assert_snapshot_and_tail(connection, manifest).await?;

    let dead_letters = read_envelopes(connection, StreamKind::DeadLetters, 1).await?;
    let checkpoints = read_envelopes(connection, StreamKind::Checkpoints, 1).await?;
    let bucket = connection
        .jetstream()
        .get_object_store(connection.namespace().format_store_name(StreamKind::Blobs))
        .await?;
    let blob_names: Vec<_> = bucket.list().await?.map_ok(|object| object.name).try_collect().await?;
    for cohort in [SNAPSHOT_COHORT, TAIL_COHORT] {
        for (run_name, reason) in DEAD_LETTERS {
            let run_id = format!("{cohort}-{run_name}");
            let is_stored = dead_letters.iter().any(|envelope| {
                matches!(&envelope.body, Some(Body::DeadLetter(body)) if body.reason == reason)
                    && envelope.run_id == run_id
            });
            ensure!(is_stored, "no {reason} dead letter of run {run_id} is stored");
        }
        for run_id in ["agent", "delegation"].map(|run_name| format!("{cohort}-{run_name}")) {
            ensure!(
                manifest.run_states[&run_id]["questions/0/kind"] == "approval",
                "{run_id} is not suspended"
            );
            ensure!(
                checkpoints.iter().any(|envelope| envelope.run_id == run_id),
                "{run_id} has no checkpoint"
            );
        }
        for (kind, run_name) in [("journal", "input"), ("result", "result"), ("turns", "checkpoint")] {
            let prefix = format!("{kind}/{cohort}-large-{run_name}/");
            ensure!(blob_names.iter().any(|name| name.starts_with(&prefix)), "no {prefix} in {blob_names:?}");
        }
    }
    Ok(())
}

/// One cohort must be in the snapshot only, and the other in the journal's tail only.
async fn assert_snapshot_and_tail(connection: &NatsConnection, manifest: &Manifest) -> Result<()> {
    let snapshot = read_snapshot(connection).await?;
    let tail = read_envelopes(connection, StreamKind::Journal, snapshot.position + 1).await?;
    let formats: BTreeSet<_> = tail.iter().chain(&snapshot.parts).map(|envelope| envelope.format).collect();
    assert_eq!(formats, [RELEASED_FORMAT].into(), "the formats of the snapshot and the journal's tail");
    ensure!(connection.get_first_sequence(StreamKind::Journal).await? > 1, "the journal was never trimmed");

    let mut snapshot_json = String::new();
    for part in snapshot.parts {
        let document = match &part.body {
            Some(Body::Blob(page)) => read_snapshot_object(connection, page).await?,
            _ => part,
        };
        snapshot_json +=
            &document.body.context("the part has no body")?.decode_document::<Value>()?.to_string();
    }
    ensure!(!snapshot_json.contains(&format!("{TAIL_COHORT}-")), "the snapshot covers cohort {TAIL_COHORT}");
    assert_contains!(snapshot_json, "receipt-stored", "schedule: { cron");

    for (run_id, state) in &manifest.run_states {
        let workflow = state["summary/workflow"].as_str().context("the run has no workflow")?;
        let mut entries = tail.iter().filter(|envelope| envelope.run_id == *run_id);
        if workflow.starts_with(TAIL_COHORT) {
            ensure!(entries.any(is_submission), "the journal's tail has no submission of run {run_id}");
        } else {
            ensure!(snapshot_json.contains(&format!("\"{run_id}\"")), "the snapshot has no run {run_id}");
            ensure!(entries.next().is_none(), "the journal's tail has an entry of run {run_id}");
        }
    }

    // These two leave no trace in any run's state.
    let conflict_id = format!("{TAIL_COHORT}-conflict");
    let conflicting =
        tail.iter().filter(|envelope| envelope.run_id == conflict_id && is_submission(envelope));
    assert_eq!(conflicting.count(), 2, "the submissions of {conflict_id}");
    let workflow = format!("{TAIL_COHORT}-string-ordering");
    ensure!(
        tail.iter().any(|envelope| is_deploy_of(envelope, &workflow)),
        "the tail has no deploy of {workflow}"
    );
    Ok(())
}

fn is_submission(envelope: &Envelope) -> bool {
    matches!(&envelope.body, Some(Body::Event(event)) if matches!(event.kind, Some(event::Kind::Submitted(_))))
}

fn is_deploy_of(envelope: &Envelope, workflow: &str) -> bool {
    let Some(Body::Command(command)) = &envelope.body else { return false };
    matches!(&command.kind, Some(command::Kind::Deploy(deploy)) if deploy.source_json.contains(workflow))
}

async fn read_snapshot(connection: &NatsConnection) -> Result<Snapshot> {
    let pointer = connection
        .get_last_message(StreamKind::State, &connection.namespace().format_snapshot_subject())
        .await?;
    let pointer = Envelope::from_bytes(pointer.context("the store has no snapshot pointer")?.payload)?;
    let Some(Body::Blob(blob)) = pointer.body else { bail!("the snapshot pointer names no object") };
    let parts = read_snapshot_object(connection, &blob)
        .await?
        .unbatch()
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?;
    let position = blob.name.split('-').next().unwrap_or_default().parse()?;
    Ok(Snapshot { position, format: parts.first().context("the snapshot has no head")?.format, parts })
}

async fn read_snapshot_object(connection: &NatsConnection, blob: &Blob) -> Result<Envelope> {
    let bytes = connection.get_object(StreamKind::Snapshots, &blob.name, blob.size).await?;
    Ok(Envelope::from_bytes(bytes.with_context(|| format!("the object {} is missing", blob.name))?)?)
}

/// The envelopes in `stream_kind` from `first_sequence` on, with batches split and blobs loaded.
async fn read_envelopes(
    connection: &NatsConnection,
    stream_kind: StreamKind,
    first_sequence: u64,
) -> Result<Vec<Envelope>> {
    let (mut envelopes, mut sequence) = (Vec::new(), first_sequence);
    while let Some(message) = connection.get_next_message(stream_kind, ">", sequence).await? {
        sequence = message.sequence + 1;
        // Answers are JSON.
        if !matches!(connection.namespace().parse_author(&message.subject), Author::Approver { .. }) {
            for envelope in Envelope::from_bytes(message.payload)?.unbatch() {
                envelopes.push(connection.resolve_blob(envelope?).await?);
            }
        }
    }
    Ok(envelopes)
}
