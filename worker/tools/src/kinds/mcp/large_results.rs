//! Keeps large tool results away from `rmcp`, which parses each message into several JSON trees.
//!
//! The transport stores such a result as text, and gives `rmcp` a small result that refers to it.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hopwise_http::json_text::check_tree_size;
use hopwise_http::memory::Reservation;
use hopwise_http::{LARGE_VALUE_BYTES, run_blocking};
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use rmcp::model::{CallToolResult, RequestId};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader, DuplexStream};
use uuid::Uuid;

const REFERENCE_FIELD: &str = "hopwise/large-result";
const PIPE_BUFFER_BYTES: usize = 64 << 10;

pub(super) struct LargeResult {
    /// A serialized `CallToolResult`, or `None` if it exceeded `MAX_VALUE_BYTES`.
    pub json: Option<String>,
    pub reservation: Reservation,
}

/// The results of one session that their calls have not yet taken, by a random key.
#[derive(Clone)]
pub(super) struct LargeResults {
    /// `None` once the session has no more calls.
    results: Arc<Mutex<Option<HashMap<String, LargeResult>>>>,
    /// Empty. The transport reads with its siblings, so its wait time is that of the whole session.
    pub reservation: Reservation,
}

impl Default for LargeResults {
    fn default() -> Self {
        Self { results: Arc::new(Some(HashMap::new()).into()), reservation: Reservation::for_response() }
    }
}

#[derive(Deserialize)]
struct Response<'a> {
    id: RequestId,
    #[serde(borrow)]
    result: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultShape {
    content: Option<IgnoredAny>,
    structured_content: Option<IgnoredAny>,
    result_type: Option<String>,
}

impl LargeResults {
    /// Returns the text that `rmcp` should parse instead of `message`, whose memory `reservation` holds.
    pub async fn filter_message(&self, message: Vec<u8>, reservation: &Reservation) -> Vec<u8> {
        if message.len() < LARGE_VALUE_BYTES {
            return message;
        }
        let _wait = reservation.start_wait();
        run_blocking(message.len(), || {
            let text = String::from_utf8_lossy(&message);
            if let Some(Response { id, result }) = parse_tool_response(&text) {
                let large_result =
                    LargeResult { json: Some(result.get().into()), reservation: Reservation::for_response() };
                large_result.reservation.absorb(reservation);
                return self.insert_result(&id, large_result);
            }
            match check_tree_size(&text) {
                Ok(()) => message,
                Err(error) => {
                    tracing::warn!("dropped a message of an MCP server: {error}");
                    Vec::new()
                }
            }
        })
        .await
    }

    /// Returns a response to the request `id` that refers to `result`.
    pub fn insert_result(&self, id: &RequestId, result: LargeResult) -> Vec<u8> {
        let key = Uuid::new_v4().to_string();
        let reference = json!({"content": [], "structuredContent": {REFERENCE_FIELD: key}});
        if let Some(results) = self.lock_results().as_mut() {
            results.insert(key, result);
        }
        format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "result": reference})).into()
    }

    /// The result that `reference` refers to, if any.
    pub fn take_result(&self, reference: &CallToolResult) -> Option<LargeResult> {
        self.lock_results()
            .as_mut()?
            .remove(reference.structured_content.as_ref()?[REFERENCE_FIELD].as_str()?)
    }

    /// Frees the results that no call will take, including any that arrive later.
    pub fn close(&self) {
        *self.lock_results() = None;
    }

    /// Applies [`Self::filter_message`] to each line of `stdout`.
    pub fn filter_lines(&self, stdout: impl AsyncRead + Unpin + Send + 'static) -> DuplexStream {
        let (reader, writer) = tokio::io::duplex(PIPE_BUFFER_BYTES);
        tokio::spawn(self.clone().copy_lines(BufReader::with_capacity(PIPE_BUFFER_BYTES, stdout), writer));
        reader
    }

    async fn copy_lines(
        self,
        mut reader: BufReader<impl AsyncRead + Unpin>,
        mut writer: DuplexStream,
    ) -> io::Result<()> {
        let (reservation, mut line, mut is_oversized) =
            (self.reservation.create_sibling(), Vec::new(), false);
        while let chunk @ [_, ..] = reader.fill_buf().await? {
            let line_length = chunk.iter().position(|&byte| byte == b'\n').map(|index| index + 1);
            let byte_count = line_length.unwrap_or(chunk.len());
            line.extend_from_slice(&chunk[..byte_count]);
            reader.consume(byte_count);
            reservation.grow_for_response(line.len()).await;
            // `rmcp` discards an oversized line, and fails the call that it answers.
            is_oversized |= line.len() > MAX_VALUE_BYTES;
            if is_oversized {
                writer.write_all(&std::mem::take(&mut line)).await?;
            } else if line_length.is_some() {
                writer.write_all(&self.filter_message(std::mem::take(&mut line), &reservation).await).await?;
            }
            if line_length.is_some() {
                is_oversized = false;
                reservation.release();
            }
        }
        Ok(())
    }

    fn lock_results(&self) -> MutexGuard<'_, Option<HashMap<String, LargeResult>>> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn parse_tool_response(message: &str) -> Option<Response<'_>> {
    let response: Response = serde_json::from_str(message).ok()?;
    let shape: ResultShape = serde_json::from_str(response.result.get()).ok()?;
    let is_complete = shape.result_type.is_none_or(|result_type| result_type == "complete");
    (is_complete && shape.content.or(shape.structured_content).is_some()).then_some(response)
}
