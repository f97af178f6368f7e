//! The task of a failed worker is dispatched again, and that of a live worker is not.

use hopwise_protocol::StreamKind;
use hopwise_protocol::limits::ACK_WAIT;
use hopwise_tests::prelude::*;

use super::{
    PROGRESS_ACKS_PER_ACK_WAIT, TWO_STEP_WORKFLOW, assert_runs_succeed, submit_two_step_runs,
    wait_for_progress_acks,
};

const ONE_STEP_WORKFLOW: &str = "
    name: one
    steps: { work: { tool: work, with: '{{ input }}', retry: { attempts: 1 } } }";

async fn start_with_frequent_reconciliation() -> Result<TestEnvironment> {
    let environment = TestEnvironment::start_without_orchestrator().await?;
    environment.prepare_orchestrator().env("HOPWISE_RECONCILIATION_INTERVAL", "500ms").start().await?;
    Ok(environment)
}

#[tokio::test]
async fn a_killed_workers_task_restarts_with_the_same_idempotency_key() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let work = environment.mock_tool("work").idempotent().queue_replies([tool::hang()]);
    environment.start_worker().await?;
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(ONE_STEP_WORKFLOW, json!({"n": 1})).await?;

    let first_call = work.wait_for_call(1).await?;
    environment.find_process(&first_call.caller)?.kill().await?;

    let second_call = work.wait_for_call(2).await?;
    assert_eq!(
        (run.wait_for_output().await?, second_call.idempotency_key),
        (json!({"n": 1}), first_call.idempotency_key)
    );
    Ok(())
}

#[tokio::test]
async fn a_suspended_workers_task_restarts_and_the_resumed_worker_starts_no_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (suspended_gate, resumed_gate) = (Gate::new(), Gate::new());
    let refund = environment.mock_tool("refund");
    let clerk = environment.mock_agent("CLERK").queue_replies([
        call_tool("refund", json!({"by": "the suspended worker"})).with_gate(&suspended_gate),
        call_tool("refund", json!({"by": "its successor"})),
        reply_text("Refunded").with_gate(&resumed_gate),
    ]);
    environment.start_worker().await?;
    environment.start_worker().await?;
    let workflow = "
        name: refund
        agents: { clerk: { instructions: CLERK, tools: [refund] } }
        steps: { help: { agent: clerk, prompt: Refund } }";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;

    let holder = environment.find_process(&clerk.wait_for_call(1).await?.caller)?;
    holder.suspend()?;
    suspended_gate.open();
    clerk.wait_for_call(3).await?;
    holder.resume()?;
    // The worker exits only after it has processed the pending model reply.
    holder.terminate()?;
    holder.wait_for_exit().await?;
    resumed_gate.open();

    assert_eq!(run.wait_for_output().await?, "Refunded");
    assert_eq!(
        refund.list_calls().iter().map(|call| &call.arguments["by"]).collect::<Vec<_>>(),
        ["its successor"]
    );
    Ok(())
}

