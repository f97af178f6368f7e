//! The work that remains from the event being applied.
//!
//! A queue replaces recursion, so that a deeply nested workflow cannot overflow the stack, and so that the
//! run can be suspended: on a namespace request, or when it yields at its work limit. The order of jobs
//! determines node ids and the order of effects, so it is part of the journal format.

use std::collections::VecDeque;

use hopwise_protocol::wire::outcome::End;
use hopwise_workflow::meter;
use serde::{Deserialize, Serialize};

use super::{
    NodeId,
    budget::wait_queue::WaitQueueScan,
    evaluation::Evaluation,
    replay::{ReplayProgress, Resolution},
    submission::ResolvedSubmission,
    task::requests::{MemorySearch, RequestProgress},
};

/// Runs after all earlier jobs and all continuations.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Job {
    #[serde(rename = "start")]
    Start(NodeId),
    #[serde(rename = "notify_parent")]
    NotifyParent(NodeId),
}

/// The remainder of a function that calls something that may suspend the run, or that may be slow.
///
/// The run never yields while a variant with `skip` is on the stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Continuation {
    #[serde(rename = "submit")]
    Submit(Box<ResolvedSubmission>),
    #[serde(rename = "resume")]
    Resume(NodeId),
    #[serde(rename = "retry")]
    Retry(NodeId),
    #[serde(rename = "finish_outcome")]
    FinishOutcome(NodeId, End),
    #[serde(rename = "evaluate")]
    Evaluate(NodeId, Evaluation),
    #[serde(rename = "search_memory")]
    SearchMemory(Box<MemorySearch>),
    #[serde(rename = "scan_wait_queues", skip)]
    ScanWaitQueues(WaitQueueScan),
    #[serde(rename = "replay", skip)]
    Replay(ReplayProgress),
    #[serde(rename = "resolve", skip)]
    Resolve(Resolution),
    #[serde(rename = "end_run")]
    EndRun,
}

impl Continuation {
    /// The part of its cost that is known in advance.
    pub fn estimate_units(&self) -> u64 {
        meter::measure_json(match self {
            Self::Submit(submission) => submission.get_size_bytes(),
            Self::FinishOutcome(_, end) => end.encoded_len(),
            Self::SearchMemory(search) => search.get_size_bytes(),
            Self::Evaluate(_, Evaluation::ItemOutputs(size_bytes)) => *size_bytes,
            Self::Evaluate(..)
            | Self::Resume(_)
            | Self::Retry(_)
            | Self::ScanWaitQueues(_)
            | Self::Replay(_)
            | Self::Resolve(_)
            | Self::EndRun => 0,
        })
    }

    /// A scan holds the run's wait queues, and a command's verdict needs the results of its replay.
    fn prevents_yield(&self) -> bool {
        matches!(self, Self::ScanWaitQueues(_) | Self::Replay(_) | Self::Resolve(_))
    }
}

/// The receiver of the response that a suspended run waits for.
#[derive(Clone, Debug)]
pub enum PendingRequest {
    StepLock(NodeId),
    IsolationLock(NodeId),
    BatchAccount(NodeId),
    Memory { progress: RequestProgress, call_id: String },
    DeadLetterDiscard,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkQueue {
    /// Set between a namespace request and its response, which belong to one journal entry.
    #[serde(skip)]
    pub pending_request: Option<PendingRequest>,
    /// A stack.
    #[serde(rename = "continuations")]
    pub continuations: Vec<Continuation>,
    #[serde(rename = "jobs")]
    pub jobs: VecDeque<Job>,
}

impl WorkQueue {
    pub fn can_yield(&self) -> bool {
        !self.continuations.iter().any(Continuation::prevents_yield)
    }
}
