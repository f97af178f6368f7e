//! The commands that replay, resolve and discard dead letters.
//!
//! Each selects its dead letters when its entry is applied, and checks them again when it reaches their run.

use std::{collections::BTreeSet, sync::Arc};

use hopwise_protocol::{
    RunId, SubjectToken,
    failure_reason::FailureReason,
    wire::{Discard, Letters, Replay, Resolve},
};
use indexmap::IndexMap;

use super::{
    DeadLetter, NamespaceState,
    pending_commands::{Operation, ReplayOperation, Target},
    run_effects::CommandFeedback,
    verdict::{CommandError, VerdictBuilder},
};
use crate::run::{BudgetAmount, DeadLetterReference, Json, RejectedSubmission, ReplayTarget, RunEvent};

impl NamespaceState {
    pub(super) fn plan_replay(
        &self,
        command: Replay,
        verdict: &mut VerdictBuilder,
    ) -> (Operation, Vec<Target>) {
        let filter = command.letters.unwrap_or_default();
        let is_explicit = !filter.ids.is_empty();
        let mut dead_letters = self.select_dead_letters(&filter, verdict);
        dead_letters.retain(|dead_letter| is_explicit || self.check_bulk_replay(dead_letter, verdict));
        let budget_increase = BudgetAmount { tokens: command.more_tokens, cost: command.more_cost };
        let replay = ReplayOperation { budget_increase, is_explicit, raised_batches: BTreeSet::new() };
        (Operation::Replay(replay), group_by_run(dead_letters, verdict))
    }

    pub(super) fn replay_run(
        &mut self,
        run_id: &RunId,
        ids: &[SubjectToken],
        replay: &mut ReplayOperation,
        verdict: &mut VerdictBuilder,
    ) {
        let mut dead_letters = Vec::new();
        for id in ids {
            if let Some(dead_letter) = self.select_by_id(id, verdict).cloned()
                && (replay.is_explicit || self.check_bulk_replay(&dead_letter, verdict))
            {
                dead_letters.extend(self.resubmit_or_route(run_id, &dead_letter, None, verdict));
            }
        }
        if dead_letters.is_empty() {
            return;
        }
        let batch = self.runs.get(run_id).and_then(|run| run.identity.batch.clone());
        let is_batch_limit_raised = batch.as_ref().is_some_and(|batch| replay.raised_batches.contains(batch));
        let budget_increase = replay.budget_increase;
        let event = RunEvent::Replay { dead_letters, budget_increase, is_batch_limit_raised };
        let feedback = self.apply_to_run(run_id, event);
        replay.raised_batches.extend(batch.filter(|_| feedback.is_batch_limit_raised));
        add_replay_results(verdict, feedback);
    }

    /// Returns whether a bulk replay may include `dead_letter`, and otherwise adds the reason to `verdict`.
    fn check_bulk_replay(&self, dead_letter: &DeadLetter, verdict: &mut VerdictBuilder) -> bool {
        let (is_refused, view) = (self.requires_explicit_replay(dead_letter), &dead_letter.view);
        if is_refused {
            let (step, dead_letter_id) = (view.step.clone(), view.id.clone());
            verdict.add_result(&view.id, Err(CommandError::ExplicitReplayRequired { step, dead_letter_id }));
        }
        !is_refused
    }

    /// Whether a bulk replay must skip `dead_letter`, because it would repeat a non-idempotent call.
    fn requires_explicit_replay(&self, dead_letter: &DeadLetter) -> bool {
        let Some((run, node)) = self.get_failed_node(dead_letter) else { return false };
        let is_guarded = match dead_letter.get_reason() {
            FailureReason::OutcomeUnknown | FailureReason::InvalidOutput => true,
            reason => {
                let is_retry_requested = reason == FailureReason::AttemptsExhausted
                    && run.has_explicit_retry(node, &self.shared.catalog)
                    && run[node].as_task().max_attempts > 1;
                self.shared.format.guards_failed_calls() && !is_retry_requested
            }
        };
        is_guarded && run.retry_repeats_side_effect(node)
    }

    pub(super) fn plan_resolve(
        &self,
        command: Resolve,
        verdict: &mut VerdictBuilder,
    ) -> Option<(Operation, Vec<Target>)> {
        let value = Json::parse(command.value_json);
        let value = value.map_err(|error| verdict.add_error(CommandError::InvalidValue(error))).ok()?;
        let dead_letter = self.select_by_id(&command.letter, verdict)?;
        Some((Operation::Resolve(value), group_by_run(vec![dead_letter], verdict)))
    }

    pub(super) fn resolve_run(
        &mut self,
        run_id: &RunId,
        ids: &[SubjectToken],
        value: &Json,
        verdict: &mut VerdictBuilder,
    ) {
        if let Some(dead_letter) = self.select_by_id(&ids[0], verdict).cloned()
            && let Some(dead_letter) = self.resubmit_or_route(run_id, &dead_letter, Some(value), verdict)
        {
            let event = RunEvent::Resolve { dead_letter, value: value.clone() };
            add_replay_results(verdict, self.apply_to_run(run_id, event));
        }
    }

