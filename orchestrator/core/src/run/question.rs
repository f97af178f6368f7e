//! A question to a person. It occupies no worker, and pauses the deadline if nothing else is running.

use std::{fmt, sync::Arc};

use hopwise_protocol::{
    SubjectToken,
    failure_reason::FailureReason,
    views::{Answer, QuestionKind},
};
use hopwise_workflow::{Body, Schema};
use serde::{Deserialize, Serialize};

use super::{
    Failure, Json, NodeId, NodeKind, NodeState, RunEffect, ValueError, dead_letter::fail_with_dead_letter,
    executor::Executor, expressions::render_text, size::ENTRY_BYTES, truncate_message,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuestionState {
    /// Set while the question is open. A replay that asks again allocates a new id.
    #[serde(rename = "id")]
    pub id: Option<SubjectToken>,
    #[serde(rename = "kind")]
    pub kind: QuestionKind,
    #[serde(rename = "text")]
    pub text: String,
    #[serde(rename = "details")]
    pub details: Option<Json>,
    /// The JSON Schema of an answer's `value`.
    #[serde(rename = "schema")]
    pub schema: Option<Arc<str>>,
    #[serde(rename = "timeout")]
    pub timeout_millis: Option<u64>,
    #[serde(rename = "asked")]
    pub asked_at: u64,
    #[serde(rename = "decision")]
    pub decision: Option<Decision>,
}

/// An accepted answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    #[serde(rename = "choice")]
    pub choice: Choice,
    #[serde(rename = "by")]
    pub author: String,
    #[serde(rename = "comment")]
    pub comment: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Choice {
    #[serde(rename = "approve")]
    Approve,
    #[serde(rename = "reject")]
    Reject,
    #[serde(rename = "value")]
    Value(Json),
}

#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    #[error("`by` is empty; set it to the name of the person or service that answers")]
    MissingAuthor,
    #[error("give either `approve` or `value`")]
    AmbiguousChoice,
    #[error("this question takes a value that fits its schema")]
    ValueRequired,
    #[error("this question takes approval or rejection")]
    ApprovalRequired,
    #[error("the value does not fit: {0}")]
    InvalidValue(ValueError),
    #[error("{0}")]
    InvalidSchema(String),
}

impl fmt::Display for Decision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.choice {
            Choice::Approve => "approved",
            Choice::Reject => "rejected",
            Choice::Value(_) => "answered",
        };
        let separator = if self.comment.is_empty() { "" } else { ": " };
        write!(formatter, "{verb} by {}{separator}{}", self.author, self.comment)
    }
}

impl QuestionState {
    pub(super) fn new(kind: QuestionKind, text: String, details: Option<Json>) -> Self {
        Self {
            id: None,
            kind,
            text,
            details,
            schema: None,
            timeout_millis: None,
            asked_at: 0,
            decision: None,
        }
    }

    pub(super) fn get_size_bytes(&self) -> usize {
        let measure_decision = |decision: &Decision| match &decision.choice {
            Choice::Value(value) => value.get_text_bytes(),
            Choice::Approve | Choice::Reject => 0,
        } + decision.author.len() + decision.comment.len();
        4 * ENTRY_BYTES
            + self.text.len()
            + self.details.as_ref().map_or(0, Json::get_text_bytes)
            + self.schema.as_deref().map_or(0, str::len)
            + self.decision.as_ref().map_or(0, measure_decision)
    }

    /// Panics if the question has not been answered.
    pub(super) fn get_decision(&self) -> Decision {
        self.decision.clone().expect("only an `ask` step ends without a decision")
    }

    fn requires_value(&self) -> bool {
        self.kind == QuestionKind::Ask && self.schema.is_some()
    }

