//! A run's result, as it is published for external services.

use serde::{Deserialize, Serialize};

use super::{RawJson, UsageView, raw_json::deserialize_present};
use crate::{RunId, WorkflowName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    #[serde(rename = "running")]
    Running,
    /// The run waits only for answers to questions.
    #[serde(rename = "waiting")]
    Waiting,
    #[serde(rename = "succeeded")]
    Succeeded,
    #[serde(rename = "failed")]
    Failed,
    /// A limit was reached.
    #[serde(rename = "stopped")]
    Stopped,
    #[serde(rename = "cancelled")]
    Cancelled,
    /// The workflow is unknown or the input invalid.
    #[serde(rename = "rejected")]
    Rejected,
}

impl Status {
    pub const ALL: [Self; 7] = [
        Self::Running,
        Self::Waiting,
        Self::Succeeded,
        Self::Failed,
        Self::Stopped,
        Self::Cancelled,
        Self::Rejected,
    ];

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Waiting)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::Cancelled => "cancelled",
            Self::Rejected => "rejected",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunResult {
    #[serde(rename = "run")]
    pub run: RunId,
    #[serde(rename = "workflow")]
    pub workflow: WorkflowName,
    #[serde(rename = "version")]
    pub version: String,
    /// Incremented each time a replay reopens the run.
    #[serde(rename = "revision")]
    pub revision: u32,
    #[serde(rename = "status")]
    pub status: Status,
    #[serde(
        rename = "output",
        default,
        deserialize_with = "deserialize_present",
        skip_serializing_if = "Option::is_none"
    )]
    pub output: Option<RawJson>,
    #[serde(rename = "reason", default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(rename = "message", default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The best intermediate output of a run that did not succeed.
    #[serde(
        rename = "partial",
        default,
        deserialize_with = "deserialize_present",
        skip_serializing_if = "Option::is_none"
    )]
    pub partial: Option<RawJson>,
    #[serde(rename = "warnings")]
    pub warnings: Vec<String>,
    #[serde(rename = "usage")]
    pub usage: UsageView,
    #[serde(rename = "batch", default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// How many dead letters the run had when it ended.
    #[serde(rename = "dead_letter_count", default, skip_serializing_if = "is_zero")]
    pub dead_letter_count: usize,
    /// With the reason `id_conflict`: the workflow of the run that has this id.
    #[serde(rename = "existing_workflow", default, skip_serializing_if = "Option::is_none")]
    pub existing_workflow: Option<WorkflowName>,
    /// Replaces `output` and `partial` in a result that exceeds the maximum message size.
    #[serde(rename = "stored", default, skip_serializing_if = "Option::is_none")]
    pub payload_reference: Option<PayloadReference>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// The object that holds the complete JSON of an oversized message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PayloadReference {
    #[serde(rename = "bucket")]
    pub bucket: String,
    #[serde(rename = "name")]
    pub name: String,
    #[serde(rename = "size")]
    pub size: u64,
    #[serde(rename = "fetch")]
    pub fetch_hint: String,
}
