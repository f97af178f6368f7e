//! The only path between a run and shared state: sends the run an event, applies its effects in order, and
//! responds to its requests.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use hopwise_protocol::{RunId, SubjectToken};

use super::{
    Effect, NamespaceState, OutboxMessage, QuestionId, Timer,
    shared::{SharedState, Wakeup},
};
use crate::run::{
    AnswerError, Environment, Failure, MemoryOperation, NamespaceRequest, NamespaceResponse, ReplayError,
    Run, RunEffect, RunEvent,
};

/// The effects of an event that concern the command that caused it.
#[derive(Default)]
pub struct CommandFeedback {
    pub answer_result: Option<Result<(), AnswerError>>,
    /// By dead letter id.
    pub replay_results: Vec<(SubjectToken, Result<(), ReplayError>)>,
    pub is_batch_limit_raised: bool,
    pub is_aborted: bool,
}

impl NamespaceState {
    /// Applies `event` to the run `run_id` until the run is idle or yields. Does nothing if it is not in memory.
    /// Only the mailbox knows whether the run is ready for an event.
    pub(super) fn apply_to_run(&mut self, run_id: &RunId, event: RunEvent) -> CommandFeedback {
        self.drive_run(run_id, Vec::new(), Some(event))
    }

    /// Applies the effects of a slice that has replaced the run.
    pub(super) fn apply_slice_effects(&mut self, run_id: &RunId, effects: Vec<RunEffect>) {
        self.drive_run(run_id, effects, None);
    }

    fn drive_run(
        &mut self,
        run_id: &RunId,
        mut effects: Vec<RunEffect>,
        mut event: Option<RunEvent>,
    ) -> CommandFeedback {
        let mut feedback = CommandFeedback::default();
        let Some(run) = self.runs.get_mut(run_id).map(Arc::make_mut) else { return feedback };
        let (format, was_open) = (self.shared.format, !run.has_ended());
        loop {
            for effect in effects {
                event = self.shared.apply_run_effect(run, effect, &mut feedback);
            }
            let Some(event) = event.take() else { break };
            let work_limit = self.work_budget.get_entry_limit(format);
            let environment = Environment { workflows: &self.shared.catalog, format, work_limit };
            effects = run.apply(self.journal_time, event, environment);
        }
        self.open_run_count = self.open_run_count + usize::from(!run.has_ended()) - usize::from(was_open);
        if run.has_yielded() {
            self.schedule_continuation(run_id);
        }
        self.on_run_changed(run_id);
        feedback
    }

    /// Must be called after every change to a run in memory.
    pub(super) fn on_run_changed(&mut self, run_id: &RunId) {
        let Some(run) = self.runs.get_mut(run_id).map(Arc::make_mut) else { return };
        if let Some(record_sequence) = run.get_record_sequence().filter(|_| run.is_final()) {
            return self.remove_run(run_id, record_sequence, None);
        }
        run.modified_sequence = self.journal_sequence;
        if let Some(entry) = self.index.mark_modified(run_id, self.journal_sequence) {
            entry.input_digest = run.input_digest;
        }
        let run = &self.runs[run_id];
        self.run_cache.update(run, self.measure_run(run), self.journal_time);
    }
}

