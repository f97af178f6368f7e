//! Stores results and questions as JSON, for external services.

use std::sync::Arc;

use async_nats::{HeaderMap, header};
use bytes::Bytes;
use hopwise_client::{Error, NatsConnection, Result, retry_transient, run_blocking};
use hopwise_protocol::{
    RunId, StreamKind,
    views::{PayloadReference, Question, RunResult},
    wire::{BASE_FORMAT, FORMAT_HEADER},
};
use serde::Serialize;
use tokio::sync::Semaphore;

/// The server calls fsync for each message, and acknowledges none until it has stored all that are pending.
/// More concurrency adds no throughput, and makes runs end in bursts that raise memory use on both sides.
const MAX_CONCURRENT_WRITES: usize = 16;

/// The number of warnings in the abridged form of an oversized result.
const MAX_ABRIDGED_WARNINGS: usize = 20;

/// A larger message waits in the outbox for a reservation of its size, and is encoded on another thread.
pub const MAX_SMALL_MESSAGE_BYTES: usize = 256 << 10;

/// The size of the parts of `result` that can be large.
pub fn measure_result(result: &RunResult) -> usize {
    let values = result.output.iter().chain(&result.partial).map(|value| value.get().len());
    values.chain(result.warnings.iter().map(String::len)).sum()
}

#[derive(Clone)]
pub struct ResultPublisher {
    connection: NatsConnection,
    write_permits: Arc<Semaphore>,
}

impl ResultPublisher {
    pub fn new(connection: NatsConnection) -> Self {
        Self { connection, write_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_WRITES)) }
    }

    pub async fn publish_result(&self, message_id: Option<&str>, result: Arc<RunResult>) -> Result<()> {
        let subject =
            self.connection.namespace().format_result_subject(Some(&result.workflow), Some(&result.run));
        let abridge = |result: &RunResult, reference| {
            let warnings = result.warnings.iter().take(MAX_ABRIDGED_WARNINGS).cloned().collect();
            RunResult {
                output: None,
                partial: None,
                warnings,
                payload_reference: Some(reference),
                ..result.clone()
            }
        };
        let (run_id, size_bytes) = (result.run.clone(), measure_result(&result));
        self.store_json(&subject, message_id, &run_id, result, size_bytes, abridge).await
    }

    pub async fn publish_question(self, question: Question) -> Result<()> {
        let subject = self.connection.namespace().format_question_subject(&question.workflow, &question.id);
        let abridge = |question: &Question, reference| Question {
            question: hopwise_core::run::truncate_message(question.question.clone()),
            details: None,
            schema: None,
            payload_reference: Some(reference),
            ..question.clone()
        };
        let (id, run_id) = (question.id.clone(), question.run.clone());
        let size_bytes =
            question.question.len() + question.details.as_ref().map_or(0, |details| details.get().len());
        self.store_json(&subject, Some(&id), &run_id, question.into(), size_bytes, abridge).await
    }

    /// An oversized `value` is stored in a blob, and the message holds `abridge(value, reference)`.
    async fn store_json<T: Serialize + Send + Sync + 'static>(
        &self,
        subject: &str,
        message_id: Option<&str>,
        run_id: &RunId,
        value: Arc<T>,
        size_bytes: usize,
        abridge: fn(&T, PayloadReference) -> T,
    ) -> Result<()> {
        let connection = &self.connection;
        let mut json = if size_bytes > MAX_SMALL_MESSAGE_BYTES {
            let value = value.clone();
            run_blocking(move || encode_json(&*value)).await?
        } else {
            encode_json(&*value)?
        };
        if json.len() > connection.get_max_message_bytes() {
            let upload =
                retry_transient("store a large value", || connection.put_blob(subject, run_id, json.clone()));
            let blob = Box::pin(upload).await?;
            drop(json);
            let bucket = connection.namespace().format_store_name(StreamKind::Blobs);
            let fetch_hint = format!(
                "too large for one message; `nats object get {bucket} {}` fetches it whole",
                blob.name
            );
            let reference = PayloadReference { bucket, name: blob.name, size: blob.size, fetch_hint };
            json = run_blocking(move || encode_json(&abridge(&value, reference))).await?;
        }
        let mut headers = HeaderMap::new();
        headers.insert(FORMAT_HEADER, BASE_FORMAT.to_string());
        if let Some(message_id) = message_id {
            headers.insert(header::NATS_MESSAGE_ID, message_id);
        }
        let store = || async {
            let _permit = self.write_permits.acquire().await.map_err(Error::unavailable)?;
            connection.store_message(subject, Some(headers.clone()), json.clone()).await
        };
        retry_transient("publish a result or a question", store).await.map(drop)
    }
}

fn encode_json(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(value).map(Bytes::from).map_err(Error::malformed)
}