#[tokio::test]
async fn a_step_ten_times_longer_than_the_ack_wait_runs_once() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let work = environment
        .mock_tool("work")
        .idempotent()
        .set_default_reply(tool::reply_json(json!("done")).with_delay(10 * ACK_WAIT));
    environment.start_worker().await?;
    environment.start_worker().await?;

    assert_eq!(
        environment
            .deploy_and_submit(ONE_STEP_WORKFLOW, json!({}))
            .await?
            .with_timeout_factor(2)
            .wait_for_output()
            .await?,
        "done"
    );
    assert_eq!(work.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_live_workers_long_step_is_not_repeated_after_a_server_outage() -> Result<()> {
    /// The length of the injected fault, during which the task's `ACK_WAIT` expires.
    const OUTAGE_DURATION: Duration = ACK_WAIT.saturating_add(Duration::from_millis(1500));
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let work = environment.mock_tool("work").idempotent().echo_after_gate(&gate);
    environment.start_worker().await?;
    environment.start_worker().await?;
    let run = environment.deploy_and_submit(ONE_STEP_WORKFLOW, json!({})).await?;
    work.wait_for_call(1).await?;

    environment.nats.get_server(0).kill().await?;
    tokio::time::sleep(OUTAGE_DURATION).await;
    environment.nats.start_server(0).await?;
    // The server redelivers the overdue task within this period.
    wait_for_progress_acks(&environment, 2 * PROGRESS_ACKS_PER_ACK_WAIT).await?;
    gate.open();

    run.wait_for_output().await?;
    assert_eq!(work.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_worker_disconnected_during_a_non_idempotent_call_still_records_its_result() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let work = environment.mock_tool("work").echo_after_gate(&gate);
    let proxy = environment.nats.start_proxy().await?;
    environment.prepare_worker().with_proxy(&proxy).start().await?;
    let run = environment.deploy_and_submit(ONE_STEP_WORKFLOW, json!({"n": 1})).await?;
    work.wait_for_call(1).await?;

    proxy.disconnect();
    environment.start_worker().await?;
    gate.open();
    let list_dispatches = async || {
        Ok::<_, anyhow::Error>(run.fetch_view().await?.steps.remove(0).task.context("no task")?.dispatches)
    };
    wait_until_true("a second dispatch", async || Ok(list_dispatches().await?.len() > 1)).await?;
    proxy.restore();

    assert_eq!((run.wait_for_output().await?, work.call_count()), (json!({"n": 1}), 1));
    Ok(())
}

#[tokio::test]
async fn only_the_task_that_kills_every_worker_becomes_a_dead_letter() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    // Each other task is still running when a worker that also has the poison task is killed.
    let work = environment
        .mock_tool("work")
        .idempotent()
        .set_default_reply(tool::reply_json(json!("done")).with_delay(Duration::from_secs(2)));
    let poison = environment.mock_tool("poison").idempotent().set_default_reply(tool::hang());
    environment.deploy_workflow(ONE_STEP_WORKFLOW).await?;
    let mut other_runs = Vec::new();
    for number in 0..3 {
        other_runs.push(environment.submit_run("one", json!({"n": number})).await?);
    }
    let poison_run = environment
        .deploy_and_submit("name: poison\nsteps: { eat: { tool: poison } }", json!({}))
        .await?
        .with_timeout_factor(2);

    let restart_workers = async {
        loop {
            let (initial_count, worker) = (poison.call_count(), environment.prepare_worker().spawn()?);
            poison.wait_for_call(initial_count + 1).await?;
            worker.kill().await?;
        }
    };
    tokio::select! {
        result = poison_run.wait_for_status(Status::Failed, "task_failed") => result?,
        failed = restart_workers => return failed,
    };

    assert_eq!(poison_run.wait_for_dead_letter().await?.reason, "worker_lost");
    for other_run in other_runs {
        assert_eq!(other_run.wait_for_output().await?, "done");
    }
    assert!(work.call_count() > 3, "no other task shared a worker with the poison task");
    Ok(())
}

#[tokio::test]
async fn tasks_lost_from_a_truncated_stream_are_dispatched_again_and_finished_tasks_are_not() -> Result<()> {
    let environment = start_with_frequent_reconciliation().await?;
    let work = environment.mock_tool("work");
    let worker = environment.start_worker().await?;
    environment.deploy_workflow(TWO_STEP_WORKFLOW).await?;
    assert_runs_succeed(submit_two_step_runs(&environment, 0..10).await?).await?;
    worker.terminate()?;
    worker.wait_for_exit().await?;
    let queued_runs = submit_two_step_runs(&environment, 10..15).await?;
    wait_until_true("five queued tasks", async || {
        Ok(environment.connection().get_stream_info(StreamKind::Tasks).await?.state.messages == 5)
    })
    .await?;

    // Suspended only so that the test can observe the loss before the reconciler repairs it.
    let orchestrator = environment.find_process("orchestrator-1")?;
    orchestrator.suspend()?;
    environment.nats.get_server(0).kill().await?;
    environment.nats.truncate_stream_file(0, "hopwise_TASKS", 0.3)?;
    environment.nats.start_server(0).await?;
    wait_until_true("tasks to be lost", async || {
        Ok(environment.connection().get_stream_info(StreamKind::Tasks).await?.state.messages < 5)
    })
    .await?;
    orchestrator.resume()?;
    environment.start_worker().await?;

    assert_runs_succeed(queued_runs).await?;
    assert_runs_succeed(submit_two_step_runs(&environment, 15..20).await?).await?;
    assert_eq!(work.call_count(), 40);
    wait_until_true("an empty queue", async || {
        Ok(environment.connection().get_stream_info(StreamKind::Tasks).await?.state.messages == 0)
    })
    .await
}

/// Servers before 2.14 keep the consumer's position beyond the truncated stream's end.
#[tokio::test]
async fn tasks_that_a_consumer_skips_after_power_loss_run_although_the_queue_is_never_idle() -> Result<()> {
    const FINISHED_RUN_COUNT: usize = 6;
    let environment = start_with_frequent_reconciliation().await?;
    let work = environment.mock_tool("work").set_responder(|call| match call.arguments["n"].as_str() {
        Some("endless") => tool::hang(),
        _ => tool::reply_json(json!("done")),
    });
    let worker = environment.start_worker().await?;
    environment.deploy_workflow(ONE_STEP_WORKFLOW).await?;
    for number in 0..FINISHED_RUN_COUNT {
        environment.submit_run("one", json!({"n": number})).await?.wait_for_output().await?;
    }
    worker.terminate()?;
    worker.wait_for_exit().await?;
    // A clean shutdown stores the consumer's position.
    environment.nats.get_server(0).terminate()?;
    environment.nats.get_server(0).wait_for_exit().await?;
    environment.nats.truncate_stream_file(0, "hopwise_TASKS", 0.0)?;
    environment.nats.start_server(0).await?;

    let mut skipped_runs = Vec::new();
    for number in 0..FINISHED_RUN_COUNT {
        skipped_runs.push(environment.submit_run("one", json!({"n": FINISHED_RUN_COUNT + number})).await?);
    }
    environment.submit_run("one", json!({"n": "endless"})).await?;
    environment.start_worker().await?;

    for run in skipped_runs {
        assert_eq!(run.wait_for_output().await?, "done");
    }
    work.wait_for_call(2 * FINISHED_RUN_COUNT + 1).await?;
    assert_eq!(work.call_count(), 2 * FINISHED_RUN_COUNT + 1);
    Ok(())
}
