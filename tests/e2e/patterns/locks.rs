//! `lock`: steps with one key run one at a time across all workers.

use hopwise_protocol::wire::{Body, Envelope, Lost, Outcome, outcome::End};
use hopwise_tests::prelude::*;

fn build_locked_workflow(name: &str, wait: &str) -> String {
    format!(
        "name: {name}
steps:
  edit: {{ tool: edit, with: '{{{{ input }}}}', lock: {{ key: 'file-{{{{ input.file }}}}', wait: {wait} }} }}"
    )
}

#[tokio::test]
async fn two_holders_of_one_lock_never_overlap_across_workflows_and_workers() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gates: [Gate; 12] = Default::default();
    let edit = environment
        .mock_tool("edit")
        .queue_replies(gates.iter().map(|gate| tool::reply_json(json!("saved")).with_gate(gate)));
    environment.start_worker().await?;
    environment.start_worker().await?;
    let names = [
        environment.deploy_workflow(&build_locked_workflow("one", "1m")).await?,
        environment.deploy_workflow(&build_locked_workflow("two", "1m")).await?,
    ];

    let mut runs = Vec::new();
    for name in names.iter().cycle().take(gates.len()) {
        let run = environment.submit_run(name, json!({"file": "a"})).await?;
        // Workflows take turns for admission, which precedes the lock's queue.
        wait_until_true("the run's admission", async || {
            let reasons = run.fetch_view().await?.waiting_for.join("\n");
            Ok(reasons.contains("waits for the lock") || reasons.contains("to finish it"))
        })
        .await?;
        runs.push(run);
    }
    for (index, gate) in gates.iter().enumerate() {
        edit.wait_for_call(index + 1).await?;
        for waiter in &runs[index + 1..] {
            assert_contains!(waiter.fetch_view().await?.waiting_for.join("\n"), "file-a");
        }
        gate.open();
        runs[index].wait_for_output().await?;
    }
    assert_eq!((edit.call_count(), edit.max_open_call_count()), (12, 1));
    Ok(())
}

#[tokio::test]
async fn a_lock_is_still_held_after_a_restart_and_blocks_only_its_key() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let edit =
        environment.mock_tool("edit").queue_replies([tool::reply_json(json!("saved")).with_gate(&gate)]);
    environment.start_worker().await?;
    let holder =
        environment.deploy_and_submit(&build_locked_workflow("edit", "1m"), json!({"file": "a"})).await?;
    edit.wait_for_call(1).await?;
    let waiter = environment.submit_run("edit", json!({"file": "a"})).await?;

    environment.find_process("orchestrator-1")?.kill().await?;
    environment.start_orchestrator().await?;
    environment.submit_run("edit", json!({"file": "b"})).await?.wait_for_output().await?;
    assert_eq!(edit.call_count(), 2);
    assert_contains!(waiter.fetch_view().await?.waiting_for.join("\n"), "file-a");

    gate.open();
    tokio::try_join!(holder.wait_for_output(), waiter.wait_for_output()).map(drop)
}

/// Asserts that `run` has ended with a warning about its call to `edit`, and that `waiter` still waits.
async fn assert_call_holds_lock(run: &RunHandle, waiter: &RunHandle) -> Result<()> {
    let result = run.wait_for_result().await?;
    assert_contains!(result.warnings.join("\n"), "`edit`", "in flight");
    assert_eq!(result.usage.tool_calls, 1);
    assert_contains!(waiter.fetch_view().await?.waiting_for.join("\n"), "file-a");
    Ok(())
}

#[tokio::test]
async fn a_cancelled_call_holds_its_lock_until_it_ends_even_across_a_restart() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    // The timeout exceeds the test's, so only the call's completion can release the lock.
    let edit = environment
        .mock_tool("edit")
        .with_option("timeout", "5m")
        .queue_replies([tool::reply_json(json!("saved")).with_gate(&gate)]);
    environment.start_worker().await?;
    let holder =
        environment.deploy_and_submit(&build_locked_workflow("edit", "5m"), json!({"file": "a"})).await?;
    edit.wait_for_call(1).await?;
    let waiter = environment.submit_run("edit", json!({"file": "a"})).await?;

    environment.prepare_cli(["cancel", &holder.id]).run_successfully().await?;
    holder.wait_for_status(Status::Cancelled, "cancelled").await?;
    assert_call_holds_lock(&holder, &waiter).await?;
    environment.find_process("orchestrator-1")?.kill().await?;
    environment.start_orchestrator().await?;
    assert_call_holds_lock(&holder, &waiter).await?;

    gate.open();
    waiter.wait_for_output().await?;
    assert_eq!((edit.call_count(), edit.max_open_call_count()), (2, 1));
    Ok(())
}

