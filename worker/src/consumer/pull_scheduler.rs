//! Decides how many tasks to pull from each queue. It performs no I/O.
//!
//! A prefetched task is unavailable to every other worker, so a slot is reserved for each requested task.
//! A queue has at most one pending pull, because a delivery does not identify the pull that requested it.

use std::time::Duration;

use tokio::time::Instant;

/// How long a pull waits on an empty queue, and so how long a frozen worker still receives tasks.
const SINGLE_QUEUE_EXPIRY: Duration = Duration::from_secs(1);
/// Shorter with several queues, because another queue may need the reserved slots.
const MULTI_QUEUE_EXPIRY: Duration = Duration::from_millis(250);
const MIN_EXPIRY: Duration = Duration::from_millis(4);
/// How long after a pull's expiry to wait for its status message, which a leader election may lose.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// The largest batch for a queue without a known backlog.
const MAX_SPECULATIVE_BATCH_SIZE: usize = 16;

#[derive(Debug, PartialEq)]
pub struct PullRequest {
    pub queue_index: usize,
    pub id: u64,
    pub batch_size: usize,
    pub expiry: Duration,
}

#[derive(Default)]
struct QueueState {
    pending_pull: Option<PendingPull>,
    /// The number of undelivered messages, as of the last delivery.
    backlog: usize,
    /// Set while the server rejects pulls, for example before the JetStream consumer exists.
    backoff: Option<Backoff>,
}

struct PendingPull {
    id: u64,
    remaining_count: usize,
    deadline: Instant,
}

struct Backoff {
    first_rejection_time: Instant,
    retry_time: Instant,
}

impl QueueState {
    fn can_pull(&self, now: Instant) -> bool {
        self.pending_pull.is_none() && self.backoff.as_ref().is_none_or(|backoff| backoff.retry_time <= now)
    }
}

pub struct PullScheduler {
    slot_count: usize,
    queues: Vec<QueueState>,
    /// The round-robin cursor.
    next_queue_index: usize,
    last_pull_id: u64,
    last_delivery_time: Instant,
}

impl PullScheduler {
    pub fn new(slot_count: usize, now: Instant) -> Self {
        Self { slot_count, queues: Vec::new(), next_queue_index: 0, last_pull_id: 0, last_delivery_time: now }
    }

    pub fn add_queue(&mut self) {
        self.queues.push(QueueState::default());
    }

    /// Returns the pulls to send, and reserves their slots. `running_count` slots are in use.
    pub fn plan_pulls(&mut self, running_count: usize, now: Instant) -> Vec<PullRequest> {
        let queue_count = self.queues.len();
        let reserved_count: usize =
            self.queues.iter().flat_map(|queue| &queue.pending_pull).map(|pull| pull.remaining_count).sum();
        let mut free_count = self.slot_count.saturating_sub(running_count + reserved_count);
        let eligible_indexes: Vec<usize> = (0..queue_count)
            .map(|offset| (self.next_queue_index + offset) % queue_count)
            .filter(|&index| self.queues[index].can_pull(now))
            .collect();
        let is_contended =
            free_count < eligible_indexes.len() || self.queues.iter().any(|queue| queue.backlog > 0);
        let expiry = match (queue_count, is_contended) {
            (1, _) => SINGLE_QUEUE_EXPIRY,
            (_, false) => MULTI_QUEUE_EXPIRY,
            // Slots rotate between queues quickly after a delivery, and more slowly as the idle time grows.
            (_, true) => ((now - self.last_delivery_time) / 8)
                .clamp(MIN_EXPIRY, MULTI_QUEUE_EXPIRY / queue_count as u32 + MIN_EXPIRY),
        };
        let mut requests = Vec::new();
        for &queue_index in &eligible_indexes {
            if free_count == 0 {
                break;
            }
            let queue = &mut self.queues[queue_index];
            let speculative_size = match is_contended && queue_count > 1 {
                true => 1,
                false => (self.slot_count / (4 * queue_count)).clamp(1, MAX_SPECULATIVE_BATCH_SIZE),
            };
            let fair_share = free_count.div_ceil(eligible_indexes.len() - requests.len());
            // With at most half the slots per pull, one half runs while the other's outcomes are being stored.
            let batch_size =
                queue.backlog.max(speculative_size).min(fair_share).min(self.slot_count.div_ceil(2));
            free_count -= batch_size;
            self.last_pull_id += 1;
            let (id, deadline) = (self.last_pull_id, now + expiry + STATUS_TIMEOUT);
            queue.pending_pull = Some(PendingPull { id, remaining_count: batch_size, deadline });
            self.next_queue_index = (queue_index + 1) % queue_count;
            requests.push(PullRequest { queue_index, id, batch_size, expiry });
        }
        requests
    }

