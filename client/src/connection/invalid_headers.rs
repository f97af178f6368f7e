//! Reads a stored message whose headers the client library cannot parse.
//!
//! The server accepts any bytes as headers, and `async_nats` closes its connection when it receives invalid
//! ones. A `StreamReader` would be stuck at that message.

use async_nats::{
    HeaderMap, HeaderName, HeaderValue, Message,
    jetstream::{ErrorCode, response::Response, stream::RawMessage},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use hopwise_protocol::StreamKind;
use serde::Deserialize;
use serde_json::json;

use super::{NatsConnection, StoredMessage};
use crate::{Error, Result, clock::to_unix_millis};

/// Gets the first message at or after `sequence` without subscribing, with only its valid headers. The flag
/// is false if it has an invalid header.
pub async fn get_message_leniently(
    connection: &NatsConnection,
    kind: StreamKind,
    sequence: u64,
) -> Result<Option<(StoredMessage, bool)>> {
    #[derive(Deserialize)]
    struct MessageResponse {
        message: RawMessage,
    }
    let api_subject = format!("STREAM.MSG.GET.{}", connection.namespace().format_stream_name(kind));
    let raw = match connection
        .call_api(
            connection.jetstream().request(api_subject, &json!({ "seq": sequence, "next_by_subj": ">" })),
        )
        .await?
    {
        Response::Ok(MessageResponse { message }) => message,
        Response::Err { error } if error.error_code() == ErrorCode::NO_MESSAGE_FOUND => return Ok(None),
        Response::Err { error } => return Err(Error::unavailable(error)),
    };
    let decode = |base64: &str| STANDARD.decode(base64).map_err(Error::malformed);
    let block = raw.headers.as_deref().map(decode).transpose()?;
    let (headers, is_valid) = block.as_deref().map(parse_headers).unzip();
    let message = Message {
        subject: raw.subject.into(),
        reply: None,
        payload: decode(&raw.payload)?.into(),
        headers,
        status: None,
        description: None,
        length: 0,
    };
    let stored = StoredMessage { sequence: raw.sequence, time: to_unix_millis(raw.time), message };
    Ok(Some((stored, is_valid.unwrap_or(true))))
}

/// Returns the valid headers, and whether the whole block is valid. A byte that is not UTF-8 is escaped,
/// so that two different ids stay different.
fn parse_headers(block: &[u8]) -> (HeaderMap, bool) {
    let chunks =
        block.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
    let text: String = chunks.collect();
    let mut lines = text.lines();
    let mut is_valid = lines.next() == Some("NATS/1.0") && str::from_utf8(block).is_ok();
    let mut headers = HeaderMap::new();
    for line in lines.filter(|line| !line.is_empty()) {
        let header = line.split_once(':').and_then(|(name, value)| {
            Some((name.parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
        });
        is_valid &= header.is_some();
        header.into_iter().for_each(|(name, value)| headers.append(name, value));
    }
    (headers, is_valid)
}
