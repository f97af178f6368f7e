//! Converts MCP tool lists, results and errors to this crate's types.

use std::fmt;

use hopwise_http::http;
use hopwise_http::json_text::compact_json;
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use rmcp::ServiceError;
use rmcp::model::{ErrorCode, Tool};
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::error::CallError;
use crate::http_response::convert_transport_error;
use crate::kind::{Call, ToolDefinition};
use crate::text_conversion::TextFormat;

pub(super) fn convert_tool(tool: &Tool) -> ToolDefinition {
    ToolDefinition {
        member_name: Some(tool.name.to_string()),
        description: tool.description.as_deref().unwrap_or_default().into(),
        parameters: Some(Value::Object((*tool.input_schema).clone())),
        is_idempotent: tool
            .annotations
            .as_ref()
            .is_some_and(|hints| hints.read_only_hint == Some(true) || hints.idempotent_hint == Some(true)),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawResult<'a> {
    content: Option<JoinedText>,
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
    is_error: Option<bool>,
}

#[derive(Deserialize)]
struct ContentPart {
    r#type: Option<String>,
    text: Option<String>,
    uri: Option<String>,
    resource: Option<Box<ContentPart>>,
}

/// The text of each `ContentPart`, one per line. A result may have a part for each of a million rows.
#[derive(Default)]
struct JoinedText(String);

impl<'de> Deserialize<'de> for JoinedText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for JoinedText {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of content parts")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut parts: A) -> Result<Self, A::Error> {
        while let Some(ContentPart { r#type, text, uri, resource }) = parts.next_element()? {
            let text = text.or(resource.and_then(|resource| resource.text)).or(uri).unwrap_or_else(|| {
                format!("[{} left out: only text is passed on]", r#type.as_deref().unwrap_or("content"))
            });
            // A longer text is rejected anyway, and placeholders can be longer than their parts.
            if self.0.len() <= MAX_VALUE_BYTES {
                self.0.extend([&*text, "\n"]);
            }
        }
        self.0.pop();
        Ok(self)
    }
}

/// `result_json` is a serialized `CallToolResult`.
pub(super) fn convert_result(result_json: &str, call: &Call<'_>) -> Result<String, CallError> {
    let convert_error = |error| CallError::unknown(format!("no usable answer from the MCP server: {error}"));
    let result: RawResult = serde_json::from_str(result_json).map_err(convert_error)?;
    let JoinedText(text) = result.content.unwrap_or_default();
    match result.structured_content {
        details if result.is_error == Some(true) => {
            let reason = if text.is_empty() { details.map_or("null", RawValue::get) } else { &text };
            Err(CallError::transient(format!("the tool reported an error: {reason}")))
        }
        None => call.convert_text(&text, TextFormat::Text),
        Some(structured) => compact_json(structured.get()).map_err(convert_error),
    }
}

pub(super) fn convert_service_error(error: ServiceError) -> CallError {
    match error {
        ServiceError::McpError(error) => {
            let message = format!("the MCP server answered with error {}: {}", error.code.0, error.message);
            match error.code {
                ErrorCode::INVALID_PARAMS | ErrorCode::METHOD_NOT_FOUND | ErrorCode::INVALID_REQUEST => {
                    CallError::permanent(message)
                }
                // `rmcp` also reports an interrupted stream with this code.
                ErrorCode::INTERNAL_ERROR => CallError::unknown(message),
                // The TypeScript SDK's codes for a timeout and for a closed connection.
                ErrorCode(-32001 | -32000) => CallError::unknown(message),
                _ => CallError::transient(message),
            }
        }
        ServiceError::TransportSend(error) => convert_mcp_transport_error(error),
        other => CallError::unknown(format!("no usable answer from the MCP server: {other}")),
    }
}

pub(super) fn convert_mcp_transport_error(error: DynamicTransportError) -> CallError {
    match error.error.downcast::<StreamableHttpError<reqwest::Error>>().map(|error| *error) {
        Ok(StreamableHttpError::Client(error)) => convert_transport_error(error),
        Ok(StreamableHttpError::HttpStatus(error)) if matches!(error.status, 429 | 503) => {
            let retry_after = error
                .retry_after
                .as_deref()
                .and_then(|seconds| http::clamp_retry_after(seconds.parse().ok()?));
            CallError::from_http_status(
                error.status,
                retry_after,
                format!("the MCP server is busy ({error})"),
            )
        }
        Ok(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_)) => {
            CallError::permanent("the MCP server refused the credentials; check `headers`")
        }
        Ok(other) => CallError::unknown(format!("no usable answer from the MCP server: {other}")),
        Err(other) => CallError::unknown(format!("cannot write to the MCP server: {other}")),
    }
}
