//! Which journal entries are applied: the subject determines authority, and only an orchestrator's entry in
//! a newer format stops an orchestrator.

use hopwise_client::encode_object_name;
use hopwise_protocol::views::DeadLetterFilter;
use hopwise_protocol::wire::{
    Batch, Blob, Body, CURRENT_FORMAT, Cancel, Command, Envelope, Outcome, Success, cancel, command, outcome,
};
use hopwise_tests::prelude::*;

const BILLING_WORKFLOW: &str = "
    name: billing
    steps:
      charge: { tool: charge, queue: billing }
      confirm: { ask: { question: '{{ steps.charge }}' } }";

/// Builds one unbatched outcome envelope, as a worker in another language would publish.
async fn build_outcome(run: &RunHandle, dispatch: u32, output: &str) -> Result<Envelope> {
    let task = run.fetch_view().await?.steps.remove(0).task.context("the step has no task")?;
    let success = Success { output_json: json!(output).to_string(), ..Success::default() };
    let outcome = Outcome { dispatch, end: Some(outcome::End::Success(success)), ..Outcome::default() };
    let envelope = Envelope::new(output, Body::Outcome(outcome));
    Ok(Envelope { run_id: run.id.to_string(), task_id: task.id.to_string(), ..envelope })
}

async fn append_to_journal(environment: &TestEnvironment, subject: &str, envelope: Envelope) -> Result<()> {
    Ok(environment
        .connection()
        .store_message(&format!("hopwise.{subject}"), None, envelope.to_bytes())
        .await
        .map(drop)?)
}

#[tokio::test]
async fn only_the_first_outcome_of_the_open_dispatch_from_its_own_queue_is_applied() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let run = environment.deploy_and_submit(BILLING_WORKFLOW, json!({})).await?;

    for (subject, dispatch, output) in [
        ("journal.work.default", 1, "from another queue"),
        ("journal.control", 1, "from an operator"),
        ("answer.billing", 1, "from an approver"),
        ("journal.work.billing", 2, "for another dispatch"),
        ("journal.work.billing", 1, "the first"),
        ("journal.work.billing", 1, "a second"),
    ] {
        append_to_journal(&environment, subject, build_outcome(&run, dispatch, output).await?).await?;
    }

    assert_eq!(run.wait_for_question().await?.question, "the first");
    Ok(())
}

#[tokio::test]
async fn commands_and_answers_on_a_worker_subject_are_rejected() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let run = environment
        .deploy_and_submit("name: ask\nsteps: { ok: { ask: { question: 'Pay?' } } }", json!({}))
        .await?;
    let question = run.wait_for_question().await?;

    let cancel = command::Kind::Cancel(Cancel { target: Some(cancel::Target::Run(run.id.to_string())) });
    let cancel = Envelope::new("cancel", Body::Command(Command { kind: Some(cancel) }));
    append_to_journal(&environment, "journal.work.default", cancel).await?;
    let subject = format!("hopwise.journal.work.{}", question.id);
    environment
        .connection()
        .store_message(&subject, None, r#"{"approve": true, "by": "a worker"}"#.into())
        .await?;
    run.send_answer(&question, json!({"approve": false})).await?;

    assert_eq!(run.wait_for_output().await?, false);
    let dead_letters = environment.client().list_dead_letters(DeadLetterFilter::default()).await?;
    assert_eq!(
        dead_letters.iter().map(|dead_letter| &dead_letter.reason).collect::<Vec<_>>(),
        ["malformed"; 2]
    );
    Ok(())
}

