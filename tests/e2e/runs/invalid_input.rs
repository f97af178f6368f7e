//! An invalid submission is rejected with its reason, is kept as a dead letter, and blocks no other run.

use async_nats::HeaderMap;
use hopwise_protocol::views::DeadLetterFilter;
use hopwise_protocol::wire::{Body, PROTOBUF_CONTENT_TYPE};
use hopwise_tests::prelude::*;

const GREET_WORKFLOW: &str = "
    name: greet
    input: { type: object, required: [name], properties: { name: { type: string } } }
    steps: { greet: { value: 'Hello {{ input.name }}' } }";

async fn start_with_greet_workflow() -> Result<TestEnvironment> {
    let environment = TestEnvironment::start().await?;
    environment.deploy_workflow(GREET_WORKFLOW).await?;
    Ok(environment)
}

async fn assert_valid_run_succeeds(environment: &TestEnvironment) -> Result<()> {
    assert_eq!(
        environment.submit_run("greet", json!({"name": "Ada"})).await?.wait_for_output().await?,
        "Hello Ada"
    );
    Ok(())
}

#[tokio::test]
async fn invalid_json_is_rejected_and_kept_in_a_dead_letter() -> Result<()> {
    let environment = start_with_greet_workflow().await?;
    let deeply_nested = "[".repeat(200_000) + &"]".repeat(200_000);
    let payloads: [&[u8]; 5] =
        [b"\xff\xfe\x00\x01", b"{\"name\": ", b"name=Ada", b"{\"name\": \"\xc3\"}", deeply_nested.as_bytes()];

    for (index, payload) in payloads.into_iter().enumerate() {
        let id = format!("bad-{index}");
        environment.publish_submission("greet", Some(&id), payload.to_vec()).await?;
        let run = environment.get_run(&id);
        let (result, dead_letter) = (run.wait_for_result().await?, run.wait_for_dead_letter().await?);
        assert_eq!(result.status, Status::Rejected, "{id}");
        assert!(["malformed", "invalid_input"].contains(&dead_letter.reason.as_str()), "{dead_letter:?}");
        assert_eq!(result.reason, Some(dead_letter.reason.clone()));

        let stored = wait_until("the stored dead letter", async || {
            Ok(environment.client().get_dead_letter_envelope(&dead_letter).await?)
        });
        let Some(Body::DeadLetter(stored)) = stored.await?.body else {
            bail!("{id} has no stored dead letter")
        };
        assert!(
            stored.original.windows(payload.len()).any(|window| window == payload),
            "the dead letter of {id} lacks its payload"
        );
    }
    assert_valid_run_succeeds(&environment).await
}

#[tokio::test]
async fn invalid_protobuf_is_rejected() -> Result<()> {
    let environment = start_with_greet_workflow().await?;
    let mut headers = HeaderMap::new();
    headers.insert("Content-Type", PROTOBUF_CONTENT_TYPE);
    headers.insert("Nats-Msg-Id", "bad");
    environment
        .connection()
        .store_message("hopwise.submit.greet", Some(headers), b"\x0a\xff\xff\xff".as_slice().into())
        .await?;

    environment.get_run("bad").wait_for_status(Status::Rejected, "malformed").await?;
    assert_eq!(environment.get_run("bad").wait_for_dead_letter().await?.reason, "malformed");
    assert_valid_run_succeeds(&environment).await
}

