//! Pulling tasks from queues, including server restarts, duplicate dispatches and malformed messages.

use std::future::ready;

use futures_util::StreamExt;
use hopwise_client::CheckpointLog;
use hopwise_protocol::{StreamKind, wire::Envelope};

use super::*;

/// Starts a worker whose holder probes do not report a live holder as lost on a slow machine.
async fn start_probing_worker(environment: &TestEnvironment) -> Result<Process> {
    environment.prepare_worker().env("HOPWISE_HOLDER_REPLY_TIMEOUT", "2s").start().await
}

async fn wait_until_queue_is_empty(environment: &TestEnvironment) -> Result<()> {
    wait_until_true("an empty queue", async || {
        Ok(environment.connection().get_stream_info(StreamKind::Tasks).await?.state.messages == 0)
    })
    .await
}

#[tokio::test]
async fn a_backlog_does_not_starve_other_queues_of_a_single_slot() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let look = environment.mock_tool("look").idempotent();
    let workflow = "
        name: three
        steps:
          backlogged: { for_each: 'range(40) | list', tool: look, with: { queue: a }, queue: a }
          single: { tool: look, with: { queue: c }, queue: c }
        output: '{{ steps.backlogged | length }}'";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;
    for (queue, min_backlog) in [("a", 10), ("c", 1)] {
        let subject_filter = format!("hopwise.task.{queue}.>");
        wait_until_true("a backlog", async || {
            Ok(environment.connection().list_subjects(StreamKind::Tasks, &subject_filter).await?.len()
                >= min_backlog)
        })
        .await?;
    }
    environment.prepare_worker().with_concurrency(1).with_queues(&["a", "idle", "c"]).start().await?;

    assert_eq!(run.wait_for_output().await?, 40);
    assert_eq!(look.max_open_call_count(), 1);
    let single_call_index = look.list_calls().iter().position(|call| call.arguments["queue"] == "c");
    assert!(single_call_index.is_some_and(|index| index < 5), "{single_call_index:?}");
    Ok(())
}

#[tokio::test]
async fn a_worker_pulls_only_as_many_tasks_as_it_has_slots() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let look = environment.mock_tool("look").idempotent().echo_after_gate(&gate);
    environment.prepare_worker().with_concurrency(4).with_queues(&["default", "idle"]).start().await?;
    let run = environment
        .deploy_and_submit(&build_tool_workflow("look", "for_each: 'range(10) | list'"), build_input())
        .await?;
    look.wait_for_call(4).await?;
    environment.start_worker().await?;
    look.wait_for_call(10).await?;
    assert_eq!(look.list_calls().iter().filter(|call| call.caller == "worker-1").count(), 4);
    gate.open();
    run.wait_for_output().await.map(drop)
}

#[tokio::test]
async fn a_live_workers_long_step_runs_once_through_a_server_outage() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let look = environment.mock_tool("look").idempotent().echo_after_gate(&gate);
    environment.prepare_worker().with_concurrency(1).start().await?;
    let run = environment.deploy_and_submit(&build_tool_workflow("look", ""), build_input()).await?;
    look.wait_for_call(1).await?;
    let probing_worker = start_probing_worker(&environment).await?;
    probing_worker.suspend()?;
    environment.nats.restart_servers().await?;

    // The holder discards its ack subject on reconnect, so the task is redelivered and the holder is probed.
    let probe_subject = "hopwise.holder.default".to_owned();
    let mut probes =
        wait_until("NATS", async || Ok(Some(environment.client().subscribe(probe_subject.clone()).await?)))
            .await?;
    wait_until_true("the holder to reconnect", async || {
        Ok(environment.client().list_workers().await?.len() == 1)
    })
    .await?;
    probing_worker.resume()?;
    await_with_timeout("a holder probe", probes.next()).await?;
    // The holder sends three progress acks per `ACK_WAIT`, so seven of them span two redelivery timeouts.
    let acks = environment.client().subscribe("$JS.ACK.>".into()).await?;
    let progress_acks = acks.filter(|ack| ready(ack.subject.contains("_TASKS.") && ack.payload == "+WPI"));
    assert_eq!(await_with_timeout("seven progress acks", progress_acks.take(7).count()).await?, 7);
    gate.open();

    assert_eq!(run.wait_for_output().await?, build_input());
    assert_eq!((look.call_count(), list_dispatch_outcomes(&run).await?), (1, vec!["success".into()]));
    wait_until_queue_is_empty(&environment).await
}

