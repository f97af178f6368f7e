//! Named counting semaphores with FIFO wait queues.

use std::collections::BTreeMap;

use hopwise_protocol::SubjectToken;
use serde::{Deserialize, Serialize};

use crate::run::{LockSpec, NodeId};

/// A run id and a node of that run.
pub type LockHolder = (SubjectToken, NodeId);

/// By name. A lock without holders has no entry.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LockTable(BTreeMap<String, Lock>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Lock {
    #[serde(rename = "holders")]
    holders: Vec<LockHolder>,
    #[serde(rename = "waiting")]
    waiters: WaitQueue,
}

/// A FIFO queue that removes any element in logarithmic time, which cancelling a large batch requires.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<LockHolder>", into = "Vec<LockHolder>")]
struct WaitQueue {
    waiter_by_sequence: BTreeMap<u64, LockHolder>,
    sequence_by_waiter: BTreeMap<LockHolder, u64>,
}

impl WaitQueue {
    fn push_back(&mut self, waiter: LockHolder) {
        let sequence = self.waiter_by_sequence.last_key_value().map_or(0, |(last, _)| last + 1);
        self.sequence_by_waiter.insert(waiter.clone(), sequence);
        self.waiter_by_sequence.insert(sequence, waiter);
    }

    fn remove(&mut self, waiter: &LockHolder) {
        if let Some(sequence) = self.sequence_by_waiter.remove(waiter) {
            self.waiter_by_sequence.remove(&sequence);
        }
    }

    fn pop_front(&mut self) -> Option<LockHolder> {
        let (_, waiter) = self.waiter_by_sequence.pop_first()?;
        self.sequence_by_waiter.remove(&waiter);
        Some(waiter)
    }
}

impl From<Vec<LockHolder>> for WaitQueue {
    fn from(waiters: Vec<LockHolder>) -> Self {
        let mut queue = Self::default();
        waiters.into_iter().for_each(|waiter| queue.push_back(waiter));
        queue
    }
}

impl From<WaitQueue> for Vec<LockHolder> {
    fn from(queue: WaitQueue) -> Self {
        queue.waiter_by_sequence.into_values().collect()
    }
}

impl LockTable {
    /// Returns whether `holder` has the lock. If not, it was enqueued, and must not call this again until
    /// it is granted the lock or releases it.
    pub fn acquire(&mut self, spec: &LockSpec, holder: LockHolder) -> bool {
        let lock = self.0.entry(spec.name.clone()).or_default();
        if lock.holders.contains(&holder) {
            return true;
        }
        let has_capacity = lock.holders.len() < spec.capacity;
        if has_capacity {
            lock.holders.push(holder);
        } else {
            lock.waiters.push_back(holder);
        }
        has_capacity
    }

    pub fn is_held_by(&self, name: &str, holder: &LockHolder) -> bool {
        self.0.get(name).is_some_and(|lock| lock.holders.contains(holder))
    }

    /// Adds `holder` even if that exceeds the lock's capacity.
    pub fn add_holder(&mut self, spec: &LockSpec, holder: LockHolder) {
        self.0.entry(spec.name.clone()).or_default().holders.push(holder);
    }

    /// Removes `holder` from the holders or from the wait queue. Returns the waiter that is granted the lock.
    pub fn release(&mut self, spec: &LockSpec, holder: &LockHolder) -> Option<LockHolder> {
        let lock = self.0.get_mut(&spec.name)?;
        let Some(index) = lock.holders.iter().position(|other| other == holder) else {
            lock.waiters.remove(holder);
            return None;
        };
        lock.holders.remove(index);
        let next_holder = if lock.holders.len() < spec.capacity { lock.waiters.pop_front() } else { None };
        lock.holders.extend(next_holder.clone());
        if lock.holders.is_empty() {
            self.0.remove(&spec.name);
        }
        next_holder
    }
}
