//! An in-memory orchestrator with a virtual clock. It publishes each outbox message immediately.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use hopwise_protocol::{
    SubjectToken,
    views::{DeadLetterFilter, Question, RunQuery, RunView},
    wire::{Body, Envelope, Event, OpenCall, Published, TimerFired, event},
};
use serde_json::{Value, json};
use uuid::Uuid;

use super::effect::{describe_dispatch, describe_effect};
use crate::{
    namespace::{DispatchKey, Effect, NamespaceState, OutboxMessage, WorkLimits},
    run::{LeaderWait, Run, WaitCause},
    simulation::{
        JournalMessage, Records, Snapshot, get_namespace, list_all_questions, respond_to_effect,
        store_evicted_run,
    },
};

/// 2027-01-15T08:00:00Z.
pub const START_TIME: u64 = 1_800_000_000_000;

/// Each costs a snapshot, so the rest of a larger event has the default limits.
const MAX_CONSTRAINED_SLICES: usize = 40;

pub struct SentDispatch {
    pub key: DispatchKey,
    pub envelope: Envelope,
    /// See [`describe_dispatch`].
    pub fields: Value,
    pub is_outstanding: bool,
}

#[derive(Default)]
pub struct TestOrchestrator {
    pub state: NamespaceState,
    standby: NamespaceState,
    pub elapsed_millis: u64,
    /// The run of the effects that name none.
    pub default_run_id: &'static str,
    /// The effects since they were last taken, as JSON.
    pub effects: Vec<Value>,
    /// Oldest first.
    pub dispatches: Vec<SentDispatch>,
    /// The open call in each task's checkpoint log.
    pub open_calls: BTreeMap<Uuid, OpenCall>,
    /// Unless this is set, a run that requests admission gets it immediately.
    pub is_admission_blocked: bool,
    /// The versions that the deploys created, oldest first.
    pub versions: Vec<String>,
    /// Each run yields after every job, and is evicted whenever it is parked.
    pub is_constrained: bool,
    /// The number of slices since the last event of the rule.
    slice_count: usize,
    evicted_records: Records,
    records: BTreeMap<SubjectToken, Arc<Run>>,
    stored_dead_letters: BTreeSet<SubjectToken>,
}

pub fn encode_event(run_id: &str, kind: event::Kind) -> Bytes {
    Envelope { run_id: run_id.into(), ..Envelope::new("", Body::Event(Event { kind: Some(kind) })) }
        .to_bytes()
}

impl TestOrchestrator {
    pub fn get_time(&self) -> u64 {
        START_TIME + self.elapsed_millis
    }

    fn restart_standby(&mut self) {
        self.standby = Snapshot::from_state(&self.state).to_state();
        assert!(self.standby.shared.timers.is_superset(&self.state.shared.timers), "timers after a restart");
        // A timer whose event waits in a mailbox fires again after a restart.
        if self.state.list_deferred_work().is_empty() {
            assert_eq!(self.standby.shared.timers, self.state.shared.timers, "timers after a restart");
        }
        self.set_work_limits();
    }

    /// Evicts the parked runs of a constrained orchestrator, and restarts the standby.
    pub fn prepare_for_event(&mut self) {
        self.slice_count = 0;
        let candidates = self.state.iter_eviction_candidates(u64::MAX).filter(|_| self.is_constrained);
        for run_id in Vec::from_iter(candidates.map(|(run_id, _)| run_id.clone())) {
            if let Some(event) = store_evicted_run(&self.state, &run_id, &mut self.evicted_records) {
                self.apply_event(&run_id, event);
            }
        }
        self.restart_standby();
    }

    fn set_work_limits(&mut self) {
        let mut limits = WorkLimits::default();
        if self.is_constrained && self.slice_count < MAX_CONSTRAINED_SLICES {
            (limits.entry_units, limits.slice_units) = (1, 1);
        }
        (self.state.work_budget.limits, self.standby.work_budget.limits) = (limits, limits);
    }

    pub fn list_questions(&self) -> Vec<Question> {
        list_all_questions(&self.state, &self.evicted_records)
    }

