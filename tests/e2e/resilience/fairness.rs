//! Queues are bounded and shared fairly, so one run's or workflow's backlog blocks no other.

use hopwise_protocol::StreamKind;
use hopwise_tests::prelude::*;

const WIDE_WORKFLOW: &str = "
    name: wide
    steps: { work: { for_each: range(input.count), concurrency: 2000, tool: slow } }";

/// Counts the calls of `slow` between the submission of a small run of `workflow` and that run's own call.
async fn count_overtaking_calls(environment: &TestEnvironment, workflow: &str) -> Result<usize> {
    let slow = environment.mock_tool("slow");
    let (sender, mut slow_counts) = tokio::sync::mpsc::unbounded_channel();
    let slow_clone = slow.clone();
    environment.mock_tool("small").set_responder(move |call| {
        let _ = sender.send(slow_clone.call_count());
        tool::reply_json(call.arguments.clone())
    });
    slow.wait_for_call(10).await?;
    environment.submit_run(workflow, json!({"count": 0})).await?.fetch_view().await?;
    let count_at_submission = slow.call_count();
    let count_at_call = await_with_timeout("the call of `small`", slow_counts.recv())
        .await?
        .context("the mock was dropped")?;
    Ok(count_at_call.saturating_sub(count_at_submission))
}

async fn start_slow_environment() -> Result<TestEnvironment> {
    let environment = TestEnvironment::start().await?;
    environment
        .mock_tool("slow")
        .idempotent()
        .set_default_reply(tool::reply_json(json!(0)).with_delay(Duration::from_millis(50)));
    environment.mock_tool("small");
    environment.prepare_worker().with_concurrency(4).start().await?;
    Ok(environment)
}

#[tokio::test]
async fn a_wide_run_does_not_starve_a_small_run_of_the_same_workflow() -> Result<()> {
    let environment = start_slow_environment().await?;
    let workflow =
        WIDE_WORKFLOW.replace("steps: {", "steps: { small: { when: input.count == 0, tool: small },");
    environment.deploy_and_submit(&workflow, json!({"count": 2000})).await?;

    let overtaking_count = count_overtaking_calls(&environment, "wide").await?;
    assert!(overtaking_count < 100, "{overtaking_count}");
    assert!(environment.connection().get_stream_info(StreamKind::Tasks).await?.state.messages < 100);
    Ok(())
}

#[tokio::test]
async fn one_workflows_backlog_does_not_starve_another_workflow() -> Result<()> {
    let environment = start_slow_environment().await?;
    environment.deploy_workflow(WIDE_WORKFLOW).await?;
    environment.deploy_workflow("name: small\nsteps: { work: { tool: small } }").await?;
    futures_util::future::try_join_all((0..500).map(|_| environment.submit_run("wide", json!({"count": 4}))))
        .await?;

    let overtaking_count = count_overtaking_calls(&environment, "small").await?;
    assert!(overtaking_count < 100, "{overtaking_count}");
    Ok(())
}

#[tokio::test]
async fn parked_runs_and_an_unserved_queue_do_not_block_admission() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.prepare_worker().with_concurrency(1).start().await?;
    let workflow = "
        name: mixed
        steps:
          parked: { when: input.kind == 0, ask: { question: 'Well?' } }
          unserved: { when: input.kind == 1, tool: echo, queue: nobody }
          work: { tool: echo, with: '{{ input }}', needs: [parked, unserved] }";
    environment.deploy_workflow(workflow).await?;
    futures_util::future::try_join_all(
        (0..400).map(|index| environment.submit_run("mixed", json!({"kind": index % 2}))),
    )
    .await?;

    assert_eq!(
        environment.submit_run("mixed", json!({"kind": 2})).await?.wait_for_output().await?,
        json!({"kind": 2})
    );
    assert_eq!(environment.client().list_questions().await?.len(), 200);
    Ok(())
}

#[tokio::test]
async fn time_queued_behind_a_backlog_does_not_count_toward_a_runs_deadline() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment
        .mock_tool("slow")
        .idempotent()
        .set_default_reply(tool::reply_json(json!(0)).with_delay(Duration::from_millis(400)));
    environment.prepare_worker().with_concurrency(4).start().await?;
    environment
        .deploy_workflow("name: brief\nlimits: { deadline: 10s }\nsteps: { work: { tool: slow } }")
        .await?;

    // At ten calls per second, the last run starts after 13 s, which exceeds the 10 s deadline.
    let runs =
        futures_util::future::try_join_all((0..130).map(|_| environment.submit_run("brief", json!({}))))
            .await?;
    for run in runs {
        run.wait_for_output().await?;
    }
    Ok(())
}

#[tokio::test]
async fn runs_behind_a_rate_limit_stay_unadmitted_so_their_deadlines_do_not_start() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let work =
        environment.mock_tool("work").idempotent().with_option("rate", json!({"requests_per_minute": 60}));
    environment.prepare_worker().with_concurrency(8).start().await?;
    environment.deploy_workflow("name: work\nsteps: { work: { tool: work } }").await?;
    let mut runs = Vec::new();
    for _ in 0..300 {
        runs.push(environment.submit_run("work", json!({})).await?);
    }
    work.wait_for_call(work.call_count() + 5).await?;

    // A dispatched run would have more messages than its submission.
    assert_eq!(runs[299].fetch_view().await?.message_count, 1);
    Ok(())
}

#[tokio::test]
async fn cancelled_rate_limited_runs_do_not_block_a_new_run() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let agent =
        environment.mock_agent("SOLO").set_default_reply(model::reply_rate_limited(Duration::from_mins(10)));
    environment.start_worker().await?;
    let workflow =
        "name: ask\nagents: { solo: { instructions: SOLO } }\nsteps: { a: { agent: solo, prompt: Go } }";
    environment.deploy_workflow(workflow).await?;
    environment
        .prepare_cli(["submit", "ask", "--each", "-", "--batch", "all"])
        .stdin("{}\n".repeat(65))
        .run_successfully()
        .await?;
    agent.wait_for_call(65).await?;
    wait_until_true("every task to be suspended by the rate limit", async || {
        Ok(environment
            .client()
            .list_queues()
            .await?
            .iter()
            .all(|queue| queue.backlog + queue.running_count == 0))
    })
    .await?;
    environment.prepare_cli(["cancel", "--batch", "all"]).run_successfully().await?;

    agent.set_default_reply(reply_text("Done"));
    assert_eq!(environment.submit_run("ask", json!({})).await?.wait_for_output().await?, "Done");
    Ok(())
}