    /// Resubmits the dead letter's rejected submission, if it has one. Otherwise returns the reference from
    /// which its run must continue.
    fn resubmit_or_route(
        &mut self,
        run_id: &RunId,
        dead_letter: &DeadLetter,
        corrected_input: Option<&Json>,
        verdict: &mut VerdictBuilder,
    ) -> Option<DeadLetterReference> {
        let (id, reason) = (dead_letter.view.id.clone(), dead_letter.get_reason());
        match dead_letter.target.clone() {
            ReplayTarget::Submission(submission) => {
                let RejectedSubmission(_, submitted) = *submission;
                self.shared.discard_dead_letter(&id);
                self.resubmit_run(run_id, submitted, corrected_input);
                verdict.add_result(&id, Ok(()));
                None
            }
            target => Some(DeadLetterReference { id, reason, target }),
        }
    }

    pub(super) fn plan_discard(
        &self,
        command: Discard,
        verdict: &mut VerdictBuilder,
    ) -> (Operation, Vec<Target>) {
        let dead_letters = self.select_dead_letters(&command.letters.unwrap_or_default(), verdict);
        let targets = dead_letters.into_iter().map(|dead_letter| {
            (dead_letter.view.run.clone().unwrap_or_else(RunId::unknown), vec![dead_letter.view.id.clone()])
        });
        (Operation::Discard, targets.collect())
    }

    pub(super) fn discard_from_run(
        &mut self,
        run_id: &RunId,
        ids: &[SubjectToken],
        verdict: &mut VerdictBuilder,
    ) {
        let id = &ids[0];
        match self.select_by_id(id, verdict).map(|dead_letter| dead_letter.view.run.is_some()) {
            Some(true) => _ = self.apply_to_run(run_id, RunEvent::DiscardDeadLetter(id.clone())),
            Some(false) => self.shared.discard_dead_letter(id),
            None => return,
        }
        verdict.add_result(id, Ok(()));
    }

    /// Returns the dead letters that match `filter`, and adds an error to `verdict` for each unknown id.
    fn select_dead_letters(&self, filter: &Letters, verdict: &mut VerdictBuilder) -> Vec<&Arc<DeadLetter>> {
        if !filter.ids.is_empty() {
            let unique_ids = BTreeSet::from_iter(&filter.ids);
            return unique_ids.into_iter().filter_map(|id| self.select_by_id(id, verdict)).collect();
        }
        let run_id = Some(filter.run.as_str()).filter(|run_id| !run_id.is_empty());
        let batch = Some(filter.batch.as_str()).filter(|batch| !batch.is_empty());
        let (cause, until) = if self.shared.format.reads_format_2_requests() {
            (filter.cause.as_ref(), filter.until)
        } else {
            (None, None)
        };
        if !filter.all && run_id.is_none() && batch.is_none() && cause.is_none() {
            verdict.add_error(CommandError::MissingDeadLetterFilter);
            return Vec::new();
        }
        let matching = self.find_dead_letters(run_id, batch).into_iter().filter(|dead_letter| {
            let view = &dead_letter.view;
            until.is_none_or(|until| view.time <= until)
                && cause.is_none_or(|cause| view.get_cause() == *cause)
        });
        matching.collect()
    }

    fn select_by_id(&self, id: &str, verdict: &mut VerdictBuilder) -> Option<&Arc<DeadLetter>> {
        let dead_letter = self.shared.dead_letters.get(id);
        if dead_letter.is_none() {
            verdict.add_result(id, Err(CommandError::UnknownDeadLetter));
        }
        dead_letter
    }
}

fn add_replay_results(verdict: &mut VerdictBuilder, feedback: CommandFeedback) {
    for (dead_letter_id, result) in feedback.replay_results {
        verdict.add_result(&dead_letter_id, result.map_err(CommandError::from));
    }
}

/// Returns one target for each run, the rejected runs first. Refuses the dead letters that have no run.
fn group_by_run(mut dead_letters: Vec<&Arc<DeadLetter>>, verdict: &mut VerdictBuilder) -> Vec<Target> {
    dead_letters.sort_by_key(|dead_letter| !matches!(dead_letter.target, ReplayTarget::Submission(_)));
    let mut ids_by_run = IndexMap::<_, Vec<_>>::new();
    for view in dead_letters.into_iter().map(|dead_letter| &dead_letter.view) {
        match &view.run {
            Some(run_id) => ids_by_run.entry(run_id.clone()).or_default().push(view.id.clone()),
            None => verdict.add_result(&view.id, Err(CommandError::NotReplayable)),
        }
    }
    ids_by_run.into_iter().collect()
}