#[tokio::test]
async fn an_unlogged_step_is_not_repeated_when_a_restarted_server_delivers_it_as_new() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let look = environment.mock_tool("look").idempotent().echo_after_gate(&gate);
    environment.prepare_worker().with_concurrency(1).start().await?;
    let run = environment.deploy_and_submit(&build_tool_workflow("look", ""), build_input()).await?;
    look.wait_for_call(1).await?;
    let task = environment
        .connection()
        .get_last_message(StreamKind::Tasks, "hopwise.task.>")
        .await?
        .context("no task")?;
    start_probing_worker(&environment).await?;
    environment.nats.restart_servers().await?;

    wait_until_true("both workers", async || Ok(environment.client().list_workers().await?.len() == 2))
        .await?;
    let mut probes = environment.client().subscribe("hopwise.holder.default".into()).await?;
    let sequence = environment.connection().store_message(&task.subject, None, task.payload).await?;
    let is_for_duplicate = |probe: &async_nats::Message| {
        let ack = probe.headers.as_ref().and_then(|headers| headers.get("Hopwise-Ack"));
        ack.is_some_and(|ack| ack.as_str().contains(&format!(".default.1.{sequence}.")))
    };
    while !is_for_duplicate(
        &await_with_timeout("a holder probe", probes.next()).await?.context("the subscription ended")?,
    ) {}
    let has_one_running_task = async || {
        Ok(environment
            .client()
            .list_workers()
            .await?
            .iter()
            .map(|worker| worker.running_count)
            .sum::<usize>()
            == 1)
    };
    wait_until_true("the duplicate to be released", has_one_running_task).await?;
    gate.open();

    assert_eq!((run.wait_for_output().await?, look.call_count()), (build_input(), 1));
    Ok(())
}

#[tokio::test]
async fn a_stream_leader_election_repeats_no_call_of_a_live_worker() -> Result<()> {
    let environment =
        TestEnvironment::start_with_nats_config(hopwise_tests::NatsConfig::for_cluster()).await?;
    environment.start_orchestrator().await?;
    let gate = Gate::new();
    let refund = environment
        .mock_tool("refund")
        .with_option("rate", json!({"requests_per_minute": 60_000}))
        .echo_after_gate(&gate);
    let agent = environment.mock_agent("SOLO").set_responder(|request| match request.get_turn_index() {
        turn @ ..3 => call_tool("refund", json!({"turn": turn})),
        _ => reply_text("Done"),
    });
    for _ in 0..2 {
        start_probing_worker(&environment).await?;
    }
    let run = environment
        .deploy_and_submit(
            &build_agent_workflow("tools: [refund]", "for_each: 'range(10) | list'"),
            build_input(),
        )
        .await?;
    refund.wait_for_call(10).await?;
    let leader = environment
        .connection()
        .get_stream_info(StreamKind::Checkpoints)
        .await?
        .cluster
        .and_then(|cluster| cluster.leader);
    let server_index = leader
        .context("no leader")?
        .trim_start_matches(|character: char| !character.is_ascii_digit())
        .parse()?;
    environment.nats.get_server(server_index).kill().await?;
    gate.open();

    assert_eq!(run.with_timeout_factor(2).wait_for_output().await?, json!(vec!["Done"; 10]));
    assert_eq!((agent.call_count(), refund.call_count()), (40, 30));
    Ok(())
}

#[tokio::test]
async fn a_duplicate_dispatch_makes_no_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let gate = Gate::new();
    let agent = environment.mock_agent("SOLO").set_default_reply(reply_text("Once").with_gate(&gate));
    let run = environment.deploy_and_submit(&build_agent_workflow("", ""), build_input()).await?;
    let task = wait_until("the task", async || {
        Ok(environment.connection().get_last_message(StreamKind::Tasks, "hopwise.task.>").await?)
    })
    .await?;
    environment.prepare_worker().with_concurrency(1).start().await?;
    agent.wait_for_call(1).await?;

    start_probing_worker(&environment).await?;
    let mut probes = environment.client().subscribe("hopwise.holder.default".into()).await?;
    environment.connection().store_message(&task.subject, None, task.payload.clone()).await?;
    await_with_timeout("a holder probe", probes.next()).await?;
    gate.open();
    assert_eq!(run.wait_for_output().await?, "Once");

    environment.connection().store_message(&task.subject, None, task.payload).await?;
    wait_until_queue_is_empty(&environment).await?;
    assert_eq!((agent.call_count(), list_dispatch_outcomes(&run).await?), (1, vec!["success".into()]));
    Ok(())
}

