//! Child workflows, and the versions that a run pins.

use hopwise_tests::prelude::*;

#[tokio::test]
async fn children_spend_from_their_parents_budget() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("WRITER").set_default_reply(reply_text("An essay").with_output_tokens(1000));
    environment.start_worker().await?;
    let child = "
        name: essay
        limits: { tokens: 1000000 }
        agents: { writer: { instructions: WRITER } }
        steps: { write: { agent: writer, prompt: Write } }";
    environment.deploy_workflow(child).await?;
    let parent =
        "name: essays\nlimits: { tokens: 10000 }\nsteps: { all: { for_each: range(20), workflow: essay } }";

    environment
        .deploy_and_submit(parent, json!({}))
        .await?
        .wait_for_status(Status::Stopped, "token_limit")
        .await?;
    let (input, output) = environment.model().get_billed_tokens();
    assert!((7000..=10_000).contains(&(input + output)), "{input} + {output}");
    Ok(())
}

#[tokio::test]
async fn a_waiting_run_finishes_on_its_pinned_versions_after_a_deploy_and_a_restart() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment
        .mock_agent("WRITER")
        .set_responder(|request| reply_text(request.get_system_prompt().lines().next().unwrap_or_default()));
    let deploy_version = async |version: &str| {
        environment.write_file("writer.md", format!("WRITER {version}"))?;
        environment
            .deploy_workflow(&format!("name: child\nsteps: {{ say: {{ value: child {version} }} }}"))
            .await?;
        let parent = "
            name: parent
            agents: { writer: { instructions_file: writer.md } }
            steps:
              wait: { ask: { question: 'Go on?' } }
              write: { agent: writer, prompt: Write, needs: [wait] }
              child: { workflow: child, needs: [wait] }
            output: [parent VERSION, '{{ steps.write }}', '{{ steps.child }}']";
        environment.deploy_workflow(&parent.replace("VERSION", version)).await
    };
    deploy_version("1").await?;
    let old_run = environment.submit_run("parent", json!({})).await?;
    old_run.wait_for_question().await?;

    deploy_version("2").await?;
    environment.restart_all_processes().await?;
    let new_run = environment.submit_run("parent", json!({})).await?;

    for (run, version) in [(&old_run, 1), (&new_run, 2)] {
        run.answer_open_question(json!({"approve": true})).await?;
        assert_eq!(
            run.wait_for_output().await?,
            json!(["parent", "WRITER", "child"].map(|prefix| format!("{prefix} {version}")))
        );
    }
    assert_ne!(old_run.wait_for_result().await?.version, new_run.wait_for_result().await?.version);
    Ok(())
}

#[tokio::test]
async fn a_childs_budget_applies_within_a_larger_step_budget() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("WRITER").set_default_reply(reply_text("An essay").with_output_tokens(5000));
    environment.start_worker().await?;
    let child = "
        name: essay
        limits: { tokens: 1000 }
        agents: { writer: { instructions: WRITER } }
        steps: { write: { agent: writer, prompt: Go } }";
    environment.deploy_workflow(child).await?;
    let parent = "name: parent\nsteps: { go: { workflow: essay, limits: { tokens: 100000 } } }";

    environment
        .deploy_and_submit(parent, json!({}))
        .await?
        .wait_for_status(Status::Stopped, "token_limit")
        .await?;
    assert!(environment.model().get_billed_tokens().1 < 1000);
    Ok(())
}
