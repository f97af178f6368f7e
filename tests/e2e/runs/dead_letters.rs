//! Failed work is kept as a dead letter, and a replay resumes the run from it.

use hopwise_protocol::StreamKind;
use hopwise_protocol::wire::{Body, Envelope};
use hopwise_tests::prelude::*;

const ORDER_WORKFLOW: &str = "
    name: order
    steps:
      charge: { tool: charge, with: { amount: 5 } }
      ship: { tool: ship, with: { paid: '{{ steps.charge.amount }}' }, retry: { attempts: 3, delay: 10ms } }
      tell: { value: 'Shipped for {{ steps.ship.paid }}' }";

#[tokio::test]
async fn replaying_a_step_with_exhausted_attempts_finishes_the_run_and_repeats_nothing() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let charge = environment.mock_tool("charge").into_command();
    let ship = environment
        .mock_tool("ship")
        .into_command()
        .queue_replies(["no van", "no driver", "no fuel"].map(tool::reply_transient_error));
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(ORDER_WORKFLOW, json!({})).await?;

    let result = run.wait_for_status(Status::Failed, "task_failed").await?;
    assert_eq!(result["partial"], json!({"amount": 5}));
    let dead_letter = run.wait_for_dead_letter().await?;
    assert_eq!((dead_letter.reason.as_str(), dead_letter.step.as_str()), ("attempts_exhausted", "ship"));
    assert_eq!(dead_letter.errors.len(), 3);
    assert_contains!(dead_letter.errors.join("\n"), "no van", "no driver", "no fuel");

    let stored = wait_until("the stored dead letter", async || {
        Ok(environment.client().get_dead_letter_envelope(&dead_letter).await?)
    });
    let Some(Body::DeadLetter(stored)) = stored.await?.body else {
        bail!("the stored envelope is not a dead letter")
    };
    assert_eq!(stored.errors, dead_letter.errors);
    assert!(
        matches!(Envelope::from_bytes(stored.original)?.body, Some(Body::Task(task)) if task.path == "ship")
    );

    environment.restart_all_processes().await?;
    let replay = || environment.prepare_cli(["dlq", "replay", &dead_letter.id]).output();
    let (first, second) = tokio::try_join!(replay(), replay())?;
    assert!(first.exit_code == 0 || second.exit_code == 0, "{first:?} {second:?}");
    assert_eq!(run.with_revision(2).wait_for_output().await?, "Shipped for 5");
    replay().await?;

    assert_eq!(run.wait_for_result().await?.revision, 2);
    assert_eq!((charge.call_count(), ship.call_count()), (1, 4));
    assert!(ship.list_calls().iter().all(|call| !call.idempotency_key.is_empty()
        && call.idempotency_key == ship.list_calls()[0].idempotency_key));
    assert!(run.list_dead_letters().await?.is_empty());
    wait_until_true("the stored dead letter to be deleted", async || {
        Ok(environment.connection().get_stream_info(StreamKind::DeadLetters).await?.state.messages == 0)
    })
    .await
}

#[tokio::test]
async fn a_replay_that_fails_again_creates_a_new_dead_letter_and_revision() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("charge");
    let ship = environment.mock_tool("ship").set_default_reply(tool::reply_transient_error("no van"));
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(ORDER_WORKFLOW, json!({})).await?;
    run.wait_for_result().await?;
    let first = run.wait_for_dead_letter().await?;

    environment.prepare_cli(["dlq", "replay", "--run", &run.id]).run_successfully().await?;
    run.with_revision(2).wait_for_status(Status::Failed, "task_failed").await?;

    let second = run.wait_for_dead_letter().await?;
    assert_ne!(first.id, second.id);
    assert_eq!((ship.call_count(), second.errors.len()), (6, 6));
    environment.prepare_cli(["dlq", "drop", &second.id]).run_successfully().await?;
    assert!(run.list_dead_letters().await?.is_empty());
    assert_eq!(run.wait_for_result().await?.status, Status::Failed);
    Ok(())
}

