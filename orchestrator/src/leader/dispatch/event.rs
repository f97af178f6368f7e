//! What the dispatcher's background tasks report.

use std::collections::HashSet;

use hopwise_protocol::QueueName;
use tokio::time::Instant;

pub enum DispatcherEvent {
    QueueLoad(QueueName, QueueLoad),
    TaskListing(TaskListing),
}

/// The counters of a queue's consumer.
pub struct QueueLoad {
    /// Delivered to a worker, and not yet acknowledged.
    pub running_count: usize,
    /// In the task stream, and not yet delivered.
    pub queued_count: usize,
}

/// The contents of the task stream.
pub struct TaskListing {
    pub started_at: Instant,
    /// One subject per dispatch, for all queues.
    pub subjects: HashSet<String>,
    /// Every dispatch that a worker had acknowledged has its outcome at or below this journal sequence.
    pub journal_sequence: u64,
}
