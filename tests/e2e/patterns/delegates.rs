//! `delegates`: a supervisor calls other agents as tools.

use hopwise_tests::prelude::*;
use hopwise_tests::{Reply, model::ModelResponse};

const TWO_LEVELS: &str = "
    name: team
    agents:
      supervisor: { instructions: SUPERVISOR, delegates: [helper] }
      helper: { instructions: HELPER, description: Looks things up, tools: [echo], retry: { attempts: 1 } }
    steps: { lead: { agent: supervisor, prompt: The secret plan } }";

const FOUR_LEVELS: &str = "
    name: hierarchy
    agents:
      director: { instructions: DIRECTOR, delegates: [supervisor] }
      supervisor: { instructions: SUPERVISOR, delegates: [coordinator] }
      coordinator: { instructions: COORDINATOR, delegates: [helper] }
      helper: { instructions: HELPER, tools: [fetch] }
    steps: { lead: { agent: director, prompt: Fetch } }";

fn build_delegations(agent: &str, tasks: impl IntoIterator<Item = impl ToString>) -> Reply<ModelResponse> {
    let tool = format!("delegate_to_{agent}");
    call_tools(tasks.into_iter().map(|task| (tool.as_str(), json!({"task": task.to_string()}))))
}

/// Each supervisor delegates two tasks, and then merges their results.
fn script_hierarchy(environment: &TestEnvironment) {
    for (marker, delegate) in
        [("DIRECTOR", "supervisor"), ("SUPERVISOR", "coordinator"), ("COORDINATOR", "helper")]
    {
        environment.mock_agent(marker).set_responder(move |request| match request.get_turn_index() {
            0 => build_delegations(
                delegate,
                ["left", "right"].map(|side| format!("{} {side}", request.get_prompt())),
            ),
            _ => {
                reply_text("row ".repeat(request.list_tool_results().concat().matches("row").count()).trim())
            }
        });
    }
    environment.mock_agent("HELPER").set_turn_replies([call_tool("fetch", json!({})), reply_text("row")]);
}

#[tokio::test]
async fn delegates_run_in_parallel_and_only_tasks_and_results_pass_between_them() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let helper_gate = gate.clone();
    let supervisor = environment
        .mock_agent("SUPERVISOR")
        .set_turn_replies([build_delegations("helper", ["north", "south"]), reply_text("Merged")]);
    let helper =
        environment.mock_agent("HELPER").set_responder(move |request| match request.get_turn_index() {
            0 => call_tool("echo", json!({"note": "scratch work"})).with_gate(&helper_gate),
            _ => reply_text(format!("found in the {}", request.get_prompt())),
        });
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(TWO_LEVELS, json!({})).await?;

    helper.wait_for_call(2).await?;
    gate.open();

    assert_eq!(run.wait_for_output().await?, "Merged");
    let merge_request = supervisor.wait_for_call(2).await?;
    assert_eq!(merge_request.list_tool_names(), ["delegate_to_helper"]);
    assert_contains!(merge_request.body["tools"], "Looks things up");
    assert_contains!(merge_request.list_tool_results()[0], "found in the north");
    assert_contains!(merge_request.list_tool_results()[1], "found in the south");
    assert!(!merge_request.join_texts().contains("scratch work"));
    assert!(helper.list_calls().iter().all(|request| !request.join_texts().contains("secret plan")));
    Ok(())
}

#[tokio::test]
async fn three_levels_of_delegation_finish_on_one_worker_with_one_slot() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let fetch = environment.mock_tool("fetch");
    script_hierarchy(&environment);
    environment.prepare_worker().with_concurrency(1).start().await?;

    assert_eq!(
        environment.deploy_and_submit(FOUR_LEVELS, json!({})).await?.wait_for_output().await?,
        ["row"; 8].join(" ")
    );
    assert_eq!((fetch.call_count(), environment.model().request_count()), (8, 2 * 15));
    Ok(())
}

#[tokio::test]
async fn a_hierarchy_survives_a_restart_and_repeats_no_model_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let fetch = environment.mock_tool("fetch").idempotent().queue_replies(vec![tool::hang(); 8]);
    script_hierarchy(&environment);
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(FOUR_LEVELS, json!({})).await?;

    fetch.wait_for_call(8).await?;
    environment.restart_all_processes().await?;

    assert_eq!(run.wait_for_output().await?, ["row"; 8].join(" "));
    assert_eq!(environment.model().request_count(), 2 * 15);
    Ok(())
}

