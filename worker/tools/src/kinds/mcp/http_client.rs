//! The HTTP client of an MCP session. It reads the response to a tool call itself, to pass it through
//! [`LargeResults`], and leaves every other request to `rmcp`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::{StreamExt, TryStreamExt};
use hopwise_http::http;
use hopwise_http::memory::Reservation;
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use reqwest::header::{ACCEPT, HeaderName, HeaderValue};
use reqwest::{Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::common::http_header::{EVENT_STREAM_MIME_TYPE, HEADER_SESSION_ID, JSON_MIME_TYPE};
use rmcp::transport::streamable_http_client::{
    AuthRequiredError, HttpStatusError, StreamableHttpClient, StreamableHttpError,
    StreamableHttpPostResponse, StreamableHttpResponseLimits,
};
use sse_stream::{Sse, SseStream};

use super::large_results::{LargeResult, LargeResults};
use crate::http_response::get_content_type;

type Headers = HashMap<HeaderName, HeaderValue>;
type Result<T> = std::result::Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub(super) struct HttpClient(pub LargeResults);

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session_id: Option<Arc<str>>,
        auth_header: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse> {
        let id = match &message {
            JsonRpcMessage::Request(call) if matches!(call.request, ClientRequest::CallToolRequest(_)) => {
                call.id.clone()
            }
            _ => {
                let mut limits = StreamableHttpResponseLimits::default();
                (limits.max_sse_event_size, limits.max_json_response_size) =
                    (MAX_VALUE_BYTES, MAX_VALUE_BYTES);
                return (http::get_client())
                    .post_message_with_response_limits(uri, message, session_id, auth_header, headers, limits)
                    .await;
            }
        };
        // `auth_header` is never set: credentials are among `headers`.
        let mut request = (http::get_client().post(&*uri))
            .header(ACCEPT, format!("{EVENT_STREAM_MIME_TYPE}, {JSON_MIME_TYPE}"))
            .headers(headers.into_iter().collect());
        if let Some(session_id) = &session_id {
            request = request.header(HEADER_SESSION_ID, &**session_id);
        }
        match request.json(&message).send().await? {
            response if response.status() == StatusCode::NOT_FOUND && session_id.is_some() => {
                Err(StreamableHttpError::SessionExpired)
            }
            response => self.read_response(response, id).await,
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session_id: Arc<str>,
        auth_header: Option<String>,
        headers: Headers,
    ) -> Result<()> {
        http::get_client().delete_session(uri, session_id, auth_header, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session_id: Option<Arc<str>>,
        last_event_id: Option<String>,
        auth_header: Option<String>,
        headers: Headers,
    ) -> Result<BoxedSseResponse> {
        let events = http::get_client()
            .get_stream_with_max_sse_event_size(
                uri,
                session_id,
                last_event_id,
                auth_header,
                headers,
                MAX_VALUE_BYTES,
            )
            .await?;
        let large_results = self.0.clone();
        let filter = move |event| {
            filter_event(event, large_results.clone(), large_results.reservation.create_sibling())
        };
        Ok(events.and_then(filter).boxed())
    }
}

impl HttpClient {
    async fn read_response(
        &self,
        mut response: Response,
        id: RequestId,
    ) -> Result<StreamableHttpPostResponse> {
        let (status, content_type) = (response.status(), get_content_type(&response));
        let get_header = |name| {
            Some(http::get_header(response.headers(), name).to_owned()).filter(|value| !value.is_empty())
        };
        let (session_id, retry_after) = (get_header(HEADER_SESSION_ID), get_header("retry-after"));
        let status_error = HttpStatusError::new(status.as_u16(), retry_after).into();
        match (status.as_u16(), get_header("www-authenticate")) {
            (401 | 403, Some(challenge)) => {
                return Err(StreamableHttpError::AuthRequired(AuthRequiredError::new(challenge)));
            }
            (401 | 403 | 429, _) => return Err(status_error),
            (202 | 204, _) => return Ok(StreamableHttpPostResponse::Accepted),
            (200..300, _) if content_type.starts_with(EVENT_STREAM_MIME_TYPE) => {
                return Ok(StreamableHttpPostResponse::Sse(self.read_events(response, id), session_id));
            }
            _ if content_type.starts_with(JSON_MIME_TYPE) => {}
            (200..300, _) => return Err(StreamableHttpError::UnexpectedContentType(Some(content_type))),
            _ => return Err(status_error),
        }
        let reservation = self.0.reservation.create_sibling();
        let body = http::read_large_body(&mut response, MAX_VALUE_BYTES, Some(&reservation)).await?;
        let body = match body.len() > MAX_VALUE_BYTES {
            true => report_oversized_result(&self.0, &id),
            false => self.0.filter_message(body, &reservation).await,
        };
        // A failure status may have a JSON-RPC error, which is more specific.
        match serde_json::from_slice::<ServerJsonRpcMessage>(&body) {
            Ok(message @ JsonRpcMessage::Error(_)) => {
                Ok(StreamableHttpPostResponse::Json(message, session_id))
            }
            _ if !status.is_success() => Err(status_error),
            message => Ok(StreamableHttpPostResponse::Json(message?, session_id)),
        }
    }

    /// Reads only as fast as memory can be reserved for the incomplete event.
    fn read_events(&self, response: Response, id: RequestId) -> BoxedSseResponse {
        let (reservation, pending_bytes) =
            (self.0.reservation.create_sibling(), Arc::new(AtomicUsize::new(0)));
        let chunks = response.bytes_stream().map_err(std::io::Error::other).and_then({
            let (reservation, pending_bytes) = (reservation.clone(), pending_bytes.clone());
            move |chunk| {
                let byte_count = pending_bytes.fetch_add(chunk.len(), Relaxed) + chunk.len();
                let reservation = reservation.clone();
                async move {
                    reservation.grow_for_response(byte_count).await;
                    (byte_count <= MAX_VALUE_BYTES)
                        .then_some(chunk)
                        .ok_or(std::io::ErrorKind::FileTooLarge.into())
                }
            }
        });
        let large_results = self.0.clone();
        let events = SseStream::from_bytes_stream(chunks).then(move |event| {
            let event = match pending_bytes.swap(0, Relaxed) > MAX_VALUE_BYTES {
                true => Ok(Sse::default()
                    .data(String::from_utf8_lossy(&report_oversized_result(&large_results, &id)))),
                false => event,
            };
            let (large_results, reservation) = (large_results.clone(), reservation.clone());
            async move { filter_event(event?, large_results, reservation).await }
        });
        events.boxed()
    }
}

async fn filter_event<E>(
    mut event: Sse,
    large_results: LargeResults,
    reservation: Reservation,
) -> std::result::Result<Sse, E> {
    if let Some(data) = event.data.take() {
        event.data = String::from_utf8(large_results.filter_message(data.into(), &reservation).await).ok();
    }
    reservation.release();
    Ok(event)
}

fn report_oversized_result(large_results: &LargeResults, id: &RequestId) -> Vec<u8> {
    large_results.insert_result(id, LargeResult { json: None, reservation: Reservation::for_response() })
}
