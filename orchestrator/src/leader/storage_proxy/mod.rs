//! Limits each role to its own checkpoints and blobs.
//!
//! NATS permissions cover subjects, but a read names its message in the payload, and a write to the
//! bucket can erase it with a header. So a role's account imports those JetStream subjects from
//! `<namespace>.storage.<user>.<scope>.<subject>`, and the leader forwards the requests that the scope
//! allows. Clients use the ordinary JetStream API, and the prefix comes from the server's configuration.
//!
//! A role may store a shared chunk under the hash of its content, and may read none.

mod grants;
mod request;
mod scope;

use std::sync::{Arc, Mutex};

use async_nats::{Message, Subscriber, header, jetstream::object_store::ObjectInfo};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use grants::{Grant, Grants};
use hopwise_client::{
    ByteBudget, Error, NatsConnection, Reservation, Result, build_compare_and_set_headers, decode_chunk,
    run_blocking,
};
use hopwise_protocol::{StreamKind, SubjectToken};
use request::{Request, Resource};
use scope::{Access, Scope};
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinSet};

/// Bounds the memory of responses, each of which can be 1 MiB in base64.
const MAX_IN_FLIGHT: usize = 128;

#[derive(Clone)]
struct StorageProxy {
    connection: NatsConnection,
    grants: Arc<Mutex<Grants>>,
}

struct Caller {
    user: SubjectToken,
    scope: Scope,
}

impl Caller {
    fn build_grant(&self, access: Access, nuid: SubjectToken) -> Grant {
        Grant { user: self.user.clone(), access, nuid }
    }
}

/// Rejects requests beyond a total size, because the subscription's own buffer is bounded only in count.
pub async fn serve_requests(connection: NatsConnection, mut requests: Subscriber) -> Result<()> {
    let (sender, receiver) = mpsc::unbounded_channel();
    let forwarding = forward_requests(connection.clone(), receiver);
    let admission = async move {
        let budget = ByteBudget::default();
        while let Some(message) = requests.next().await {
            if let Some(reservation) = budget.try_reserve_bytes(message.length) {
                let _ = sender.send((message, reservation));
            } else if let Some(reply_subject) = message.reply {
                let error =
                    Error::Unavailable("the storage proxy has too many pending requests; retry".into());
                let _ = connection.client().publish(reply_subject, encode_error(&error)).await;
            }
        }
    };
    tokio::join!(admission, forwarding);
    Ok(())
}

async fn forward_requests(
    connection: NatsConnection,
    mut requests: mpsc::UnboundedReceiver<(Message, Reservation)>,
) {
    let proxy = StorageProxy { connection, grants: Arc::new(Mutex::new(Grants::new())) };
    let mut in_flight = JoinSet::new();
    while let Some((message, reservation)) = requests.recv().await {
        while in_flight.try_join_next().is_some() {}
        if in_flight.len() >= MAX_IN_FLIGHT {
            in_flight.join_next().await;
        }
        let Some(reply_subject) = message.reply.clone() else { continue };
        let (response, connection) = (proxy.start_request(message).await, proxy.connection.clone());
        in_flight.spawn(async move {
            let payload = async { response?.await }.await.unwrap_or_else(|error| encode_error(&error));
            // A client that receives no reply times out and retries.
            let _ = connection.client().publish(reply_subject, payload).await;
            drop(reservation);
        });
    }
}