    /// Returns whether a slot was reserved for the delivery.
    pub fn record_delivery(&mut self, queue_index: usize, backlog: usize, now: Instant) -> bool {
        let queue = &mut self.queues[queue_index];
        (queue.backlog, queue.backoff, self.last_delivery_time) = (backlog, None, now);
        let Some(pull) = queue.pending_pull.as_mut().filter(|pull| now < pull.deadline) else { return false };
        pull.remaining_count -= 1;
        queue.pending_pull.take_if(|pull| pull.remaining_count == 0);
        true
    }

    /// Records the server's status for a pull that expired or, if `is_rejected`, was rejected.
    pub fn record_pull_end(&mut self, pull_id: u64, is_rejected: bool, now: Instant) {
        let owns_pull =
            |queue: &&mut QueueState| queue.pending_pull.as_ref().is_some_and(|pull| pull.id == pull_id);
        let Some(queue) = self.queues.iter_mut().find(owns_pull) else { return };
        let first_rejection_time = queue.backoff.as_ref().map_or(now, |backoff| backoff.first_rejection_time);
        let retry_time = now + ((now - first_rejection_time) / 8).clamp(MIN_EXPIRY, MULTI_QUEUE_EXPIRY);
        let backoff = is_rejected.then_some(Backoff { first_rejection_time, retry_time });
        *queue = QueueState { backoff, ..QueueState::default() };
    }

    /// Releases the slots of each pull that has no status within `STATUS_TIMEOUT` of its expiry.
    pub fn remove_timed_out_pulls(&mut self, now: Instant) {
        for queue in &mut self.queues {
            if queue.pending_pull.take_if(|pull| pull.deadline <= now).is_some() {
                queue.backlog = 0;
            }
        }
    }

    /// For a reconnect: the server discards the pulls of a closed connection.
    pub fn reset_queues(&mut self) {
        self.queues.fill_with(QueueState::default);
    }

    pub fn has_pending_pull(&self) -> bool {
        self.queues.iter().any(|queue| queue.pending_pull.is_some())
    }

    /// The earliest time after `now` at which a queue's backoff ends.
    pub fn get_next_retry_time(&self, now: Instant) -> Option<Instant> {
        let backoffs = self.queues.iter().flat_map(|queue| &queue.backoff);
        backoffs.map(|backoff| backoff.retry_time).filter(|&time| time > now).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_scheduler(slot_count: usize, queue_count: usize) -> (PullScheduler, Instant) {
        let now = Instant::now();
        let mut scheduler = PullScheduler::new(slot_count, now);
        (0..queue_count).for_each(|_| scheduler.add_queue());
        (scheduler, now)
    }

    #[test]
    fn peak_concurrency_equals_the_slot_count_and_no_backlogged_queue_starves() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (slot_count, queue_count) = ([1, 1, 2, 3, 64][rng.usize(..5)], rng.usize(1..6));
            let (mut scheduler, now) = create_scheduler(slot_count, queue_count);
            let has_backlog: Vec<bool> = (0..queue_count).map(|index| index == 0 || rng.bool()).collect();
            let (mut running_count, mut peak_count, mut delivery_counts) = (0, 0, vec![0; queue_count]);
            for iteration in 0..400 {
                for PullRequest { queue_index, id, batch_size, .. } in
                    scheduler.plan_pulls(running_count, now)
                {
                    if has_backlog[queue_index] {
                        (0..batch_size)
                            .for_each(|_| assert!(scheduler.record_delivery(queue_index, 1000, now)));
                        running_count += batch_size;
                        delivery_counts[queue_index] += batch_size;
                    } else {
                        scheduler.record_pull_end(id, false, now);
                    }
                }
                peak_count = peak_count.max(running_count);
                // No task ends in the first 50 iterations, so every slot must be filled.
                running_count -= if iteration < 50 { 0 } else { rng.usize(..=running_count) };
            }
            assert_eq!(peak_count, slot_count, "seed {seed}");
            assert!(
                (0..queue_count).all(|index| !has_backlog[index] || delivery_counts[index] >= 10),
                "seed {seed}: {delivery_counts:?}"
            );
        }
    }

    #[test]
    fn a_timed_out_pull_is_resent_and_its_late_delivery_has_no_slot() {
        let (mut scheduler, now) = create_scheduler(1, 1);
        assert_eq!(scheduler.plan_pulls(0, now).len(), 1);
        assert_eq!(scheduler.plan_pulls(0, now), []);
        let deadline = now + SINGLE_QUEUE_EXPIRY + STATUS_TIMEOUT;
        assert!(!scheduler.record_delivery(0, 0, deadline));
        scheduler.remove_timed_out_pulls(deadline);
        assert_eq!(scheduler.plan_pulls(0, deadline).len(), 1);
    }

    #[test]
    fn a_rejected_pull_is_retried_after_a_backoff() {
        let (mut scheduler, now) = create_scheduler(4, 1);
        let pull_id = scheduler.plan_pulls(0, now)[0].id;
        scheduler.record_pull_end(pull_id, true, now);
        assert_eq!(scheduler.plan_pulls(0, now), []);
        assert_eq!(scheduler.plan_pulls(0, scheduler.get_next_retry_time(now).unwrap()).len(), 1);
    }
}
