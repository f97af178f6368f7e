//! The state of one run. Timestamps are Unix milliseconds from the journal.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::{Index, IndexMut},
    sync::Arc,
    time::Duration,
};

use hopwise_protocol::{SubjectToken, ids, input::InputDigest, views::Status};
use hopwise_workflow::{Step, Workflow};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Account, Failure, Json, Node, NodeId, RejectedSubmission, Task, WorkflowLookup,
    admission::AdmissionState,
    budget::account::AccountId,
    cancellation::CancelledDispatch,
    lifecycle::{DeadlineTimer, Lifecycle},
    node::CausalDepth,
    size::SizeCache,
    work_queue::WorkQueue,
};

/// The immutable attributes of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunIdentity {
    #[serde(rename = "id")]
    pub id: SubjectToken,
    /// Every id in the run is derived from this. It differs when an expired run's `id` is reused.
    #[serde(rename = "key")]
    pub key: Uuid,
    #[serde(rename = "workflow")]
    pub workflow: SubjectToken,
    #[serde(rename = "message_id")]
    pub message_id: String,
    #[serde(rename = "batch")]
    pub batch: Option<Arc<str>>,
    /// The publisher's trace context, or empty.
    #[serde(rename = "traceparent")]
    pub traceparent: String,
    #[serde(rename = "started")]
    pub started_at: u64,
    /// The value of `run.time` in expressions.
    #[serde(rename = "time")]
    pub logical_time: u64,
}

/// Serialized as `stored::StoredRun`.
#[derive(Clone, Debug)]
pub struct Run {
    pub identity: RunIdentity,
    /// The pinned version of the run's workflow and of every child workflow, by name.
    pub versions: BTreeMap<String, String>,
    /// Starts at 1, and increases when a replay reopens the ended run.
    pub revision: u32,
    /// Empty if the submission was rejected. A run is copied on write while a snapshot references it, and
    /// the `Arc`s keep that copy from blocking other runs.
    pub nodes: Vec<Arc<Node>>,
    pub(super) accounts: Vec<Account>,
    pub max_hops: u32,
    pub(super) max_tasks: u64,
    /// The highest hop count of any task.
    pub hop_count: u32,
    pub(super) task_count: u64,
    /// Dispatches plus accepted outcomes.
    pub(crate) message_count: u64,
    pub(super) deadline_timer: DeadlineTimer,
    /// The tasks whose latest dispatch has no outcome yet, by task id.
    pub in_flight_tasks: BTreeMap<Uuid, NodeId>,
    /// The tasks that wait for another dispatch to release part of an account's budget.
    pub(crate) budget_wait_queues: Vec<(AccountId, VecDeque<NodeId>)>,
    pub(crate) open_question_count: usize,
    /// Node timers, excluding those of questions.
    pub(crate) active_timer_count: usize,
    pub(super) lifecycle: Lifecycle,
    /// When the lifecycle became `Ended`.
    pub ended_at: Option<u64>,
    /// The latest step output, draft or handoff, which becomes `partial` in the result of a halted run.
    pub(super) partial_output: Option<Json>,
    pub(super) warnings: Vec<String>,
    pub(crate) dead_letter_ids: BTreeSet<SubjectToken>,
    /// The number of dead letter ids and question ids derived so far.
    pub(crate) short_id_count: u64,
    /// The digest of the input as submitted. Absent in a run of format 1.
    pub(crate) input_digest: Option<InputDigest>,
    /// By task id.
    pub(super) cancelled_dispatches: BTreeMap<Uuid, CancelledDispatch>,
    pub(super) size_cache: SizeCache,
    pub(super) admission: AdmissionState,
    /// Set between a namespace request and its response, and while the run has yielded.
    pub(super) suspended_work: Option<Box<WorkQueue>>,
    /// The sequence of the last journal message that changed the run.
    pub(crate) modified_sequence: u64,
    /// Set only in the record of an evicted run, which takes it over from the run's dead letter.
    pub(crate) rejected_submission: Option<Box<RejectedSubmission>>,
}

impl Run {
    pub fn new(identity: RunIdentity, revision: u32) -> Self {
        Self {
            identity,
            versions: BTreeMap::new(),
            revision,
            nodes: Vec::new(),
            accounts: Vec::new(),
            max_hops: 0,
            max_tasks: 0,
            hop_count: 0,
            task_count: 0,
            message_count: 0,
            deadline_timer: DeadlineTimer::Stopped,
            in_flight_tasks: BTreeMap::new(),
            budget_wait_queues: Vec::new(),
            open_question_count: 0,
            active_timer_count: 0,
            lifecycle: Lifecycle::Running,
            ended_at: None,
            partial_output: None,
            warnings: Vec::new(),
            dead_letter_ids: BTreeSet::new(),
            short_id_count: 0,
            input_digest: None,
            cancelled_dispatches: BTreeMap::new(),
            size_cache: SizeCache::default(),
            admission: AdmissionState::default(),
            suspended_work: None,
            modified_sequence: 0,
            rejected_submission: None,
        }
    }

    pub fn get_status(&self) -> Status {
        match (&self.lifecycle, self.deadline_timer) {
            (Lifecycle::Ended { failure: Some(failure), .. }, _) => failure.status,
            (Lifecycle::Ended { failure: None, .. }, _) => Status::Succeeded,
            (_, DeadlineTimer::Paused(_)) => Status::Waiting,
            (_, DeadlineTimer::Stopped | DeadlineTimer::Running(_)) => Status::Running,
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Ended { .. })
    }