    fn parse_choice(&self, answer: &Answer) -> Result<Choice, AnswerError> {
        let to_choice = |is_approved| if is_approved { Choice::Approve } else { Choice::Reject };
        let accepts_value = match self.kind {
            QuestionKind::Ask => self.schema.is_some(),
            QuestionKind::Approval => false,
            QuestionKind::Review | QuestionKind::Failure => true,
        };
        match (answer.approve, answer.value.clone().map(Json::from)) {
            (Some(true), None) if self.requires_value() => Err(AnswerError::ValueRequired),
            (Some(is_approved), None) => Ok(to_choice(is_approved)),
            (None, Some(value)) if accepts_value => {
                let schema = self.schema.as_deref().map(compile_schema).transpose()?;
                value.validate(schema.as_ref()).map_err(AnswerError::InvalidValue)?;
                Ok(Choice::Value(value))
            }
            (None, Some(value)) => value.decode().map(to_choice).map_err(|_| AnswerError::ApprovalRequired),
            (Some(_), Some(_)) | (None, None) => Err(AnswerError::AmbiguousChoice),
        }
    }
}

fn compile_schema(json: &str) -> Result<Schema, AnswerError> {
    let to_error = |error: &dyn fmt::Display| AnswerError::InvalidSchema(error.to_string());
    Schema::new(serde_json::from_str(json).map_err(|error| to_error(&error))?)
        .map_err(|error| to_error(&error))
}

/// Adds a question as a child of `parent`, with the path `<parent>/<name>.<n>`.
pub fn spawn_question(executor: &mut Executor, parent: NodeId, name: &str, state: QuestionState) -> NodeId {
    executor.spawn_numbered_child(parent, name, NodeKind::Question(Box::new(state)))
}

/// Returns the schema for a value that a person supplies as the output of the step at `node`.
pub fn get_output_schema(executor: &Executor, node: NodeId) -> Option<Arc<str>> {
    let agents = &executor.get_workflow(node).agents;
    let schema = match &executor.get_step(node).body {
        Body::Agent { agent, .. } => &agents.get(&render_text(executor, node, agent).ok()?)?.output,
        Body::Tool { output: schema, .. } | Body::Ask { schema, .. } => schema,
        Body::Debate(debate) => &agents[&debate.judge].output,
        Body::Value(_) | Body::Fail(_) | Body::Workflow { .. } | Body::Route(_) => &None,
    };
    schema.as_ref().map(|schema| schema.json.clone())
}

pub fn start(executor: &mut Executor, node: NodeId) {
    let (id, now) = (executor.run.allocate_short_id(), executor.now);
    let state = executor.run[node].as_question_mut();
    (state.id, state.asked_at, state.decision) = (Some(id.clone()), now, None);
    let expiry = state.timeout_millis.map(|timeout| now.saturating_add(timeout));
    executor.set_timer(node, expiry);
    executor.run.open_question_count += 1;
    executor.emit(RunEffect::OpenQuestion { id, node });
}

/// An invalid answer leaves the question open.
pub fn on_answer(executor: &mut Executor, node: NodeId, answer: Answer) -> Result<(), AnswerError> {
    if answer.answered_by.trim().is_empty() {
        return Err(AnswerError::MissingAuthor);
    }
    let choice = executor.run[node].as_question().parse_choice(&answer)?;
    let decision = Decision {
        choice,
        author: truncate_message(answer.answered_by),
        comment: truncate_message(answer.comment),
    };
    close_question(executor, node);
    let state = executor.run[node].as_question_mut();
    state.decision = Some(decision.clone());
    match &decision.choice {
        Choice::Value(value) => executor.complete_node(node, value.clone()),
        Choice::Reject if state.requires_value() => {
            let message = format!("the question was {decision}");
            executor.fail_node(node, Failure::new_failed(node, FailureReason::NotApproved, message));
        }
        Choice::Reject => executor.complete_node(node, Json::encode(&false)),
        Choice::Approve => executor.complete_node(node, Json::encode(&true)),
    }
    Ok(())
}

pub fn on_timer(executor: &mut Executor, node: NodeId) {
    close_question(executor, node);
    let message = "the question was not answered within the step's `timeout`; raise it";
    fail_with_dead_letter(executor, Failure::new_failed(node, FailureReason::Timeout, message));
}

pub fn on_run_halted(executor: &mut Executor, node: NodeId) {
    close_question(executor, node);
    executor.run[node].state = NodeState::Pending;
}

fn close_question(executor: &mut Executor, node: NodeId) {
    if let Some(id) = executor.run[node].as_question_mut().id.take() {
        executor.set_timer(node, None);
        executor.run.open_question_count -= 1;
        executor.emit(RunEffect::CloseQuestion(id));
    }
}
