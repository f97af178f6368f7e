//! Reconciles the task stream with the open dispatches: it republishes lost ones and deletes stale ones.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use hopwise_client::{NatsConnection, Result, retry_transient};
use hopwise_core::namespace::{DispatchKey, NamespaceState};
use hopwise_protocol::{QueueName, StreamKind};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    event::{DispatcherEvent, TaskListing},
    publisher::format_dispatch_subject,
    queue::{DispatchQueue, DispatchStage},
};

/// In a cluster, how long the stream's leader may lag behind the consumer's leader.
const MAX_REPLICATION_LAG: Duration = Duration::from_secs(1);

/// Sends a `TaskListing` immediately, and then after every `interval`.
pub async fn poll_task_stream(
    connection: NatsConnection,
    interval: Duration,
    event_sender: mpsc::UnboundedSender<DispatcherEvent>,
) -> Result<()> {
    loop {
        let started_at = Instant::now();
        let subjects =
            retry_transient("list the task queues", || connection.list_subjects(StreamKind::Tasks, ">"))
                .await?;
        let journal_sequence = connection.get_last_sequence(StreamKind::Journal).await?;
        let listing = TaskListing { started_at, subjects, journal_sequence };
        let _ = event_sender.send(DispatcherEvent::TaskListing(listing));
        sleep(interval).await;
    }
}

pub struct Reconciler {
    connection: NatsConnection,
    /// A dispatch that was published less than this long before a listing may not have been stored yet.
    grace_period: Duration,
    previous_listing: Option<TaskListing>,
    /// Used once the state has reached its `journal_sequence`.
    pending_listing: Option<TaskListing>,
    repair_task: JoinSet<()>,
}

impl Reconciler {
    pub fn new(connection: NatsConnection, grace_period: Duration) -> Self {
        Self {
            connection,
            grace_period,
            previous_listing: None,
            pending_listing: None,
            repair_task: JoinSet::new(),
        }
    }

    pub fn set_listing(&mut self, listing: TaskListing) {
        self.pending_listing = Some(listing);
    }

    pub fn reconcile_queues(
        &mut self,
        queues: &mut BTreeMap<QueueName, DispatchQueue>,
        state: &NamespaceState,
    ) {
        let Some(listing) =
            self.pending_listing.take_if(|listing| listing.journal_sequence <= state.journal_sequence)
        else {
            return;
        };
        let format_subject = |key: &DispatchKey| format_dispatch_subject(self.connection.namespace(), key);
        // Starts as the subjects in both listings. The loop removes those of open dispatches.
        let mut stale_subjects = self.previous_listing.take().map_or_default(|previous| previous.subjects);
        stale_subjects.retain(|subject| listing.subjects.contains(subject));
        let mut slow_queues = Vec::new();
        for (name, queue) in queues {
            // A worker acknowledges only after its outcome is in the journal, so an unlisted open dispatch was
            // never stored or was lost. The task's checkpoint log makes a duplicate harmless.
            let is_missing = |key: &DispatchKey, stage| {
                !matches!(stage, DispatchStage::Sent(sent_at) if listing.started_at < sent_at + self.grace_period)
                    && !listing.subjects.contains(&format_subject(key))
            };
            queue.requeue_missing(is_missing, state);
            let slow_count =
                queue.list_possibly_sent().filter(|key| stale_subjects.remove(&format_subject(key))).count();
            slow_queues.extend((slow_count > 0).then(|| name.clone()));
        }
        self.previous_listing = Some(listing);
        while self.repair_task.try_join_next().is_some() {}
        if self.repair_task.is_empty() && !(stale_subjects.is_empty() && slow_queues.is_empty()) {
            self.repair_task.spawn(repair_task_stream(self.connection.clone(), stale_subjects, slow_queues));
        }
    }
}

/// `stale_subjects` are closed dispatches that a server crash restored or that were published twice.
/// `slow_queues` have an open dispatch that was in two consecutive listings.
/// Errors are ignored, because the next reconciliation retries.
async fn repair_task_stream(
    connection: NatsConnection,
    stale_subjects: HashSet<String>,
    slow_queues: Vec<QueueName>,
) {
    for subject in stale_subjects {
        let _ = connection.delete_last_message(StreamKind::Tasks, &subject).await;
    }
    for queue in slow_queues {
        let _ = recover_skipped_tasks(&connection, &queue).await;
    }
}

/// When a power loss truncates the stream, its consumer is ahead of it and treats new tasks as acknowledged.
/// This does not require an idle consumer: nats-server 2.10 can count a deleted task as pending forever.
async fn recover_skipped_tasks(connection: &NatsConnection, queue: &QueueName) -> Result<()> {
    let task_stream = connection.get_stream(StreamKind::Tasks).await?;
    let consumer = connection.call_api(task_stream.consumer_info(&**queue)).await?;
    let delivered_sequence = consumer.delivered.stream_sequence;
    let is_consumer_ahead = async || {
        connection
            .get_last_sequence(StreamKind::Tasks)
            .await
            .map(|last_sequence| delivered_sequence > last_sequence)
    };
    if is_consumer_ahead().await? {
        sleep(MAX_REPLICATION_LAG).await;
        if is_consumer_ahead().await? {
            tracing::warn!("the consumer of the queue {queue} is ahead of its stream, and will be recreated");
            connection.call_api(task_stream.delete_consumer(queue)).await?;
        }
        return Ok(());
    }
    let acknowledged_sequence =
        if consumer.num_ack_pending == 0 { delivered_sequence } else { consumer.ack_floor.stream_sequence };
    // Recreating the consumer would redeliver running tasks. Instead, the skipped tasks are deleted, so that
    // the next reconciliation republishes them.
    let filter = connection.namespace().format_queue_filter(queue);
    while let Some(task) = connection.get_next_message(StreamKind::Tasks, &filter, 1).await?
        && task.sequence <= acknowledged_sequence
    {
        connection.delete_message(StreamKind::Tasks, task.sequence).await?;
    }
    Ok(())
}
