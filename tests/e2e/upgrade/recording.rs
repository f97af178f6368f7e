//! A recording of the released build. It holds the built-in prompts of reviews, routes and debates.

use hopwise_tests::prelude::*;

use super::cohort::{Cohort, write_workflow};

const NAME: &str = "recorded";

const WORKFLOW: &str = "
    agents:
      clerk: { instructions: CLERK, tools: [lookup] }
      writer: { instructions: WRITER }
      checker: { instructions: CHECKER, model: other }
      advocate: { instructions: ADVOCATE }
      opponent: { instructions: OPPONENT, model: other }
      judge: { instructions: JUDGE, model: strong }
    steps:
      pay: { tool: charge, with: { run: '{{ run.id }}', step: pay } }
      find: { needs: [pay], agent: clerk, prompt: '{{ run.id }} {{ input.calls }}' }
      notice:
        agent: writer
        prompt: 'Write a notice about {{ steps.find }}'
        review: { agent: checker }
      triage:
        route:
          text: '{{ steps.notice }}'
          classifier: small
          default: other
          scenes:
            billing: { about: Payments and refunds, value: Sent to billing }
            other: { about: Anything else }
      verdict:
        debate: { agents: [advocate, opponent], judge: judge, rounds: 1 }
        prompt: 'Publish this? {{ steps.notice }}'
    output:
      - '{{ steps.pay }}'
      - '{{ steps.find }}'
      - '{{ steps.notice }}'
      - '{{ steps.triage }}'
      - '{{ steps.verdict }}'";

const CALLS: [&str; 4] = ["pay", "clerk:0", "find", "clerk:1"];

fn get_expected_output() -> Value {
    let triage = json!({"scene": "billing", "output": "Sent to billing"});
    json!(["receipt-pay-1", "[receipt-find-1]", "Second draft", triage, "Publish it"])
}

/// Runs the workflow, and returns the output of `hopwise record`.
pub async fn record_run(cohort: Cohort<'_>) -> Result<String> {
    let environment = &cohort.deployment.environment;
    environment.mock_agent("WRITER").queue_replies([reply_text("First draft"), reply_text("Second draft")]);
    environment.mock_agent("CHECKER").queue_replies([
        reply_json(json!({"approved": false, "issues": ["It has no date"]})),
        reply_json(json!({"approved": true, "issues": []})),
    ]);
    // The classifier's instructions are built in, so they have no marker.
    environment.mock_agent("").queue_replies([reply_json(json!({"scene": "billing"}))]);
    environment.mock_agent("ADVOCATE").queue_replies([reply_text("Opening for"), reply_text("Rebuttal for")]);
    environment
        .mock_agent("OPPONENT")
        .queue_replies([reply_text("Opening against"), reply_text("Rebuttal against")]);
    environment.mock_agent("JUDGE").queue_replies([reply_text("Publish it")]);

    let input = json!({"calls": [cohort.build_tool_call(NAME, "lookup", "find")]});
    let run = cohort.start_run(NAME, WORKFLOW, input).await?;
    verify_recorded_run(cohort).await?;
    Ok(cohort.run_cli(&["record", &run.id]).await?.stdout)
}

pub async fn verify_recorded_run(cohort: Cohort<'_>) -> Result<()> {
    cohort.assert_success(&cohort.get_run(NAME), get_expected_output(), &CALLS).await
}

/// Plays `recording` with the current build, on a local stack that has no model and no tool.
pub async fn play_recording(recording: &str) -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let workflow_name = serde_json::from_str::<Value>(recording)?["workflow"].take();
    let workflow_name = workflow_name.as_str().context("the recording has no `workflow`")?;
    let workflow_file = write_workflow(&environment, workflow_name, WORKFLOW)?;
    environment.write_file("recording.json", recording)?;

    let result = environment
        .prepare_cli(["run", &workflow_file, "--recording", "recording.json"])
        .run_for_json()
        .await?;
    assert_eq!(result["output"], get_expected_output());
    Ok(())
}
