//! Delays the acks of finished dispatches.
//!
//! The server deletes the file of a queue that becomes empty, and creates another for the next task.
//! Delaying an ack until a chain's next task has arrived avoids that, and keeps the ack off that task's
//! critical path.

use std::time::Duration;

use async_nats::Subject;
use tokio::time::Instant;

/// Each ack is delayed by one to two times this.
const ACK_DELAY: Duration = Duration::from_millis(5);

pub struct DelayedAcks {
    /// Each ack subject with its earliest send time, in ascending order.
    acks: Vec<(Instant, Subject)>,
    next_flush_time: Instant,
}

impl DelayedAcks {
    pub fn new(now: Instant) -> Self {
        Self { acks: Vec::new(), next_flush_time: now }
    }

    pub fn is_empty(&self) -> bool {
        self.acks.is_empty()
    }

    pub fn next_flush_time(&self) -> Instant {
        self.next_flush_time
    }

    pub fn push(&mut self, ack_subject: Subject, now: Instant) {
        if self.acks.is_empty() {
            self.next_flush_time = now + ACK_DELAY;
        }
        self.acks.push((now + ACK_DELAY, ack_subject));
    }

    pub fn clear(&mut self) {
        self.acks.clear();
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<Subject> {
        self.next_flush_time = now + ACK_DELAY;
        let due_count = self.acks.partition_point(|(earliest_time, _)| *earliest_time <= now);
        self.acks.drain(..due_count).map(|(_, ack_subject)| ack_subject).collect()
    }

    pub fn take_all(&mut self) -> Vec<Subject> {
        self.acks.drain(..).map(|(_, ack_subject)| ack_subject).collect()
    }
}
