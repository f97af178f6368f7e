//! Finds out whether another worker of a queue has the models and tools that this one lacks for a task.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_nats::{Request, RequestErrorKind};
use hopwise_client::NatsConnection;
use hopwise_protocol::SubjectToken;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::worker::is_connected;
use crate::config::WorkerConfig;

/// How long a missing reply is remembered, so that a backlog of failing tasks does not hold every slot.
const NO_REPLY_RETENTION: Duration = Duration::from_secs(5);
/// The timeout of a request, in units of `holder_reply_timeout`.
const REPLY_TIMEOUT_FACTOR: u32 = 10;

/// Published as JSON on a queue's holder subject. A worker that meets them replies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirements {
    #[serde(rename = "model")]
    pub model: Option<String>,
    #[serde(rename = "needs_price")]
    pub needs_price: bool,
    #[serde(rename = "tool_names")]
    pub tool_names: Vec<String>,
    #[serde(rename = "tool_patterns")]
    pub tool_patterns: Vec<String>,
}

impl Requirements {
    /// A worker passes on only a task for which this is false, and asks only for one for which it is true,
    /// so a task cannot alternate between workers that cannot run it.
    pub fn are_met_by(&self, config: &WorkerConfig) -> bool {
        let has_model = |name: &String| {
            let models = config.models.get_fallback_chain(name);
            models.is_ok_and(|models| !self.needs_price || models[0].model.price().is_some())
        };
        self.model.iter().all(has_model)
            && self.tool_names.iter().all(|name| config.toolbox.may_have_tool(name))
            && self.tool_patterns.iter().all(|pattern| config.toolbox.may_match_pattern(pattern))
    }
}

#[derive(Default)]
pub struct PeerFinder(Mutex<UnansweredRequests>);

#[derive(Default)]
struct UnansweredRequests {
    /// When each one timed out.
    end_times: HashMap<(SubjectToken, Requirements), Instant>,
    join_count: u64,
}

impl PeerFinder {
    /// Records that a worker joined one of this worker's queues.
    pub fn record_join(&self) {
        let mut requests = self.lock_requests();
        requests.end_times.clear();
        requests.join_count += 1;
    }

    /// Also returns `true` if the connection was lost, because a reply may then be lost too.
    pub async fn may_have_capable_peer(
        &self,
        connection: &NatsConnection,
        config: &WorkerConfig,
        queue: &SubjectToken,
        requirements: Requirements,
    ) -> bool {
        let payload = serde_json::to_vec(&requirements).expect("`Requirements` serializes to JSON");
        let key = (queue.clone(), requirements);
        let join_count = {
            let mut requests = self.lock_requests();
            requests.end_times.retain(|_, end_time| end_time.elapsed() < NO_REPLY_RETENTION);
            if requests.end_times.contains_key(&key) {
                return false;
            }
            requests.join_count
        };
        let timeout = config.holder_reply_timeout * REPLY_TIMEOUT_FACTOR;
        let request = Request::new().payload(payload.into()).timeout(Some(timeout));
        let (subject, reconnects) =
            (connection.namespace().format_holder_subject(queue), connection.watch_reconnects());
        match connection.client().send_request(subject, request).await {
            Ok(_) => return true,
            Err(error) if error.kind() == RequestErrorKind::MaxPayloadExceeded => return false,
            Err(_) => {}
        }
        let mut requests = self.lock_requests();
        // A worker that joined during the request did not receive it.
        let may_have_missed_reply = requests.join_count != join_count
            || reconnects.has_changed().unwrap_or(true)
            || !is_connected(connection);
        if !may_have_missed_reply {
            requests.end_times.insert(key, Instant::now());
        }
        may_have_missed_reply
    }

    fn lock_requests(&self) -> MutexGuard<'_, UnansweredRequests> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
