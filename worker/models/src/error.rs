//! Classifies provider errors by how the worker must handle them.

use std::time::Duration;

use hopwise_http::http;
use reqwest::header::HeaderMap;
use serde_json::Value;

/// A call that returned no complete response. `message` is truncated and redacted.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub kind: ModelErrorKind,
    pub message: String,
    /// Whether the provider may have billed the call, in which case budgets must count it.
    pub maybe_billed: bool,
}

/// `retry_after` is the delay that the provider requested, if any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelErrorKind {
    /// A rate limit was exceeded.
    Throttled {
        retry_after: Option<Duration>,
    },
    /// An outage, a timeout, or an incomplete response.
    Transient {
        retry_after: Option<Duration>,
    },
    /// The account has no credit or has reached its spending limit.
    QuotaExhausted,
    InvalidApiKey,
    ContextOverflow,
    /// Rejected for a reason that a retry cannot fix.
    BadRequest,
}

// Lowercase substrings of error bodies. The HTTP status does not distinguish these from transient errors.
const QUOTA_EXHAUSTED_PATTERNS: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "spend_limit_reached",
    "usage_limit_exceeded",
    "billing_error",
    "credit balance is too low",
    "api usage limits",
    "perdayperproject",
];
const INVALID_API_KEY_PATTERNS: &[&str] =
    &["invalid_api_key", "authentication_error", "api_key_invalid", "api key not valid", "valid api key"];
const CONTEXT_OVERFLOW_PATTERNS: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "prompt is too long",
    "maximum context length",
    "context window",
    "context limit",
    "context size",
    "exceeds the maximum number of tokens",
];
/// OpenAI's 429 for a single request that exceeds the tokens-per-minute limit.
const REQUEST_TOO_LARGE_PATTERNS: &[&str] = &["request too large for"];

impl ModelError {
    /// The request was sent, but no valid response arrived.
    pub(crate) fn invalid_response(message: impl Into<String>) -> Self {
        Self {
            kind: ModelErrorKind::Transient { retry_after: None },
            message: message.into(),
            maybe_billed: true,
        }
    }

    pub(crate) fn malformed_response() -> Self {
        Self::invalid_response(
            "the response is incomplete or not in this API's format; if this persists, check `api` and `base_url`",
        )
    }

    pub(crate) fn generation_failed(reason: &str) -> Self {
        Self::invalid_response(format!("the provider aborted generation ({reason})"))
    }

    pub(crate) fn from_transport(error: reqwest::Error) -> Self {
        if error.is_connect() {
            let message = format!(
                "cannot connect ({}); check `base_url` and that the server is running",
                http::describe_root_cause(error)
            );
            return Self { maybe_billed: false, ..Self::invalid_response(message) };
        }
        Self::invalid_response(format!(
            "the connection was interrupted ({})",
            http::describe_root_cause(error)
        ))
    }

    pub(crate) fn from_status(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let body = serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into());
        let error = unwrap_error(&body);
        let retry_after = http::parse_retry_after(headers);
        let kind =
            match (classify_error(status, error, retry_after), http::get_header(headers, "x-should-retry")) {
                (ModelErrorKind::BadRequest, "true") => ModelErrorKind::Transient { retry_after },
                (ModelErrorKind::Transient { .. } | ModelErrorKind::Throttled { .. }, "false") => {
                    ModelErrorKind::BadRequest
                }
                (kind, _) => kind,
            };
        let summary = match status {
            300..400 | 404 | 405 => "check `base_url`, `api` and `model`",
            _ => kind.get_summary(),
        };
        // After a gateway error, the upstream model may still have processed the request.
        let maybe_billed = matches!(status, 502 | 504 | 524);
        Self { kind, message: format!("{summary} (HTTP {status}: {})", extract_message(error)), maybe_billed }
    }

    /// Classifies an error object in the body or stream of an HTTP 200 response.
    pub(crate) fn from_payload(body: &Value) -> Self {
        let error = unwrap_error(body);
        let has_code_containing = |substring| {
            [&error["code"], &error["type"]].iter().any(|name| name.to_string().contains(substring))
        };
        let status = match error["code"].as_u64().and_then(|code| code.try_into().ok()) {
            Some(status @ 400..600) => status,
            _ if has_code_containing("rate_limit") || has_code_containing("slow_down") => 429,
            _ if has_code_containing("invalid") || has_code_containing("policy") => 400,
            _ => 500,
        };
        let kind = classify_error(status, error, None);
        let maybe_billed = matches!(kind, ModelErrorKind::Transient { .. } | ModelErrorKind::BadRequest);
        Self { kind, message: format!("{} ({})", kind.get_summary(), extract_message(error)), maybe_billed }
    }
}