#[tokio::test]
async fn a_checkpoint_is_stored_once_after_a_write_timeout_or_a_log_compaction() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let (first_gate, second_gate, proxy) = (Gate::new(), Gate::new(), environment.nats.start_proxy().await?);
    let refund = environment.mock_tool("refund");
    let replies =
        [call_tool("refund", json!({})).with_gate(&first_gate), reply_text("Done").with_gate(&second_gate)];
    let agent = environment.mock_agent("SOLO").queue_replies(replies);
    let worker = environment
        .prepare_worker()
        .with_proxy(&proxy)
        .with_concurrency(1)
        .env("RUST_LOG", "hopwise_worker=debug")
        .start()
        .await?;
    let run =
        environment.deploy_and_submit(&build_agent_workflow("tools: [refund]", ""), build_input()).await?;

    // The write is delayed past its timeout, and reaches the server just before its retry.
    agent.wait_for_call(1).await?;
    proxy.stall();
    first_gate.open();
    worker.wait_for_line("checkpoint write failed").await?;
    proxy.restore();

    // Compacts the log into one checkpoint, as the orchestrator does before it trims the stream.
    agent.wait_for_call(2).await?;
    let task = get_first_task(&run).await?;
    let mut log = CheckpointLog::default();
    environment.connection().read_checkpoint_log(&task.queue, &task.id, &mut log).await?;
    let compacted_log = Checkpoint { earlier: log.checkpoints, ..Checkpoint::default() };
    environment
        .connection()
        .append_checkpoint(&task.queue, &run.id, &task.id, log.last_sequence, compacted_log)
        .await?;
    second_gate.open();

    assert_eq!(run.wait_for_output().await?, "Done");
    assert_eq!(
        (agent.call_count(), refund.call_count(), run.wait_for_result().await?.usage.model_calls),
        (2, 1, 2)
    );
    assert_eq!(
        json!(read_transcript(&environment, &run).await?).to_string().matches("model_reply").count(),
        2
    );
    Ok(())
}

#[tokio::test]
async fn a_malformed_task_fails_or_is_dropped_without_blocking_the_queue() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let run = environment.deploy_and_submit(&build_tool_workflow("echo", ""), build_input()).await?;
    let task = wait_until("the task", async || {
        Ok(environment.connection().get_last_message(StreamKind::Tasks, "hopwise.task.>").await?)
    })
    .await?;
    let unversioned_task = Envelope { format: 0, ..Envelope::from_bytes(task.payload)? };
    environment.connection().store_message(&task.subject, None, unversioned_task.to_bytes()).await?;
    environment.connection().trim_stream(StreamKind::Tasks, task.sequence + 1).await?;
    let worker = environment.prepare_worker().with_concurrency(1).start().await?;

    wait_for_dead_letter(&run, "malformed").await?;
    // Published after the worker has started, because the reconciler could otherwise delete them first.
    for subject in ["hopwise.task.default.no_dispatch_number", "hopwise.task.default.unknown_task.1"] {
        environment.connection().store_message(subject, None, "not protobuf".into()).await?;
    }
    worker.wait_for_line("has no task id").await?;
    assert_eq!(environment.submit_run("echo", build_input()).await?.wait_for_output().await?, build_input());
    wait_until_queue_is_empty(&environment).await
}

#[tokio::test]
async fn an_invalid_configuration_is_rejected_with_its_line_and_column() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.write_file("invalid.yaml", "queues: [default]\nconcurency: 4\n")?;
    let output =
        environment.prepare_worker().without_config().args(["--config", "invalid.yaml"]).output().await?;
    assert_eq!(output.exit_code, 2);
    assert_contains!(output.stderr, "invalid.yaml:2:1", "`concurrency`");
    Ok(())
}
