//! The requests that reading and writing checkpoint logs cost.

use std::pin::pin;

use async_nats::Subscriber;
use futures_util::{StreamExt, poll};
use hopwise_client::CheckpointLog;
use hopwise_protocol::{StreamKind, SubjectToken, wire::Checkpoint};
use hopwise_tests::prelude::*;

use crate::operations::roles::SecuredEnvironment;

/// Longer than the smallest margin of an intent's expiry, and shorter than a request's timeout.
const WRITE_DELAY: Duration = Duration::from_secs(2);

const REFUND_WORKFLOW: &str = "
    name: refund
    agents: { clerk: { instructions: CLERK, tools: [refund] } }
    steps: { help: { for_each: 'range(input.count) | list', concurrency: 256, agent: clerk, prompt: Go } }";

/// Counts the requests for checkpoints that reach the server, directly or from the storage proxy.
struct ReadCounter<'a> {
    environment: &'a TestEnvironment,
    requests: Subscriber,
}

impl<'a> ReadCounter<'a> {
    async fn start(environment: &'a TestEnvironment) -> Result<Self> {
        let requests = environment.client().subscribe("$JS.API.STREAM.MSG.GET.hopwise_TURNS".into()).await?;
        let mut counter = Self { environment, requests };
        counter.take_count().await?;
        Ok(counter)
    }

    /// The number of requests since the last call. A request of its own marks their end.
    async fn take_count(&mut self) -> Result<usize> {
        const MARKER_SUBJECT: &str = "hopwise.turns.marker.marker";
        self.environment.connection().get_last_message(StreamKind::Checkpoints, MARKER_SUBJECT).await?;
        let is_before_marker = |request: &async_nats::Message| {
            std::future::ready(!String::from_utf8_lossy(&request.payload).contains(MARKER_SUBJECT))
        };
        await_with_timeout("the marker", self.requests.by_ref().take_while(is_before_marker).count()).await
    }
}

#[tokio::test]
async fn each_resumption_of_an_agent_costs_one_read() -> Result<()> {
    const CALL_COUNT: usize = 19;
    let secured = SecuredEnvironment::start().await?;
    let environment = &secured.environment;
    environment.mock_agent("READER").set_responder(|request| match request.get_turn_index() {
        turn @ ..CALL_COUNT => call_tool("notes_read", json!({"key": format!("key-{turn}")})),
        _ => reply_text(request.list_tool_results().len().to_string()),
    });
    secured.with_role("worker", environment.prepare_worker()).start().await?;
    let mut reads = ReadCounter::start(environment).await?;
    let workflow = "
        name: notes
        memory: { notes: { scope: all, schema: { type: string }, readers: [reader], writers: [reader] } }
        agents: { reader: { instructions: READER, memory: [notes], max_turns: 30 } }
        steps: { read: { agent: reader, prompt: Go } }";

    let run = environment.deploy_and_submit(workflow, json!({})).await?;
    assert_eq!(run.wait_for_output().await?, CALL_COUNT.to_string());
    let read_count = reads.take_count().await?;
    // A request that times out on a loaded machine is repeated.
    assert!((CALL_COUNT..CALL_COUNT + 5).contains(&read_count), "{read_count} reads");
    Ok(())
}

#[tokio::test]
async fn a_log_is_read_in_two_round_trips_with_or_without_the_storage_proxy() -> Result<()> {
    const CHECKPOINT_COUNT: u32 = 50;
    let secured = SecuredEnvironment::start().await?;
    let (queue, task): (SubjectToken, SubjectToken) = ("default".parse()?, "task".parse()?);
    let expected_log = write_log(&secured.environment, &queue, &task, CHECKPOINT_COUNT, |_| true).await?;

    for role in ["operator", "worker"] {
        let client = secured.connect(role).await?;
        let mut reads = ReadCounter::start(&secured.environment).await?;
        let index = client.connection().read_checkpoint_index(&queue, &task, 0).await?;
        assert_eq!(reads.take_count().await?, 1, "{role}");

        let mut log = CheckpointLog::default();
        {
            // The read is polled once, so it sends these requests without having seen a reply.
            let mut read =
                pin!(client.connection().read_indexed_checkpoints(&queue, &task, &index, &mut log));
            assert!(poll!(tokio::task::coop::unconstrained(&mut read)).is_pending());
            await_with_timeout(
                "the requests",
                reads.requests.by_ref().take(CHECKPOINT_COUNT as usize).count(),
            )
            .await?;
            read.await?;
        }
        assert_eq!((reads.take_count().await?, &log.checkpoints), (0, &expected_log), "{role}");
    }
    Ok(())
}