impl StorageProxy {
    /// Authorizes and sends a request, and returns a future of its response. Calls are sequential to preserve
    /// order, because a client may send an object's chunks without waiting for their acknowledgements.
    async fn start_request(&self, message: Message) -> Result<BoxFuture<'static, Result<Bytes>>> {
        let namespace = self.connection.namespace();
        let (caller, subject) = parse_subject(&message.subject).ok_or_else(build_denial)?;
        let (proxy, subject) = (self.clone(), subject.to_owned());
        let blob_stream = namespace.format_stream_name(StreamKind::Blobs);
        Ok(match Request::parse(namespace, &subject, &message.payload).ok_or_else(build_denial)? {
            // Without the payload, whose `subjects_filter` would list every name.
            Request::GetBucketInfo => proxy.forward_request(subject, Bytes::new()).boxed(),
            Request::GetMessage { kind, resource, query } => {
                let api_subject = format!("$JS.API.STREAM.MSG.GET.{}", namespace.format_stream_name(kind));
                let response = self.clone().forward_request(api_subject, json!(query).to_string().into());
                match resource {
                    Resource::CheckpointLog { queue } => deny_unless(caller.scope.includes_queue(&queue))?,
                    Resource::Chunks { nuid } => {
                        self.require_grant(&caller.build_grant(Access::Read, nuid))?
                    }
                    Resource::SweepMarker => {}
                    Resource::SharedChunk { .. } | Resource::Prefetch => return Err(build_denial()),
                    Resource::Metadata { name } => {
                        return Ok(
                            async move { proxy.filter_metadata(&caller, &name, response.await?) }.boxed()
                        );
                    }
                }
                response.boxed()
            }
            Request::ConsumeChunks { nuid, config } => {
                self.require_grant(&caller.build_grant(Access::Read, nuid))?;
                deny_unless(config.deliver_subject.starts_with(&format!("_INBOX.{}.", caller.user)))?;
                let api_subject = format!("$JS.API.CONSUMER.CREATE.{blob_stream}");
                proxy.forward_request(api_subject, config.to_request(&blob_stream).to_string().into()).boxed()
            }
            Request::PutChunk { nuid } => {
                let grant = caller.build_grant(Access::Write, nuid);
                if self.require_grant(&grant).is_err() {
                    deny_unless(caller.scope != Scope::Approver)?;
                    deny_unless(
                        self.connection.get_last_message(StreamKind::Blobs, &subject).await?.is_none(),
                    )?;
                    self.lock_grants().insert(grant);
                }
                let ack = self
                    .connection
                    .call_api(self.connection.jetstream().publish(subject, message.payload))
                    .await?;
                async move { Ok(encode_ack(&blob_stream, proxy.connection.call_api(ack).await?.sequence)) }
                    .boxed()
            }
            Request::PutSharedChunk { hash } => {
                deny_unless(caller.scope != Scope::Approver)?;
                let is_conditional = message.headers.is_some_and(|headers| {
                    headers.get(header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE).is_some()
                });
                let headers = is_conditional.then(|| build_compare_and_set_headers(0));
                async move {
                    let payload = message.payload.clone();
                    deny_unless(run_blocking(move || decode_chunk(&hash, &payload).is_some()).await)?;
                    proxy.connection.send_publish_request(&subject, headers, message.payload).await
                }
                .boxed()
            }
            Request::Prefetch { name } => {
                deny_unless(caller.scope.allows_blob(Access::Write, &name))?;
                proxy.forward_request(subject, message.payload).boxed()
            }
            Request::PutMetadata { name, nuid } => {
                deny_unless(caller.scope.allows_blob(Access::Write, &name))?;
                // This ends the upload. It also prevents a name from referencing another object's chunks.
                deny_unless(nuid.is_none_or(|nuid| {
                    self.lock_grants().revoke_grant(&caller.build_grant(Access::Write, nuid))
                }))?;
                // A name is written once, and without the client's headers.
                async move {
                    Ok(encode_ack(
                        &blob_stream,
                        proxy.connection.compare_and_set(&subject, 0, message.payload).await?,
                    ))
                }
                .boxed()
            }
        })
    }

    async fn forward_request(self, subject: String, payload: Bytes) -> Result<Bytes> {
        Ok(self.connection.send_request(subject, payload).await?.payload)
    }

    /// A response without metadata is allowed for any caller, because a writer first checks that its name is
    /// unused.
    fn filter_metadata(&self, caller: &Caller, name: &str, response: Bytes) -> Result<Bytes> {
        let parsed: Value = serde_json::from_slice(&response).map_err(Error::unavailable)?;
        if let Some(message) = parsed.get("message") {
            deny_unless(caller.scope.allows_blob(Access::Read, name))?;
            let data = STANDARD.decode(message["data"].as_str().unwrap_or_default()).unwrap_or_default();
            let nuid =
                serde_json::from_slice::<ObjectInfo>(&data).ok().and_then(|info| info.nuid.parse().ok());
            nuid.into_iter()
                .for_each(|nuid| self.lock_grants().insert(caller.build_grant(Access::Read, nuid)));
        }
        Ok(response)
    }

    fn require_grant(&self, grant: &Grant) -> Result<()> {
        deny_unless(self.lock_grants().renew_grant(grant))
    }

    fn lock_grants(&self) -> std::sync::MutexGuard<'_, Grants> {
        self.grants.lock().expect("the grants lock is not poisoned")
    }
}

/// Splits `<namespace>.storage.<user>.<scope>.<subject>`.
fn parse_subject(subject: &str) -> Option<(Caller, &str)> {
    let mut parts = subject.splitn(5, '.').skip(2);
    let caller = Caller { user: parts.next()?.parse().ok()?, scope: Scope::parse(parts.next()?)? };
    Some((caller, parts.next()?))
}

fn deny_unless(is_allowed: bool) -> Result<()> {
    is_allowed.ok_or_else(build_denial)
}

fn build_denial() -> Error {
    Error::PermissionDenied(
        "the checkpoint or blob is outside this role's scope, or the subject is not literal".into(),
    )
}

fn encode_ack(stream: &str, sequence: u64) -> Bytes {
    json!({ "stream": stream, "seq": sequence }).to_string().into()
}

/// Encodes `error` as a JetStream API error response.
fn encode_error(error: &Error) -> Bytes {
    let (code, description) = match error {
        Error::Conflict => (403, "an object of this name exists, and cannot be overwritten".into()),
        Error::PermissionDenied(_) => (403, error.to_string()),
        _ => (503, error.to_string()),
    };
    json!({ "error": { "code": code, "err_code": 10003, "description": description } }).to_string().into()
}