impl ModelErrorKind {
    fn get_summary(self) -> &'static str {
        match self {
            Self::Throttled { .. } => "the provider is throttling calls",
            Self::Transient { .. } => "the provider failed",
            Self::QuotaExhausted => "the account's quota is exhausted; add credit or raise its limit",
            Self::InvalidApiKey => "the provider rejected the API key; check `api_key`",
            Self::ContextOverflow => "the conversation exceeds the model's context window",
            Self::BadRequest => "the provider rejected the request",
        }
    }
}

/// Gemini wraps its error in an array, and most providers in `error`.
fn unwrap_error(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").filter(|error| !error.is_null()).unwrap_or(body)
}

fn extract_message(error: &Value) -> String {
    error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned)
}

fn classify_error(status: u16, error: &Value, retry_after: Option<Duration>) -> ModelErrorKind {
    let text = error.to_string().to_lowercase();
    let contains_any = |patterns: &[&str]| patterns.iter().any(|pattern| text.contains(pattern));
    let retry_after = retry_after.or_else(|| parse_gemini_retry_delay(error));
    match status {
        _ if status == 402 || contains_any(QUOTA_EXHAUSTED_PATTERNS) => ModelErrorKind::QuotaExhausted,
        429 if contains_any(REQUEST_TOO_LARGE_PATTERNS) => ModelErrorKind::BadRequest,
        429 => ModelErrorKind::Throttled { retry_after },
        _ if matches!(status, 401 | 403) || contains_any(INVALID_API_KEY_PATTERNS) => {
            ModelErrorKind::InvalidApiKey
        }
        _ if status == 413 || contains_any(CONTEXT_OVERFLOW_PATTERNS) => ModelErrorKind::ContextOverflow,
        408 | 409 | 500.. => ModelErrorKind::Transient { retry_after },
        _ => ModelErrorKind::BadRequest,
    }
}

fn parse_gemini_retry_delay(error: &Value) -> Option<Duration> {
    let delay = error["details"].as_array()?.iter().find_map(|detail| detail["retryDelay"].as_str())?;
    http::clamp_retry_after(delay.strip_suffix('s')?.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::ModelErrorKind::*;
    use super::*;

    #[test]
    fn errors_are_classified_by_status_and_body() {
        let retry_after = Some(Duration::from_secs(34));
        for (status, body, expected) in [
            (429, r#"{"error":{"code":"rate_limit_exceeded"}}"#, Throttled { retry_after: None }),
            (429, r#"[{"error":{"code":429,"details":[{"retryDelay":"34s"}]}}]"#, Throttled { retry_after }),
            (
                429,
                r#"{"error":{"details":{"error_code":"ramp_limit_exceeded"}}}"#,
                Throttled { retry_after: None },
            ),
            (429, r#"{"error":{"type":"insufficient_quota","code":null}}"#, QuotaExhausted),
            (429, r#"{"error":{"code":"project_spend_limit_exceeded"}}"#, QuotaExhausted),
            (429, r#"{"error":{"details":{"error_code":"enforced_spend_limit_reached"}}}"#, QuotaExhausted),
            (429, r#"{"error":{"message":"Request too large for m on tokens per min"}}"#, BadRequest),
            (402, "", QuotaExhausted),
            (401, "no", InvalidApiKey),
            (400, r#"[{"error":{"message":"API key not valid."}}]"#, InvalidApiKey),
            (400, r#"{"error":{"code":"context_length_exceeded"}}"#, ContextOverflow),
            (400, r#"{"error":{"code":400,"type":"exceed_context_size_error"}}"#, ContextOverflow),
            (400, r#"{"error":{"message":"prompt is too long: 9 tokens > 8 maximum"}}"#, ContextOverflow),
            (400, r#"{"error":"unknown field"}"#, BadRequest),
            (307, "", BadRequest),
            (502, "<html>Bad gateway</html>", Transient { retry_after: None }),
            (529, r#"{"type":"error","error":{"type":"overloaded_error"}}"#, Transient { retry_after: None }),
        ] {
            let error = ModelError::from_status(status, &HeaderMap::new(), body.as_bytes());
            assert_eq!((error.kind, error.maybe_billed), (expected, status == 502), "{status} {body}");
        }
    }

    #[test]
    fn the_x_should_retry_header_overrides_the_status() {
        let get_kind = |status, should_retry| {
            let headers = HeaderMap::from_iter([http::parse_header("x-should-retry", should_retry).unwrap()]);
            ModelError::from_status(status, &headers, b"").kind
        };
        assert_eq!(get_kind(400, "true"), Transient { retry_after: None });
        assert_eq!(get_kind(500, "false"), BadRequest);
    }
}
