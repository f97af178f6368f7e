//! Rate limits cost few round trips, and a backlog behind a rate or a queue spends no deadline and holds no lock.

pub(super) mod batches;

use batches::{list_rows, submit_rows, wait_for_rows};
use futures_util::{FutureExt, StreamExt};
use hopwise_tests::prelude::*;

use super::{prepare_limited_worker, start_limited_environment};

fn build_fan_out(call_count: usize) -> String {
    format!(
        "name: wide\nsteps: {{ work: {{ for_each: range({call_count}), concurrency: 256, tool: service }} }}"
    )
}

#[tokio::test]
async fn one_round_trip_to_a_distant_server_admits_many_calls() -> Result<()> {
    const CALL_COUNT: usize = 600;
    let environment = start_limited_environment().await?;
    let service = environment
        .mock_tool("service")
        .idempotent()
        .with_option("rate", json!({"requests_per_minute": 30_000}));
    let proxy = environment.nats.start_proxy().await?;
    prepare_limited_worker(&environment).with_proxy(&proxy).start().await?;
    proxy.add_latency();
    let mut writes = environment.client().subscribe("hopwise.state.rate.*".into()).await?;

    environment.deploy_and_submit(&build_fan_out(CALL_COUNT), json!({})).await?.wait_for_output().await?;
    assert_eq!(service.call_count(), CALL_COUNT);
    let write_count = std::iter::from_fn(|| writes.next().now_or_never().flatten()).count();
    assert!((1..CALL_COUNT / 4).contains(&write_count), "{write_count}");
    Ok(())
}

#[tokio::test]
async fn calls_stay_within_the_rate_across_workers_and_restarts() -> Result<()> {
    const CALLS_PER_SECOND: usize = 30;
    let environment = start_limited_environment().await?;
    let rate = json!({"requests_per_minute": CALLS_PER_SECOND * 60});
    let service = environment.mock_tool("service").idempotent().with_option("rate", rate);
    let first_worker = prepare_limited_worker(&environment).start().await?;
    prepare_limited_worker(&environment).start().await?;
    environment.deploy_workflow(&build_fan_out(6 * CALLS_PER_SECOND)).await?;
    let start_time = Instant::now();
    let run = environment.submit_run("wide", json!({})).await?;
    service.wait_for_call(CALLS_PER_SECOND).await?;
    first_worker.kill().await?;
    prepare_limited_worker(&environment).start().await?;
    run.wait_for_output().await?;

    // A slow machine only delays calls, so it cannot cause a violation of this bound.
    for (index, call) in service.list_calls().iter().enumerate() {
        let elapsed = call.arrival_time - start_time;
        assert!(
            index as f64 <= (elapsed.as_secs_f64() + 1.0) * CALLS_PER_SECOND as f64,
            "{index} calls in {elapsed:?}"
        );
    }
    Ok(())
}

/// Each row makes five calls under the rate in `config`, and must end within 10 s of its admission.
async fn assert_rows_meet_their_deadline(row_count: usize, steps: &str, config: Value) -> Result<()> {
    let environment = start_limited_environment().await?;
    environment.mock_agent("SOLO").set_responder(|request| match request.get_turn_index() {
        turn_index @ 0..4 => call_tool("echo", json!({"turn": turn_index})),
        _ => reply_text("Done"),
    });
    prepare_limited_worker(&environment).with_config(config).start().await?;
    submit_rows(&environment, &format!("name: rows\nlimits: {{ deadline: 10s }}\n{steps}"), row_count)
        .await?;

    wait_for_rows(&environment, Status::Running, 0).await?;
    assert_eq!(list_rows(&environment, Status::Succeeded).await?.len(), row_count);
    Ok(())
}

const SEQUENTIAL_CALLS: &str = "steps: { work: { for_each: range(5), concurrency: 1, tool: echo } }";

/// `section` is `tools` or `models`.
fn build_rate_config(section: &str, name: &str, requests_per_minute: u64) -> Value {
    json!({section: {name: {"rate": {"requests_per_minute": requests_per_minute}}}})
}

/// The rows need 20 s in all. The rate is low, so that it limits even a loaded machine.
#[tokio::test]
async fn admission_follows_the_rate_so_that_no_row_reaches_its_deadline() -> Result<()> {
    assert_rows_meet_their_deadline(16, SEQUENTIAL_CALLS, build_rate_config("tools", "echo", 240)).await
}

#[tokio::test]
#[ignore = "takes about 90 s, on an idle machine"]
async fn none_of_250_rows_of_sequential_or_parallel_tool_steps_reaches_its_deadline() -> Result<()> {
    for steps in [SEQUENTIAL_CALLS, "steps: { work: { for_each: range(5), tool: echo } }"] {
        assert_rows_meet_their_deadline(250, steps, build_rate_config("tools", "echo", 1800)).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "takes about 45 s, on an idle machine"]
async fn none_of_250_agents_reaches_its_deadline() -> Result<()> {
    let steps = "agents: { solo: { instructions: SOLO, tools: [echo] } }\nsteps: { work: { agent: solo, prompt: Go } }";
    assert_rows_meet_their_deadline(250, steps, build_rate_config("models", "default", 1800)).await
}

#[tokio::test]
async fn a_row_holds_no_lock_before_its_admission() -> Result<()> {
    const ROW_COUNT: usize = 400;
    let environment = start_limited_environment().await?;
    let gate = Gate::new();
    let service = environment.mock_tool("service").idempotent().echo_after_gate(&gate);
    prepare_limited_worker(&environment).with_concurrency(8).start().await?;
    prepare_limited_worker(&environment).with_queues(&["urgent"]).start().await?;
    let workflow = "name: rows\nsteps: { work: { tool: service, lock: 'account-{{ input.index }}' } }";
    submit_rows(&environment, workflow, ROW_COUNT).await?;
    service.wait_for_call(8).await?;

    let workflow =
        "name: urgent\nsteps: { work: { tool: echo, queue: urgent, lock: { key: account-399, wait: 1s } } }";
    environment.deploy_and_submit(workflow, json!({})).await?.wait_for_output().await?;

    environment.wait_for_leader().await?.kill().await?;
    environment.start_orchestrator().await?;
    gate.open();
    wait_for_rows(&environment, Status::Succeeded, ROW_COUNT).await.map(drop)
}
