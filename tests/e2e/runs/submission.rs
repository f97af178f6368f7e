//! Any NATS client can submit, and submissions are idempotent by id.

use futures_util::StreamExt;
use hopwise_protocol::views::RunFilter;
use hopwise_tests::{paths, prelude::*};

const CHARGE_WORKFLOW: &str = "
    name: charge
    steps: { charge: { tool: charge, with: '{{ input }}' } }";

#[tokio::test]
async fn python_submits_json_and_receives_the_result_of_two_workers() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let count_tool = environment.mock_tool("count").into_command().echo_after_gate(&gate);
    let writer = environment.mock_agent("WRITER").set_default_reply(reply_text("Two cities"));
    environment.prepare_worker().with_concurrency(1).start().await?;
    environment.prepare_worker().with_concurrency(1).start().await?;
    let workflow = "
        name: cities
        agents: { writer: { instructions: WRITER } }
        steps:
          count: { for_each: input.cities, tool: count, with: { city: '{{ item }}' } }
          write: { agent: writer, prompt: 'Facts: {{ steps.count }}' }";
    environment.deploy_workflow(workflow).await?;

    let script = environment
        .prepare_program(paths::get_venv_program("python")?)
        .args([paths::get_workspace_root().join("tests/e2e/runs/submit.py")]);
    let python = script.args(["cities", "order-42", r#"{"cities": ["Oslo", "Köln"]}"#]).spawn()?;
    count_tool.wait_for_call(2).await?;
    gate.open();

    assert!(python.wait_for_exit().await?.success());
    let result: Value = serde_json::from_str(&python.read_stdout())?;
    let expected = json!({
        "run": "order-42", "workflow": "cities", "revision": 1, "status": "succeeded",
        "output": "Two cities", "warnings": [],
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&result[key], value, "{key}");
    }
    let (input_tokens, output_tokens) = environment.model().get_billed_tokens();
    let usage =
        ["input_tokens", "output_tokens", "cost_usd", "model_calls", "hops"].map(|key| &result["usage"][key]);
    assert_eq!(json!(usage), json!([input_tokens, output_tokens, null, 1, 2]));
    assert_ne!(count_tool.list_calls()[0].caller, count_tool.list_calls()[1].caller);
    assert_contains!(writer.list_calls()[0].get_prompt(), "Oslo", "Köln");
    Ok(())
}

#[tokio::test]
async fn an_id_runs_once_even_after_its_run_has_ended_and_all_processes_have_restarted() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let charge = environment.mock_tool("charge");
    environment.start_worker().await?;
    environment.deploy_workflow(CHARGE_WORKFLOW).await?;

    // An envelope has no `Nats-Msg-Id`, so JetStream's duplicate window does not deduplicate it.
    for amount in 1..=10 {
        environment
            .publish_submission("charge", Some("order-1"), json!({"amount": amount}).to_string())
            .await?;
        environment.submit_with_id("charge", "order-1", json!({"amount": -amount})).await?;
    }
    let run = environment.get_run("order-1");
    assert_eq!(run.wait_for_output().await?, json!({"amount": 1}));

    environment.restart_all_processes().await?;
    environment.publish_submission("charge", Some("order-1"), "{}").await?;
    environment.submit_with_id("charge", "order-1", json!({})).await?;
    environment.submit_with_id("charge", "order-2", json!({"amount": 20})).await?.wait_for_output().await?;

    let amounts: Vec<_> = charge.list_calls().iter().map(|call| call.arguments["amount"].clone()).collect();
    assert_eq!(amounts, [1, 20]);
    assert_eq!(run.wait_for_result().await?.revision, 1);
    Ok(())
}

#[tokio::test]
async fn an_id_is_unique_across_workflows() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.deploy_workflow("name: first\nsteps: { one: { value: 1 } }").await?;
    environment.deploy_workflow("name: second\nsteps: { two: { value: 2 } }").await?;

    let run = environment.submit_with_id("first", "shared", json!({})).await?;
    environment.submit_with_id("second", "shared", json!({})).await?;
    environment.submit_run("second", json!({})).await?.wait_for_output().await?;

    assert_eq!(run.wait_for_output().await?, 1);
    assert_eq!(environment.client().list_runs(RunFilter::default()).await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn equal_submissions_without_an_id_are_separate_runs_and_none_repeats_after_a_restart() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let charge = environment.mock_tool("charge");
    environment.start_worker().await?;
    environment.deploy_workflow(CHARGE_WORKFLOW).await?;
    let mut results = environment.client().subscribe("hopwise.result.charge.*".into()).await?;

    for _ in 0..3 {
        environment.publish_submission("charge", None, r#"{"amount": 5}"#).await?;
    }
    for _ in 0..3 {
        await_with_timeout("a result", results.next()).await?;
    }
    environment.restart_all_processes().await?;
    environment.submit_run("charge", json!({})).await?.wait_for_output().await?;

    assert_eq!(charge.call_count(), 4);
    assert_eq!(environment.client().list_runs(RunFilter::default()).await?.len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_submission_is_kept_until_an_orchestrator_starts() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.deploy_workflow("name: greet\nsteps: { greet: { value: 'Hello {{ input.name }}' } }").await?;
    environment.find_process("orchestrator-1")?.kill().await?;

    let run = environment.submit_run("greet", json!({"name": "Ada"})).await?;
    environment.nats.restart_servers().await?;
    environment.start_orchestrator().await?;

    assert_eq!(run.wait_for_output().await?, "Hello Ada");
    Ok(())
}

#[tokio::test]
async fn namespaces_on_one_server_are_isolated() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.prepare_orchestrator().env("HOPWISE_NAMESPACE", "other").start().await?;
    let file = environment.write_file("other.yaml", "name: which\nsteps: { name: { value: other } }")?;
    environment.prepare_cli(["--namespace", "other", "deploy"]).args([file]).run_successfully().await?;
    environment.deploy_workflow("name: which\nsteps: { name: { value: usual } }").await?;

    assert_eq!(
        environment.submit_with_id("which", "same", json!({})).await?.wait_for_output().await?,
        "usual"
    );
    let submit =
        environment.prepare_cli(["--namespace", "other", "submit", "which", "--id", "same", "--wait"]);
    assert_eq!(submit.run_for_json().await?["output"], "other");
    Ok(())
}
