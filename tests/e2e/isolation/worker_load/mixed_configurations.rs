//! Workers of one queue, of which only some have a tool or a model.

use super::*;
use crate::operations::roles::SecuredEnvironment;

const WORKFLOW: &str = "
    name: mixed
    agents:
      clerk: { instructions: CLERK, tools: [refund] }
      writer: { instructions: WRITER, model: strong }
    steps:
      refund: { for_each: 'range(100) | list', tool: refund, with: { order: '{{ item }}' } }
      help: { for_each: 'range(10) | list', agent: clerk, prompt: Go }
      write: { for_each: 'range(10) | list', agent: writer, prompt: Go }";

fn build_old_config() -> Value {
    json!({"tools": {"refund": null}, "models": {"strong": null}})
}

#[tokio::test]
async fn a_worker_that_has_the_tool_or_model_takes_the_task_without_an_attempt() -> Result<()> {
    let secured = SecuredEnvironment::start().await?;
    let environment = &secured.environment;
    let refund = environment.mock_tool("refund");
    environment.mock_agent("CLERK").set_turn_replies([call_tool("refund", json!({})), reply_text("Done")]);
    environment.mock_agent("WRITER").set_default_reply(reply_text("Done"));
    for config in [build_old_config(), json!({})] {
        let worker =
            environment.prepare_worker().with_config(config).env("HOPWISE_HOLDER_REPLY_TIMEOUT", "2s");
        secured.with_role("worker", worker).start().await?;
    }

    let run = environment.deploy_and_submit(WORKFLOW, json!({})).await?;
    run.wait_for_output().await?;
    assert_eq!(refund.call_count(), 110);
    assert_no_dispatch_failed(&run).await?;
    let dispatches = list_dispatches(&run).await?;
    assert!(dispatches.len() > 120 && dispatches.iter().all(|dispatch| dispatch.attempt == 1));
    Ok(())
}

#[tokio::test]
async fn a_task_that_no_worker_can_run_fails_at_its_first_dispatch_until_one_joins() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("refund");
    for _ in 0..2 {
        environment.prepare_worker().with_config(build_old_config()).start().await?;
    }
    environment.prepare_worker().with_queues(&["other"]).start().await?;
    let run =
        environment.deploy_and_submit("name: refund\nsteps: { refund: { tool: refund } }", json!({})).await?;
    assert_contains!(
        run.wait_for_status(Status::Failed, "task_failed").await?,
        "unknown_tool",
        "has no tool `refund`"
    );
    assert_eq!(list_dispatches(&run).await?.len(), 1);

    environment.start_worker().await?;
    let dead_letter = run.wait_for_dead_letter().await?;
    environment.prepare_cli(["dlq", "replay", &dead_letter.id]).run_successfully().await?;
    run.with_revision(2).wait_for_output().await.map(drop)
}
