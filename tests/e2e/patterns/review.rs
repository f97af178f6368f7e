//! `review`: an independent check, for a bounded number of rounds.

use hopwise_tests::prelude::*;
use hopwise_tests::{Reply, model::ModelResponse};

const WORKFLOW: &str = "
    name: reviewed
    agents:
      writer: { instructions: WRITER, tools: [echo] }
      checker: { instructions: CHECKER, model: other }
    steps:
      write:
        agent: writer
        prompt: 'Write about {{ input.topic }}'
        review: { agent: checker, prompt: 'Check {{ draft }}' }";

fn build_rejection(issue: &str) -> Reply<ModelResponse> {
    reply_json(json!({"approved": false, "issues": [issue]}))
}

fn build_approval() -> Reply<ModelResponse> {
    reply_json(json!({"approved": true, "issues": []}))
}

#[tokio::test]
async fn a_draft_is_revised_with_its_issues_until_approved_across_a_restart() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let echo_call = call_tool("echo", json!({"note": "private thought"}));
    let writer = environment.mock_agent("WRITER").queue_replies([
        echo_call,
        reply_text("Draft one"),
        reply_text("Draft two"),
    ]);
    let checker = environment.mock_agent("CHECKER").queue_replies([
        build_rejection("No date"),
        hang(),
        build_approval(),
    ]);
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(WORKFLOW, json!({"topic": "tides"})).await?;

    checker.wait_for_call(2).await?;
    environment.restart_all_processes().await?;

    assert_eq!(run.wait_for_output().await?, "Draft two");
    assert_eq!(writer.call_count(), 3);
    assert_contains!(writer.list_calls()[2].get_prompt(), "tides", "Draft one", "No date");
    let last_request = checker.wait_for_call(3).await?;
    assert_eq!(last_request.list_texts_by_role("user"), ["Check Draft two"]);
    assert!(checker.list_calls().iter().all(|request| !request.join_texts().contains("private thought")));
    let result = run.wait_for_result().await?;
    assert_eq!((result.usage.hops, result.warnings.len()), (4, 0));
    Ok(())
}

#[tokio::test]
async fn a_rejection_without_issues_is_repaired_by_the_reviewer() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let writer = environment.mock_agent("WRITER").set_default_reply(reply_text("A draft"));
    let checker = environment
        .mock_agent("CHECKER")
        .queue_replies([reply_json(json!({"approved": false, "issues": []})), build_approval()]);
    environment.start_worker().await?;

    assert_eq!(
        environment.deploy_and_submit(WORKFLOW, json!({"topic": "tides"})).await?.wait_for_output().await?,
        "A draft"
    );
    assert_eq!((writer.call_count(), checker.call_count()), (1, 2));
    Ok(())
}

#[tokio::test]
async fn a_reviewer_tool_receives_the_drafts_tool_errors() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("search").set_default_reply(tool::reply_status(404, "index is gone"));
    let verdicts = [json!({"approved": false, "issues": ["Line 2 is too long"]}), json!({"approved": true})];
    let lint = environment.mock_tool("lint").queue_replies(verdicts.map(tool::reply_json));
    let writer = environment.mock_agent("WRITER").queue_replies([
        call_tool("search", json!({})),
        reply_text("long"),
        reply_text("short"),
    ]);
    environment.start_worker().await?;
    let workflow = "
        name: linted
        agents: { writer: { instructions: WRITER, tools: [search] } }
        steps:
          write:
            agent: writer
            prompt: Write
            review: { tool: lint, with: { text: '{{ draft }}', errors: '{{ tool_errors }}' } }";

    assert_eq!(environment.deploy_and_submit(workflow, json!({})).await?.wait_for_output().await?, "short");
    assert_contains!(lint.list_calls()[0].arguments["errors"], "index is gone");
    assert_eq!(lint.list_calls()[1].arguments, json!({"text": "short", "errors": []}));
    assert_contains!(writer.list_calls()[2].get_prompt(), "Line 2 is too long");
    Ok(())
}
