//! Validates an agent's output, or the arguments of a tool that the orchestrator serves.

use hopwise_client::Error;
use hopwise_http::sanitize_and_truncate;
use hopwise_schema::Validator;
use serde_json::Value;

/// The number of violations that one message to the model lists.
pub const MAX_REPORTED_VIOLATIONS: usize = 10;

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct SchemaViolations(Vec<String>);

pub struct JsonSchema(Validator);

impl JsonSchema {
    /// Returns `None` if `schema_json` is empty, which means no schema.
    pub fn parse(schema_json: &str) -> Result<Option<Self>, Error> {
        if schema_json.is_empty() {
            return Ok(None);
        }
        let schema = serde_json::from_str(schema_json).map_err(Error::malformed)?;
        Validator::load(schema).map(Self).map(Some).map_err(Error::malformed)
    }

    pub fn as_value(&self) -> &Value {
        self.0.as_value()
    }

    pub fn validate_value(&self, value: &Value) -> Result<(), SchemaViolations> {
        let violations = self.0.list_violations(value, MAX_REPORTED_VIOLATIONS);
        let messages: Vec<_> =
            violations.iter().map(|violation| sanitize_and_truncate(&violation.to_string())).collect();
        if messages.is_empty() { Ok(()) } else { Err(SchemaViolations(messages)) }
    }
}