    /// Applies one journal message, then its continuations and restores, and then the entries that confirm
    /// its outbox messages.
    pub fn apply_message(&mut self, subject: String, payload: Bytes) {
        let (mut messages, mut confirmations) = (VecDeque::from([(subject, payload)]), Vec::new());
        while let Some((subject, payload)) = messages.pop_front() {
            let message = JournalMessage { subject, time: self.get_time(), payload, is_quarantined: false };
            let effects = message.apply_to(&mut self.state);
            assert_eq!(message.apply_to(&mut self.standby), effects, "effects after a restart");
            for effect in effects {
                let response = respond_to_effect(&self.state, &effect, &self.evicted_records);
                let subject = get_namespace().format_core_journal_subject();
                messages.extend(response.map(|(run_id, event)| (subject, encode_event(&run_id, event))));
                confirmations.extend(self.execute_effect(effect));
            }
            if self.is_constrained && !messages.is_empty() && self.slice_count < MAX_CONSTRAINED_SLICES {
                self.slice_count += 1;
                self.restart_standby();
            }
        }
        for published in confirmations {
            self.apply_event("", event::Kind::Published(published));
        }
        if !self.is_admission_blocked {
            self.end_leader_wait(|wait| wait.cause == WaitCause::Admission);
        }
    }

    pub fn apply_event(&mut self, run_id: &str, kind: event::Kind) {
        self.apply_message(get_namespace().format_core_journal_subject(), encode_event(run_id, kind));
    }

    /// Ends the oldest wait for which `is_match` is true, if any.
    pub fn end_leader_wait(&mut self, is_match: impl Fn(&LeaderWait) -> bool) {
        if let Some(wait) = self.state.list_leader_waits().into_iter().find(is_match) {
            let fired = TimerFired { node: Some(wait.node as u32), due: wait.due };
            self.apply_event(&wait.run_id, event::Kind::TimerFired(fired));
        }
    }

    pub fn advance_clock(&mut self, millis: u64) {
        let end_time = self.get_time() + millis;
        while let Some(timer) =
            self.state.shared.timers.first().filter(|timer| timer.due <= end_time).cloned()
        {
            self.elapsed_millis = self.elapsed_millis.max(timer.due - START_TIME);
            let fired = TimerFired { node: timer.node.map(|node| node as u32), due: timer.due };
            self.apply_event(&timer.run_id, event::Kind::TimerFired(fired));
            assert!(!self.state.shared.timers.contains(&timer), "{timer:?} is still set after it fired");
        }
        self.elapsed_millis = end_time - START_TIME;
    }

    pub fn record_effect(&mut self, kind: &str, fields: Value) {
        self.effects.push(describe_effect(kind, self.default_run_id, fields));
    }

    fn get_dispatch_mut(&mut self, key: &DispatchKey) -> &mut SentDispatch {
        self.dispatches.iter_mut().rfind(|dispatch| dispatch.key == *key).expect("the dispatch was sent")
    }

    fn record_dispatch_effect(&mut self, kind: &str, key: &DispatchKey) {
        let path = self.get_dispatch_mut(key).fields["step"].clone();
        self.record_effect(kind, json!({"run": key.run_id, "step": path}));
    }

