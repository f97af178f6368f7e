//! Limits on hops, time, tokens and cost, as workers enforce them.

use hopwise_tests::prelude::*;

const HANDOFF_CYCLE: &str = "
    name: cycle
    agents:
      ping: { instructions: PING, handoffs: [pong] }
      pong: { instructions: PONG, handoffs: [ping] }
    steps: { play: { agent: ping, prompt: Start } }";

#[tokio::test]
async fn a_handoff_cycle_stops_at_the_default_hop_limit() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment
        .mock_agent("PING")
        .set_default_reply(call_tool("handoff_to_pong", json!({"task": "Yours"})).with_text("I say 41"));
    environment
        .mock_agent("PONG")
        .set_default_reply(call_tool("handoff_to_ping", json!({"task": "No, yours"})).with_text("I say 42"));
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(HANDOFF_CYCLE, json!({})).await?;

    let result = run.wait_for_status(Status::Stopped, "hop_limit").await?;
    assert_contains!(result["message"], "ping -> pong -> ping");
    assert_eq!((&result["partial"], &result["usage"]["hops"]), (&json!("I say 42"), &json!(64)));
    assert_eq!(environment.model().request_count(), 64);
    assert_eq!(run.wait_for_dead_letter().await?.reason, "hop_limit");
    Ok(())
}

#[tokio::test]
async fn the_deadline_aborts_a_hanging_model_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let agent = environment.mock_agent("THINKER").set_default_reply(hang());
    environment.start_worker().await?;
    let workflow = "
        name: late
        limits: { deadline: 3s }
        agents: { thinker: { instructions: THINKER } }
        steps:
          guess: { value: maybe }
          think: { agent: thinker, prompt: '{{ steps.guess }}' }";
    environment.deploy_workflow(workflow).await?;
    let run = wait_until("a run whose call starts before its deadline", async || {
        let run = environment.submit_run("late", json!({})).await?;
        run.wait_for_result().await?;
        Ok((agent.call_count() > 0).then_some(run))
    })
    .await?;

    assert_eq!(run.wait_for_status(Status::Stopped, "deadline").await?["partial"], "maybe");
    agent.wait_until_idle().await?;
    assert_eq!(agent.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_task_still_queued_at_the_deadline_is_never_started() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let work = environment.mock_tool("work");
    let workflow = "name: late\nlimits: { deadline: 200ms }\nsteps: { work: { tool: work } }";
    environment
        .deploy_and_submit(workflow, json!({}))
        .await?
        .wait_for_status(Status::Stopped, "deadline")
        .await?;

    environment.prepare_worker().with_concurrency(1).start().await?;
    environment
        .deploy_and_submit("name: next\nsteps: { ping: { tool: echo } }", json!({}))
        .await?
        .wait_for_output()
        .await?;

    assert_eq!(work.call_count(), 0);
    Ok(())
}

fn build_essay_workflow(limits: &str, step_options: &str) -> String {
    format!(
        "name: essays
limits: {{ {limits} }}
agents: {{ writer: {{ instructions: WRITER }} }}
steps: {{ write: {{ for_each: range(input.count), agent: writer, prompt: 'Essay {{{{ item }}}}', {step_options} }} }}"
    )
}

#[tokio::test]
async fn parallel_tasks_stay_within_the_token_limit_and_finish_after_a_replay_raises_it() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("WRITER").set_default_reply(reply_text("An essay").with_output_tokens(1000));
    environment.start_worker().await?;
    environment.start_worker().await?;
    let run = environment
        .deploy_and_submit(&build_essay_workflow("tokens: 25000", ""), json!({"count": 40}))
        .await?;

    run.wait_for_status(Status::Stopped, "token_limit").await?;
    let (input, output) = environment.model().get_billed_tokens();
    assert!((22_000..=25_000).contains(&(input + output)), "{input} + {output}");
    assert_eq!(run.wait_for_result().await?.usage.sum_tokens(), input + output);

    environment
        .prepare_cli(["dlq", "replay", "--run", &run.id, "--tokens", "50000"])
        .run_successfully()
        .await?;
    assert_eq!(run.with_revision(2).wait_for_output().await?, json!(vec!["An essay"; 40]));
    Ok(())
}

#[tokio::test]
async fn budget_reservations_do_not_stop_a_run_that_fits_its_budget() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    environment.mock_agent("WRITER").set_default_reply(reply_text("Short").with_gate(&gate));
    environment.start_worker().await?;

    // Each call reserves 8,192 output tokens, so the 30 calls cannot all run concurrently.
    let run = environment
        .deploy_and_submit(&build_essay_workflow("tokens: 20000", ""), json!({"count": 30}))
        .await?;
    wait_until_true("a task to wait for the budget", async || {
        Ok(run.fetch_view().await?.waiting_for.concat().contains("budget"))
    })
    .await?;
    gate.open();

    assert_eq!(run.wait_for_output().await?, json!(vec!["Short"; 30]));
    Ok(())
}

