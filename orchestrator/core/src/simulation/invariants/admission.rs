//! A model of which submissions and schedule ticks start a run.

use hopwise_protocol::{
    SubjectToken,
    views::{Admission, AdmissionQuery, RunView, Status, StepView},
    wire::Submitted,
};

use super::checker::{InvariantChecker, RunHistory, Transition};
use crate::namespace::{Effect, OutboxMessage, WorkLimits};

/// `limits.deadline` in `workflows.yaml`.
fn get_deadline_millis(workflow: &str) -> u64 {
    match workflow {
        "payment" => 60_000,
        "delegation" => 90_000,
        _ => 3_600_000,
    }
}

fn get_expected_rejection(submitted: &Submitted) -> Option<&'static str> {
    match &submitted.submission {
        None => Some("malformed"),
        Some(_) if submitted.workflow == "missing" => Some("unknown_workflow"),
        Some(submission) if submission.input_json == "{}" && submitted.tick == 0 => Some("invalid_input"),
        Some(_) => None,
    }
}

impl InvariantChecker {
    /// Whether an entry may take effect later. The checks that compare the states before and after one entry
    /// then do not apply.
    pub fn is_constrained(&self) -> bool {
        self.reference.work_budget.limits != WorkLimits::default()
    }

    pub(super) fn check_deploy(&mut self, transition: &Transition) {
        let Some(Effect::Deployed(name)) = transition.effects.first() else {
            panic!("a workflow does not compile: {:?}", transition.effects)
        };
        if &**name == "report" {
            let live =
                self.reference.list_workflows().into_iter().find(|workflow| workflow.id == *name).unwrap();
            if live.version != self.schedule.0 {
                self.schedule = (live.version, self.reference.journal_time);
                self.live_release += 1;
            }
        }
    }

    pub(super) fn check_submission(
        &mut self,
        id: &SubjectToken,
        submitted: &Submitted,
        transition: &Transition,
    ) {
        if let Some(case) = self.classify_ignored_entry(submitted) {
            assert_eq!(transition.effects, [], "guarantee 2: {case} of {id}");
            assert_eq!(self.list_changed_runs(transition), [], "guarantee 2: {case} of {id}");
            return self.record_coverage(case);
        }
        match self.retained_runs.get(id).map(|&index| &self.histories[index]) {
            None => self.check_new_run(id, submitted),
            Some(existing) => {
                assert_eq!(self.list_changed_runs(transition), [], "guarantee 2: the id {id} was reused");
                if existing.workflow != submitted.workflow {
                    self.check_id_conflict(id, submitted, transition);
                } else if self.reference.get_evicted_record(id).is_none() {
                    self.check_repeated_id(id, transition);
                }
            }
        }
    }