#[tokio::test]
async fn the_call_of_a_crashed_worker_holds_its_lock_until_it_times_out() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let timeout = Duration::from_secs(8);
    let edit = environment
        .mock_tool("edit")
        .with_option("timeout", format!("{}s", timeout.as_secs()))
        .queue_replies([tool::hang()]);
    let worker = environment.start_worker().await?;
    let start_time = Instant::now();
    let holder =
        environment.deploy_and_submit(&build_locked_workflow("edit", "5m"), json!({"file": "a"})).await?;
    edit.wait_for_call(1).await?;
    worker.kill().await?;
    let waiter = environment.submit_run("edit", json!({"file": "a"})).await?;
    environment.prepare_cli(["cancel", &holder.id]).run_successfully().await?;
    environment.start_worker().await?;

    assert_contains!(
        holder.wait_for_status(Status::Cancelled, "cancelled").await?["warnings"],
        "`edit`",
        "in flight"
    );
    edit.wait_for_call(2).await?;
    assert!(start_time.elapsed() >= timeout, "the lock was released after {:?}", start_time.elapsed());
    waiter.wait_for_output().await.map(drop)
}

#[tokio::test]
async fn a_call_past_the_deadline_holds_its_lock_and_a_replay_does_not_repeat_it() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let edit = environment
        .mock_tool("edit")
        .with_option("timeout", "5m")
        .queue_replies([tool::reply_json(json!("saved")).with_gate(&gate)]);
    environment.start_worker().await?;
    environment.deploy_workflow(&build_locked_workflow("waiter", "5m")).await?;
    let workflow = build_locked_workflow("holder", "5m") + "\nlimits: { deadline: 3s }";
    environment.deploy_workflow(&workflow).await?;
    let holder = wait_until("a run whose call starts before its deadline", async || {
        let run = environment.submit_run("holder", json!({"file": "a"})).await?;
        run.wait_for_result().await?;
        Ok((edit.call_count() > 0).then_some(run))
    })
    .await?;
    let waiter = environment.submit_run("waiter", json!({"file": "a"})).await?;

    holder.wait_for_status(Status::Stopped, "deadline").await?;
    assert_call_holds_lock(&holder, &waiter).await?;
    gate.open();
    waiter.wait_for_output().await?;
    // A replay has the same short deadline, and may reach it too.
    for revision in 2..10 {
        environment.prepare_cli(["dlq", "replay", "--run", &holder.id]).run_successfully().await?;
        let replayed = holder.with_revision(revision);
        if replayed.wait_for_result().await?.reason.as_deref() != Some("deadline") {
            assert_eq!(replayed.wait_for_output().await?, "saved");
            break;
        }
    }
    assert_eq!(holder.fetch_view().await?.summary.status, Status::Succeeded);
    assert_eq!((edit.call_count(), edit.max_open_call_count()), (2, 1));
    Ok(())
}

#[tokio::test]
async fn a_cancel_finds_the_open_call_of_a_task_whose_next_dispatch_is_still_unsent() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let edit = environment.mock_tool("edit").with_option("timeout", "5m").queue_replies([tool::hang()]);
    let worker = environment.start_worker().await?;
    let holder =
        environment.deploy_and_submit(&build_locked_workflow("edit", "5m"), json!({"file": "a"})).await?;
    edit.wait_for_call(1).await?;
    worker.kill().await?;
    let waiter = environment.submit_run("edit", json!({"file": "a"})).await?;
    // These tasks fill the queue, so the orchestrator does not publish the next dispatch.
    environment
        .deploy_and_submit("name: backlog\nsteps: { each: { for_each: range(60), tool: echo } }", json!({}))
        .await?
        .fetch_view()
        .await?;
    let task = holder.fetch_view().await?.steps.remove(0).task.context("the step has no task")?;
    let lost = Outcome { dispatch: 1, end: Some(End::Lost(Lost {})), ..Outcome::default() };
    let (run_id, task_id) = (holder.id.to_string(), task.id.to_string());
    let envelope = Envelope { run_id, task_id, ..Envelope::new("lost", Body::Outcome(lost)) };
    environment.connection().store_message("hopwise.journal.work.default", None, envelope.to_bytes()).await?;

    environment.prepare_cli(["cancel", &holder.id]).run_successfully().await?;
    assert_call_holds_lock(&holder, &waiter).await
}