impl SharedState {
    /// Returns the run's next event if `effect` is a request.
    fn apply_run_effect(
        &mut self,
        run: &Run,
        effect: RunEffect,
        feedback: &mut CommandFeedback,
    ) -> Option<RunEvent> {
        let run_id = &run.identity.id;
        match effect {
            RunEffect::Dispatch(key) => self.effects.push(Effect::Dispatch(key)),
            RunEffect::DispatchClosed(key) => self.effects.push(Effect::DispatchClosed(key)),
            RunEffect::RetryScheduled(key) => self.effects.push(Effect::RetryScheduled(key)),
            RunEffect::CancelDispatch(key) => _ = self.enqueue_outbox(OutboxMessage::CancelDispatch(key)),
            RunEffect::Throttled { delay_millis } => {
                self.effects.push(Effect::Throttled(run_id.clone(), delay_millis));
            }
            RunEffect::WaitForLeader(wait) => self.effects.push(Effect::WaitForLeader(wait)),
            RunEffect::SetTimer { node, due } => {
                _ = self.timers.insert(Timer { due, run_id: run_id.clone(), node })
            }
            RunEffect::ClearTimer { node, due } => {
                _ = self.timers.remove(&Timer { due, run_id: run_id.clone(), node })
            }
            RunEffect::OpenQuestion { id, node } => {
                if let Some(id) = QuestionId::parse(&id) {
                    self.open_questions.insert(id, run[node].as_question().asked_at, run_id, Some(node));
                }
                self.enqueue_outbox(OutboxMessage::Question(id));
            }
            RunEffect::CloseQuestion(id) => {
                QuestionId::parse(&id).into_iter().for_each(|id| self.open_questions.remove(id))
            }
            RunEffect::AddLockHolder { lock, node } => self.locks.add_holder(&lock, (run_id.clone(), node)),
            RunEffect::ReleaseLock { lock, node } => {
                if let Some(holder) = self.locks.release(&lock, &(run_id.clone(), node)) {
                    self.wakeups.push_back(Wakeup::LockGranted { lock_name: lock.name, holder });
                }
            }
            RunEffect::ChargeBatch { previous, current } => {
                self.get_batch_mut(run).account.replace_charge(previous, current);
            }
            RunEffect::BatchReservationReleased => {
                self.wakeups.extend(run.identity.batch.clone().map(Wakeup::BatchBudgetAvailable));
            }
            RunEffect::WaitForBatchBudget => {
                self.get_batch_mut(run).waiting_runs.insert((run.identity.started_at, run_id.clone()));
            }
            RunEffect::RaiseBatchLimit(increase) => {
                self.get_batch_mut(run).account.raise_limit(increase);
                feedback.is_batch_limit_raised = true;
            }
            RunEffect::CreateDeadLetter { view, target, original } => {
                self.add_dead_letter(*view, target, original)
            }
            RunEffect::DiscardDeadLetter(id) => self.discard_dead_letter(&id),
            RunEffect::PublishResult(result) => _ = self.enqueue_outbox(OutboxMessage::Result(result.into())),
            RunEffect::AnswerResult(result) => feedback.answer_result = Some(result),
            RunEffect::ReplayResult { dead_letter_id, result } => {
                feedback.replay_results.push((dead_letter_id, result));
            }
            RunEffect::Aborted => {
                feedback.is_aborted = true;
                feedback.answer_result = None;
            }
            RunEffect::Request(request) => {
                // As in `Run::apply`, a panic must fail only the run that caused it.
                return Some(match catch_unwind(AssertUnwindSafe(|| self.serve_request(run, request))) {
                    Ok(response) => RunEvent::Response(response),
                    Err(payload) => RunEvent::Abort(Failure::from_panic(&*payload)),
                });
            }
        }
        None
    }

    fn serve_request(&mut self, run: &Run, request: NamespaceRequest) -> NamespaceResponse {
        match request {
            NamespaceRequest::AcquireLock { lock, node } => {
                let is_acquired = self.locks.acquire(&lock, (run.identity.id.clone(), node));
                NamespaceResponse::AcquireLock { is_acquired }
            }
            NamespaceRequest::GetBatchAccount => {
                NamespaceResponse::GetBatchAccount(self.get_batch_mut(run).account)
            }
            NamespaceRequest::AccessMemory { store_key, operation } => match *operation {
                MemoryOperation::Search { query } => {
                    let store = self.memory_stores.get(&store_key).cloned().unwrap_or_default();
                    NamespaceResponse::SearchMemory { store, query }
                }
                operation => {
                    NamespaceResponse::AccessMemory(operation.execute_in(&mut self.memory_stores, &store_key))
                }
            },
            NamespaceRequest::DiscardDeadLetters(selector) => {
                NamespaceResponse::DiscardDeadLetters { discarded_ids: self.discard_matching(run, selector) }
            }
        }
    }
}
