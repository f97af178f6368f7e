//! A dead letter, as queries return it and snapshots store it.

use serde::{Deserialize, Serialize};

use crate::{QueueName, RunId, SubjectToken, WorkflowName, wire::DeadLetterCause};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadLetterView {
    #[serde(rename = "id")]
    pub id: SubjectToken,
    #[serde(rename = "run")]
    pub run: Option<RunId>,
    #[serde(rename = "workflow")]
    pub workflow: Option<WorkflowName>,
    #[serde(rename = "batch")]
    pub batch: Option<String>,
    /// The third token of its subject.
    #[serde(rename = "queue")]
    pub queue: QueueName,
    #[serde(rename = "step")]
    pub step: String,
    #[serde(rename = "reason")]
    pub reason: String,
    #[serde(rename = "message")]
    pub message: String,
    /// Every attempt's error, oldest first.
    #[serde(rename = "errors")]
    pub errors: Vec<String>,
    #[serde(rename = "time")]
    pub time: u64,
    /// Whether a replay sends a non-idempotent call again. Computed for each query, like `advice`.
    #[serde(rename = "repeats_side_effect", default)]
    pub repeats_side_effect: bool,
    /// The remedies, with their commands.
    #[serde(rename = "advice", default, skip_serializing_if = "String::is_empty")]
    pub advice: String,
}

impl DeadLetterView {
    /// A dead letter that belongs to no run.
    pub fn new(id: SubjectToken, reason: String, message: String, time: u64) -> Self {
        Self {
            id,
            run: None,
            workflow: None,
            batch: None,
            queue: QueueName::unknown(),
            step: String::new(),
            reason,
            message,
            errors: Vec::new(),
            time,
            repeats_side_effect: false,
            advice: String::new(),
        }
    }

    /// The key that groups failures of the same step. It excludes `message`, which differs for each item.
    pub fn get_cause(&self) -> DeadLetterCause {
        DeadLetterCause {
            reason: self.reason.clone(),
            workflow: self.workflow.as_deref().unwrap_or_default().into(),
            step: self.step.split(['[', '/']).next().unwrap_or_default().into(),
        }
    }
}
