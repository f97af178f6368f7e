//! Holds the tasks that wait for a worker's open circuit, and decides when each resumes.
//!
//! One task resumes as the probe when the worker's next probe is due. Each resumed task that does not wait
//! again resumes several more in the next round. An outage therefore costs one dispatch for each probe,
//! however many tasks wait, and no worker has to report that its circuit has closed.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use hopwise_client::get_unix_millis;
use hopwise_core::{namespace::Timer, run::NodeId};
use hopwise_protocol::{QueueName, RunId};
use metrics::gauge;

/// A resumed task that finds its circuit still open reports that within this time.
const ROUND_MILLIS: u64 = 900;

/// Tasks keep resuming as long as more than one in this many reaches a worker whose circuit is closed.
const GROWTH_FACTOR: usize = 4;

/// Bounds what is added to each dispatch.
const MAX_LISTED_CIRCUITS: usize = 16;

/// By queue and circuit name. A worker can therefore delay only the tasks of its own queues.
#[derive(Default)]
pub struct CircuitWaits(BTreeMap<QueueName, BTreeMap<String, WaitQueue>>);

#[derive(Default)]
struct WaitQueue {
    timers: VecDeque<Timer>,
    /// The tasks that the last round resumed, except those that wait again.
    resumed_tasks: HashSet<(RunId, Option<NodeId>)>,
    last_wait_at: u64,
    next_round_at: u64,
    next_probe_at: Option<u64>,
}

impl CircuitWaits {
    pub fn insert(&mut self, queue: QueueName, circuit: String, timer: Timer, next_probe_at: u64) {
        let waits = self.0.entry(queue).or_default().entry(circuit).or_default();
        waits.last_wait_at = get_unix_millis();
        waits.push_timer(timer, next_probe_at);
    }

    /// The circuits that tasks of `queue` wait for, and when the last of them began to.
    pub fn list_awaited_circuits(&self, queue: &QueueName) -> BTreeMap<String, u64> {
        let circuits = self.0.get(queue).into_iter().flatten().take(MAX_LISTED_CIRCUITS);
        circuits.map(|(name, waits)| (name.clone(), waits.last_wait_at)).collect()
    }

    /// Returns the timers of the tasks to resume now. Drops those that are no longer in `active_timers`.
    pub fn take_due_timers(&mut self, active_timers: &BTreeSet<Timer>) -> Vec<Timer> {
        let mut due_timers = Vec::new();
        self.0.retain(|queue, circuits| {
            let now = get_unix_millis();
            circuits.retain(|circuit, waits| {
                if now < waits.next_round_at {
                    return true;
                }
                waits.timers.retain(|timer| active_timers.contains(timer));
                let waiting_count = waits.timers.len();
                gauge!("hopwise_circuit_waiting_tasks", "queue" => queue.to_string(), "circuit" => circuit.clone())
                    .set(waiting_count as f64);
                due_timers.extend(waits.start_round(now));
                waiting_count > 0
            });
            !circuits.is_empty()
        });
        due_timers
    }
}

impl WaitQueue {
    fn push_timer(&mut self, timer: Timer, next_probe_at: u64) {
        self.resumed_tasks.remove(&(timer.run_id.clone(), timer.node));
        self.next_probe_at.get_or_insert(next_probe_at);
        self.timers.push_back(timer);
    }

    fn start_round(&mut self, now: u64) -> Vec<Timer> {
        let is_probe_due = self.next_probe_at.is_none_or(|next_probe_at| next_probe_at <= now);
        let resume_count = (self.resumed_tasks.len() * GROWTH_FACTOR).max(is_probe_due.into());
        let timers = Vec::from_iter(self.timers.drain(..resume_count.min(self.timers.len())));
        self.resumed_tasks = timers.iter().map(|timer| (timer.run_id.clone(), timer.node)).collect();
        if resume_count > 0 {
            self.next_probe_at = None;
        }
        self.next_round_at = now + ROUND_MILLIS;
        timers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_task_resumes_for_each_probe_and_all_resume_once_none_waits_again() {
        let mut waits = WaitQueue::default();
        for node in 0..50 {
            waits.push_timer(Timer { due: 0, run_id: "run".parse().unwrap(), node: Some(node) }, 2000);
        }
        let resume_counts = [1, 2, 3, 4, 5, 6, 7, 8, 9].map(|second| {
            let timers = waits.start_round(second * 1000);
            if second < 5 {
                timers.iter().for_each(|timer| waits.push_timer(timer.clone(), 5000));
            }
            timers.len()
        });
        assert_eq!(resume_counts, [0, 1, 0, 0, 1, 4, 16, 29, 0]);
    }
}
