//! One callable tool: its effective settings, and the validation and redaction around every call.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hopwise_http::json_text::{
    TREE_BYTES_PER_VALUE, compact_json, count_values, parse_top_level, parse_tree,
};
use hopwise_http::memory::Reservation;
use hopwise_http::{LARGE_VALUE_BYTES, Rate, Redactor, run_blocking};
use hopwise_schema::Validator;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::config::{ToolConfig, ToolSelection};
use crate::error::CallError;
use crate::kind::{Call, ToolDefinition, ToolKind};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// Enough for a model to repair its arguments in one turn.
const MAX_REPORTED_VIOLATIONS: usize = 5;

#[derive(Debug)]
pub struct Tool {
    /// Such as `totals` or `github.search_code`.
    pub name: String,
    /// The tool's key under `tools:`. All tools of an entry share one `rate`.
    pub entry_name: String,
    pub description: String,
    /// A JSON Schema for the arguments.
    pub parameters: Value,
    /// Whether a call may be repeated after a failure, or when its outcome is unknown.
    pub is_idempotent: bool,
    /// Whether a person must approve each call.
    pub requires_approval: bool,
    /// The maximum duration of one call.
    pub timeout: Duration,
    pub rate: Option<Rate>,
    /// Whether it is of the kind `http`, whose calls all go to one service.
    pub is_http: bool,
    member_name: String,
    /// `None` if any arguments are valid. Compiled on first use, because a server may have hundreds of tools.
    validator: Option<OnceLock<Result<Validator, InvalidSchema>>>,
    /// Whether `validator` reads the content of nested arrays and objects.
    has_deep_schema: bool,
    kind: Arc<dyn ToolKind>,
    redactor: Arc<Redactor>,
}

/// Compact JSON that has passed [`Tool::check_arguments`].
#[derive(Debug)]
pub struct Arguments(String);

impl Arguments {
    pub fn into_json(self) -> String {
        self.0
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct InvalidSchema(String);

impl Tool {
    pub(crate) fn new(
        entry_name: &str,
        config: &ToolConfig,
        definition: &ToolDefinition,
        kind: Arc<dyn ToolKind>,
        redactor: Arc<Redactor>,
    ) -> Self {
        let member_name = definition.member_name.as_deref();
        let name = member_name.map_or(entry_name.into(), |member_name| format!("{entry_name}.{member_name}"));
        let is_selected = |selection: &ToolSelection| selection.includes_tool(&name);
        let description = match (&config.description, member_name) {
            (Some(configured), Some(_)) => format!("{configured}\n\n{}", definition.description),
            (Some(configured), None) => configured.clone(),
            (None, _) => definition.description.clone(),
        };
        let parameters = config.parameters.as_ref().or(definition.parameters.as_ref()).cloned();
        Self {
            entry_name: entry_name.into(),
            description,
            has_deep_schema: config.parameters.is_some()
                || parameters.is_some() && !kind.has_shallow_schema(),
            validator: parameters.is_some().then(OnceLock::new),
            parameters: parameters.unwrap_or_else(|| json!({"type": "object", "additionalProperties": true})),
            is_idempotent: config.idempotent.as_ref().map_or(definition.is_idempotent, is_selected),
            requires_approval: config.approve.as_ref().is_some_and(is_selected),
            timeout: config.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0),
            rate: config.rate,
            is_http: config.http.is_some(),
            member_name: member_name.unwrap_or_default().into(),
            kind,
            redactor,
            name,
        }
    }

    pub(crate) fn get_validator(&self) -> Result<Option<&Validator>, &InvalidSchema> {
        let compile_schema =
            || Validator::new(self.parameters.clone()).map_err(|error| InvalidSchema(error.to_string()));
        self.validator.as_ref().map(|validator| validator.get_or_init(compile_schema).as_ref()).transpose()
    }

    /// Whether every call returns its arguments, so that valid JSON needs neither a check nor a call.
    pub fn is_passthrough(&self) -> bool {
        self.kind.is_passthrough() && self.validator.is_none()
    }

    /// The memory that a call needs for `arguments_json`, in addition to copies of the text.
    pub async fn estimate_argument_bytes(&self, arguments_json: &str) -> usize {
        if !self.kind.holds_argument_tree() {
            return 0;
        }
        // The MCP client keeps a copy of the request.
        2 * TREE_BYTES_PER_VALUE * run_blocking(arguments_json.len(), || count_values(arguments_json)).await
    }

    /// Validates `json` against `parameters`.
    pub async fn check_arguments(&self, json: &str) -> Result<Arguments, CallError> {
        self.normalize_arguments(json, self.has_deep_schema).await
    }

    /// Also keeps only the last value of a duplicate key, so that an approver and the tool read the same one.
    pub async fn check_and_deduplicate_arguments(&self, json: &str) -> Result<Arguments, CallError> {
        self.normalize_arguments(json, true).await
    }

    async fn normalize_arguments(&self, json: &str, needs_tree: bool) -> Result<Arguments, CallError> {
        let check = || {
            if needs_tree || json.len() < LARGE_VALUE_BYTES {
                let arguments = parse_tree(json).map_err(CallError::unparsable_arguments)?;
                // Printed again, so that a duplicate key has only the value that was validated.
                return self.validate_arguments(&arguments).map(|()| arguments.to_string());
            }
            let json = compact_json(json).map_err(CallError::unparsable_arguments)?;
            if self.validator.is_some() {
                self.validate_arguments(&parse_top_level(&json).map_err(CallError::unparsable_arguments)?)?;
            }
            Ok(json)
        };
        run_blocking(json.len(), check).await.map(Arguments)
    }

    fn validate_arguments(&self, arguments: &Value) -> Result<(), CallError> {
        let create_error = |message: String| CallError::invalid_request(self.redactor.redact_error(&message));
        let validator = self
            .get_validator()
            .map_err(|error| create_error(format!("the tool's schema is not valid: {error}")))?;
        let violations = validator
            .map_or_default(|validator| validator.list_violations(arguments, MAX_REPORTED_VIOLATIONS));
        let messages: Vec<_> = violations.iter().map(ToString::to_string).collect();
        messages.is_empty().ok_or_else(|| create_error(format!("invalid arguments: {}", messages.join("; "))))
    }

    /// Calls the tool once, and returns its result as JSON text, whose memory `reservation` then holds.
    /// Dropping the future cancels the call and kills every process that it started.
    /// `output_schema_json`, unless it is empty, decides whether the tool's text is parsed as JSON.
    pub async fn call(
        &self,
        arguments: &Arguments,
        idempotency_key: &str,
        output_schema_json: &str,
        reservation: &Reservation,
    ) -> Result<String, CallError> {
        self.call_with_timeout(arguments, idempotency_key, output_schema_json, reservation, self.timeout)
            .await
    }

    pub(crate) async fn call_with_timeout(
        &self,
        arguments: &Arguments,
        idempotency_key: &str,
        output_schema_json: &str,
        reservation: &Reservation,
        timeout: Duration,
    ) -> Result<String, CallError> {
        let call = Call {
            member_name: &self.member_name,
            arguments_json: &arguments.0,
            idempotency_key,
            output_schema_json,
            is_idempotent: self.is_idempotent,
            timeout,
            deadline: Instant::now() + timeout,
            reservation,
        };
        match self.kind.call(&call).await {
            Ok(json) => Ok(run_blocking(json.len(), || self.redactor.redact_json(json)).await),
            Err(error) => {
                let message =
                    run_blocking(error.message.len(), || self.redactor.redact_error(&error.message));
                Err(CallError { message: message.await, ..error })
            }
        }
    }
}