#[tokio::test]
async fn a_replay_resets_the_deadline_and_keeps_the_accumulated_usage() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("WRITER").queue_replies([reply_text("Draft").with_usage(100, 10)]);
    environment.mock_agent("EDITOR").queue_replies([reply_text("Final").with_usage(200, 20)]);
    environment.start_worker().await?;
    let workflow = "
        name: slow
        limits: { deadline: 4s }
        agents: { writer: { instructions: WRITER }, editor: { instructions: EDITOR, queue: desk } }
        steps:
          write: { agent: writer, prompt: Write }
          edit: { agent: editor, prompt: '{{ steps.write }}' }";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;
    assert_contains!(run.wait_for_status(Status::Stopped, "deadline").await?["message"], "desk");

    environment.prepare_worker().with_queues(&["desk"]).start().await?;
    environment
        .prepare_cli(["dlq", "replay", &run.wait_for_dead_letter().await?.id])
        .run_successfully()
        .await?;

    assert_eq!(run.with_revision(2).wait_for_output().await?, "Final");
    let usage = run.with_revision(2).wait_for_result().await?.usage;
    assert_eq!((usage.input_tokens, usage.output_tokens, usage.model_calls), (300, 30, 2));
    Ok(())
}

#[tokio::test]
async fn a_non_idempotent_call_with_an_unknown_outcome_is_replayed_only_by_id() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let charge = environment.mock_tool("charge").with_option("timeout", "1s").queue_replies([tool::hang()]);
    environment.mock_tool("ship");
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(ORDER_WORKFLOW, json!({})).await?;
    run.wait_for_status(Status::Failed, "task_failed").await?;
    let dead_letter = run.wait_for_dead_letter().await?;
    assert_eq!(dead_letter.reason, "outcome_unknown");

    environment.prepare_cli(["dlq", "replay", "--all"]).output().await?;
    environment.prepare_cli(["dlq", "replay", "--run", &run.id]).output().await?;
    assert_eq!(run.wait_for_dead_letter().await?.id, dead_letter.id);
    assert_eq!(charge.call_count(), 1);

    environment.prepare_cli(["dlq", "replay", &dead_letter.id]).run_successfully().await?;
    assert_eq!(run.with_revision(2).wait_for_output().await?, "Shipped for 5");
    assert_eq!(charge.call_count(), 2);
    Ok(())
}

#[tokio::test]
async fn a_non_idempotent_call_with_an_unknown_outcome_is_not_skipped_and_can_be_resolved() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let charge = environment.mock_tool("charge").with_option("timeout", "1s").queue_replies([tool::hang()]);
    environment.start_worker().await?;
    let run = environment
        .deploy_and_submit("name: order\nsteps: { charge: { tool: charge, on_failure: skip } }", json!({}))
        .await?;
    run.wait_for_status(Status::Failed, "task_failed").await?;

    environment
        .prepare_cli(["dlq", "resolve", &run.wait_for_dead_letter().await?.id, "--value", r#"{"amount": 9}"#])
        .run_successfully()
        .await?;

    assert_eq!(run.with_revision(2).wait_for_output().await?, json!({"amount": 9}));
    assert_eq!(charge.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_non_idempotent_call_with_invalid_output_is_replayed_only_by_id() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment
        .mock_tool("pay")
        .queue_replies([tool::reply_json(json!("paid")), tool::reply_json(json!(7))]);
    environment.start_worker().await?;
    let run = environment
        .deploy_and_submit("name: pay\nsteps: { pay: { tool: pay, output: { type: integer } } }", json!({}))
        .await?;
    run.wait_for_status(Status::Failed, "task_failed").await?;

    assert_contains!(
        environment.prepare_cli(["dlq", "replay", "--all"]).output().await?.stderr,
        "would repeat a non-idempotent call"
    );
    assert_eq!(pay.call_count(), 1);
    environment
        .prepare_cli(["dlq", "replay", &run.wait_for_dead_letter().await?.id])
        .run_successfully()
        .await?;
    assert_eq!(run.with_revision(2).wait_for_output().await?, 7);
    Ok(())
}
