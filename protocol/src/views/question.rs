//! A question that a run publishes for a person, and its answer.

use serde::{Deserialize, Serialize};

use super::{PayloadReference, RawJson, raw_json::deserialize_present};
use crate::{RunId, SubjectToken, WorkflowName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QuestionKind {
    /// An `ask` step. With a schema it takes a value; without, approval or rejection.
    #[serde(rename = "ask")]
    Ask,
    /// A tool call. Approval runs exactly the arguments shown.
    #[serde(rename = "approval")]
    Approval,
    /// A draft that its reviewer never approved. Approval accepts it, and a value replaces it.
    #[serde(rename = "review")]
    Review,
    /// A failed step. Approval retries it, and a value becomes its output.
    #[serde(rename = "failure")]
    Failure,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    #[serde(rename = "id")]
    pub id: SubjectToken,
    #[serde(rename = "run")]
    pub run: RunId,
    #[serde(rename = "workflow")]
    pub workflow: WorkflowName,
    #[serde(rename = "step")]
    pub step: String,
    #[serde(rename = "kind")]
    pub kind: QuestionKind,
    #[serde(rename = "question")]
    pub question: String,
    /// `{tool, arguments}`, `{draft, issues}` or `{reason, message}`, by kind.
    #[serde(rename = "details", default, skip_serializing_if = "Option::is_none")]
    pub details: Option<RawJson>,
    #[serde(rename = "schema", default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<RawJson>,
    #[serde(rename = "asked")]
    pub asked_at: u64,
    #[serde(rename = "expires")]
    pub expires_at: Option<u64>,
    /// Replaces `details` in a question that exceeds the maximum message size.
    #[serde(rename = "stored", default, skip_serializing_if = "Option::is_none")]
    pub payload_reference: Option<PayloadReference>,
}

/// Published on `answer.<id>`, with either `approve` or `value`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    #[serde(rename = "approve", default, skip_serializing_if = "Option::is_none")]
    pub approve: Option<bool>,
    #[serde(
        rename = "value",
        default,
        deserialize_with = "deserialize_present",
        skip_serializing_if = "Option::is_none"
    )]
    pub value: Option<RawJson>,
    #[serde(rename = "by")]
    pub answered_by: String,
    #[serde(rename = "comment", default, skip_serializing_if = "String::is_empty")]
    pub comment: String,
}
