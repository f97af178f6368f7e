//! Evaluation errors, described in terms of the workflow's fields and variables.

use std::fmt;

use hopwise_config::{suggest_name, truncate_for_message};
use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};

use super::built_in_names::GLOBALS;
use super::scanner::VariableReference;
use super::types::{TypeMismatch, ValueType};
use crate::limits::MAX_SUGGESTION_CANDIDATES;
use crate::value::JsonError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct EvalError {
    /// For example `steps.plan.with.url`. Empty for an expression outside a workflow.
    pub field_path: String,
    /// The template line that failed.
    pub expression: String,
    pub message: String,
}

impl fmt::Display for EvalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field_path.is_empty() {
            write!(f, "{}: ", self.field_path)?;
        }
        if !self.expression.is_empty() {
            write!(f, "in `{}`: ", self.expression)?;
        }
        f.write_str(&self.message)
    }
}

impl EvalError {
    pub(super) fn new(expression: &str, message: String) -> Self {
        Self {
            field_path: String::new(),
            expression: truncate_for_message(expression.trim()).to_owned(),
            message,
        }
    }

    pub(super) fn with_parent_field(mut self, parent_path: &str) -> Self {
        let separator = if parent_path.is_empty() || self.field_path.is_empty() { "" } else { "." };
        self.field_path = format!("{parent_path}{separator}{}", self.field_path);
        self
    }

    pub(super) fn from_minijinja(
        error: &Error,
        source: &str,
        references: &[VariableReference],
        context: &Value,
    ) -> Self {
        let detail = error.detail().map(truncate_for_message);
        let mut message = match error.kind() {
            ErrorKind::OutOfFuel => "it takes too much work for an expression; use a tool".to_owned(),
            ErrorKind::WriteFailure => JsonError::TooLarge.to_string(),
            ErrorKind::UndefinedError => {
                // `detail` names the reference that failed. Other undefined ones may have a `default`.
                let undefined = references
                    .iter()
                    .filter_map(|reference| find_undefined_prefix(reference, source, context))
                    .find(|(prefix, _)| detail.is_none_or(|detail| detail.contains(prefix)));
                match (undefined, detail) {
                    (Some((prefix, explanation)), _) => format!("`{prefix}` is undefined{explanation}"),
                    (None, Some(detail)) => detail.to_owned(),
                    (None, None) => {
                        "a value is undefined: a key or an item is missing, or an `if` has no `else`"
                            .to_owned()
                    }
                }
            }
            kind => detail.map_or_else(|| kind.to_string(), str::to_owned),
        };
        if let Some(mismatch) =
            std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<TypeMismatch>())
        {
            message = format!("{message} ({mismatch})");
        }
        let line = error.line().and_then(|line_number| source.lines().nth(line_number.checked_sub(1)?));
        Self::new(line.unwrap_or(source), message)
    }
}

pub(super) fn create_operation_error(message: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

impl From<JsonError> for Error {
    fn from(error: JsonError) -> Self {
        match error {
            JsonError::Undefined => ErrorKind::UndefinedError.into(),
            other => create_operation_error(other.to_string()),
        }
    }
}

impl From<TypeMismatch> for Error {
    fn from(mismatch: TypeMismatch) -> Self {
        create_operation_error(mismatch.to_string())
    }
}

/// Returns the source of the shortest prefix of `reference` that is undefined in `context`, and an
/// explanation to append to the error message.
fn find_undefined_prefix<'a>(
    reference: &VariableReference,
    source: &'a str,
    context: &Value,
) -> Option<(&'a str, String)> {
    let mut prefix = slice_reference(source, reference.span.start, reference.span.end);
    let mut value = context.get_attr(prefix).unwrap_or_default();
    if value.is_undefined() {
        return (!GLOBALS.contains(&prefix)).then(|| (prefix, String::new()));
    }
    for (key, key_span) in &reference.path {
        let child_prefix = slice_reference(source, reference.span.start, key_span.end);
        let child = value.get_item(key).unwrap_or_default();
        if child.is_undefined() {
            let explanation = match value.kind() {
                ValueKind::Map => {
                    let keys: Vec<_> =
                        value.try_iter().into_iter().flatten().take(MAX_SUGGESTION_CANDIDATES).collect();
                    suggest_name(&key.to_string(), keys.iter().filter_map(Value::as_str))
                        .map(|help| format!("; {help}"))
                }
                ValueKind::Seq => {
                    value.len().map(|length| format!(", because `{prefix}` is a list of {length}"))
                }
                _ => Some(format!(", because `{prefix}` is {}", ValueType::from_value(&value))),
            };
            return Some((child_prefix, explanation.unwrap_or_default()));
        }
        (value, prefix) = (child, child_prefix);
    }
    None
}

/// `source[start..key_end]`, extended by the closing quote and bracket that a key's span excludes.
fn slice_reference(source: &str, start: usize, key_end: usize) -> &str {
    let is_subscript = source[start..key_end].matches(['[', '.']).next_back() == Some("[");
    let closing_delimiter = ["\"]", "']", "]"]
        .into_iter()
        .find(|delimiter| is_subscript && source[key_end..].starts_with(delimiter));
    &source[start..key_end + closing_delimiter.map_or(0, str::len)]
}
