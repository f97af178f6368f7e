//! The root of the namespace's state.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use hopwise_protocol::{SubjectToken, wire::Envelope};
use serde::{Deserialize, Serialize};

use super::{
    ComputedSlice, index::RunIndex, mailbox::Mailbox, pending_commands::PendingCommands, run_cache::RunCache,
    shared::SharedState, work_budget::WorkBudget,
};
use crate::{
    migration::JournalFormat,
    run::{DispatchKey, NodeId, Run},
};

#[derive(Default, Serialize, Deserialize)]
pub struct NamespaceState {
    /// The sequence of the last journal message applied.
    #[serde(rename = "position")]
    pub journal_sequence: u64,
    /// The greatest timestamp of any journal message applied.
    #[serde(rename = "time")]
    pub journal_time: u64,
    /// The timestamp and sequence of the last submission copied from the submission stream.
    #[serde(rename = "submitted")]
    pub submission_cursor: (u64, u64),
    /// The same for the submissions that refer to a blob, which the others may overtake.
    #[serde(rename = "submitted_blob", default, skip_serializing_if = "Option::is_none")]
    pub(super) blob_submission_cursor: Option<(u64, u64)>,
    #[serde(skip)]
    pub index: RunIndex,
    /// The runs that are open, have an unpublished result or have dead letters, unless they are evicted. They
    /// are copied on write, so that a snapshot or a record can be serialized concurrently. Iteration order is
    /// not deterministic.
    #[serde(skip)]
    pub runs: HashMap<SubjectToken, Arc<Run>>,
    /// The number of runs that have not ended, including the evicted ones.
    #[serde(rename = "open")]
    pub open_run_count: usize,
    /// When each command id was last seen, for deduplication.
    #[serde(rename = "commands")]
    pub(super) command_times: BTreeMap<String, u64>,
    /// Runs that ended before this timestamp are past retention.
    #[serde(rename = "expired")]
    pub retention_cutoff: u64,
    #[serde(rename = "malformed")]
    pub(super) malformed_entry_count: u64,
    #[serde(rename = "shared")]
    pub shared: SharedState,
    /// The sequence of the latest `LeaderElected` event.
    #[serde(rename = "leader_sequence", default)]
    pub(super) leader_sequence: u64,
    #[serde(rename = "mailboxes", default)]
    pub(super) mailboxes: BTreeMap<SubjectToken, Mailbox>,
    #[serde(rename = "continuation_count", default)]
    pub(super) continuation_count: u64,
    #[serde(rename = "pending_commands", default)]
    pub(super) pending_commands: PendingCommands,
    /// The results that this replica has computed ahead of their `Continued` events.
    #[serde(skip)]
    pub(super) computed_slices: HashMap<SubjectToken, ComputedSlice>,
    #[serde(skip)]
    pub(super) run_cache: RunCache,
    #[serde(skip)]
    pub(crate) work_budget: WorkBudget,
}

#[derive(Clone)]
pub enum RunLocation {
    Memory(Arc<Run>),
    /// The sequence of a message in the record stream.
    Record(u64),
}

impl NamespaceState {
    /// Lists every dispatch that has no outcome yet, oldest run first.
    pub fn list_in_flight_dispatches(&self) -> Vec<DispatchKey> {
        let mut runs = Vec::from_iter(self.runs.values().filter(|run| !run.in_flight_tasks.is_empty()));
        runs.sort_by_key(|run| (run.identity.started_at, &run.identity.id));
        runs.iter()
            .flat_map(|run| run.in_flight_tasks.values().map(|&node| run.get_dispatch_key(node)))
            .filter(|key| self.find_dispatch_without_outcome(key).is_some())
            .collect()
    }

    /// The size of the text and the details of an open question, or 0.
    pub fn get_question_size(&self, question_id: &str) -> usize {
        let location = self.shared.open_questions.get_node(question_id);
        let question = location.and_then(|(run_id, node)| Some(self.runs.get(run_id)?[node].as_question()));
        question.map_or(0, |question| {
            question.text.len() + question.details.as_ref().map_or(0, |details| details.as_str().len())
        })
    }

    pub fn get_journal_format(&self) -> JournalFormat {
        self.shared.format
    }

    /// Builds the message for the dispatch `key`, if it is open.
    pub fn build_task_envelope(&self, key: &DispatchKey) -> Option<Envelope> {
        self.find_open_dispatch(key).map(|(run, node)| run.build_task_envelope(node, &self.shared.catalog))
    }

    /// Returns the task of the dispatch `key`, unless it was closed, superseded or cancelled.
    pub fn find_open_dispatch(&self, key: &DispatchKey) -> Option<(&Arc<Run>, NodeId)> {
        self.find_dispatch_without_outcome(key).filter(|(run, _)| !run.is_cancelling())
    }

    /// Returns `None` if the run is unknown or has expired.
    pub fn locate_run(&self, run_id: &str) -> Option<RunLocation> {
        match self.runs.get(run_id) {
            Some(run) => Some(RunLocation::Memory(run.clone())),
            None => Some(RunLocation::Record(self.index.get(run_id)?.record_sequence)),
        }
    }
}
