//! A cancel stops running tasks and starts no queued task.

use hopwise_protocol::StreamKind;
use hopwise_protocol::wire::{Body, Cancel, Command, Envelope, cancel::Target, command::Kind};
use hopwise_tests::prelude::*;

#[tokio::test]
async fn slots_freed_by_a_cancel_do_not_start_the_runs_queued_calls() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let look = environment.mock_tool("look").idempotent().set_default_reply(tool::hang());
    let pay = environment.mock_tool("pay");
    environment.prepare_worker().with_concurrency(4).start().await?;
    let workflow = "
        name: payouts
        steps:
          look: { for_each: range(4), tool: look }
          ok: { ask: { question: 'Pay?' } }
          pay: { for_each: range(8), tool: pay, needs: [ok] }";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;
    look.wait_for_call(4).await?;
    run.answer_open_question(json!({"approve": true})).await?;
    wait_until_true("the payments to queue", async || {
        Ok(environment.connection().get_stream_info(StreamKind::Tasks).await?.state.messages == 12)
    })
    .await?;

    environment.prepare_cli(["cancel", &run.id]).run_successfully().await?;
    run.wait_for_status(Status::Cancelled, "cancelled").await?;
    environment
        .deploy_and_submit("name: next\nsteps: { ping: { tool: echo } }", json!({}))
        .await?
        .wait_for_output()
        .await?;

    assert_eq!(pay.call_count(), 0);
    Ok(())
}

#[tokio::test]
async fn a_cancel_stored_without_an_orchestrator_applies_when_one_starts() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let look = environment.mock_tool("look").idempotent().set_default_reply(tool::hang());
    environment.start_worker().await?;
    let run = environment.deploy_and_submit("name: look\nsteps: { look: { tool: look } }", json!({})).await?;
    look.wait_for_call(1).await?;
    environment.find_process("orchestrator-1")?.kill().await?;

    let cancel = Kind::Cancel(Cancel { target: Some(Target::Run(run.id.to_string())) });
    let command = Envelope::new("cancel", Body::Command(Command { kind: Some(cancel) }));
    environment.connection().store_message("hopwise.journal.control", None, command.to_bytes()).await?;
    environment.start_orchestrator().await?;

    run.wait_for_status(Status::Cancelled, "cancelled").await?;
    look.wait_until_idle().await?;
    assert_eq!(look.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_non_idempotent_call_open_at_a_cancel_is_not_rerun_without_confirmation() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay").set_default_reply(tool::hang());
    environment.start_worker().await?;
    let run = environment.deploy_and_submit("name: pay\nsteps: { pay: { tool: pay } }", json!({})).await?;
    pay.wait_for_call(1).await?;
    environment.prepare_cli(["cancel", &run.id]).run_successfully().await?;
    run.wait_for_status(Status::Cancelled, "cancelled").await?;

    assert_contains!(
        environment.prepare_cli(["rerun", &run.id, "--from", "pay"]).output().await?.stderr,
        "idempotent: pay"
    );
    assert_eq!(pay.call_count(), 1);
    Ok(())
}
