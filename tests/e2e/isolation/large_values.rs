//! A large value is stored once, and its transfer neither delays other runs nor exhausts memory.

use std::collections::HashSet;

use futures_util::TryStreamExt;
use hopwise_client::{Manifest, NatsConnection, encode_object_name};
use hopwise_protocol::{
    StreamKind,
    views::DeadLetterFilter,
    wire::{Batch, Blob, Body, Envelope, Outcome, Submission, Success, outcome},
};
use hopwise_tests::{build_random_text, prelude::*};

use super::{prepare_limited_worker, start_limited_environment};

const ECHO_WORKFLOW: &str = "name: echo\nsteps: { echo: { tool: echo, with: '{{ input }}' } }";
const LENGTH_WORKFLOW: &str = "name: length\nsteps: { length: { value: '{{ input.text | length }}' } }";

async fn wait_until_chunks_are_enabled(connection: &NatsConnection) -> Result<()> {
    wait_until("the sweep marker", async || Ok(connection.get_sweep_marker().await?)).await.map(drop)
}

async fn measure_stream(connection: &NatsConnection, kind: StreamKind) -> Result<usize> {
    Ok(connection.get_stream_info(kind).await?.state.bytes as usize)
}

/// The total size of the ordinary objects whose names start with `prefix`.
async fn measure_ordinary_objects(connection: &NatsConnection, prefix: &str) -> Result<usize> {
    let bucket = connection.jetstream().get_object_store("hopwise_BLOBS").await?;
    let objects: Vec<_> =
        await_with_timeout("the list of blobs", bucket.list().await?.try_collect()).await??;
    Ok(objects.iter().filter(|object| object.name.starts_with(prefix)).map(|object| object.size).sum())
}

async fn measure_chunks(connection: &NatsConnection) -> Result<usize> {
    let (mut total_bytes, mut sequence) = (0, 0);
    let filter = "$O.hopwise_BLOBS.C.blake3.*";
    while let Some(chunk) = connection.get_next_message(StreamKind::Blobs, filter, sequence + 1).await? {
        (total_bytes, sequence) = (total_bytes + chunk.payload.len(), chunk.sequence);
    }
    Ok(total_bytes)
}

async fn count_recorded_runs(connection: &NatsConnection) -> Result<usize> {
    let (mut run_ids, mut sequence) = (HashSet::new(), 0);
    while let Some(message) = connection.get_next_message(StreamKind::Records, ">", sequence + 1).await? {
        sequence = message.sequence;
        run_ids.extend(
            Envelope::from_bytes(message.payload)?
                .unbatch()
                .into_iter()
                .flatten()
                .map(|record| record.run_id),
        );
    }
    Ok(run_ids.len())
}

/// Stores `text` in a submission's blob, and returns the reference.
async fn store_blob(connection: &NatsConnection, text: &str) -> Result<Envelope> {
    let submission = Submission { input_json: text.into(), ..Submission::default() };
    let envelope = Envelope::new("", Body::Submission(submission));
    Ok(connection.offload_if_oversized("hopwise.submit.any", envelope).await?)
}

async fn load_blob(connection: &NatsConnection, reference: &Envelope) -> Result<String> {
    match connection.resolve_blob(reference.clone()).await?.body {
        Some(Body::Submission(submission)) => Ok(submission.input_json),
        _ => bail!("the blob is not a submission"),
    }
}

fn get_blob(reference: &Envelope) -> Result<&Blob> {
    let Some(Body::Blob(blob)) = &reference.body else { bail!("the envelope is not a reference") };
    Ok(blob)
}

/// Scaled down from ten runs to four, which have two distinct inputs.
#[tokio::test]
async fn each_distinct_value_is_stored_once_besides_its_results() -> Result<()> {
    const VALUE_BYTES: usize = 5 << 20;
    let (run_count, distinct_count) = (4, 2);
    let environment = start_limited_environment().await?;
    let connection = environment.connection();
    prepare_limited_worker(&environment).start().await?;
    environment.deploy_workflow(ECHO_WORKFLOW).await?;
    wait_until_chunks_are_enabled(connection).await?;
    let inputs =
        Vec::from_iter((0..distinct_count).map(|seed| json!({"text": build_random_text(seed, VALUE_BYTES)})));
    let mut runs = Vec::new();
    for input in inputs.iter().cycle().take(run_count) {
        runs.push((environment.submit_run("echo", input.clone()).await?, input));
    }

    for (run, input) in &runs {
        assert!(run.with_timeout_factor(4).wait_for_output().await? == **input);
    }
    wait_until_true("the records", async || Ok(count_recorded_runs(connection).await? == run_count)).await?;
    // An older server keeps the tasks' objects until the next sweep.
    if connection.client().is_server_compatible(2, 15, 1) {
        let are_tasks_deleted = async || Ok(measure_ordinary_objects(connection, "task/").await? == 0);
        wait_until_true("the tasks' blobs to be deleted", are_tasks_deleted).await?;
    }

    for kind in ["submit/", "journal/", "record/"] {
        assert_eq!(measure_ordinary_objects(connection, kind).await?, 0, "{kind}");
    }
    let chunk_bytes = measure_chunks(connection).await?;
    assert_eq!(chunk_bytes / (inputs.len() * VALUE_BYTES), 1, "the chunks have {chunk_bytes} bytes");
    Ok(())
}

