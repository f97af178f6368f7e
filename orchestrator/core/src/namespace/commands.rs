//! Applies operators' commands and answers to questions. Each produces a verdict.

use std::sync::Arc;

use hopwise_protocol::{
    RunId, SubjectToken,
    views::Answer,
    wire::{Command, cancel, command},
};
use hopwise_workflow::Workflow;

use super::{
    Effect, NamespaceState,
    entry::MalformedAnswer,
    pending_commands::{Operation, Target},
    verdict::{CommandError, VerdictBuilder},
};
use crate::run::RunEvent;

impl NamespaceState {
    pub(super) fn apply_command(&mut self, message_id: String, requested_by: &str, command: Command) {
        if !message_id.is_empty()
            && self.command_times.insert(message_id.clone(), self.journal_time).is_some()
        {
            return;
        }
        let id = SubjectToken::from_message_id(&message_id);
        let mut verdict = VerdictBuilder::new(self.journal_sequence);
        let plan = match command.kind {
            Some(command::Kind::Deploy(deploy)) => {
                self.deploy_workflow(&deploy.source_json, &mut verdict);
                None
            }
            Some(command::Kind::StoreVersion(deploy)) if self.shared.format.reads_format_2_requests() => {
                self.store_version(&deploy.source_json, &mut verdict);
                None
            }
            Some(command::Kind::Cancel(cancel)) => {
                let targets = self.select_cancel_targets(cancel.target, &mut verdict);
                Some((Operation::Cancel { requested_by: requested_by.into() }, targets))
            }
            Some(command::Kind::Replay(replay)) => Some(self.plan_replay(replay, &mut verdict)),
            Some(command::Kind::Resolve(resolve)) => self.plan_resolve(resolve, &mut verdict),
            Some(command::Kind::Discard(discard)) => Some(self.plan_discard(discard, &mut verdict)),
            Some(command::Kind::StoreVersion(_)) | None => {
                verdict.add_error(CommandError::UnknownCommand);
                None
            }
        };
        match plan {
            Some((operation, targets)) => self.start_command(id, operation, targets, verdict),
            None => self.shared.effects.push(Effect::Verdict(id, verdict.build())),
        }
    }

    pub(super) fn apply_answer(
        &mut self,
        question_id: SubjectToken,
        answer: Result<Answer, MalformedAnswer>,
    ) {
        let mut verdict = VerdictBuilder::new(self.journal_sequence);
        let error = match (answer, self.shared.open_questions.get_run_id(&question_id)) {
            (Ok(answer), Some(run_id)) => {
                let targets = vec![(run_id.clone(), Vec::new())];
                return self.start_command(question_id, Operation::Answer(answer), targets, verdict);
            }
            (Ok(_), None) => CommandError::UnknownQuestion,
            (Err(error), _) => error.into(),
        };
        verdict.add_result(&question_id, Err(error));
        self.shared.effects.push(Effect::Verdict(question_id, verdict.build()));
    }

    pub(super) fn answer_question(&mut self, question_id: &str, answer: Answer) -> Result<(), CommandError> {
        let (run_id, node) =
            self.shared.open_questions.get_node(question_id).ok_or(CommandError::UnknownQuestion)?;
        let feedback = self.apply_to_run(&run_id.clone(), RunEvent::Answer { node, answer });
        Ok(feedback.answer_result.ok_or(CommandError::UnknownQuestion)??)
    }

    fn deploy_workflow(&mut self, source_json: &str, verdict: &mut VerdictBuilder) {
        if let Some(workflow) = self.store_version(source_json, verdict) {
            self.shared.catalog.set_live(&workflow, self.journal_time);
            self.shared.effects.extend(workflow.name.parse().ok().map(Effect::Deployed));
        }
    }

    fn store_version(&mut self, source_json: &str, verdict: &mut VerdictBuilder) -> Option<Arc<Workflow>> {
        match self.shared.catalog.store_version(source_json, self.shared.format) {
            Ok(workflow) => {
                verdict.add_result(&workflow.version, Ok(()));
                Some(workflow)
            }
            Err(error) => {
                verdict.add_error(error.into());
                None
            }
        }
    }

    fn select_cancel_targets(
        &self,
        target: Option<cancel::Target>,
        verdict: &mut VerdictBuilder,
    ) -> Vec<Target> {
        let mut run_ids = Vec::new();
        match target {
            Some(cancel::Target::Run(run_id)) => match self.index.get_key_value(&*run_id) {
                Some((run_id, entry)) if !entry.status.has_ended() => run_ids.push(run_id.clone()),
                Some(_) => verdict.add_result(&run_id, Err(CommandError::RunEnded)),
                None => verdict.add_result(&run_id, Err(CommandError::UnknownRun)),
            },
            Some(cancel::Target::Batch(batch)) => {
                let members = self.index.iter().filter(|(run_id, entry)| {
                    !entry.status.has_ended()
                        && entry.batch.as_deref() == Some(&batch)
                        && self.runs.get(*run_id).is_none_or(|run| !run.has_ended())
                });
                run_ids.extend(members.map(|(run_id, _)| run_id.clone()));
            }
            None => verdict.add_error(CommandError::MissingCancelTarget),
        }
        if self.shared.format.limits_entry_work() {
            // Newest first, so that a released lock is not granted to a run that is about to be cancelled.
            // Evicted runs go last, and in this order they share their records' messages.
            run_ids.reverse();
            run_ids.sort_by_cached_key(|run_id| !self.runs.contains_key(run_id));
        } else {
            run_ids.sort_unstable();
        }
        run_ids.into_iter().map(|run_id| (run_id, Vec::new())).collect()
    }

    pub(super) fn cancel_run(&mut self, run_id: &RunId, requested_by: &str) -> Result<(), CommandError> {
        let is_open = self.runs.get(run_id).is_some_and(|run| !run.has_ended());
        let event = RunEvent::Cancel { requested_by: requested_by.into() };
        if is_open && !self.apply_to_run(run_id, event).is_aborted {
            Ok(())
        } else {
            Err(CommandError::RunEnded)
        }
    }
}
