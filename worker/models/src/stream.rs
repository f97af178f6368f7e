//! Decodes the bytes of a streamed response into the equivalent non-streaming body.

use hopwise_http::json_text::check_tree_size;
use serde_json::{Map, Value};

use crate::error::ModelError;
use crate::provider::{StreamAccumulator, TextCallback};
use crate::sse::SseParser;

/// About the size of an event's ids and other fields that are not retained.
const EVENT_OVERHEAD_BYTES: usize = 384;

pub(crate) struct StreamDecoder {
    parser: SseParser,
    accumulator: Box<dyn StreamAccumulator>,
    has_ended: bool,
    /// Once generation has started, the provider may bill a failed call.
    has_generation_started: bool,
    /// The size of the complete events, without their overhead.
    content_bytes: usize,
    /// The bytes received after the last complete event.
    pending_bytes: usize,
}

impl StreamDecoder {
    pub fn new(accumulator: Box<dyn StreamAccumulator>) -> Self {
        Self {
            parser: SseParser::default(),
            accumulator,
            has_ended: false,
            has_generation_started: false,
            content_bytes: 0,
            pending_bytes: 0,
        }
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }

    /// About how much of the stream is retained.
    pub fn estimate_content_bytes(&self) -> usize {
        self.content_bytes + self.pending_bytes
    }

    /// Returns whether the stream's last event has arrived.
    pub fn push_chunk(
        &mut self,
        mut chunk: &[u8],
        on_text: &mut TextCallback<'_>,
    ) -> Result<bool, ModelError> {
        self.pending_bytes += chunk.len();
        while !self.has_ended
            && let Some(data) = self.parser.parse_next_event(&mut chunk)
        {
            self.content_bytes += data.len().saturating_sub(EVENT_OVERHEAD_BYTES);
            self.pending_bytes = chunk.len();
            self.has_ended = self.handle_event(data.trim_ascii(), on_text).map_err(|error| ModelError {
                maybe_billed: error.maybe_billed || self.has_generation_started,
                ..error
            })?;
        }
        Ok(self.has_ended)
    }

    fn handle_event(&mut self, data: &[u8], on_text: &mut TextCallback<'_>) -> Result<bool, ModelError> {
        if matches!(data, b"" | b"[DONE]") {
            return Ok(!data.is_empty());
        }
        let event = parse_payload(data)?;
        self.has_generation_started |= !matches!(
            event["type"].as_str(),
            Some("ping" | "response.created" | "response.in_progress" | "response.failed")
        );
        self.accumulator.push_event(event, on_text)
    }

    pub fn finish(mut self, on_text: &mut TextCallback<'_>) -> Result<Value, ModelError> {
        // The last event may lack its terminating blank line. A truncated event fails to parse as JSON.
        self.push_chunk(b"\n\n", on_text)?;
        self.accumulator.finish().ok_or_else(ModelError::malformed_response)
    }
}

/// Parses a response body or an event's data. An error object in either is returned as `Err`.
pub(crate) fn parse_payload(bytes: &[u8]) -> Result<Value, ModelError> {
    str::from_utf8(bytes)
        .map_or(Ok(()), check_tree_size)
        .map_err(|error| ModelError::invalid_response(format!("the response is too large: {error}")))?;
    let fields: Map<String, Value> = serde_json::from_slice(bytes).map_err(|error| {
        ModelError::invalid_response(format!("the response is not a JSON object ({error})"))
    })?;
    let payload = Value::Object(fields);
    if payload["type"] == "error" || !payload["error"].is_null() {
        return Err(ModelError::from_payload(&payload));
    }
    Ok(payload)
}