#[tokio::test]
async fn invalid_input_is_rejected_with_the_field_name_and_can_be_resolved() -> Result<()> {
    let environment = start_with_greet_workflow().await?;
    let run = environment.submit_run("greet", json!({"name": 7})).await?;

    assert_contains!(
        run.wait_for_status(Status::Rejected, "invalid_input").await?["message"],
        "name",
        "string"
    );
    let dead_letter = run.wait_for_dead_letter().await?;
    assert_eq!(dead_letter.reason, "invalid_input");

    environment
        .prepare_cli(["dlq", "resolve", &dead_letter.id, "--value", r#"{"name": "Bo"}"#])
        .run_successfully()
        .await?;
    assert_eq!(run.with_revision(2).wait_for_output().await?, "Hello Bo");
    Ok(())
}

#[tokio::test]
async fn json_with_a_byte_order_mark_and_crlf_is_accepted() -> Result<()> {
    let environment = start_with_greet_workflow().await?;
    environment
        .publish_submission("greet", Some("saved"), "\u{feff}{\r\n  \"name\": \"Ada\"\r\n}\r\n")
        .await?;
    assert_eq!(environment.get_run("saved").wait_for_output().await?, "Hello Ada");
    Ok(())
}

#[tokio::test]
async fn an_unknown_workflow_is_rejected_and_runs_once_deployed_and_replayed() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let run = environment.submit_run("greet", json!({"name": "Ada"})).await?;
    assert_contains!(
        run.wait_for_status(Status::Rejected, "unknown_workflow").await?["message"],
        "greet",
        "deploy"
    );

    environment.deploy_workflow(GREET_WORKFLOW).await?;
    environment
        .prepare_cli(["dlq", "replay", &run.wait_for_dead_letter().await?.id])
        .run_successfully()
        .await?;

    assert_eq!(run.with_revision(2).wait_for_output().await?, "Hello Ada");
    Ok(())
}

#[tokio::test]
async fn a_subject_with_an_invalid_workflow_name_is_rejected() -> Result<()> {
    let environment = start_with_greet_workflow().await?;
    for (id, workflow) in [("dotted", "greet.extra"), ("accented", "grüß")] {
        environment.publish_submission(workflow, Some(id), "{}").await?;
        assert_contains!(
            environment.get_run(id).wait_for_status(Status::Rejected, "unknown_workflow").await?["message"],
            workflow
        );
    }
    assert_valid_run_succeeds(&environment).await
}

#[tokio::test]
async fn an_id_that_is_not_a_subject_token_gets_a_valid_run_id_and_is_deduplicated() -> Result<()> {
    let environment = start_with_greet_workflow().await?;
    for id in ["a.b", "*", ">", "two words", "../up", "é", &"x".repeat(3000)] {
        environment.publish_submission("greet", Some(id), r#"{"name": "first"}"#).await?;
        environment.submit_with_id("greet", id, json!({"name": "second"})).await?;
        assert_valid_run_succeeds(&environment).await?;
        let run = environment.get_run(id);
        assert_eq!(run.wait_for_output().await?, "Hello first", "{id}");
        // An id of more than 1,024 bytes is kept only as its digest.
        assert_eq!(run.fetch_view().await?.message_id, if id.len() > 1024 { &run.id } else { id });
    }
    assert!(environment.client().list_dead_letters(DeadLetterFilter::default()).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_unreadable_journal_entry_becomes_one_dead_letter_and_later_entries_apply() -> Result<()> {
    let environment = start_with_greet_workflow().await?;
    let subjects = ["hopwise.journal.work.default", "hopwise.journal.control", "hopwise.journal.core"];
    for subject in subjects {
        environment.connection().store_message(subject, None, "not an envelope".into()).await?;
    }
    assert_valid_run_succeeds(&environment).await?;
    environment.restart_all_processes().await?;
    assert_valid_run_succeeds(&environment).await?;

    let dead_letters = environment.client().list_dead_letters(DeadLetterFilter::default()).await?;
    assert_eq!(dead_letters.len(), subjects.len());
    for (dead_letter, subject) in dead_letters.iter().zip(subjects) {
        assert_eq!(dead_letter.reason, "malformed");
        assert_contains!(dead_letter.message, subject);
    }
    Ok(())
}

#[tokio::test]
async fn a_template_that_exceeds_its_evaluation_limit_fails_only_its_own_run() -> Result<()> {
    let environment = start_with_greet_workflow().await?;
    let workflow = "
        name: endless
        steps:
          spin:
            value: '{% for a in range(input.n) %}{% for b in range(input.n) %}x{% endfor %}{% endfor %}'";
    environment
        .deploy_and_submit(workflow, json!({"n": 100_000}))
        .await?
        .wait_for_status(Status::Failed, "expression_failed")
        .await?;
    assert_valid_run_succeeds(&environment).await
}
