//! Whether a submission that JetStream has stored started a run.

use serde::{Deserialize, Serialize};

use crate::{RunId, WorkflowName, input::InputDigest};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdmissionQuery {
    pub run: RunId,
    pub workflow: WorkflowName,
    /// Absent if any input may have been submitted under this id.
    pub input_digest: Option<InputDigest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Admission {
    /// No orchestrator has read the submission yet. It stays stored, and will get a result.
    Pending,
    /// The run with this id came from this submission, or from an earlier one with the same workflow and
    /// input.
    Accepted,
    /// The run has a `rejected` result, which names the cause.
    Rejected,
    /// The id belongs to a run of another workflow or input, so this submission will not run.
    IdConflict { message: String },
}
