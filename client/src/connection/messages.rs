//! Stores and gets single messages, and reads the state of streams.

use async_nats::{
    HeaderMap, RequestErrorKind, header,
    jetstream::{
        ErrorCode,
        message::StreamMessage,
        publish::PublishAck,
        response::Response,
        stream::{Info, RawMessageErrorKind, State, Stream},
    },
};
use bytes::Bytes;
use hopwise_protocol::{StreamKind, wire::Envelope};

use super::NatsConnection;
use crate::{Error, Result};

/// The error that a cluster returns for a compare-and-set on a subject that has another write in flight.
const WRITE_IN_FLIGHT: ErrorCode = ErrorCode(10164);

impl NatsConnection {
    /// Stores a message and returns its sequence. After a transient error, it is unknown whether it was
    /// stored.
    pub async fn store_message(
        &self,
        subject: &str,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<u64> {
        parse_publish_reply(&self.send_publish_request(subject, headers, payload).await?)
    }

    /// Returns the server's reply, which is an acknowledgement or an error.
    pub async fn send_publish_request(
        &self,
        subject: &str,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<Bytes> {
        let mut request = async_nats::Request::new().payload(payload);
        request.headers = headers;
        let result =
            self.guard_call(subject, self.client().send_request(subject.to_owned(), request)).await?;
        result.map(|reply| reply.payload).map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => Error::Unavailable(format!(
                "no stream stores `{subject}`; start hopwise-orchestrator, which creates the streams"
            )),
            RequestErrorKind::MaxPayloadExceeded | RequestErrorKind::InvalidSubject => {
                Error::Rejected(error.to_string())
            }
            _ => Error::unavailable(error),
        })
    }

    /// Stores a message that the server deduplicates by `id`.
    pub async fn store_with_id(&self, subject: &str, id: &str, payload: Bytes) -> Result<u64> {
        let mut headers = HeaderMap::new();
        headers.insert(header::NATS_MESSAGE_ID, id);
        self.store_message(subject, Some(headers), payload).await
    }

    /// Stores a message only if the subject's last sequence is `expected_sequence`, which is 0 for an empty
    /// subject. After a transient error or `Error::Conflict`, read the subject: an earlier attempt of this
    /// write may have succeeded.
    pub async fn compare_and_set(
        &self,
        subject: &str,
        expected_sequence: u64,
        payload: Bytes,
    ) -> Result<u64> {
        self.store_message(subject, Some(build_compare_and_set_headers(expected_sequence)), payload).await
    }

    /// Encodes `envelope` for one message on `subject`, offloading it to a blob if it is too large.
    pub async fn encode_envelope(&self, subject: &str, envelope: Envelope) -> Result<Bytes> {
        Ok(self.offload_if_oversized(subject, envelope).await?.to_bytes())
    }

    /// Decodes `payload`, and loads the blob that it refers to, if any.
    pub async fn decode_envelope(&self, payload: Bytes) -> Result<Envelope> {
        self.resolve_blob(Envelope::from_bytes(payload)?).await
    }

    pub async fn get_stream(&self, kind: StreamKind) -> Result<Stream<()>> {
        self.jetstream()
            .get_stream_no_info(self.namespace().format_stream_name(kind))
            .await
            .map_err(Error::unavailable)
    }

    pub async fn get_stream_info(&self, kind: StreamKind) -> Result<Info> {
        self.call_api(self.get_stream(kind).await?.get_info()).await
    }

    /// Returns `None` if the stream does not exist.
    pub async fn find_stream_state(&self, kind: StreamKind) -> Result<Option<State>> {
        let api_subject = format!("STREAM.INFO.{}", self.namespace().format_stream_name(kind));
        match self.call_api(self.jetstream().request(api_subject, &())).await? {
            Response::<Info>::Ok(info) => get_leader_state(info).map(Some),
            Response::Err { error } if error.error_code() == ErrorCode::STREAM_NOT_FOUND => Ok(None),
            Response::Err { error } => Err(Error::unavailable(error)),
        }
    }

    /// Every message stored before this call is at or below the returned sequence. Retries transient errors.
    pub async fn get_last_sequence(&self, kind: StreamKind) -> Result<u64> {
        Ok(self.get_stream_state(kind).await?.last_sequence)
    }

    /// Every message trimmed before this call is below the returned sequence. Retries transient errors.
    pub async fn get_first_sequence(&self, kind: StreamKind) -> Result<u64> {
        Ok(self.get_stream_state(kind).await?.first_sequence)
    }

    async fn get_stream_state(&self, kind: StreamKind) -> Result<State> {
        super::retry_transient("read a stream's state", || async {
            get_leader_state(self.get_stream_info(kind).await?)
        })
        .await
    }

    /// The last message on `subject`. It is read from the stream's leader, because a replica may be stale.
    pub async fn get_last_message(&self, kind: StreamKind, subject: &str) -> Result<Option<StreamMessage>> {
        self.await_raw_message(
            self.get_stream(kind).await?.raw_message_builder().last_by_subject(subject).send(),
        )
        .await
    }

    /// The first message on `subject` at or after `start_sequence`.
    pub async fn get_next_message(
        &self,
        kind: StreamKind,
        subject: &str,
        start_sequence: u64,
    ) -> Result<Option<StreamMessage>> {
        let request = self.get_stream(kind).await?.raw_message_builder();
        self.await_raw_message(request.sequence(start_sequence).next_by_subject(subject).send()).await
    }

    async fn await_raw_message(
        &self,
        call: impl Future<Output = Result<StreamMessage, async_nats::error::Error<RawMessageErrorKind>>>,
    ) -> Result<Option<StreamMessage>> {
        match self.guard_call("STREAM.MSG.GET", call).await? {
            Ok(message) => Ok(Some(message)),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(Error::unavailable(error)),
        }
    }
}

pub fn build_compare_and_set_headers(expected_sequence: u64) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, expected_sequence.to_string());
    headers
}

pub(super) fn parse_publish_reply(reply: &[u8]) -> Result<u64> {
    match serde_json::from_slice::<Response<PublishAck>>(reply).map_err(Error::unavailable)? {
        // A 2.10 cluster acknowledges a message that it previously rejected as a duplicate, without storing it.
        Response::Ok(ack) if ack.sequence == 0 => Err(Error::unavailable("the message was not stored")),
        Response::Ok(ack) => Ok(ack.sequence),
        Response::Err { error } => match error.error_code() {
            ErrorCode::STREAM_WRONG_LAST_SEQUENCE | WRITE_IN_FLIGHT => Err(Error::Conflict),
            _ => Err(Error::unavailable(error)),
        },
    }
}

/// Fails while the stream has no leader, because the reply then comes from a replica that may be stale.
fn get_leader_state(info: Info) -> Result<State> {
    match info.cluster {
        Some(cluster) if cluster.leader.is_none() => Err(Error::unavailable("the stream has no leader")),
        _ => Ok(info.state),
    }
}