    /// Returns the failure that halted the run.
    pub fn get_failure(&self) -> Option<&Failure> {
        self.lifecycle.get_failure()
    }

    pub(super) fn is_halted(&self) -> bool {
        self.get_failure().is_some()
    }

    /// Halts the run with `failure`, unless it is already halted.
    pub(super) fn halt(&mut self, failure: Failure) {
        if !self.is_halted() {
            self.lifecycle.set_failure(failure);
        }
    }

    pub(crate) fn is_cancelling(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Cancelling(_))
    }

    pub(crate) fn get_record_sequence(&self) -> Option<u64> {
        self.lifecycle.get_record_sequence()
    }

    /// Has no effect unless the run has ended.
    pub(crate) fn set_record_sequence(&mut self, sequence: u64) {
        if let Lifecycle::Ended { record_sequence, .. } = &mut self.lifecycle {
            *record_sequence = Some(sequence);
        }
    }

    pub fn get_workflow_version(&self) -> &str {
        self.versions.get(&*self.identity.workflow).map_or("", String::as_str)
    }

    pub fn get_deadline(&self) -> Option<u64> {
        match self.deadline_timer {
            DeadlineTimer::Running(due) => Some(due),
            DeadlineTimer::Stopped | DeadlineTimer::Paused(_) => None,
        }
    }

    /// Whether the run can never change again once it has ended.
    pub(crate) fn is_final(&self) -> bool {
        self.dead_letter_ids.is_empty() && self.cancelled_dispatches.is_empty()
    }

    /// Whether only a timer, an answer, a lock or a command can change the run. The leader ends a wait for
    /// admission or for a circuit early, which it can do only for a run in memory.
    pub(crate) fn is_parked(&self) -> bool {
        self.in_flight_tasks.is_empty()
            && self.suspended_work.is_none()
            && (self.active_timer_count == 0
                || !self.has_requested_admission() && self.find_circuit_wait().is_none())
            && self.cancelled_dispatches.is_empty()
            && (self.get_record_sequence().is_some()
                || !self.has_ended() && self.budget_wait_queues.is_empty())
    }

    /// Whether no worker has reported an outcome yet, so that the run may still be waiting for admission
    /// to a queue.
    pub fn is_awaiting_first_outcome(&self) -> bool {
        !self.is_halted() && self.message_count == self.in_flight_tasks.len() as u64
    }

    /// Returns the workflow whose steps are the children of the node `scope`.
    pub fn get_scope_workflow<'w>(
        &self,
        scope: NodeId,
        workflows: &'w dyn WorkflowLookup,
    ) -> &'w Arc<Workflow> {
        self.get_pinned_workflow(&self[scope].as_scope().workflow, workflows)
    }

    pub(super) fn get_step<'w>(&self, node: NodeId, workflows: &'w dyn WorkflowLookup) -> &'w Step {
        &self.get_scope_workflow(self[node].scope, workflows).steps[self[node].step_index]
    }

    pub(super) fn get_pinned_workflow<'w>(
        &self,
        name: &str,
        workflows: &'w dyn WorkflowLookup,
    ) -> &'w Arc<Workflow> {
        workflows.get_workflow(name, &self.versions[name]).expect("a pinned version is never removed")
    }

    /// Iterates from `node`, inclusive, to the root.
    pub fn iter_ancestors(&self, node: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        std::iter::successors(Some(node), |&node| self[node].parent)
    }

    pub fn iter_children(
        &self,
        node: NodeId,
    ) -> impl DoubleEndedIterator<Item = &Node> + ExactSizeIterator + Clone {
        self[node].children.iter().map(|&child| &self[child])
    }

    pub fn iter_tasks(&self) -> impl Iterator<Item = (&Node, &Task)> {
        self.nodes.iter().filter_map(|node| Some((&**node, node.get_task()?)))
    }

    /// Returns the failure that `node` propagates from its children: the first that is not recoverable,
    /// or else the first.
    pub(super) fn find_child_failure(&self, node: NodeId) -> Option<&Failure> {
        self.iter_children(node).filter_map(Node::get_failure).min_by_key(|failure| failure.is_recoverable())
    }

    pub(super) fn get_max_depth(&self, nodes: impl Iterator<Item = NodeId>) -> CausalDepth {
        nodes.map(|node| self[node].causal_depth).max().unwrap_or_default()
    }

    /// Makes everything that depends on `node` causally follow all of its children.
    pub(super) fn merge_child_depths(&mut self, node: NodeId) {
        let child_depth = self.get_max_depth(self[node].children.iter().copied());
        self[node].causal_depth = self[node].causal_depth.max(child_depth);
    }

    /// Returns the id for the run's next dead letter or question.
    pub(super) fn allocate_short_id(&mut self) -> SubjectToken {
        self.short_id_count += 1;
        derive_short_id(self.identity.key, &format!("#{}", self.short_id_count))
    }
}

impl Index<NodeId> for Run {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node]
    }
}

impl IndexMut<NodeId> for Run {
    fn index_mut(&mut self, node: NodeId) -> &mut Node {
        self.invalidate_node_size(node);
        Arc::make_mut(&mut self.nodes[node])
    }
}

/// Derives an id of 16 hexadecimal digits, which operators type on the command line.
pub fn derive_short_id(parent: Uuid, name: &str) -> SubjectToken {
    let (high, low) = ids::derive_uuid(parent, name).as_u64_pair();
    format!("{:016x}", high ^ low).parse().expect("hexadecimal digits are a valid subject token")
}

/// Saturates at `u64::MAX`.
pub fn to_millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