    /// Returns the confirmation if the effect is an outbox message.
    fn execute_effect(&mut self, effect: Effect) -> Option<Published> {
        match effect {
            Effect::Dispatch(key) => {
                let envelope = self.state.build_task_envelope(&key).expect("a new dispatch has an envelope");
                assert_eq!(
                    self.standby.build_task_envelope(&key).as_ref(),
                    Some(&envelope),
                    "envelope after a restart"
                );
                let fields = describe_dispatch(&key.queue, &envelope, START_TIME);
                self.effects.push(fields.clone());
                self.dispatches.push(SentDispatch { key, envelope, fields, is_outstanding: true });
            }
            Effect::DispatchClosed(key) => {
                let was_outstanding = std::mem::take(&mut self.get_dispatch_mut(&key).is_outstanding);
                // An outcome that waits in a mailbox closes its dispatch early.
                assert!(was_outstanding || self.is_constrained, "{key:?} was closed twice");
            }
            Effect::RetryScheduled(key) => self.record_dispatch_effect("retry", &key),
            Effect::Throttled(run_id, millis) => {
                self.record_effect("throttled", json!({"run": run_id, "millis": millis}));
            }
            Effect::ContinuationDue(..)
            | Effect::CommandsDue
            | Effect::RestoreDue(_)
            | Effect::EvictionEnded(_)
            | Effect::RestoreEnded(_) => {}
            Effect::Admitted(run_id) => self.record_effect("admitted", json!({"run": run_id})),
            Effect::WaitForLeader(wait) => {
                if self.is_admission_blocked || wait.cause != WaitCause::Admission {
                    self.record_effect("wait_for_leader", json!({"run": wait.run_id, "queue": wait.queue}));
                }
            }
            Effect::Deployed(name) => {
                let live = self.state.list_workflows().into_iter().find(|workflow| workflow.id == name);
                self.versions.push(live.expect("a deployed workflow is listed").version);
            }
            Effect::Verdict(_, verdict) => {
                if verdict.applied_count > 0 {
                    self.record_effect("applied", json!({"count": verdict.applied_count}));
                }
                for reason in verdict.rejection_reasons {
                    self.record_effect("refused", json!({"reason": reason}));
                }
            }
            Effect::OutboxEnqueued(outbox_id) => return Some(self.publish_outbox_message(outbox_id)),
        }
        None
    }

    fn publish_outbox_message(&mut self, outbox_id: u64) -> Published {
        let mut published = Published { notice: outbox_id, record: 1, ..Published::default() };
        match self.state.shared.outbox[&outbox_id].clone() {
            OutboxMessage::Result(result) => {
                self.records.insert(result.run.clone(), self.state.runs[&result.run].clone());
                self.record_effect("result", json!(result));
            }
            OutboxMessage::IdConflict(result) => self.record_effect("result", json!(result)),
            OutboxMessage::Question(id) => {
                if let Some(question) = self.state.get_open_question(&id) {
                    self.record_effect("question", json!(question));
                }
            }
            OutboxMessage::StoreDeadLetter { id, .. } => {
                let filter = DeadLetterFilter { id: Some(id.to_string()), ..DeadLetterFilter::default() };
                for dead_letter in self.state.list_dead_letters(&filter) {
                    self.stored_dead_letters.insert(dead_letter.id.clone());
                    self.record_effect("dead_letter", json!(dead_letter));
                }
            }
            OutboxMessage::DeleteDeadLetter { id, .. } => drop(self.stored_dead_letters.remove(&id)),
            OutboxMessage::CancelDispatch(key) => {
                published.open_calls.extend(self.open_calls.get(&key.task_id).cloned());
                published.tool_call_count = published.open_calls.len() as u32;
                self.record_dispatch_effect("cancel_dispatch", &key);
            }
        }
        published
    }

    /// `None` if the run is unknown or has expired.
    pub fn build_run_view(&self, run_id: SubjectToken) -> Option<RunView> {
        self.state.index.get(&run_id)?;
        let evicted_run = self.state.get_evicted_record(&run_id).map(|record| {
            Arc::new(Run::from_record(&self.evicted_records[record.sequence as usize]).unwrap())
        });
        let run =
            self.state.runs.get(&run_id).or(evicted_run.as_ref()).unwrap_or_else(|| &self.records[&run_id]);
        Some(run.build_view(&RunQuery::full(run_id), &self.state.shared.catalog))
    }

    /// Asserts that the effects so far add up to the state's outstanding dispatches and dead letters.
    pub fn assert_effects_match_state(&self) {
        let outstanding = self.dispatches.iter().filter(|dispatch| dispatch.is_outstanding);
        assert_eq!(
            BTreeSet::from_iter(
                outstanding.map(|dispatch| (dispatch.key.task_id, dispatch.key.dispatch_number))
            ),
            BTreeSet::from_iter(
                self.state.list_in_flight_dispatches().iter().map(|key| (key.task_id, key.dispatch_number))
            )
        );
        let dead_letters = self.state.list_dead_letters(&DeadLetterFilter::default());
        assert_eq!(self.stored_dead_letters, BTreeSet::from_iter(dead_letters.into_iter().map(|it| it.id)));
    }
}