#[tokio::test]
async fn a_cancel_aborts_the_calls_of_every_descendant() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    // The timeout exceeds the test's, so only the cancel can end these calls.
    let fetch = environment
        .mock_tool("fetch")
        .idempotent()
        .with_option("timeout", "5m")
        .set_default_reply(tool::hang());
    script_hierarchy(&environment);
    environment.prepare_worker().with_concurrency(3).start().await?;
    environment.prepare_worker().with_concurrency(3).start().await?;
    environment.deploy_workflow(FOUR_LEVELS).await?;
    let run = environment
        .deploy_and_submit("name: outer\nsteps: { inner: { workflow: hierarchy } }", json!({}))
        .await?;
    fetch.wait_for_call(6).await?;
    let model_call_count = environment.model().request_count();

    environment.prepare_cli(["cancel", &run.id]).run_successfully().await?;
    fetch.wait_until_idle().await?;

    run.wait_for_status(Status::Cancelled, "cancelled").await?;
    environment
        .deploy_and_submit("name: next\nsteps: { ping: { tool: echo } }", json!({}))
        .await?
        .wait_for_output()
        .await?;
    assert_eq!((fetch.call_count(), environment.model().request_count()), (6, model_call_count));
    assert!(run.list_dead_letters().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_delegate_receives_only_valid_input_and_runs_on_its_own_queue() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let delegate_order = |order: Value| call_tool("delegate_to_clerk", json!({"order": order}));
    let supervisor = environment.mock_agent("SUPERVISOR").set_turn_replies([
        delegate_order(json!("seven")),
        delegate_order(json!(7)),
        reply_text("Done"),
    ]);
    let clerk = environment.mock_agent("CLERK").set_default_reply(reply_json(json!({"paid": true})));
    environment.start_worker().await?;
    let billing_worker = environment.prepare_worker().with_queues(&["billing"]).start().await?;
    let workflow = "
        name: contract
        agents:
          supervisor: { instructions: SUPERVISOR, delegates: [clerk] }
          clerk:
            instructions: CLERK
            queue: billing
            input: { type: object, required: [order], properties: { order: { type: integer } } }
            output: { type: object, required: [paid], properties: { paid: { type: boolean } } }
        steps: { lead: { agent: supervisor, prompt: Check } }";

    environment.deploy_and_submit(workflow, json!({})).await?.wait_for_output().await?;
    let [request] = &clerk.list_calls()[..] else {
        bail!("expected 1 request to `clerk`, not {}", clerk.call_count())
    };
    assert_eq!(
        (request.get_prompt().as_str(), request.caller.as_str()),
        (r#"{"order":7}"#, billing_worker.name())
    );
    assert_contains!(supervisor.list_calls()[1].get_last_text(), "ERROR", "integer");
    assert_contains!(supervisor.list_calls()[2].get_last_text(), r#"{"paid":true}"#);
    Ok(())
}

#[tokio::test]
async fn a_supervisor_cannot_repeat_a_call_whose_outcome_is_unknown() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let fetch = environment.mock_tool("fetch").with_option("timeout", "1s").queue_replies([tool::hang()]);
    let supervisor = environment
        .mock_agent("SUPERVISOR")
        .set_turn_replies([build_delegations("helper", ["fetch"]), reply_text("Done")]);
    let helper = environment
        .mock_agent("HELPER")
        .set_turn_replies([call_tool("fetch", json!({})), reply_text("Fetched")]);
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(&TWO_LEVELS.replace("[echo]", "[fetch]"), json!({})).await?;

    run.wait_for_status(Status::Failed, "task_failed").await?;
    assert_eq!(supervisor.call_count(), 1);
    environment
        .prepare_cli(["dlq", "resolve", &run.wait_for_dead_letter().await?.id, "--value", r#""3 rows""#])
        .run_successfully()
        .await?;

    assert_eq!(run.with_revision(2).wait_for_output().await?, "Done");
    assert_contains!(helper.list_calls()[1].get_last_text(), "3 rows");
    assert_eq!(fetch.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn hundreds_of_delegations_over_five_workers_stay_within_one_budget_when_one_is_killed() -> Result<()> {
    const MAX_TOKENS: u64 = 300_000;
    let environment = TestEnvironment::start().await?;
    environment
        .mock_agent("SUPERVISOR")
        .set_turn_replies([build_delegations("helper", 0..50), reply_text("Done")]);
    let finding = reply_text("A finding").with_output_tokens(900);
    let helper = environment.mock_agent("HELPER").set_default_reply(finding.clone());
    helper.queue_replies(vec![finding.clone(); 100]).queue_replies([finding.with_gate(&Gate::new())]);
    for _ in 0..5 {
        environment
            .prepare_worker()
            .with_concurrency(8)
            .with_config(json!({"models": {"default": {"max_output_tokens": 1000}}}))
            .start()
            .await?;
    }
    let workflow = TWO_LEVELS.replace("lead: {", "lead: { for_each: range(8),")
        + &format!("\n    limits: {{ tokens: {MAX_TOKENS} }}");
    let run = environment.deploy_and_submit(&workflow, json!({})).await?;

    environment.find_process(&helper.wait_for_call(101).await?.caller)?.kill().await?;

    run.with_timeout_factor(2).wait_for_status(Status::Stopped, "token_limit").await?;
    let (input, output) = environment.model().get_billed_tokens();
    let (billed, counted) = (input + output, run.wait_for_result().await?.usage.sum_tokens());
    assert!(billed <= counted && counted <= MAX_TOKENS, "billed {billed}, counted {counted}");
    assert!(
        billed > MAX_TOKENS * 9 / 10 && helper.call_count() > 200,
        "billed {billed} in {} calls",
        helper.call_count()
    );
    Ok(())
}