#[tokio::test]
async fn an_orchestrator_exits_at_a_newer_format_and_applies_no_later_entry() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let run = environment
        .deploy_and_submit("name: billing\nsteps: { charge: { tool: charge } }", json!({}))
        .await?;
    let (newer, later) = (build_outcome(&run, 1, "newer").await?, build_outcome(&run, 1, "later").await?);

    append_to_journal(&environment, "journal.core", Envelope { format: CURRENT_FORMAT + 1, ..newer }).await?;
    append_to_journal(&environment, "journal.work.default", later).await?;

    for orchestrator in
        [environment.find_process("orchestrator-1")?, environment.prepare_orchestrator().spawn()?]
    {
        assert!(!orchestrator.wait_for_exit().await?.success());
        assert_contains!(orchestrator.read_stderr(), "format 3", "upgrade");
    }
    assert!(environment.client().get_result(None, &run.id).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_submission_in_a_newer_format_becomes_a_dead_letter_and_blocks_nothing() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let mut headers = async_nats::HeaderMap::new();
    headers.insert("Content-Type", hopwise_protocol::wire::PROTOBUF_CONTENT_TYPE);
    headers.insert("Nats-Msg-Id", "newer");
    let newer = Envelope {
        format: CURRENT_FORMAT + 1,
        ..Envelope::new("newer", Body::Submission(Default::default()))
    };
    environment.connection().store_message("hopwise.submit.one", Some(headers), newer.to_bytes()).await?;

    assert_contains!(environment.get_run("newer").wait_for_dead_letter().await?.message, "format 3");
    assert_eq!(
        environment
            .deploy_and_submit("name: one\nsteps: { one: { value: 1 } }", json!({}))
            .await?
            .wait_for_output()
            .await?,
        1
    );
    Ok(())
}

#[tokio::test]
async fn no_message_of_a_worker_or_an_operator_stops_an_orchestrator() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let build_reference = |name: &str| Envelope::new("", Body::Blob(Blob { name: name.into(), size: 100 }));
    let newer = Envelope { format: CURRENT_FORMAT + 1, ..Envelope::default() };
    let mut payloads = vec![
        vec![0x08, 0x02].into(),
        newer.to_bytes(),
        Envelope::new("", Body::Batch(Batch { envelopes: vec![newer] })).to_bytes(),
        build_reference(&"long".repeat(10_000)).to_bytes(),
    ];
    environment.connection().store_message("$O.hopwise_BLOBS.C.chunk", None, "abc".into()).await?;
    let link = json!({"link": {"bucket": "hopwise_BLOBS", "name": "link-cycle"}});
    for (name, overrides) in [
        ("not-metadata", json!({"size": "large"})),
        ("link-cycle", json!({"options": link})),
        ("wrong-digest", json!({"digest": "SHA-256=AAAA"})),
        ("wrong-size", json!({"size": 50})),
        ("no-chunks", json!({"nuid": "missing"})),
        ("wildcard", json!({"nuid": ">"})),
    ] {
        let mut metadata =
            json!({"name": name, "bucket": "hopwise_BLOBS", "nuid": "chunk", "size": 3, "chunks": 1});
        overrides.as_object().into_iter().flatten().for_each(|(key, value)| metadata[key] = value.clone());
        let subject = format!("$O.hopwise_BLOBS.M.{}", encode_object_name(name));
        environment.connection().store_message(&subject, None, metadata.to_string().into()).await?;
        payloads.push(build_reference(name).to_bytes());
    }
    environment.connection().store_message("hopwise.journal.control", None, payloads[1].clone()).await?;
    for payload in &payloads {
        environment.connection().store_message("hopwise.journal.work.default", None, payload.clone()).await?;
    }

    for is_restarted in [false, true] {
        if is_restarted {
            environment.find_process("orchestrator-1")?.kill().await?;
            environment.start_orchestrator().await?;
        }
        let expected = vec!["malformed"; payloads.len() + 1];
        wait_until_true("a dead letter for each message", async || {
            let dead_letters = environment.client().list_dead_letters(DeadLetterFilter::default()).await?;
            Ok(dead_letters.iter().map(|dead_letter| &dead_letter.reason).eq(&expected))
        })
        .await?;
        assert_eq!(
            environment
                .deploy_and_submit("name: one\nsteps: { one: { value: 1 } }", json!({}))
                .await?
                .wait_for_output()
                .await?,
            1
        );
    }
    Ok(())
}
