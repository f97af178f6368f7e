//! Lists the waits that a new leader takes over.

use super::NamespaceState;
use crate::run::LeaderWait;

impl NamespaceState {
    /// Oldest first. A run that is not in memory notifies the leader again when its timer fires.
    pub fn list_leader_waits(&self) -> Vec<LeaderWait> {
        let waits = self.shared.timers.iter().filter_map(|timer| {
            self.runs.get(&timer.run_id)?.get_leader_wait(timer.node?, &self.shared.catalog)
        });
        waits.collect()
    }
}
