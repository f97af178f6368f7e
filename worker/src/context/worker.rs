//! The state that all of a worker's dispatches share.

use hopwise_client::NatsConnection;
use hopwise_http::memory;
use hopwise_protocol::SubjectToken;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{intent_writes::IntentWrites, requirements::PeerFinder, state_cache::StateCache};
use crate::{circuit::CircuitRegistry, config::WorkerConfig, rate::RateLimiterRegistry};

pub struct WorkerContext {
    pub id: String,
    pub connection: NatsConnection,
    /// Carries only pulls, acks and control messages. Its I/O runs on the consumer's thread.
    pub heartbeat_connection: NatsConnection,
    pub config: WorkerConfig,
    pub rate_limiters: RateLimiterRegistry,
    pub circuits: CircuitRegistry,
    pub intent_writes: IntentWrites,
    pub peer_finder: PeerFinder,
    pub(super) state_cache: StateCache,
    /// One for each slot that may wait for memory. The other slots stay available to small tasks.
    pub(super) memory_wait_permits: Semaphore,
    /// Cancelled when the worker starts to drain.
    pub drain_token: CancellationToken,
}

impl WorkerContext {
    pub fn new(
        connection: NatsConnection,
        heartbeat_connection: NatsConnection,
        config: WorkerConfig,
    ) -> Self {
        memory::set_limit(config.memory_limit_bytes.try_into().unwrap_or(usize::MAX), config.slot_count);
        // Container runtimes set `HOSTNAME` to the name of the container or pod.
        let hostname = std::env::var("HOSTNAME").ok().filter(|name| !name.is_empty());
        let id = format!("{}-{}", hostname.as_deref().unwrap_or("worker"), &SubjectToken::random()[..8]);
        let rate_limiters = RateLimiterRegistry::new(connection.clone());
        Self {
            id,
            connection,
            heartbeat_connection,
            intent_writes: IntentWrites::default(),
            peer_finder: PeerFinder::default(),
            state_cache: StateCache::new(memory::get_limit_bytes() / 16),
            memory_wait_permits: Semaphore::new(config.slot_count.div_ceil(4)),
            config,
            rate_limiters,
            circuits: CircuitRegistry::default(),
            drain_token: CancellationToken::new(),
        }
    }

    pub fn is_connected(&self) -> bool {
        is_connected(&self.connection) && self.can_send_heartbeats()
    }

    pub fn can_send_heartbeats(&self) -> bool {
        is_connected(&self.heartbeat_connection)
    }

    pub fn is_draining(&self) -> bool {
        self.drain_token.is_cancelled()
    }
}

pub(super) fn is_connected(connection: &NatsConnection) -> bool {
    connection.client().connection_state() == async_nats::connection::State::Connected
}
