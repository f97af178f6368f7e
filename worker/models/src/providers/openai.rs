//! What OpenAI's Chat Completions and Responses APIs have in common.

use std::borrow::Cow;

use hopwise_http::http::{self, InvalidHeader};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::conversation::ToolResult;
use crate::json::as_count;
use crate::usage::Usage;

pub(super) const DEFAULT_BASE_URL: &str = "https://api.openai.com/v1";

pub(super) fn build_headers(api_key: Option<&str>) -> Result<HeaderMap, InvalidHeader> {
    api_key.into_iter().map(|key| http::parse_header("authorization", &format!("Bearer {key}"))).collect()
}

/// Neither API has an error flag for tool results, so an error gets a prefix.
pub(super) fn format_tool_result(result: &ToolResult) -> Cow<'_, str> {
    if result.is_error { format!("Tool error: {}", result.content).into() } else { (&result.content).into() }
}

/// Both APIs include cached tokens in `input_tokens`, and differ only in the field names.
pub(super) fn parse_usage(
    input_tokens: &Value,
    input_details: &Value,
    output_tokens: &Value,
) -> Option<Usage> {
    Some(Usage {
        input_tokens: input_tokens.as_u64()?,
        cache_read_tokens: as_count(&input_details["cached_tokens"]),
        cache_write_tokens: as_count(&input_details["cache_write_tokens"]),
        output_tokens: output_tokens.as_u64()?,
    })
}
