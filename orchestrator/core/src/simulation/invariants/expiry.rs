//! Which runs an `Expired` event removes.

use super::checker::{InvariantChecker, Transition};

impl InvariantChecker {
    /// Updates `retained_runs`, which `check_runs` then compares with the state.
    pub(super) fn check_expiry(&mut self, cutoff: u64, transition: &Transition) {
        assert_eq!(transition.effects, [], "an expiry has no effects");
        for summary in &transition.previous_summaries {
            let id = &summary.id;
            match summary.ended_at {
                None if summary.started_at < cutoff => self.record_coverage("open run retained"),
                Some(ended) if ended < cutoff && self.has_dead_letter(id) => {
                    self.record_coverage("run retained by a dead letter");
                }
                // A run also stays in memory until its result is confirmed and its cancelled calls end.
                Some(ended) if ended < cutoff && !transition.previous_runs.contains_key(id) => {
                    let index = self.retained_runs.remove(id).unwrap();
                    self.assert_results_published(&self.histories[index]);
                    self.record_coverage("run expired");
                }
                _ => {}
            }
        }
        if self.retained_runs.values().all(|&index| self.histories[index].batch_generation.is_none()) {
            self.batch_generation += 1;
        }
    }
}
