//! HTTP response handling that the `http`, `fetch` and `mcp` kinds share.

use hopwise_http::http;
use reqwest::Response;

use crate::error::CallError;
use crate::output::decode_text;

const MAX_ERROR_BODY_BYTES: usize = 16 << 10;

/// Returns the `Content-Type` header in lowercase, or `""` if it is absent.
pub(crate) fn get_content_type(response: &Response) -> String {
    http::get_header(response.headers(), "content-type").to_ascii_lowercase()
}

pub(crate) fn convert_transport_error(error: reqwest::Error) -> CallError {
    if error.is_connect() || error.is_builder() {
        return CallError::not_sent(format!("cannot connect: {}", http::describe_root_cause(error)));
    }
    CallError::unknown(format!(
        "the connection broke before the whole answer came: {}",
        http::describe_root_cause(error)
    ))
}

pub(crate) async fn read_error_response(mut response: Response) -> CallError {
    let (status, retry_after) = (response.status(), http::parse_retry_after(response.headers()));
    let body = http::read_body(&mut response, MAX_ERROR_BODY_BYTES).await.unwrap_or_default();
    let message = format!("HTTP {status}: {}", decode_text(&body, &get_content_type(&response)));
    CallError::from_http_status(status.as_u16(), retry_after, message)
}
