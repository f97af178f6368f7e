//! Rate limits shared by all workers.
//!
//! Each limit is one stored message, updated by compare-and-set. One write acquires `credit` for all calls in
//! this worker's `queue` and for those that it expects next, so a call usually costs no round trip.

mod credit;
mod limiter;
mod queue;
mod state;
mod store;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use hopwise_client::NatsConnection;
use hopwise_http::Rate;
use hopwise_tools::Tool;
pub use limiter::RateLimiter;
pub use queue::RateRequest;
pub use state::RequestCost;
use store::RateStore;

use crate::config::NamedModel;

/// Keeps an unreachable server from delaying a worker's exit.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct RateLimiterRegistry {
    connection: NatsConnection,
    limiters: Mutex<HashMap<String, Arc<RateLimiter>>>,
}

impl RateLimiterRegistry {
    pub fn new(connection: NatsConnection) -> Self {
        Self { connection, limiters: Mutex::default() }
    }

    pub fn get_tool_limiter(&self, tool: &Tool) -> Option<Arc<RateLimiter>> {
        tool.rate.map(|rate| self.get_or_create_limiter(format!("tool-{}", tool.entry_name), rate))
    }

    pub fn get_model_limiter(&self, NamedModel { name, model }: NamedModel<'_>) -> Option<Arc<RateLimiter>> {
        model.config().rate.map(|rate| self.get_or_create_limiter(format!("model-{name}"), rate))
    }

    fn get_or_create_limiter(&self, name: String, rate: Rate) -> Arc<RateLimiter> {
        let mut limiters = self.limiters.lock().unwrap_or_else(PoisonError::into_inner);
        let limiter = limiters.entry(name).or_insert_with_key(|name| {
            RateLimiter::start(name.clone(), rate, RateStore::new(self.connection.clone(), name, rate))
        });
        limiter.clone()
    }

    /// Stores the token corrections that are still pending.
    pub async fn flush_corrections(&self) {
        let limiters = self.limiters.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let writes =
            futures_util::future::join_all(limiters.values().map(|limiter| limiter.acquire_credit()));
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, writes).await;
    }
}
