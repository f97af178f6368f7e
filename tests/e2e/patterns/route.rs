//! `route`: a classifier selects the scene when no single pattern matches.

use hopwise_tests::prelude::*;

const WORKFLOW: &str = "
    name: triage
    agents:
      quoting: { instructions: QUOTING, tools: [echo] }
    steps:
      triage:
        route:
          text: '{{ input.text }}'
          classifier: small
          scenes:
            quote: { match: '(?i)freight|rate', about: Price questions, agent: quoting, prompt: '{{ input.text }}' }
            track: { match: 'where is', about: Shipments, value: In transit }
            other: { about: Anything else }";

#[tokio::test]
async fn the_classifier_must_select_a_declared_scene_when_zero_or_several_patterns_match() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let choices = ["undeclared", "other", "track"].map(|scene| reply_json(json!({"scene": scene})));
    let classifier = environment.mock_agent("").queue_replies(choices);
    environment.start_worker().await?;

    let unmatched_run = environment.deploy_and_submit(WORKFLOW, json!({"text": "Hello"})).await?;
    assert_eq!(unmatched_run.wait_for_output().await?, json!({"scene": "other", "output": null}));
    let ambiguous_run = environment.submit_run("triage", json!({"text": "where is my freight"})).await?;
    assert_eq!(ambiguous_run.wait_for_output().await?, json!({"scene": "track", "output": "In transit"}));

    let request = classifier.wait_for_call(1).await?;
    assert_eq!((request.get_model(), classifier.call_count()), ("small", 3));
    assert_contains!(request.get_prompt(), "Hello", "Price questions", "Anything else");
    Ok(())
}

#[tokio::test]
async fn a_restart_does_not_repeat_the_classification() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let classifier = environment.mock_agent("").queue_replies([reply_json(json!({"scene": "quote"}))]);
    let quoting = environment.mock_agent("QUOTING").queue_replies([hang(), reply_text("90 euros")]);
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(WORKFLOW, json!({"text": "How much?"})).await?;

    quoting.wait_for_call(1).await?;
    environment.restart_all_processes().await?;

    assert_eq!(run.wait_for_output().await?, json!({"scene": "quote", "output": "90 euros"}));
    assert_eq!((classifier.call_count(), quoting.list_calls()[0].list_tool_names()), (1, vec!["echo"]));
    Ok(())
}