#[tokio::test]
async fn a_long_log_is_complete_even_if_some_writers_stored_no_index() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let queue = "default".parse()?;
    for (checkpoint_count, unindexed_number) in [(300, None), (6, Some(0)), (6, Some(3)), (6, Some(5))] {
        let task = SubjectToken::random();
        let is_indexed = |number| Some(number) != unindexed_number;
        let expected_log = write_log(&environment, &queue, &task, checkpoint_count, is_indexed).await?;
        let index = environment.connection().read_checkpoint_index(&queue, &task, 0).await?;
        assert!(unindexed_number.is_some() || index.contains(1));
        assert_eq!(environment.client().read_checkpoints(&queue, &task).await?, expected_log);
    }
    Ok(())
}

/// Writes checkpoints whose dispatch numbers count from 0, and returns them.
async fn write_log(
    environment: &TestEnvironment,
    queue: &SubjectToken,
    task: &SubjectToken,
    checkpoint_count: u32,
    is_indexed: impl Fn(u32) -> bool,
) -> Result<Vec<Checkpoint>> {
    let (connection, mut log) = (environment.connection(), CheckpointLog::default());
    for dispatch in 0..checkpoint_count {
        let checkpoint = Checkpoint { dispatch, ..Checkpoint::default() };
        let sequence = match is_indexed(dispatch) {
            true => connection.extend_checkpoint_log(queue, "run", task, &log, checkpoint.clone()).await?,
            false => {
                connection
                    .append_checkpoint(queue, "run", task, log.last_sequence, checkpoint.clone())
                    .await?
            }
        };
        log.advance_position(sequence, &checkpoint);
        log.checkpoints.push(checkpoint);
    }
    Ok(log.checkpoints)
}

/// Runs `workflow`, whose `agent_count` agents each call `refund` once. The writes of their intents stall
/// until `write_delay` completes.
async fn run_with_slow_intents(
    environment: &TestEnvironment,
    workflow: &str,
    agent_count: usize,
    write_delay: impl Future<Output = Result<()>>,
) -> Result<RunHandle> {
    let (gate, proxy) = (Gate::new(), environment.nats.start_proxy().await?);
    let replies = [call_tool("refund", json!({})).with_gate(&gate), reply_text("Done")];
    let clerk = environment.mock_agent("CLERK").set_turn_replies(replies);
    let worker =
        environment.prepare_worker().with_proxy(&proxy).with_concurrency(agent_count).start().await?;
    let run = environment.deploy_and_submit(workflow, json!({"count": agent_count})).await?;
    clerk.wait_for_call(agent_count).await?;
    proxy.stall();
    gate.open();
    clerk.wait_until_idle().await?;
    write_delay.await?;
    proxy.restore();
    run.wait_for_result().await?;
    worker.terminate()?;
    worker.wait_for_exit().await?;
    Ok(run)
}

async fn sleep_for_write_delay() -> Result<()> {
    tokio::time::sleep(WRITE_DELAY).await;
    Ok(())
}

async fn count_checkpoints(environment: &TestEnvironment) -> Result<u64> {
    Ok(environment.connection().get_stream_info(StreamKind::Checkpoints).await?.state.messages)
}

#[tokio::test]
async fn slow_writes_add_no_checkpoints() -> Result<()> {
    const AGENT_COUNT: usize = 256;
    let environment = TestEnvironment::start().await?;
    let refund = environment.mock_tool("refund");
    let run =
        run_with_slow_intents(&environment, REFUND_WORKFLOW, AGENT_COUNT, sleep_for_write_delay()).await?;

    run.wait_for_output().await?;
    // Each agent writes before its two model calls, before its tool call, and after its answer.
    assert_eq!(
        (refund.call_count(), count_checkpoints(&environment).await?),
        (AGENT_COUNT, 4 * AGENT_COUNT as u64)
    );
    Ok(())
}

#[tokio::test]
async fn a_call_whose_intent_expired_is_logged_again_and_sent_once() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let refund = environment.mock_tool("refund").with_option("timeout", "4s");
    let run = run_with_slow_intents(&environment, REFUND_WORKFLOW, 1, sleep_for_write_delay()).await?;

    run.wait_for_output().await?;
    assert_eq!((refund.call_count(), count_checkpoints(&environment).await?), (1, 5));
    Ok(())
}

#[tokio::test]
async fn a_call_whose_intent_is_stored_after_the_deadline_is_not_sent() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let refund = environment.mock_tool("refund");
    let workflow = format!("{REFUND_WORKFLOW}\n    limits: {{ deadline: 5s }}");
    let wait_for_deadline = wait_until_true("the deadline", async || {
        let runs = environment.client().list_runs(Default::default()).await?;
        Ok(runs.iter().any(|run| run.status != Status::Running))
    });
    let run = run_with_slow_intents(&environment, &workflow, 1, wait_for_deadline).await?;

    run.wait_for_status(Status::Stopped, "deadline").await?;
    assert_eq!(refund.call_count(), 0);
    Ok(())
}
