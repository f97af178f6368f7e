//! Checks whether a live worker holds a dispatch that was delivered again.

use std::{future::ready, time::Duration};

use async_nats::{HeaderMap, Message, Subject};
use futures_util::StreamExt;
use hopwise_client::{Error, Result};
use hopwise_protocol::SubjectToken;
use tokio::time::{Instant, timeout};

use super::delivery::parse_ack_subject;
use crate::context::WorkerContext;

/// Passes the new delivery's ack subject to the holder, whose subject may predate a server restart.
const ACK_HEADER: &str = "Hopwise-Ack";

/// Determines when a probe concludes that no worker holds the dispatch.
pub struct ProbePolicy {
    /// Requests are counted instead of timed, so that a stall of the probing worker does not end the probe.
    max_request_count: u32,
    /// The holder may reconnect this much later than the probing worker.
    reconnect_grace_period: Duration,
    /// Set if the probing worker has itself registered the dispatch as active.
    ignores_own_reply: bool,
}

impl ProbePolicy {
    /// Before reporting a dispatch lost. Higher values delay a dead worker's tasks; lower ones mistake a busy
    /// worker for a dead one.
    pub const BEFORE_REPORTING_LOST: Self = Self {
        max_request_count: 10,
        reconnect_grace_period: Duration::from_secs(3),
        ignores_own_reply: false,
    };

    /// Before executing a dispatch that may be a duplicate. This also delays the dispatches that are not.
    pub const BEFORE_EXECUTING: Self = Self {
        max_request_count: 2,
        reconnect_grace_period: Duration::from_secs(1),
        ignores_own_reply: true,
    };
}

pub struct HolderProbe {
    pub message_id: String,
    pub ack_subject: Subject,
    pub policy: ProbePolicy,
    pub last_reconnect_time: Option<Instant>,
}

impl HolderProbe {
    /// Also returns `true` if the connection was lost during the probe, because a reply may then be lost too.
    pub async fn may_have_holder(&self, worker: &WorkerContext, queue: &SubjectToken) -> bool {
        worker.heartbeat_connection.call_api(self.request_holder_reply(worker, queue)).await.unwrap_or(true)
    }

    /// Returns whether a holder replied.
    async fn request_holder_reply(&self, worker: &WorkerContext, queue: &SubjectToken) -> Result<bool> {
        let Self { message_id, ack_subject, policy, last_reconnect_time } = self;
        let client = worker.heartbeat_connection.client();
        let (subject, inbox) =
            (worker.heartbeat_connection.namespace().format_holder_subject(queue), client.new_inbox());
        let mut headers = HeaderMap::new();
        headers.insert(ACK_HEADER, ack_subject.as_str());
        let grace_period_end = last_reconnect_time.map(|time| time + policy.reconnect_grace_period);
        let replies = client.subscribe(inbox.clone()).await.map_err(Error::unavailable)?;
        let mut replies = replies.filter(|reply| {
            ready(reply.status.is_none() && !(policy.ignores_own_reply && reply.payload == worker.id))
        });
        let mut request_count = 0;
        while request_count < policy.max_request_count
            || grace_period_end.is_some_and(|end| Instant::now() < end)
        {
            let payload = message_id.clone().into();
            client
                .publish_with_reply_and_headers(subject.clone(), inbox.clone(), headers.clone(), payload)
                .await
                .map_err(Error::unavailable)?;
            if let Ok(Some(_)) = timeout(worker.config.holder_reply_timeout, replies.next()).await {
                return Ok(true);
            }
            if !worker.can_send_heartbeats() {
                return Err(Error::unavailable("the connection was lost"));
            }
            request_count += 1;
        }
        Ok(false)
    }
}

/// The ack subject in another worker's probe request, if it is valid.
pub fn get_forwarded_ack_subject(request: &Message) -> Option<Subject> {
    let subject = request.headers.as_ref()?.get(ACK_HEADER)?.as_str();
    parse_ack_subject(subject).map(|_| subject.into())
}