#[tokio::test]
async fn a_snapshot_shares_the_chunks_of_an_input_and_keeps_them() -> Result<()> {
    // This much journal makes a snapshot due.
    const VALUE_BYTES: usize = 8 << 20;
    let environment = start_limited_environment().await?;
    let connection = environment.connection();
    environment.mock_tool("wait");
    wait_until_chunks_are_enabled(connection).await?;
    let workflow = "
        name: wait
        steps: { wait: { tool: wait } }
        output: '{{ input.text | length }}'";
    let run =
        environment.deploy_and_submit(workflow, json!({"text": build_random_text(1, VALUE_BYTES)})).await?;
    let pointer_subject = connection.namespace().format_snapshot_subject();
    wait_until("a snapshot", async || {
        Ok(connection.get_last_message(StreamKind::State, &pointer_subject).await?)
    })
    .await?;
    environment.wait_for_leader().await?.kill().await?;
    let stored_bytes =
        measure_chunks(connection).await? + measure_stream(connection, StreamKind::Snapshots).await?;
    assert!(stored_bytes < VALUE_BYTES * 3 / 2, "{stored_bytes} bytes are stored");

    connection.sweep_bucket(StreamKind::Blobs, |_, _| false).await?;
    connection.prepare_chunk_sweep(u64::MAX).await?.delete_chunks().await?;
    environment.start_orchestrator().await?;
    environment.start_worker().await?;
    assert_eq!(run.wait_for_output().await?, VALUE_BYTES);
    Ok(())
}

#[tokio::test]
async fn a_chunk_that_is_reused_during_a_sweep_survives_it() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let connection = environment.connection();
    wait_until_chunks_are_enabled(connection).await?;
    environment.wait_for_leader().await?.kill().await?;
    let sweep_chunks = async || connection.prepare_chunk_sweep(u64::MAX).await?.delete_chunks().await;
    let text = build_random_text(1, 2 << 20);
    let first_reference = store_blob(connection, &text).await?;
    connection.delete_object(StreamKind::Blobs, &get_blob(&first_reference)?.name).await?;

    let sweep = connection.prepare_chunk_sweep(u64::MAX).await?;
    let second_reference = store_blob(connection, &text).await?;
    sweep.delete_chunks().await?;
    assert!(load_blob(connection, &second_reference).await? == text);

    // A marker makes the next writer store second copies, and the next sweep deletes the first.
    let unreferenced = store_blob(connection, &build_random_text(2, 2 << 20)).await?;
    connection.delete_object(StreamKind::Blobs, &get_blob(&unreferenced)?.name).await?;
    sweep_chunks().await?;
    let third_reference = store_blob(connection, &text).await?;
    connection.delete_object(StreamKind::Blobs, &get_blob(&second_reference)?.name).await?;
    sweep_chunks().await?;
    assert!(load_blob(connection, &third_reference).await? == text);
    assert!(measure_stream(connection, StreamKind::Blobs).await? < text.len() * 11 / 10);

    connection.delete_object(StreamKind::Blobs, &get_blob(&third_reference)?.name).await?;
    sweep_chunks().await?;
    assert_eq!(
        connection.get_stream_info(StreamKind::Blobs).await?.state.messages,
        1,
        "only the marker remains"
    );
    Ok(())
}

