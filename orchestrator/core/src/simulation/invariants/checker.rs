//! Applies each journal message to the reference state, and runs the checks for its kind.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use hopwise_protocol::{
    SubjectToken,
    views::{DeadLetterFilter, DeadLetterView, RunQuery, RunSummary, RunView},
    wire::{Body, Command, Envelope, Event, command, event},
};
use serde_json::json;
use uuid::Uuid;

use crate::{
    namespace::{Effect, NamespaceState},
    run::Run,
    simulation::{journal::JournalMessage, snapshot::Snapshot},
};

#[derive(Default)]
pub struct InvariantChecker {
    pub reference: NamespaceState,
    /// How often each case was reached.
    pub coverage: BTreeMap<String, usize>,
    /// The reference state's effects and dispatch envelopes, by journal position.
    expected_effects: Vec<(Vec<Effect>, Vec<Envelope>)>,
    /// Every run that has started, including expired ones. An id occurs again after it has expired.
    pub(super) histories: Vec<RunHistory>,
    /// The index in `histories` of each run that has not expired.
    pub(super) retained_runs: BTreeMap<SubjectToken, usize>,
    pub(super) tasks: BTreeMap<SubjectToken, TaskHistory>,
    /// The results that are in the outbox or have left it, as JSON, by outbox id.
    pub(super) outbox_results: BTreeMap<u64, String>,
    pub(super) published_outbox_ids: BTreeSet<u64>,
    pub(super) last_submission_sequence: u64,
    /// The `$RELEASE` of the live workflow versions.
    pub(super) live_release: u8,
    /// The live version of the scheduled workflow, and the time up to which its ticks are ignored.
    pub(super) schedule: (String, u64),
    /// Increases when every run of the batch has expired, which resets its budget.
    pub(super) batch_generation: u32,
    /// The task of the step `locked` whose cancelled call may be running, and when that call expires.
    pub(super) cancelled_call: Option<(Uuid, u64)>,
}

#[derive(Default)]
pub(super) struct RunHistory {
    pub id: String,
    pub workflow: String,
    /// Derived from the run's key, so it differs between two runs of one id.
    pub trace_id: String,
    /// The `live_release` when the run left the status `rejected`, or started.
    pub release: Option<u8>,
    pub batch_generation: Option<u32>,
    pub revision: u32,
    /// The outbox id of each revision's first result.
    pub result_outbox_ids: BTreeMap<u32, u64>,
    /// The hop count and revision at the last comparison with `max_hops`.
    pub checked_hops: (u32, u32),
    pub spent_tokens: u64,
    /// By step path: the dead letters that an operator replayed by id.
    pub replayed_dead_letters: BTreeMap<String, BTreeSet<SubjectToken>>,
}

#[derive(Default)]
pub(super) struct TaskHistory {
    /// The index in `InvariantChecker::histories`.
    pub run_index: usize,
    pub path: String,
    pub dispatch_count: u32,
    pub has_succeeded: bool,
    pub non_idempotent_call_count: usize,
}

/// One journal message's effects, with the state that it was applied to.
pub(super) struct Transition {
    pub effects: Vec<Effect>,
    /// The runs that were in memory.
    pub previous_runs: HashMap<SubjectToken, Arc<Run>>,
    /// Filled only for an `Expired` event.
    pub previous_summaries: Vec<RunSummary>,
    /// Filled only for a `Resolve` command whose dead letter exists.
    pub resolved_dead_letter: Option<DeadLetterView>,
}

fn build_envelopes(state: &NamespaceState, effects: &[Effect]) -> Vec<Envelope> {
    let build_envelope = |effect: &Effect| match effect {
        Effect::Dispatch(key) => state.build_task_envelope(key),
        _ => None,
    };
    effects.iter().filter_map(build_envelope).collect()
}

