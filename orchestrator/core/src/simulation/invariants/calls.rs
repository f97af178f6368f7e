//! Bounds on the model calls and non-idempotent tool calls that workers make.

use hopwise_protocol::{SubjectToken, views::DeadLetterView};
use uuid::Uuid;

use super::checker::InvariantChecker;

pub const MAX_RUN_TOKENS: u64 = 900;
pub const MAX_BATCH_COST: u64 = 1500;

impl InvariantChecker {
    /// One token costs one billionth of a dollar.
    pub fn record_model_call(&mut self, task_id: Uuid, tokens: u64) {
        let history = &mut self.histories[self.tasks[&SubjectToken::from(task_id)].run_index];
        history.spent_tokens += tokens;
        assert!(
            history.workflow != "delegation" || history.spent_tokens <= MAX_RUN_TOKENS,
            "guarantee 5: {} exceeded its budget",
            history.id
        );
        if let Some(generation) = history.batch_generation {
            let batch_runs = self.histories.iter().filter(|run| run.batch_generation == Some(generation));
            let batch_cost: u64 = batch_runs.map(|run| run.spent_tokens).sum();
            assert!(batch_cost <= MAX_BATCH_COST, "guarantee 5: the batch exceeded its budget");
        }
    }

    /// Each dead letter that an operator replays by id permits one more call in its step.
    pub fn allow_repeated_call(&mut self, dead_letter: &DeadLetterView) {
        let Some(run_id) = &dead_letter.run else { return };
        let history = &mut self.histories[self.retained_runs[run_id]];
        history
            .replayed_dead_letters
            .entry(dead_letter.step.clone())
            .or_default()
            .insert(dead_letter.id.clone());
    }

    pub fn record_non_idempotent_call(&mut self, task_id: Uuid) {
        let task = self.tasks.get_mut(&SubjectToken::from(task_id)).unwrap();
        task.non_idempotent_call_count += 1;
        let history = &self.histories[task.run_index];
        let replay_count = history.replayed_dead_letters.get(&task.path).map_or(0, |ids| ids.len());
        assert!(
            task.non_idempotent_call_count <= 1 + replay_count,
            "guarantee 4: `{}` of {} repeated its call without a replay by id",
            task.path,
            history.id
        );
    }
}