#[tokio::test]
async fn a_sweep_deduplicates_the_checkpoints_of_finished_runs_only() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let connection = environment.connection();
    environment.mock_tool("pay");
    environment.start_worker().await?;
    let workflow = "
        name: pay
        steps:
          pay: { tool: pay, with: '{{ input }}' }
          confirm: { ask: { question: 'Done?' }, needs: [pay] }";
    let input = json!({"text": build_random_text(1, 1_200_000)});
    let finished_run = environment.deploy_and_submit(workflow, input.clone()).await?;
    let parked_run = environment.submit_run("pay", input).await?;
    parked_run.wait_for_question().await?;
    finished_run.answer_open_question(json!({"approve": true})).await?;
    finished_run.wait_for_output().await?;
    let task = finished_run.fetch_view().await?.steps.remove(0).task.context("the step has no task")?;
    let checkpoints = environment.client().read_checkpoints(&task.queue, &task.id).await?;
    let measure_checkpoints =
        async |run: &RunHandle| measure_ordinary_objects(connection, &format!("turns/{}/", run.id)).await;
    let parked_bytes = measure_checkpoints(&parked_run).await?;
    assert!(parked_bytes > 0 && measure_checkpoints(&finished_run).await? > 0);

    environment.wait_for_leader().await?.kill().await?;
    // The first sweep starts after a quarter of the retention period.
    let orchestrator = environment.prepare_orchestrator().env("HOPWISE_RETENTION_MARGIN", "1s");
    orchestrator.args(["--retention", "60s"]).start().await?;
    wait_until_true("the conversion", async || Ok(measure_checkpoints(&finished_run).await? == 0)).await?;
    assert!(environment.client().read_checkpoints(&task.queue, &task.id).await? == checkpoints);
    assert_eq!(measure_checkpoints(&parked_run).await?, parked_bytes);
    Ok(())
}

#[tokio::test]
async fn a_small_submission_overtakes_a_large_one_and_each_runs_once() -> Result<()> {
    let environment = start_limited_environment().await?;
    let connection = environment.connection();
    environment.deploy_workflow(LENGTH_WORKFLOW).await?;
    wait_until_chunks_are_enabled(connection).await?;
    environment.wait_for_leader().await?.kill().await?;
    let large_run = environment.submit_run("length", json!({"text": build_random_text(1, 2 << 20)})).await?;
    let small_run = environment.submit_run("length", json!({"text": "small"})).await?;
    environment.start_orchestrator().await?;

    assert_eq!(large_run.wait_for_output().await?, 2 << 20);
    assert_eq!(small_run.wait_for_output().await?, 5);
    let first_result =
        connection.get_next_message(StreamKind::Results, ">", 1).await?.context("no result")?;
    assert_eq!(first_result.subject.as_str(), format!("hopwise.result.length.{}", small_run.id));
    Ok(())
}

/// The blobs total 2.3 GiB. They share one chunk, so they are quick to store.
#[tokio::test]
async fn a_journal_message_that_refers_to_many_large_blobs_is_rejected() -> Result<()> {
    let environment = start_limited_environment().await?;
    let connection = environment.connection();
    environment.deploy_workflow(LENGTH_WORKFLOW).await?;
    wait_until_chunks_are_enabled(connection).await?;
    let success = Success { output_json: "1".repeat(60 << 20), ..Success::default() };
    let outcome = Outcome { dispatch: 1, end: Some(outcome::End::Success(success)), ..Outcome::default() };
    let envelope = Envelope { task_id: "0".repeat(32), ..Envelope::new("outcome", Body::Outcome(outcome)) };
    let subject = "hopwise.journal.work.default";
    let reference = connection.offload_if_oversized(subject, envelope).await?;
    let blob = get_blob(&reference)?;
    let bucket = connection.jetstream().get_object_store("hopwise_BLOBS").await?;
    let mut metadata = bucket.info(&blob.name).await?;
    assert!(Manifest::from_object_info(&metadata).is_some());
    let mut envelopes = Vec::new();
    for index in 0..40 {
        metadata.name = format!("journal/run/{index}-default");
        let metadata_subject = format!("$O.hopwise_BLOBS.M.{}", encode_object_name(&metadata.name));
        connection.store_message(&metadata_subject, None, serde_json::to_vec(&metadata)?.into()).await?;
        envelopes.push(Envelope::new("", Body::Blob(Blob { name: metadata.name.clone(), size: blob.size })));
    }
    connection
        .store_message(subject, None, Envelope::new("", Body::Batch(Batch { envelopes })).to_bytes())
        .await?;

    let run = environment.submit_run("length", json!({"text": "small"})).await?;
    assert_eq!(run.wait_for_output().await?, 5);
    let dead_letters = environment.client().list_dead_letters(DeadLetterFilter::default()).await?;
    assert_eq!(dead_letters.len(), 1);
    assert_contains!(dead_letters[0].message, "256 MiB");
    Ok(())
}
