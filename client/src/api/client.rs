//! The two exchanges with the leader: a query with its reply, and a journal entry with its verdict.

use async_nats::Subscriber;
use bytes::Bytes;
use futures_util::StreamExt;
use hopwise_protocol::{
    SubjectToken,
    limits::VERDICT_TIMEOUT,
    views::{Query, Verdict},
    wire::{Body, Command, Envelope, command},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;

use super::json::{decode_json, encode_json};
use crate::{Error, NatsConnection, Result};

#[derive(Clone)]
pub struct Client {
    pub(super) connection: NatsConnection,
}

impl Client {
    pub fn new(connection: NatsConnection) -> Self {
        Self { connection }
    }

    pub fn connection(&self) -> &NatsConnection {
        &self.connection
    }

    pub async fn subscribe(&self, subject: String) -> Result<Subscriber> {
        self.connection.call_api(self.connection.client().subscribe(subject)).await
    }

    /// Whether a leader replies on the query subject.
    pub async fn has_leader(&self) -> bool {
        self.connection
            .send_request(self.connection.namespace().format_query_subject(), Bytes::new())
            .await
            .is_ok()
    }

    /// Appends a command to the journal and waits for the leader's verdict.
    pub async fn send_command(&self, kind: command::Kind) -> Result<Verdict> {
        let id = SubjectToken::random();
        let subject = self.connection.namespace().format_control_journal_subject();
        let envelope = Envelope::new(id.to_string(), Body::Command(Command { kind: Some(kind) }));
        self.append_journal_entry(&id, &subject, self.connection.encode_envelope(&subject, envelope).await?)
            .await
    }

    /// Stores `payload` on `subject`, and waits for its verdict on the verdict subject of `id`.
    pub(super) async fn append_journal_entry(
        &self,
        id: &SubjectToken,
        subject: &str,
        payload: Bytes,
    ) -> Result<Verdict> {
        let mut verdicts = self.subscribe(self.connection.namespace().format_verdict_subject(id)).await?;
        let sequence = self.connection.store_message(subject, None, payload).await?;
        // Concurrent answers to one question share a verdict subject, so match on `sequence`.
        let matching_verdict = async {
            loop {
                match decode_json::<Verdict>(&verdicts.next().await?.payload) {
                    Ok(verdict) if verdict.sequence != sequence => {}
                    verdict => return Some(verdict),
                }
            }
        };
        match timeout(VERDICT_TIMEOUT, matching_verdict).await {
            Ok(Some(verdict)) => verdict,
            _ => Err(Error::Unavailable(
                "the request is stored, but no orchestrator has confirmed it; it takes effect once one runs"
                    .into(),
            )),
        }
    }

    pub(super) async fn send_query<T: DeserializeOwned>(&self, query: Query) -> Result<T> {
        self.send_request(self.connection.namespace().format_query_subject(), &query).await
    }

    pub(super) async fn send_request<T: DeserializeOwned>(
        &self,
        subject: String,
        request: &impl Serialize,
    ) -> Result<T> {
        let reply = self.connection.query_leader(subject, encode_json(request)?).await?;
        decode_json::<Result<T, _>>(&reply)?.map_err(Error::Rejected)
    }
}