#[tokio::test]
async fn the_cost_limit_is_enforced_and_requires_a_model_price() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let writer =
        environment.mock_agent("WRITER").set_default_reply(reply_text("An essay").with_output_tokens(1000));
    environment.deploy_workflow(&build_essay_workflow("cost_usd: 0.25", "")).await?;

    let worker_without_prices = environment.start_worker().await?;
    let unpriced_run = environment.submit_run("essays", json!({"count": 1})).await?;
    assert_contains!(unpriced_run.wait_for_status(Status::Failed, "task_failed").await?["message"], "price");
    assert_eq!(writer.call_count(), 0);
    worker_without_prices.terminate()?;
    worker_without_prices.wait_for_exit().await?;

    environment
        .prepare_worker()
        .with_config(json!({"models": {"default": {"price": {"input": 3, "output": 15}}}}))
        .start()
        .await?;
    let result = environment
        .submit_run("essays", json!({"count": 40}))
        .await?
        .wait_for_status(Status::Stopped, "cost_limit")
        .await?;
    let (input, output) = environment.model().get_billed_tokens();
    let billed_usd = (3 * input + 15 * output) as f64 / 1e6;
    assert!((0.2..=0.25).contains(&billed_usd), "{billed_usd}");
    assert_eq!(result["usage"]["cost_usd"], billed_usd);
    Ok(())
}

#[tokio::test]
async fn a_step_limit_stops_only_the_item_that_reaches_it() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("WRITER").set_responder(|request| match request.get_prompt().as_str() {
        "Essay 1" => reply_text("Endless").with_output_tokens(8000),
        _ => reply_text("Short"),
    });
    environment.start_worker().await?;
    let run = environment
        .deploy_and_submit(
            &build_essay_workflow("", "limits: { tokens: 3000 }, on_failure: skip"),
            json!({"count": 3}),
        )
        .await?;

    assert_eq!(run.wait_for_output().await?, json!(["Short", null, "Short"]));
    assert_contains!(run.wait_for_result().await?.warnings.join("\n"), "write[1]", "token_limit");
    assert!(environment.model().get_billed_tokens().1 < 3000);
    Ok(())
}

#[tokio::test]
async fn a_replay_raises_only_the_exhausted_budget() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_agent("WRITER").set_default_reply(reply_text("An essay").with_output_tokens(3000));
    environment.start_worker().await?;
    let run = environment
        .deploy_and_submit(
            &build_essay_workflow("tokens: 9000", "limits: { tokens: 1000 }"),
            json!({"count": 4}),
        )
        .await?;
    run.wait_for_status(Status::Stopped, "token_limit").await?;
    assert_eq!(run.list_dead_letters().await?.len(), 4);

    environment
        .prepare_cli(["dlq", "replay", "--run", &run.id, "--tokens", "50000"])
        .run_successfully()
        .await?;
    let result = run.with_revision(2).wait_for_status(Status::Stopped, "token_limit").await?;
    assert_contains!(result["message"], "the run has used", "of its 9000 tokens");
    Ok(())
}

#[tokio::test]
async fn a_task_that_reaches_an_outdated_deadline_is_dispatched_again() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let slow = environment
        .mock_tool("slow")
        .idempotent()
        .queue_replies([tool::hang(), tool::reply_json(json!("late")).with_gate(&gate)]);
    let work = environment.mock_tool("work").set_default_reply(tool::reply_status(400, "unavailable"));
    environment.start_worker().await?;
    // A failure in a child workflow does not halt the run while the child has other open steps.
    environment
        .deploy_workflow(
            "name: child\nsteps: { slow: { tool: slow }, work: { tool: work } }\noutput: '{{ steps.slow }}'",
        )
        .await?;
    let workflow = "name: late\nlimits: { deadline: 7s }\nsteps: { child: { workflow: child } }";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;
    let replay_failed_step = async || {
        environment
            .prepare_cli(["dlq", "replay", &run.wait_for_dead_letter().await?.id])
            .run_successfully()
            .await
    };

    // Each replay moves the run's deadline, but not the one in the first dispatch of `slow`.
    wait_until_true("a second call to `slow`", async || {
        replay_failed_step().await.map(|_| slow.call_count() == 2)
    })
    .await?;
    run.wait_for_dead_letter().await?;
    work.set_default_reply(tool::reply_json(json!("done")));
    replay_failed_step().await?;
    gate.open();

    assert_eq!((run.wait_for_output().await?, slow.call_count()), (json!("late"), 2));
    assert_eq!(run.fetch_view().await?.summary.revision, 1);
    Ok(())
}