    /// Names the reason why the entry must have no effect. Otherwise, records the entry as consumed.
    fn classify_ignored_entry(&mut self, submitted: &Submitted) -> Option<&'static str> {
        if submitted.tick == 0 {
            if submitted.sequence <= self.last_submission_sequence {
                return Some("duplicate submission entry");
            }
            assert_eq!(submitted.sequence, self.last_submission_sequence + 1, "a submission was skipped");
            self.last_submission_sequence = submitted.sequence;
            return None;
        }
        let (live_version, last_tick) = &mut self.schedule;
        if submitted.submission.as_ref().unwrap().version != *live_version {
            Some("tick of a replaced version")
        } else if submitted.tick <= *last_tick {
            Some("duplicate or late tick")
        } else {
            *last_tick = submitted.tick;
            None
        }
    }

    fn check_new_run(&mut self, id: &SubjectToken, submitted: &Submitted) {
        let run = self.reference.runs.get(id).unwrap_or_else(|| panic!("guarantee 1: {id} did not start"));
        let view = self.build_view(id, run, false);
        let rejection = view.result.as_ref().filter(|result| result.status == Status::Rejected);
        let expected_rejection = get_expected_rejection(submitted);
        if run.has_yielded() {
            let is_pending = run.nodes.is_empty();
            assert_eq!(self.query_admission(id, submitted) == Admission::Pending, is_pending, "{id}");
            return self.add_history(id, submitted, view);
        }
        assert_eq!(rejection.and_then(|result| result.reason.as_deref()), expected_rejection, "{id}");
        assert_eq!(self.has_dead_letter(id), expected_rejection.is_some(), "guarantee 1: {id}");
        let expected_admission =
            if expected_rejection.is_some() { Admission::Rejected } else { Admission::Accepted };
        assert_eq!(self.query_admission(id, submitted), expected_admission, "{id}");
        if submitted.tick > 0 {
            assert_eq!((view.time, &view.version), (submitted.tick, &self.schedule.0), "{id}");
        }
        self.add_history(id, submitted, view);
    }

    fn add_history(&mut self, id: &SubjectToken, submitted: &Submitted, view: RunView) {
        if self.histories.iter().any(|expired| expired.id == **id) {
            assert!(
                self.histories.iter().all(|other| other.trace_id != view.trace_id),
                "{id} reuses a run key"
            );
            self.record_coverage("expired id reused");
        }
        self.retained_runs.insert(id.clone(), self.histories.len());
        self.histories.push(RunHistory {
            id: id.to_string(),
            workflow: submitted.workflow.clone(),
            trace_id: view.trace_id,
            batch_generation: view.summary.batch.map(|_| self.batch_generation),
            ..RunHistory::default()
        });
    }

    /// A repeat has no effect, except that it republishes a result whose retention period has passed.
    fn check_repeated_id(&mut self, id: &SubjectToken, transition: &Transition) {
        let ended =
            self.reference.runs.get(id).and_then(|run| self.build_view(id, run, false).summary.ended_at);
        if ended.is_some_and(|ended| ended < self.reference.retention_cutoff) {
            let messages = self.list_outbox_messages(transition);
            assert!(
                matches!(messages[..], [OutboxMessage::Result(result)] if result.run == *id),
                "{messages:?}"
            );
            self.record_coverage("expired result republished");
        } else {
            assert_eq!(transition.effects, [], "guarantee 2: a repeat of {id}");
            self.record_coverage("repeated id");
        }
    }

    fn check_id_conflict(&mut self, id: &SubjectToken, submitted: &Submitted, transition: &Transition) {
        let messages = self.list_outbox_messages(transition);
        let ([OutboxMessage::IdConflict(result)]
        | [OutboxMessage::StoreDeadLetter { .. }, OutboxMessage::IdConflict(result)]) = messages[..]
        else {
            panic!("guarantee 2: the conflicting submission of {id} produced {messages:?}")
        };
        assert_eq!(
            (&result.run, &*result.workflow, result.status),
            (id, &*submitted.workflow, Status::Rejected)
        );
        let dead_letters = self.reference.list_dead_letters(&Default::default());
        let has_dead_letter = dead_letters.iter().any(|dead_letter| {
            dead_letter.workflow.as_ref() == Some(&result.workflow)
                && Some(&dead_letter.message) == result.message.as_ref()
        });
        assert!(has_dead_letter, "guarantee 1: the conflicting submission of {id} has no dead letter");
        assert!(matches!(self.query_admission(id, submitted), Admission::IdConflict { .. }), "{id}");
        self.record_coverage("id_conflict");
    }

    /// Asserts that every effect is an outbox message, and returns the messages.
    fn list_outbox_messages(&self, transition: &Transition) -> Vec<&OutboxMessage> {
        let get_message = |effect: &Effect| match effect {
            Effect::OutboxEnqueued(outbox_id) => &self.reference.shared.outbox[outbox_id],
            _ => panic!("guarantee 2: a reused id produced {effect:?}"),
        };
        transition.effects.iter().map(get_message).collect()
    }

    fn query_admission(&self, id: &SubjectToken, submitted: &Submitted) -> Admission {
        let workflow = submitted.workflow.parse().unwrap();
        self.reference.get_admission(&AdmissionQuery { run: id.clone(), workflow, input_digest: None })
    }

    /// An `Admitted` event restarts the deadline of a run that no worker has answered, and no other.
    pub(super) fn check_deadline_restart(&mut self, run_id: &str, transition: &Transition) {
        if self.is_constrained() {
            return;
        }
        let id: SubjectToken = run_id.parse().unwrap();
        let (Some(previous_run), Some(run)) =
            (transition.previous_runs.get(&id), self.reference.runs.get(&id))
        else {
            return;
        };
        let (previous, actual) =
            (self.build_view(&id, previous_run, false), self.build_view(&id, run, false));
        if previous_run.is_awaiting_first_outcome() && previous.deadline.is_some() {
            let mut tasks =
                previous.steps.iter().flat_map(StepView::iter_subtree).filter_map(|step| step.task.as_ref());
            assert!(
                tasks.all(|task| task.dispatches.iter().all(|dispatch| dispatch.outcome.is_none())),
                "{id}"
            );
            let expected = self.reference.journal_time + get_deadline_millis(&actual.summary.workflow);
            assert_eq!(actual.deadline, Some(expected), "{id}");
            self.record_coverage("admission restarted a deadline");
        } else {
            assert_eq!(actual.deadline, previous.deadline, "guarantee 5: admission extended {id}");
            self.record_coverage("admission kept a deadline");
        }
    }
}
