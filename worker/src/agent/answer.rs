//! Validates an agent's draft answer, and builds the feedback for an invalid one.

use hopwise_http::json_text::check_tree_size;
use hopwise_protocol::{
    failure_reason::FailureReason,
    wire::{AgentWork, Reply, Success, entry::Kind},
};
use serde_json::Value;

use super::{
    citations::{CITATION_REPAIR_INSTRUCTION, CitationSources},
    schema::{JsonSchema, MAX_REPORTED_VIOLATIONS, SchemaViolations},
};
use crate::{
    context::DispatchExit,
    state::{Conversation, DraftAnswer, FeedbackKind},
};

/// The limit per attempt. A model that fails three times rarely succeeds on the fourth.
const MAX_REPAIRS: u32 = 2;

/// The messages are sent to the model.
#[derive(Debug, thiserror::Error)]
enum InvalidAnswer {
    #[error("it was empty")]
    Empty,
    #[error("it called a tool when none was allowed")]
    ForbiddenToolCall,
    #[error("it was cut off at the length limit")]
    Truncated,
    #[error(transparent)]
    TooManyValues(serde_json::Error),
    #[error("it is not JSON ({0})")]
    InvalidJson(String),
    #[error(transparent)]
    SchemaMismatch(#[from] SchemaViolations),
    #[error("{}", .0.join("; "))]
    UnsupportedCitations(Vec<String>),
}

/// Returns the answer or the correction to log. Fails if `draft` is invalid after `MAX_REPAIRS` repairs.
pub fn validate_answer(
    draft: &DraftAnswer,
    conversation: &Conversation,
    work: &AgentWork,
    replies: &[Reply],
) -> Result<Kind, DispatchExit> {
    let may_repair = conversation.repair_count < MAX_REPAIRS;
    let reject_answer = |error| match may_repair {
        true => Ok(build_feedback(&error, work)),
        false => Err(build_failure(&error, work)),
    };
    let text = match draft {
        DraftAnswer::Text(text) if !text.trim().is_empty() => text,
        DraftAnswer::Text(_) => return reject_answer(InvalidAnswer::Empty),
        DraftAnswer::ForbiddenToolCall => return reject_answer(InvalidAnswer::ForbiddenToolCall),
        DraftAnswer::Truncated => return reject_answer(InvalidAnswer::Truncated),
    };
    let schema = JsonSchema::parse(&work.output_schema_json)?;
    let mut output = match parse_answer(text, schema.as_ref()) {
        Ok(output) => output,
        Err(error) => return reject_answer(error),
    };

    let mut success = Success {
        warnings: conversation.warnings.clone(),
        tool_errors: conversation.tool_errors.clone(),
        ..Success::default()
    };
    if work.check_citations {
        let sources = CitationSources::for_output(&output, conversation, work, replies)?;
        let mut violations = sources.describe_unsupported_citations(&output);
        if !violations.is_empty() {
            let doubtful_items = sources.remove_doubtful_items(&mut output);
            let is_remainder_valid = sources.describe_unsupported_citations(&output).is_empty()
                && schema.is_none_or(|schema| schema.validate_value(&output).is_ok());
            if may_repair || !is_remainder_valid {
                violations.truncate(MAX_REPORTED_VIOLATIONS);
                return reject_answer(InvalidAnswer::UnsupportedCitations(violations));
            }
            let (name, item_count) = (&work.name, doubtful_items.len());
            success.warnings.push(format!(
                "`{name}`: {item_count} of its items cited what no tool or input supplied, and were left out as doubtful"
            ));
            success.doubtful_json = Value::from(doubtful_items).to_string();
        }
    }
    if conversation.is_last_turn {
        let (name, max_turns) = (&work.name, work.max_turns);
        success.warnings.push(format!(
            "`{name}` ran out of turns (`max_turns` is {max_turns}), so its answer may be incomplete"
        ));
    }
    Ok(Kind::Answer(Success { output_json: output.to_string(), ..success }))
}

fn parse_answer(text: &str, schema: Option<&JsonSchema>) -> Result<Value, InvalidAnswer> {
    let Some(schema) = schema else { return Ok(text.trim().into()) };
    check_tree_size(text).map_err(InvalidAnswer::TooManyValues)?;
    let output = hopwise_models::parse_output(schema.as_value(), text)
        .map_err(|error| InvalidAnswer::InvalidJson(error.to_string()))?;
    schema.validate_value(&output)?;
    Ok(output)
}

fn build_feedback(error: &InvalidAnswer, work: &AgentWork) -> Kind {
    let (kind, instruction) = match error {
        InvalidAnswer::Empty | InvalidAnswer::ForbiddenToolCall => {
            (FeedbackKind::InvalidReply, "Give your answer.")
        }
        InvalidAnswer::Truncated | InvalidAnswer::TooManyValues(_) => {
            (FeedbackKind::InvalidReply, "Reply more briefly.")
        }
        InvalidAnswer::InvalidJson(_) | InvalidAnswer::SchemaMismatch(_) => (
            FeedbackKind::InvalidOutput,
            &*format!("Answer with only JSON that matches this schema: {}", work.output_schema_json),
        ),
        InvalidAnswer::UnsupportedCitations(_) => {
            (FeedbackKind::UnsupportedCitations, CITATION_REPAIR_INSTRUCTION)
        }
    };
    kind.to_entry(format!("Your reply was not accepted: {error}. {instruction}"))
}

fn build_failure(error: &InvalidAnswer, work: &AgentWork) -> DispatchExit {
    let fix = match error {
        InvalidAnswer::Truncated => "raise the model's `max_output_tokens`, or ask for a shorter answer",
        _ => "make the instructions clearer, or use a stronger model",
    };
    let message =
        format!("`{}` gave no valid answer in {} tries: {error}; {fix}", work.name, MAX_REPAIRS + 1);
    DispatchExit::permanent_failure(FailureReason::InvalidOutput, message)
}
