//! The streams and buckets of a namespace, and their settings.

use std::time::Duration;

use async_nats::jetstream::{
    consumer::{AckPolicy, pull},
    stream::{Config, DiscardPolicy, PersistenceMode, RetentionPolicy},
};
use futures_util::future::try_join_all;
use hopwise_protocol::{
    QueueName, StreamKind,
    limits::{ACK_WAIT, MAX_SUBMISSION_STREAM_BYTES},
};

use crate::{NatsConnection, Result};

/// Creates the missing streams, and updates the retention of results and the duplicate window of submissions.
pub async fn provision_streams(connection: &NatsConnection, retention: Duration) -> Result<()> {
    let replica_count = if connection.is_clustered() { 3 } else { 1 };
    // An array of these futures would take almost 2 MiB of stack in a debug build.
    try_join_all(
        StreamKind::ALL.into_iter().map(|kind| provision_stream(connection, kind, replica_count, retention)),
    )
    .await?;
    Ok(())
}

async fn provision_stream(
    connection: &NatsConnection,
    kind: StreamKind,
    replica_count: usize,
    retention: Duration,
) -> Result<()> {
    let jetstream = connection.jetstream();
    let expected = Config { num_replicas: replica_count, ..build_stream_config(connection, kind, retention) };
    let stream = connection.call_api(jetstream.get_or_create_stream(expected.clone())).await?;
    // Other settings are not updated, to preserve an operator's limits and placement.
    let actual = &stream.cached_info().config;
    let max_age = if expected.max_age.is_zero() { actual.max_age } else { expected.max_age };
    let duplicate_window = expected.duplicate_window;
    if max_age != actual.max_age
        || (kind == StreamKind::Submissions && duplicate_window != actual.duplicate_window)
    {
        connection
            .call_api(jetstream.update_stream(Config { max_age, duplicate_window, ..actual.clone() }))
            .await?;
    }
    Ok(())
}

fn build_stream_config(connection: &NatsConnection, kind: StreamKind, retention: Duration) -> Config {
    let namespace = connection.namespace();
    let with_subjects = |subjects: &[&str]| Config {
        name: namespace.format_stream_name(kind),
        subjects: subjects.iter().map(|subject| format!("{namespace}.{subject}")).collect(),
        // The server's default policy silently evicts unprocessed messages at a limit.
        discard: DiscardPolicy::New,
        // The server keeps every id of the window in memory, and the state machine also deduplicates. The
        // window only has to cover a publish that is retried because its ack was lost.
        duplicate_window: Duration::from_secs(5).min(retention),
        ..Config::default()
    };
    // This limit is unreachable. Setting any such limit makes the server use 4 MiB blocks instead of 8 MiB,
    // and it caches several blocks of each high-traffic stream in memory.
    let with_small_blocks =
        |subjects| Config { max_messages_per_subject: 1 << 53, ..with_subjects(subjects) };
    match kind {
        StreamKind::Submissions => Config {
            max_bytes: MAX_SUBMISSION_STREAM_BYTES,
            // The server drops a duplicate id regardless of its subject, which hides an id conflict from the
            // orchestrator. This is the server's minimum window.
            duplicate_window: Duration::from_millis(100),
            ..with_subjects(&["submit.>"])
        },
        StreamKind::Journal => with_small_blocks(&["journal.>", "answer.*"]),
        StreamKind::Tasks => Config {
            retention: RetentionPolicy::WorkQueue,
            // The reconciler rebuilds this stream from the journal, so it needs no fsync. Servers before 2.14
            // skip new messages once a stream is behind its consumer.
            persist_mode: (!connection.is_clustered() && connection.client().is_server_compatible(2, 14, 0))
                .then_some(PersistenceMode::Async),
            // A dispatch is published without an ack or a retry, so duplicates are close together in time.
            duplicate_window: Duration::from_secs(1),
            ..with_subjects(&["task.>"])
        },
        StreamKind::Checkpoints => with_subjects(&["turns.>"]),
        StreamKind::Results => Config {
            max_age: retention,
            allow_direct: true,
            ..with_small_blocks(&["result.>", "question.>"])
        },
        StreamKind::Records => with_small_blocks(&["record"]),
        StreamKind::DeadLetters => Config { max_messages_per_subject: 1, ..with_subjects(&["dead.>"]) },
        StreamKind::State => Config { max_messages_per_subject: 1, ..with_subjects(&["state.>"]) },
        StreamKind::Blobs | StreamKind::Snapshots => Config {
            // The object store's layout, without direct gets: a replica may not yet have a blob that a
            // message refers to.
            subjects: ["C", "M"]
                .map(|token| format!("$O.{}.{token}.>", namespace.format_store_name(kind)))
                .into(),
            allow_rollup: true,
            ..with_small_blocks(&[])
        },
    }
}

/// Creates the durable consumer, named `queue`, from which workers pull.
pub async fn provision_queue(connection: &NatsConnection, queue: &QueueName) -> Result<()> {
    let config = pull::Config {
        durable_name: Some(queue.to_string()),
        filter_subject: connection.namespace().format_queue_filter(queue),
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        // The orchestrator bounds the queue and counts attempts. A server-side limit would silently stall
        // tasks.
        max_ack_pending: -1,
        max_deliver: -1,
        max_waiting: 65_536,
        ..Default::default()
    };
    let stream = connection.namespace().format_stream_name(StreamKind::Tasks);
    connection.call_api(connection.jetstream().create_consumer_on_stream(config, stream)).await?;
    Ok(())
}
