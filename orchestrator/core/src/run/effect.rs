//! The outputs of a run. The namespace applies them in order.

use bytes::Bytes;
use hopwise_protocol::{
    SubjectToken,
    views::{DeadLetterView, RunResult},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    AnswerError, BudgetAmount, DeadLetterSelector, LeaderWait, NodeId, ReplayError, ReplayTarget,
    budget::account::Charge, memory::store::MemoryOperation,
};

#[derive(Debug)]
pub enum RunEffect {
    Dispatch(DispatchKey),
    /// The dispatch has an outcome, or was abandoned.
    DispatchClosed(DispatchKey),
    /// The dispatch failed, and its task will be retried.
    RetryScheduled(DispatchKey),
    CancelDispatch(DispatchKey),
    /// A task is delayed by a model's or a tool's rate limit.
    Throttled {
        delay_millis: u64,
    },
    WaitForLeader(Box<LeaderWait>),
    /// `node` is `None` for the run's deadline timer.
    SetTimer {
        node: Option<NodeId>,
        due: u64,
    },
    ClearTimer {
        node: Option<NodeId>,
        due: u64,
    },
    OpenQuestion {
        id: SubjectToken,
        node: NodeId,
    },
    CloseQuestion(SubjectToken),
    /// Makes `node` a holder regardless of the lock's capacity.
    AddLockHolder {
        lock: LockSpec,
        node: NodeId,
    },
    /// Removes `node` from the lock's holders or from its wait queue.
    ReleaseLock {
        lock: LockSpec,
        node: NodeId,
    },
    ChargeBatch {
        previous: Charge,
        current: Charge,
    },
    /// A dispatch's budget reservation ended, so runs that wait for the batch's budget can retry.
    BatchReservationReleased,
    /// Asks for [`super::RunEvent::BatchBudgetAvailable`].
    WaitForBatchBudget,
    RaiseBatchLimit(BudgetAmount),
    CreateDeadLetter {
        view: Box<DeadLetterView>,
        target: ReplayTarget,
        original: Bytes,
    },
    DiscardDeadLetter(SubjectToken),
    PublishResult(Box<RunResult>),
    /// The result of [`super::RunEvent::Answer`].
    AnswerResult(Result<(), AnswerError>),
    /// The result of [`super::RunEvent::Replay`] or [`super::RunEvent::Resolve`] for one dead letter.
    ReplayResult {
        dead_letter_id: SubjectToken,
        result: Result<(), ReplayError>,
    },
    /// A panic interrupted the event, and the run failed with `internal_error`.
    Aborted,
    /// Always the last effect. The run's work queue is suspended, and its next event must be the response.
    Request(NamespaceRequest),
}

/// An operation on shared state whose result the run needs before it can continue.
#[derive(Debug)]
pub enum NamespaceRequest {
    /// If the lock is at capacity, `node` joins its wait queue.
    AcquireLock {
        lock: LockSpec,
        node: NodeId,
    },
    GetBatchAccount,
    AccessMemory {
        store_key: String,
        operation: Box<MemoryOperation>,
    },
    /// Discards those of the run's dead letters that match.
    DiscardDeadLetters(DeadLetterSelector),
}

#[derive(Debug)]
pub struct LockSpec {
    pub name: String,
    /// The maximum number of concurrent holders.
    pub capacity: usize,
}

/// Identifies one dispatch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DispatchKey {
    #[serde(rename = "run")]
    pub run_id: SubjectToken,
    #[serde(rename = "queue")]
    pub queue: SubjectToken,
    #[serde(rename = "task")]
    pub task_id: Uuid,
    /// Starts at 1 for each task.
    #[serde(rename = "dispatch")]
    pub dispatch_number: u32,
}
