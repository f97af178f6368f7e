//! Creates and discards a run's dead letters. The run keeps their ids, and the namespace stores them.

use bytes::Bytes;
use hopwise_protocol::{
    SubjectToken,
    failure_reason::FailureReason,
    views::{DeadLetterView, Status},
    wire::{Body, Envelope, Submitted},
};
use serde::{Deserialize, Serialize};

use super::{
    Failure, NamespaceRequest, NodeId, NodeKind, RunEffect, executor::Executor, work_queue::PendingRequest,
};

/// What replaying a dead letter continues.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReplayTarget {
    /// A failed node.
    #[serde(rename = "node")]
    Node(NodeId),
    /// The whole run, which a limit stopped at this node.
    #[serde(rename = "limit")]
    Limit(NodeId),
    #[serde(rename = "submission")]
    Submission(Box<RejectedSubmission>),
    /// A malformed journal entry or an id conflict.
    #[serde(rename = "nothing")]
    NotReplayable,
}

impl ReplayTarget {
    pub fn get_node(&self) -> Option<NodeId> {
        match self {
            Self::Node(node) | Self::Limit(node) => Some(*node),
            Self::Submission(_) | Self::NotReplayable => None,
        }
    }
}

/// The `message_id` and the content of a rejected submission.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RejectedSubmission(pub String, pub Submitted);

impl RejectedSubmission {
    /// Returns the message as its publisher sent it.
    pub fn to_original_bytes(&self) -> Bytes {
        let Self(message_id, submitted) = self;
        match &submitted.submission {
            Some(submission) => Envelope::new(message_id, Body::Submission(submission.clone())).to_bytes(),
            None => submitted.original.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum DeadLetterSelector {
    /// Those with the target [`ReplayTarget::Limit`].
    Limits,
    AllExceptOutcomeUnknown,
}

impl DeadLetterSelector {
    pub fn matches(self, reason: &FailureReason, target: &ReplayTarget) -> bool {
        match self {
            Self::Limits => matches!(target, ReplayTarget::Limit(_)),
            Self::AllExceptOutcomeUnknown => *reason != FailureReason::OutcomeUnknown,
        }
    }
}

/// Fails `failure.origin` with a failure that a replay might fix. Creates a dead letter unless an ancestor
/// handles the failure.
pub fn fail_with_dead_letter(executor: &mut Executor, failure: Failure) {
    let (run, node) = (&*executor.run, failure.origin);
    let handles_failures = |ancestor| matches!(run[ancestor].kind, NodeKind::Guard | NodeKind::Task(_));
    if !(failure.is_recoverable() && run.iter_ancestors(node).skip(1).any(handles_failures)) {
        create_dead_letter(executor, &failure, ReplayTarget::Node(node));
    }
    executor.fail_node(node, failure);
}

/// Updates the dead letters of a run that is about to end with `failure`. May suspend.
pub fn on_run_failed(executor: &mut Executor, failure: &Failure) {
    let origin = executor.run.nodes.get(failure.origin);
    let is_node_failure = origin.is_some_and(|node| node.get_failure().is_some());
    match failure.status {
        Status::Stopped if !is_node_failure => {
            create_dead_letter(executor, failure, ReplayTarget::Limit(failure.origin));
        }
        // A cancelled run cannot be replayed, but an operator must still check a call with unknown outcome.
        Status::Cancelled => discard_dead_letters(executor, DeadLetterSelector::AllExceptOutcomeUnknown),
        _ => {}
    }
}

pub fn create_dead_letter(executor: &mut Executor, failure: &Failure, target: ReplayTarget) {
    let run = &mut *executor.run;
    let node = run.nodes.get(failure.origin);
    let task = node.and_then(|node| node.get_task());
    let original = match (&target, task) {
        (ReplayTarget::Submission(submission), _) => submission.to_original_bytes(),
        (_, Some(_)) => run.build_task_envelope(failure.origin, executor.workflows).to_bytes(),
        (_, None) => Bytes::new(),
    };
    let queue = task.map_or_else(SubjectToken::unknown, |task| task.queue.clone());
    let errors = task.map_or_default(|task| task.list_dispatch_errors());
    let step = node.map_or_default(|node| node.path.clone());
    let id = run.allocate_short_id();
    run.dead_letter_ids.insert(id.clone());
    let view = DeadLetterView {
        run: Some(run.identity.id.clone()),
        workflow: Some(run.identity.workflow.clone()),
        batch: run.identity.batch.as_deref().map(str::to_owned),
        queue,
        step,
        errors,
        ..DeadLetterView::new(id, failure.reason.to_string(), failure.message.clone(), executor.now)
    };
    executor.emit(RunEffect::CreateDeadLetter { view: Box::new(view), target, original });
}

pub fn discard_dead_letter(executor: &mut Executor, id: SubjectToken) {
    executor.run.dead_letter_ids.remove(&id);
    executor.emit(RunEffect::DiscardDeadLetter(id));
}

/// May suspend.
pub fn discard_dead_letters(executor: &mut Executor, selector: DeadLetterSelector) {
    executor.send_request(NamespaceRequest::DiscardDeadLetters(selector), PendingRequest::DeadLetterDiscard);
}
