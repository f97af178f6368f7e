//! A worker must be able to resume from the checkpoints of every released format.

use std::{fs, path::PathBuf};

use hopwise_protocol::{
    StreamKind,
    wire::{CURRENT_FORMAT, RELEASED_FORMAT},
};

use super::*;

fn get_fixture_directory(format: u32) -> PathBuf {
    hopwise_tests::paths::get_workspace_root().join(format!("tests/fixtures/checkpoints-{format}"))
}

/// Submits the agent's task, and returns the subject of its checkpoint log.
async fn submit_task(environment: &TestEnvironment) -> Result<(RunHandle, String)> {
    let run =
        environment.deploy_and_submit(&build_agent_workflow("tools: [look, pay]", ""), build_input()).await?;
    let task = wait_until("the task", async || {
        Ok(run.fetch_view().await.ok().and_then(|mut view| view.steps.remove(0).task))
    });
    let task = task.await?;
    Ok((run, environment.connection().namespace().format_checkpoint_subject(&task.queue, &task.id)))
}

/// Writes the fixture: the log of an agent that has called two tools, and whose third model call is in flight.
async fn record_fixture() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("look").idempotent().set_default_reply(tool::reply_json(json!("the price")));
    environment.mock_tool("pay").set_default_reply(tool::reply_json(json!("the receipt")));
    let agent = environment.mock_agent("SOLO").set_turn_replies([
        call_tool("look", json!({})),
        call_tool("pay", json!({})),
        hang(),
    ]);
    environment.start_worker().await?;
    let (_, subject) = submit_task(&environment).await?;
    agent.wait_for_call(3).await?;
    fs::create_dir_all(get_fixture_directory(CURRENT_FORMAT))?;
    let mut sequence = 0;
    while let Some(message) =
        environment.connection().get_next_message(StreamKind::Checkpoints, &subject, sequence + 1).await?
    {
        sequence = message.sequence;
        fs::write(get_fixture_directory(CURRENT_FORMAT).join(format!("{sequence:02}.bin")), message.payload)?;
    }
    Ok(())
}

/// `HOPWISE_RECORD=1` writes a format's fixture when it is released. Never regenerate an older format's.
#[tokio::test]
async fn a_task_resumes_from_the_checkpoints_of_every_released_format() -> Result<()> {
    if std::env::var_os("HOPWISE_RECORD").is_some() {
        record_fixture().await?;
    }
    for format in 1..=RELEASED_FORMAT {
        let environment = TestEnvironment::start().await?;
        let (look, pay) = (environment.mock_tool("look").idempotent(), environment.mock_tool("pay"));
        let agent = environment
            .mock_agent("SOLO")
            .set_responder(|request| reply_text(request.list_tool_results().concat()));
        let (run, subject) = submit_task(&environment).await?;
        let mut files: Vec<_> =
            fs::read_dir(get_fixture_directory(format))?.flatten().map(|file| file.path()).collect();
        files.sort();
        for file in files {
            environment.connection().store_message(&subject, None, fs::read(file)?.into()).await?;
        }
        environment.start_worker().await?;

        assert_contains!(run.wait_for_output().await?, "the price", "the receipt");
        assert_eq!((agent.call_count(), look.call_count(), pay.call_count()), (1, 0, 0));
    }
    Ok(())
}
