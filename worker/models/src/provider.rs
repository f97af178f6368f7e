//! The interface that each provider API implements.

use hopwise_http::http::InvalidHeader;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::conversation::{StopReason, ToolCall};
use crate::error::ModelError;
use crate::output::SchemaDialect;
use crate::request::PreparedRequest;
use crate::usage::Usage;

/// Far more than any real turn has. It bounds the linear search for a part by its index.
const MAX_RESPONSE_PARTS: usize = 1024;

/// Receives each text delta of a response.
pub(crate) type TextCallback<'a> = dyn FnMut(&str) + Send + 'a;

/// Translates between provider-neutral types and one API's wire format. It performs no I/O.
pub(crate) trait Provider: Sync {
    fn get_default_base_url(&self) -> &'static str;

    /// `base_path` is the path of `base_url` without a trailing slash. It may already be the endpoint's.
    fn build_endpoint_path(&self, base_path: &str) -> String;

    /// Returns the API's authentication and version headers.
    fn build_headers(&self, api_key: Option<&str>) -> Result<HeaderMap, InvalidHeader>;

    fn get_schema_dialect(&self) -> SchemaDialect;

    /// Returns a JSON object, into which the caller merges the configured `params`.
    fn build_request_body(&self, request: &PreparedRequest<'_>) -> Value;

    fn create_accumulator(&self) -> Box<dyn StreamAccumulator>;

    /// `response` is a non-streaming response body, or the result of [`StreamAccumulator::finish`].
    fn parse_response(
        &self,
        response: Value,
        request: &PreparedRequest<'_>,
    ) -> Result<ParsedResponse, ModelError>;
}

/// Accumulates the events of one stream into the API's non-streaming response body.
pub(crate) trait StreamAccumulator: Send {
    /// Returns whether `event` ends the stream.
    fn push_event(&mut self, event: Value, on_text: &mut TextCallback<'_>) -> Result<bool, ModelError>;

    /// Returns `None` if the stream is incomplete.
    fn finish(self: Box<Self>) -> Option<Value>;
}

pub(crate) struct ParsedResponse {
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    /// `StopReason::Completed` even if there are tool calls, because servers disagree on the reason for those.
    pub stop_reason: StopReason,
    pub usage: Option<Usage>,
    /// The messages, items or blocks that represent this turn in a later request to the same model.
    pub raw_items: Vec<Value>,
}

pub(crate) fn check_part_count(part_count: usize) -> Result<(), ModelError> {
    if part_count > MAX_RESPONSE_PARTS {
        return Err(ModelError::invalid_response(format!(
            "the response has more than {MAX_RESPONSE_PARTS} tool calls or content blocks"
        )));
    }
    Ok(())
}
