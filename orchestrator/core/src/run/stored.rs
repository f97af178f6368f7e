//! The serialized form of a run in snapshots and records, where the lifecycle is four flat fields.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use hopwise_protocol::{SubjectToken, input::InputDigest};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use super::{
    Account, Failure, Json, Node, NodeId, RejectedSubmission, Run, RunIdentity,
    admission::AdmissionState,
    budget::account::AccountId,
    cancellation::CancelledDispatch,
    lifecycle::{DeadlineTimer, Lifecycle},
    size::SizeCache,
    work_queue::WorkQueue,
};

/// Borrows from the run when serializing, so that a snapshot copies nothing.
#[derive(Serialize, Deserialize)]
struct StoredRun<'a> {
    #[serde(rename = "identity")]
    identity: Cow<'a, RunIdentity>,
    #[serde(rename = "versions")]
    versions: Cow<'a, BTreeMap<String, String>>,
    #[serde(rename = "revision")]
    revision: u32,
    #[serde(rename = "nodes")]
    nodes: Cow<'a, [Arc<Node>]>,
    #[serde(rename = "accounts")]
    accounts: Cow<'a, [Account]>,
    #[serde(rename = "max_hops")]
    max_hops: u32,
    #[serde(rename = "max_tasks")]
    max_tasks: u64,
    #[serde(rename = "hops")]
    hop_count: u32,
    #[serde(rename = "tasks")]
    task_count: u64,
    #[serde(rename = "messages")]
    message_count: u64,
    #[serde(rename = "clock")]
    deadline_timer: DeadlineTimer,
    #[serde(rename = "live")]
    in_flight_tasks: Cow<'a, BTreeMap<Uuid, NodeId>>,
    #[serde(rename = "starved")]
    budget_wait_queues: Cow<'a, [(AccountId, VecDeque<NodeId>)]>,
    #[serde(rename = "open_questions")]
    open_question_count: usize,
    #[serde(rename = "open_timers")]
    active_timer_count: usize,
    #[serde(rename = "halt")]
    failure: Option<Cow<'a, Failure>>,
    #[serde(rename = "withdrawn")]
    has_cancelled_dispatches: bool,
    #[serde(rename = "ended")]
    ended_at: Option<u64>,
    #[serde(rename = "best")]
    partial_output: Option<Json>,
    #[serde(rename = "warnings")]
    warnings: Cow<'a, [String]>,
    #[serde(rename = "letters")]
    dead_letter_ids: Cow<'a, BTreeSet<SubjectToken>>,
    #[serde(rename = "notices")]
    short_id_count: u64,
    #[serde(rename = "record")]
    record_sequence: Option<u64>,
    #[serde(rename = "input_digest", default)]
    input_digest: Option<InputDigest>,
    #[serde(rename = "cancelled_dispatches", default, skip_serializing_if = "BTreeMap::is_empty")]
    cancelled_dispatches: Cow<'a, BTreeMap<Uuid, CancelledDispatch>>,
    #[serde(rename = "admission", default, skip_serializing_if = "is_default")]
    admission: Cow<'a, AdmissionState>,
    #[serde(rename = "suspended_work", default, skip_serializing_if = "Option::is_none")]
    suspended_work: Option<Cow<'a, WorkQueue>>,
    #[serde(rename = "modified_sequence", default)]
    modified_sequence: u64,
    #[serde(rename = "rejected_submission", default, skip_serializing_if = "Option::is_none")]
    rejected_submission: Option<Cow<'a, RejectedSubmission>>,
}

impl Serialize for Run {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = StoredRun {
            identity: Cow::Borrowed(&self.identity),
            versions: Cow::Borrowed(&self.versions),
            revision: self.revision,
            nodes: Cow::Borrowed(&self.nodes),
            accounts: Cow::Borrowed(&self.accounts),
            max_hops: self.max_hops,
            max_tasks: self.max_tasks,
            hop_count: self.hop_count,
            task_count: self.task_count,
            message_count: self.message_count,
            deadline_timer: self.deadline_timer,
            in_flight_tasks: Cow::Borrowed(&self.in_flight_tasks),
            budget_wait_queues: Cow::Borrowed(&self.budget_wait_queues),
            open_question_count: self.open_question_count,
            active_timer_count: self.active_timer_count,
            failure: self.lifecycle.get_failure().map(Cow::Borrowed),
            has_cancelled_dispatches: self.lifecycle.has_cancelled_dispatches(),
            ended_at: self.ended_at,
            partial_output: self.partial_output.clone(),
            warnings: Cow::Borrowed(&self.warnings),
            dead_letter_ids: Cow::Borrowed(&self.dead_letter_ids),
            short_id_count: self.short_id_count,
            record_sequence: self.lifecycle.get_record_sequence(),
            input_digest: self.input_digest,
            cancelled_dispatches: Cow::Borrowed(&self.cancelled_dispatches),
            admission: Cow::Borrowed(&self.admission),
            suspended_work: self.suspended_work.as_deref().map(Cow::Borrowed),
            modified_sequence: self.modified_sequence,
            rejected_submission: self.rejected_submission.as_deref().map(Cow::Borrowed),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Run {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = StoredRun::deserialize(deserializer)?;
        let StoredRun { has_cancelled_dispatches, record_sequence, .. } = stored;
        let lifecycle = match (stored.ended_at, stored.failure.map(Cow::into_owned)) {
            (Some(_), failure) => Lifecycle::Ended { failure, has_cancelled_dispatches, record_sequence },
            (None, Some(failure)) if has_cancelled_dispatches => Lifecycle::Cancelling(failure),
            (None, Some(failure)) => Lifecycle::Draining(failure),
            (None, None) => Lifecycle::Running,
        };
        let mut run = Self {
            identity: stored.identity.into_owned(),
            versions: stored.versions.into_owned(),
            revision: stored.revision,
            nodes: stored.nodes.into_owned(),
            accounts: stored.accounts.into_owned(),
            max_hops: stored.max_hops,
            max_tasks: stored.max_tasks,
            hop_count: stored.hop_count,
            task_count: stored.task_count,
            message_count: stored.message_count,
            deadline_timer: stored.deadline_timer,
            in_flight_tasks: stored.in_flight_tasks.into_owned(),
            budget_wait_queues: stored.budget_wait_queues.into_owned(),
            open_question_count: stored.open_question_count,
            active_timer_count: stored.active_timer_count,
            lifecycle,
            ended_at: stored.ended_at,
            partial_output: stored.partial_output,
            warnings: stored.warnings.into_owned(),
            dead_letter_ids: stored.dead_letter_ids.into_owned(),
            short_id_count: stored.short_id_count,
            input_digest: stored.input_digest,
            cancelled_dispatches: stored.cancelled_dispatches.into_owned(),
            admission: stored.admission.into_owned(),
            size_cache: SizeCache::default(),
            suspended_work: stored.suspended_work.map(|work_queue| work_queue.into_owned().into()),
            modified_sequence: stored.modified_sequence,
            rejected_submission: stored.rejected_submission.map(|submission| submission.into_owned().into()),
        };
        run.update_size_cache();
        Ok(run)
    }
}

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
