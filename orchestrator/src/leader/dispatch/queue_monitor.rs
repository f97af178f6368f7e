//! Polls the load of a queue's consumer, and creates the consumer if it is missing.

use std::{sync::Arc, time::Duration};

use hopwise_client::{NatsConnection, Result, provision_queue, retry_transient};
use hopwise_protocol::{QueueName, StreamKind};
use tokio::{
    sync::{Notify, mpsc},
    time::{sleep, timeout},
};

use super::event::{DispatcherEvent, QueueLoad};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Replaces `MIN_POLL_INTERVAL` while tasks are queued and the consumer makes no progress.
const STALLED_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The additional delay between polls, which `window_full` interrupts.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub async fn monitor_queue(
    connection: NatsConnection,
    queue: QueueName,
    window_full: Arc<Notify>,
    event_sender: mpsc::UnboundedSender<DispatcherEvent>,
) -> Result<()> {
    let task_stream = connection.get_stream(StreamKind::Tasks).await?;
    let mut previous_sample = None;
    loop {
        let Ok(consumer) = connection.call_api(task_stream.consumer_info(&*queue)).await else {
            retry_transient("create a queue", || provision_queue(&connection, &queue)).await?;
            sleep(MIN_POLL_INTERVAL).await;
            continue;
        };
        let (running_count, queued_count) = (consumer.num_ack_pending, consumer.num_pending as usize);
        let load = QueueLoad { running_count, queued_count };
        let _ = event_sender.send(DispatcherEvent::QueueLoad(queue.clone(), load));
        let sample = Some((running_count, queued_count, consumer.delivered.stream_sequence));
        let is_stalled = queued_count > 0 && previous_sample == sample;
        previous_sample = sample;
        sleep(if is_stalled { STALLED_POLL_INTERVAL } else { MIN_POLL_INTERVAL }).await;
        let _ = timeout(IDLE_POLL_INTERVAL, window_full.notified()).await;
    }
}
