//! Exports and imports a whole stream, preserving its sequences and timestamps.

use std::time::Duration;

use async_nats::{
    Message, Request, RequestErrorKind,
    jetstream::{ErrorCode, response::Response},
};
use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use hopwise_protocol::StreamKind;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{Instant, timeout},
};

use super::{NatsConnection, retry_transient};
use crate::{Error, Result};

const CHUNK_BYTES: usize = 32 << 10;

/// The server acknowledges the last chunk only after it has rebuilt the stream.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);

/// How long a subscription may take to reach every server of a cluster.
const SUBSCRIPTION_TIMEOUT: Duration = Duration::from_secs(10);

/// The metadata that the server requires to restore an exported stream.
#[derive(Serialize, Deserialize)]
pub struct StreamDescription {
    #[serde(rename = "config")]
    config: Value,
    #[serde(rename = "state")]
    state: Value,
}

fn parse_response<T: DeserializeOwned>(payload: &[u8]) -> Result<T> {
    match serde_json::from_slice(payload).map_err(Error::malformed)? {
        Response::Ok(response) => Ok(response),
        // A cluster that has just started may not have discovered all of its peers.
        Response::Err { error } if error.error_code() == ErrorCode::CLUSTER_NO_PEERS => {
            Err(Error::unavailable(error))
        }
        Response::Err { error } => Err(Error::Rejected(error.to_string())),
    }
}

fn wrap_io_error(error: std::io::Error) -> Error {
    Error::Rejected(error.to_string())
}

impl NatsConnection {
    pub async fn export_stream(
        &self,
        kind: StreamKind,
        data: &mut (impl AsyncWrite + Unpin),
    ) -> Result<StreamDescription> {
        let inbox = self.client().new_inbox();
        let mut chunks = self.call_api(self.client().subscribe(inbox.clone())).await?;
        let api_subject = format!("$JS.API.STREAM.SNAPSHOT.{}", self.namespace().format_stream_name(kind));
        let request = json!({ "deliver_subject": inbox, "no_consumers": true, "chunk_size": CHUNK_BYTES });
        let description =
            parse_response(&self.send_request(api_subject, request.to_string().into()).await?.payload)?;
        loop {
            let chunk = self.call_api(timeout(TRANSFER_TIMEOUT, chunks.next())).await?;
            let chunk = chunk.ok_or_else(|| Error::unavailable("the connection is closed"))?;
            if let Some(status) = chunk.status.filter(|status| !status.is_success()) {
                return Err(Error::unavailable(format!(
                    "{status} {}",
                    chunk.description.unwrap_or_default()
                )));
            }
            if chunk.payload.is_empty() {
                return data.flush().await.map(|()| description).map_err(wrap_io_error);
            }
            data.write_all(&chunk.payload).await.map_err(wrap_io_error)?;
            if let Some(flow_control) = chunk.reply {
                self.call_api(self.client().publish(flow_control, Bytes::new())).await?;
            }
        }
    }

    /// The stream must not exist.
    pub async fn import_stream(
        &self,
        kind: StreamKind,
        description: &StreamDescription,
        data: &mut (impl AsyncRead + Unpin),
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Upload {
            deliver_subject: String,
        }
        let api_subject = format!("$JS.API.STREAM.RESTORE.{}", self.namespace().format_stream_name(kind));
        let request = Bytes::from(json!(description).to_string());
        let start_upload = || async {
            parse_response(&self.send_request(api_subject.clone(), request.clone()).await?.payload)
        };
        let Upload { deliver_subject } = retry_transient("start an import", start_upload).await?;
        loop {
            let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
            // An empty chunk ends the upload.
            let is_last = data.read_buf(&mut chunk).await.map_err(wrap_io_error)? == 0;
            let response = self.upload_chunk(&deliver_subject, chunk.freeze()).await?;
            if is_last || !response.payload.is_empty() {
                return parse_response::<Value>(&response.payload).map(drop);
            }
        }
    }

    /// In a cluster, the reply that names `subject` can overtake the subscription to it. A chunk that had no
    /// responder was not received, so only that error is retried.
    async fn upload_chunk(&self, subject: &str, chunk: Bytes) -> Result<Message> {
        let deadline = Instant::now() + SUBSCRIPTION_TIMEOUT;
        let send_chunk = || async {
            let request = Request::new().payload(chunk.clone()).timeout(Some(TRANSFER_TIMEOUT));
            match self.guard_call(subject, self.client().send_request(subject.to_owned(), request)).await {
                Ok(Err(error))
                    if error.kind() == RequestErrorKind::NoResponders && Instant::now() < deadline =>
                {
                    Err(Error::unavailable(error))
                }
                result => Ok(result),
            }
        };
        retry_transient("upload a chunk", send_chunk).await??.map_err(Error::unavailable)
    }
}
