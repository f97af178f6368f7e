//! The inputs of a run.

use std::sync::Arc;

use hopwise_protocol::{
    SubjectToken,
    failure_reason::FailureReason,
    views::Answer,
    wire::{Outcome, Published},
};
use uuid::Uuid;

use super::{
    Account, BudgetAmount, Failure, Json, NodeId, ReplayTarget, ResolvedSubmission,
    memory::store::{MemoryError, MemoryOutput, MemoryStore},
};

pub enum RunEvent {
    Submit(Box<ResolvedSubmission>),
    /// Resumes a run that has yielded.
    Continue,
    /// The run's first task entered its queue. Restarts the deadline if no worker has reported yet.
    Admitted,
    Outcome {
        queue: SubjectToken,
        task_id: Uuid,
        worker: String,
        outcome: Box<Outcome>,
    },
    TimerFired {
        /// `None` for the run's deadline timer.
        node: Option<NodeId>,
        due: u64,
    },
    /// The leader closed the checkpoint log of a cancelled dispatch.
    CheckpointLogClosed {
        task_id: Uuid,
        log: Published,
    },
    /// A lock that `node` waited for was granted to it.
    LockGranted {
        node: NodeId,
        /// False if `node` released the lock again before this event was delivered.
        is_held: bool,
    },
    /// The batch's account may have enough balance for the tasks that wait for it.
    BatchBudgetAvailable,
    Answer {
        node: NodeId,
        answer: Answer,
    },
    Cancel {
        requested_by: String,
    },
    /// One event holds all of a run's dead letters, so that the run does not end again between them.
    Replay {
        dead_letters: Vec<DeadLetterReference>,
        budget_increase: BudgetAmount,
        /// Another run has already applied this command's `budget_increase` to the batch.
        is_batch_limit_raised: bool,
    },
    Resolve {
        dead_letter: DeadLetterReference,
        value: Json,
    },
    DiscardDeadLetter(SubjectToken),
    /// Resumes a run that is suspended on a [`super::RunEffect::Request`].
    Response(NamespaceResponse),
    /// Discards the run's remaining work, which kills the process, and fails the run.
    Quarantine(Failure),
    /// Takes the place of a response if serving the request panicked.
    Abort(Failure),
}

/// The response to the [`super::NamespaceRequest`] of the same name.
pub enum NamespaceResponse {
    AcquireLock {
        is_acquired: bool,
    },
    GetBatchAccount(Account),
    AccessMemory(Result<MemoryOutput, MemoryError>),
    /// The response to an `AccessMemory` that is a search, which the run executes itself.
    SearchMemory {
        store: Arc<MemoryStore>,
        query: String,
    },
    DiscardDeadLetters {
        discarded_ids: Vec<SubjectToken>,
    },
}

#[derive(Clone, Debug)]
pub struct DeadLetterReference {
    pub id: SubjectToken,
    pub reason: FailureReason,
    pub target: ReplayTarget,
}
