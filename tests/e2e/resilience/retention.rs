//! Snapshots, trimming and retention delete old data and keep all data that is still needed.

use futures_util::TryStreamExt;
use hopwise_protocol::StreamKind;
use hopwise_protocol::views::{RunFilter, RunQuery};
use hopwise_tests::prelude::*;

const TICK_WORKFLOW: &str = "name: tick\nsteps: { one: { value: 1 } }";

async fn start_orchestrator(environment: &TestEnvironment) -> Result<Process> {
    environment.prepare_orchestrator().args(["--retention", "4s"]).start().await
}

async fn start_with_short_retention() -> Result<TestEnvironment> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    start_orchestrator(&environment).await?;
    environment.deploy_workflow(TICK_WORKFLOW).await?;
    Ok(environment)
}

/// Submits runs until every message that is currently in `stream_kinds` has been trimmed.
async fn wait_until_trimmed(environment: &TestEnvironment, stream_kinds: &[StreamKind]) -> Result<()> {
    let mut last_sequences = Vec::new();
    for &stream_kind in stream_kinds {
        last_sequences.push((stream_kind, environment.connection().get_last_sequence(stream_kind).await?));
    }
    for (stream_kind, last_sequence) in last_sequences {
        wait_until_true(&format!("{stream_kind:?} to be trimmed"), async || {
            environment.submit_run("tick", json!({})).await?;
            Ok(environment.connection().get_stream_info(stream_kind).await?.state.first_sequence
                > last_sequence)
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_finished_run_expires_from_every_stream_and_its_id_is_reusable() -> Result<()> {
    let environment = start_with_short_retention().await?;
    let work = environment.mock_tool("work");
    environment.start_worker().await?;
    environment.deploy_workflow("name: work\nsteps: { work: { tool: work, with: '{{ input }}' } }").await?;
    let run = environment.submit_with_id("work", "job", json!({"n": 1})).await?;
    run.wait_for_output().await?;

    wait_until_trimmed(
        &environment,
        &[
            StreamKind::Submissions,
            StreamKind::Journal,
            StreamKind::Checkpoints,
            StreamKind::Results,
            StreamKind::Records,
        ],
    )
    .await?;
    let filter = RunFilter { workflow: Some("work".into()), ..RunFilter::default() };
    wait_until_true("the run to expire", async || {
        Ok(environment.client().list_runs(filter.clone()).await?.is_empty())
    })
    .await?;
    assert!(environment.client().get_run(RunQuery::full(run.id.clone())).await?.is_none());
    wait_until_true("the result to be deleted", async || {
        Ok(environment.client().get_result(None, &run.id).await?.is_none())
    })
    .await?;
    // The sweep that expires a run also starts a snapshot, and the previous one stays until that is stored.
    wait_until_true("one snapshot's head and page to remain", async || {
        Ok(environment.connection().list_subjects(StreamKind::Snapshots, "$O.*.M.>").await?.len() == 2)
    })
    .await?;

    assert_eq!(
        environment.submit_with_id("work", "job", json!({"n": 2})).await?.wait_for_output().await?,
        json!({"n": 2})
    );
    assert_ne!(work.list_calls()[0].idempotency_key, work.list_calls()[1].idempotency_key);
    Ok(())
}

#[tokio::test]
async fn parked_patterns_and_a_dead_letter_survive_the_trimming_of_their_history() -> Result<()> {
    let environment = start_with_short_retention().await?;
    let (lookup, refund) = (environment.mock_tool("lookup"), environment.mock_tool("refund"));
    let ship = environment.mock_tool("ship").queue_replies([tool::reply_status(400, "no van")]);
    environment.mock_agent("SUPERVISOR").set_turn_replies([
        call_tool("delegate_to_clerk", json!({"task": "Refund"})),
        reply_text("Refunded"),
    ]);
    let clerk = environment.mock_agent("CLERK").set_turn_replies([
        call_tool("lookup", json!({"order": "A-7"})),
        call_tool("notes_write", json!({"key": "order", "value": "on the board"})),
        call_tool("refund", json!({})),
        call_tool("notes_read", json!({"key": "order"})),
        reply_text("Done"),
    ]);
    environment.mock_agent("WRITER").set_default_reply(reply_text("A draft"));
    environment
        .mock_agent("CHECKER")
        .set_default_reply(reply_json(json!({"approved": false, "issues": ["Dull"]})));
    environment.start_worker().await?;
    environment.deploy_workflow("name: child\nsteps: { ok: { ask: { question: 'Child?' } } }").await?;
    let workflow = "
        name: parked
        memory: { notes: { scope: run } }
        agents:
          supervisor: { instructions: SUPERVISOR, delegates: [clerk] }
          clerk: { instructions: CLERK, tools: [lookup, refund], approve: [refund], memory: [notes] }
          writer: { instructions: WRITER }
          checker: { instructions: CHECKER, model: other }
        limits: { tokens: 500000 }
        steps:
          lead: { agent: supervisor, prompt: Help }
          write: { agent: writer, prompt: Write, review: { agent: checker, prompt: '{{ draft }}', rounds: 2 } }
          each: { for_each: range(2), workflow: child, lock: 'item-{{ index }}' }
        output: ['{{ steps.lead }}', '{{ steps.write }}', '{{ steps.each }}']";
    let parked_run = environment.deploy_and_submit(workflow, json!({})).await?;
    let failing_workflow =
        "name: failing\nsteps: { find: { tool: lookup }, ship: { tool: ship, needs: [find] } }";
    let failed_run = environment.deploy_and_submit(failing_workflow, json!({})).await?;
    let dead_letter = failed_run.wait_for_dead_letter().await?;
    parked_run.wait_for_questions::<4>().await?;

    wait_until_trimmed(&environment, &[StreamKind::Journal, StreamKind::Checkpoints, StreamKind::Results])
        .await?;
    environment.find_process("orchestrator-1")?.kill().await?;
    environment.nats.restart_servers().await?;
    start_orchestrator(&environment).await?;

    for question in parked_run.wait_for_questions::<4>().await? {
        parked_run.send_answer(&question, json!({"approve": true})).await?;
    }
    assert_eq!(parked_run.wait_for_output().await?, json!(["Refunded", "A draft", [true, true]]));
    assert_contains!(clerk.wait_for_call(5).await?.join_texts(), "A-7");
    assert_contains!(clerk.wait_for_call(5).await?.get_last_text(), "on the board");
    environment.prepare_cli(["dlq", "replay", &dead_letter.id]).run_successfully().await?;
    failed_run.with_revision(2).wait_for_output().await?;
    assert_eq!(
        [lookup.call_count(), refund.call_count(), ship.call_count(), environment.model().request_count()],
        [2, 1, 2, 11]
    );
    Ok(())
}

#[tokio::test]
async fn a_standby_behind_the_trimmed_journal_reloads_and_becomes_leader() -> Result<()> {
    let environment = start_with_short_retention().await?;
    let proxy = environment.nats.start_proxy().await?;
    let standby =
        environment.prepare_orchestrator().args(["--retention", "4s"]).with_proxy(&proxy).start().await?;
    proxy.disconnect();
    let run = environment
        .deploy_and_submit("name: ask\nsteps: { ok: { ask: { question: 'Still there?' } } }", json!({}))
        .await?;
    run.wait_for_question().await?;
    wait_until_trimmed(&environment, &[StreamKind::Journal]).await?;

    proxy.restore();
    environment.find_process("orchestrator-1")?.kill().await?;
    assert_eq!(environment.wait_for_leader().await?.name(), standby.name());

    run.answer_open_question(json!({"approve": true})).await?;
    assert_eq!(run.wait_for_output().await?, true);
    Ok(())
}

#[tokio::test]
async fn a_resumed_standby_reloads_when_a_trimmed_entrys_blob_is_deleted() -> Result<()> {
    let environment = start_with_short_retention().await?;
    let leader = environment.wait_for_leader().await?;
    let standby = start_orchestrator(&environment).await?;
    standby.suspend()?;
    let workflow = "name: ask\nsteps: { ok: { ask: { question: 'Still there?' } } }";
    let run = environment.deploy_and_submit(workflow, json!({"text": "x".repeat(1_500_000)})).await?;
    run.wait_for_question().await?;
    wait_until_trimmed(&environment, &[StreamKind::Journal]).await?;
    // The orchestrator would do this after its retention margin.
    environment.connection().sweep_bucket(StreamKind::Blobs, |_, _| false).await?;

    leader.kill().await?;
    standby.resume()?;
    run.answer_open_question(json!({"approve": true})).await?;
    assert_eq!(run.wait_for_output().await?, true);
    Ok(())
}

/// Some server versions truncate and rewrite the file, so a crash would lose the messages that the trim
/// keeps.
#[tokio::test]
async fn a_trim_never_rewrites_a_file_in_place() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.wait_for_leader().await?.kill().await?;
    let (connection, mut last_sequence) = (environment.connection(), 0);
    for _ in 0..6 {
        last_sequence = connection
            .store_message(
                &connection.namespace().format_core_journal_subject(),
                None,
                vec![0; 500_000].into(),
            )
            .await?;
    }
    let file = std::fs::File::open(
        environment
            .nats
            .find_newest_stream_file(0, &connection.namespace().format_stream_name(StreamKind::Journal))?,
    )?;
    connection.trim_stream(StreamKind::Journal, last_sequence).await?;

    let state = connection.get_stream_info(StreamKind::Journal).await?.state;
    assert_eq!((state.first_sequence, state.messages), (last_sequence, 1));
    assert!(file.metadata()?.len() > 3_000_000);
    Ok(())
}

async fn has_blobs(environment: &TestEnvironment, run: &RunHandle) -> Result<bool> {
    let bucket = environment.connection().jetstream().get_object_store("hopwise_BLOBS").await?;
    let objects: Vec<_> =
        await_with_timeout("the list of blobs", bucket.list().await?.try_collect()).await??;
    Ok(objects.iter().any(|object| object.name.contains(&*run.id)))
}

#[tokio::test]
async fn a_finished_runs_blobs_are_deleted_and_a_parked_runs_are_kept() -> Result<()> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    // The margin protects a blob that a message is about to reference.
    let orchestrator = environment.prepare_orchestrator().env("HOPWISE_RETENTION_MARGIN", "10s");
    orchestrator.args(["--retention", "4s"]).start().await?;
    environment.deploy_workflow(TICK_WORKFLOW).await?;
    let text = "x".repeat(1_500_000);
    let keep_tool = environment.mock_tool("keep").with_option("approve", true);
    environment.start_worker().await?;
    let parked_run = environment.deploy_and_submit(
        "name: parked\nsteps: { keep: { tool: keep, with: '{{ input }}' } }",
        json!({"text": text}),
    );
    let parked_run = parked_run.await?;
    let question = parked_run.wait_for_question().await?;
    environment.deploy_workflow("name: big\nsteps: { pass: { tool: echo, with: '{{ input }}' } }").await?;
    let finished_run = environment.submit_run("big", json!({"text": text})).await?;
    finished_run.wait_for_output().await?;
    assert!(has_blobs(&environment, &finished_run).await?);

    let are_blobs_deleted = async || {
        environment.submit_run("tick", json!({})).await?;
        Ok(!has_blobs(&environment, &finished_run).await?)
    };
    wait_until_true("the blobs to be deleted", are_blobs_deleted).await?;

    parked_run.send_answer(&question, json!({"approve": true})).await?;
    assert!(keep_tool.wait_for_call(1).await?.arguments["text"] == text);
    Ok(())
}

#[tokio::test]
async fn a_run_retained_by_its_dead_letter_still_returns_its_result() -> Result<()> {
    let environment = start_with_short_retention().await?;
    environment.mock_tool("work").set_default_reply(tool::reply_status(400, "no"));
    environment.start_worker().await?;
    environment.deploy_workflow("name: work\nsteps: { work: { tool: work } }").await?;
    let run = environment.submit_with_id("work", "job", json!({})).await?;
    run.wait_for_status(Status::Failed, "task_failed").await?;
    wait_until_trimmed(&environment, &[StreamKind::Results]).await?;

    assert_eq!(
        environment.prepare_cli(["result", "job", "--json"]).output().await?.parse_json()?["reason"],
        "task_failed"
    );
    wait_until_true("a repeated submission to publish the result", async || {
        environment.client().submit_run(&"work".parse()?, "job", Default::default()).await?;
        Ok(environment.client().get_result(None, &run.id).await?.is_some())
    })
    .await
}