impl InvariantChecker {
    pub fn apply_message(&mut self, message: &JournalMessage) {
        // An answer is JSON, so it has no envelope.
        let envelope = Envelope::from_bytes(message.payload.clone()).unwrap_or_default();
        let (event, command) = match &envelope.body {
            Some(Body::Event(Event { kind })) => (kind.as_ref(), None),
            Some(Body::Command(Command { kind })) => (None, kind.as_ref()),
            _ => (None, None),
        };
        let (mut previous_summaries, mut resolved_dead_letter) = (Vec::new(), None);
        match (event, command) {
            (Some(event::Kind::Published(published)), _) => self.track_cancelled_call(published),
            (Some(event::Kind::Expired(_)), _) => previous_summaries = self.list_summaries(),
            (_, Some(command::Kind::Resolve(resolve))) => {
                resolved_dead_letter = self.find_dead_letter(&resolve.letter)
            }
            _ => {}
        }
        let previous_runs = self.reference.runs.clone();
        let effects = message.apply_to(&mut self.reference);
        let transition = Transition { effects, previous_runs, previous_summaries, resolved_dead_letter };

        match (event, command) {
            (Some(event::Kind::Submitted(submitted)), _) => {
                self.check_submission(&envelope.run_id.parse().unwrap(), submitted, &transition);
            }
            (Some(event::Kind::Admitted(_)), _) => self.check_deadline_restart(&envelope.run_id, &transition),
            (Some(event::Kind::Expired(expired)), _) => self.check_expiry(expired.before, &transition),
            (_, Some(command::Kind::Resolve(resolve))) => self.check_resolve(resolve, &transition),
            (_, Some(command::Kind::Deploy(_))) => self.check_deploy(&transition),
            _ => {}
        }
        self.check_runs(&transition);
        self.check_results(&transition);
        let envelopes = build_envelopes(&self.reference, &transition.effects);
        self.expected_effects.push((transition.effects, envelopes));
    }

    pub fn check_replica_effects(&self, state: &NamespaceState, effects: &[Effect]) {
        let (expected_effects, expected_envelopes) =
            &self.expected_effects[state.journal_sequence as usize - 1];
        assert!(
            expected_effects == effects && *expected_envelopes == build_envelopes(state, effects),
            "guarantee 7: a replica's effects differ from the reference at position {}",
            state.journal_sequence
        );
    }

    pub fn is_quiescent(&self, submission_count: usize) -> bool {
        self.last_submission_sequence == submission_count as u64
            && self.reference.shared.outbox.is_empty()
            && self.reference.shared.timers.is_empty()
            && self.reference.open_run_count == 0
    }

    pub fn check_quiescent_state(&self) {
        for history in &self.histories {
            self.assert_results_published(history);
        }
        for (id, run) in &self.reference.runs {
            assert!(self.has_dead_letter(id), "{id} is in memory without a dead letter");
            assert_eq!(self.build_view(id, run, false).waiting_for, [""; 0], "{id} has ended");
        }
        let head = Snapshot::from_state(&self.reference).decode_head();
        assert_eq!(head["submitted"][1], self.last_submission_sequence, "the last submission's sequence");
        assert_eq!(head["shared"]["locks"], json!({}), "an ended run holds a lock");
        assert!(self.reference.list_questions().is_empty(), "an ended run has an open question");
    }

    /// The `$RELEASE` that a run has pinned, or `None` while it is rejected.
    pub fn get_release(&self, run_id: &SubjectToken) -> Option<u8> {
        self.histories[self.retained_runs[run_id]].release
    }

    pub(super) fn record_coverage(&mut self, case: impl Into<String>) {
        *self.coverage.entry(case.into()).or_default() += 1;
    }

    pub(super) fn build_view(&self, id: &SubjectToken, run: &Run, values: bool) -> RunView {
        run.build_view(
            &RunQuery { include_values: values, ..RunQuery::full(id.clone()) },
            &self.reference.shared.catalog,
        )
    }

    pub(super) fn list_summaries(&self) -> Vec<RunSummary> {
        self.reference.list_runs(&Default::default())
    }

    /// The runs in memory that the transition created or modified. `previous_runs` shares each run, so the
    /// core copies a run before it modifies it.
    pub(super) fn list_changed_runs(&self, transition: &Transition) -> Vec<SubjectToken> {
        let changed_runs = self.reference.runs.iter().filter(|(id, run)| {
            transition.previous_runs.get(*id).is_none_or(|previous| !Arc::ptr_eq(previous, run))
        });
        changed_runs.map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn find_dead_letter(&self, id: &str) -> Option<DeadLetterView> {
        self.reference
            .list_dead_letters(&DeadLetterFilter { id: Some(id.into()), ..Default::default() })
            .pop()
    }

    pub(super) fn has_dead_letter(&self, run_id: &SubjectToken) -> bool {
        let dead_letters = self.reference.list_dead_letters(&DeadLetterFilter::default());
        dead_letters.iter().any(|dead_letter| dead_letter.run.as_ref() == Some(run_id))
    }
}
