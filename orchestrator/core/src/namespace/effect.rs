//! The outputs of the namespace, which the I/O layer executes.

use std::sync::Arc;

use bytes::Bytes;
use hopwise_protocol::{
    SubjectToken,
    views::{RunResult, Verdict},
};
use serde::{Deserialize, Serialize};

use crate::run::{DispatchKey, LeaderWait, NodeId};

/// Only the leader executes effects. Anything that must survive a failover can also be derived from the
/// state, so a new leader needs no earlier effect.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Dispatch(DispatchKey),
    /// The dispatch has an outcome, or was abandoned.
    DispatchClosed(DispatchKey),
    /// The dispatch failed, and its task will be retried.
    RetryScheduled(DispatchKey),
    /// A rate limit delays a task of this run by this many milliseconds.
    Throttled(SubjectToken, u64),
    WaitForLeader(Box<LeaderWait>),
    /// The outbox has a new message with this id.
    OutboxEnqueued(u64),
    /// The admission of this run was applied, which restarts its deadline.
    Admitted(SubjectToken),
    /// This run waits for a `Continued` event with this number.
    ContinuationDue(SubjectToken, u64),
    /// The pending commands wait for a `Continued` event.
    CommandsDue,
    /// This evicted run has a message, and waits for a `Restored` event.
    RestoreDue(SubjectToken),
    /// An `Evicted` event of this run was applied or ignored.
    EvictionEnded(SubjectToken),
    /// A `Restored` event of this run was applied or ignored.
    RestoreEnded(SubjectToken),
    /// This workflow was deployed.
    Deployed(SubjectToken),
    /// The reply to the command or the answer with this id.
    Verdict(SubjectToken, Verdict),
}

/// A message that stays in the outbox until a `Published` journal event acknowledges it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OutboxMessage {
    #[serde(rename = "result")]
    Result(Arc<RunResult>),
    /// The result of a submission whose id belongs to a run of another workflow. It has no record.
    #[serde(rename = "id_conflict")]
    IdConflict(Box<RunResult>),
    #[serde(rename = "question")]
    Question(SubjectToken),
    #[serde(rename = "letter")]
    StoreDeadLetter {
        #[serde(rename = "id")]
        id: SubjectToken,
        #[serde(rename = "queue")]
        queue: SubjectToken,
        #[serde(rename = "original")]
        original: Bytes,
    },
    #[serde(rename = "letter_gone")]
    DeleteDeadLetter {
        #[serde(rename = "id")]
        id: SubjectToken,
        #[serde(rename = "queue")]
        queue: SubjectToken,
    },
    #[serde(rename = "withdrawal")]
    CancelDispatch(DispatchKey),
}

impl OutboxMessage {
    /// Counts only the parts that can be large.
    pub(super) fn get_size_bytes(&self) -> usize {
        match self {
            Self::Result(result) => {
                result.output.iter().chain(&result.partial).map(|json| json.get().len()).sum()
            }
            Self::StoreDeadLetter { original, .. } => original.len(),
            Self::IdConflict(_)
            | Self::Question(_)
            | Self::DeleteDeadLetter { .. }
            | Self::CancelDispatch(_) => 0,
        }
    }
}

/// Ordered by due timestamp.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    pub due: u64,
    pub run_id: SubjectToken,
    /// `None` for the run's deadline timer, and for the one timer of an evicted run.
    pub node: Option<NodeId>,
}
