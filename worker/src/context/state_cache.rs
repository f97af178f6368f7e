//! The states of suspended agents, so that a resumption reads only the checkpoints that are new.

use std::sync::{Mutex, MutexGuard, PoisonError};

use hopwise_client::CheckpointLog;
use hopwise_protocol::SubjectToken;
use indexmap::IndexMap;

use crate::state::TaskState;

/// A state's structures, in addition to the content of its log.
const ENTRY_OVERHEAD_BYTES: usize = 16 << 10;
/// Bounds the cost of a removal, and the memory of a worker without a limit.
const MAX_ENTRY_COUNT: usize = 1024;

pub struct CachedState {
    /// The fold of the log up to `position`.
    pub state: TaskState,
    pub position: CheckpointLog,
    /// No checkpoint up to `position` has a higher dispatch number.
    pub dispatch_number: u32,
}

impl CachedState {
    fn estimate_bytes(&self) -> usize {
        self.position.count_bytes() + ENTRY_OVERHEAD_BYTES
    }
}

pub struct StateCache {
    capacity_bytes: usize,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    /// By task id, oldest first, each with its estimated size.
    states: IndexMap<SubjectToken, (Box<CachedState>, usize)>,
    total_bytes: usize,
}

impl StateCache {
    pub fn new(capacity_bytes: usize) -> Self {
        Self { capacity_bytes, entries: Mutex::default() }
    }

    pub fn take_state(&self, task_id: &SubjectToken) -> Option<CachedState> {
        let mut entries = self.lock_entries();
        let (state, byte_count) = entries.states.shift_remove(task_id)?;
        entries.total_bytes -= byte_count;
        Some(*state)
    }

    /// Evicts the oldest states to make room.
    pub fn insert_state(&self, task_id: SubjectToken, state: CachedState) {
        let byte_count = state.estimate_bytes();
        if byte_count > self.capacity_bytes {
            return;
        }
        let mut entries = self.lock_entries();
        let replaced = entries.states.insert(task_id, (Box::new(state), byte_count));
        entries.total_bytes = entries.total_bytes + byte_count - replaced.map_or(0, |(_, bytes)| bytes);
        while (entries.total_bytes > self.capacity_bytes || entries.states.len() > MAX_ENTRY_COUNT)
            && let Some((_, (_, evicted_bytes))) = entries.states.shift_remove_index(0)
        {
            entries.total_bytes -= evicted_bytes;
        }
    }

    fn lock_entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_state_is_evicted_at_the_capacity() {
        let cache = StateCache::new(2 * ENTRY_OVERHEAD_BYTES);
        let task_ids: [SubjectToken; 3] = ["a", "b", "c"].map(|id| id.parse().unwrap());
        for task_id in &task_ids {
            let (state, position) = Default::default();
            cache.insert_state(task_id.clone(), CachedState { state, position, dispatch_number: 1 });
        }
        assert_eq!(task_ids.map(|task_id| cache.take_state(&task_id).is_some()), [false, true, true]);
        assert_eq!(cache.lock_entries().total_bytes, 0);
    }
}
