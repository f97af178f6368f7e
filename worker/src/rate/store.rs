//! Reads and writes the stored state of one rate limit.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use hopwise_client::{Error, NatsConnection, retry_transient};
use hopwise_http::Rate;
use hopwise_protocol::{StreamKind, SubjectToken};
use tokio::time::Instant;

use super::state::{RateState, RequestCost};

/// A stale state fails its compare-and-set. But it causes no write if it shows no capacity, and another worker
/// may have returned tokens since.
const MAX_CACHE_AGE: Duration = Duration::from_secs(1);

pub struct RateStore {
    connection: NatsConnection,
    subject: String,
    rate: Rate,
    cache: Mutex<Option<CachedState>>,
}

struct CachedState {
    state: RateState,
    sequence: u64,
    cached_at: Instant,
}

pub struct Grant {
    /// How many of the requested calls, from the first, have capacity.
    pub call_count: usize,
    /// When the next of them would have capacity. `None` if all have.
    pub blocked_until: Option<Instant>,
}

impl RateStore {
    pub fn new(connection: NatsConnection, name: &str, rate: Rate) -> Self {
        let subject = connection.namespace().format_rate_subject(&SubjectToken::from_message_id(name));
        Self { connection, subject, rate, cache: Mutex::default() }
    }

    /// Applies the correction `excess_tokens`, and consumes capacity for as many of `costs` as possible. A
    /// write that timed out may be applied twice.
    pub async fn consume_capacity(&self, costs: &[RequestCost], excess_tokens: i64) -> Result<Grant, Error> {
        retry_transient("update a rate limit", || async {
            let mut cached = self.take_or_read_state().await?;
            let (now, now_micros) = (Instant::now(), hopwise_client::get_unix_time().as_micros() as u64);
            let mut state = cached.state.correct_tokens(self.rate, excess_tokens, now_micros);
            let mut grant = Grant { call_count: 0, blocked_until: None };
            for &cost in costs {
                match state.consume_capacity(self.rate, cost, now_micros) {
                    Ok(next_state) => (state, grant.call_count) = (next_state, grant.call_count + 1),
                    Err(wait_time) => {
                        grant.blocked_until = Some(now + wait_time);
                        break;
                    }
                }
            }
            if grant.call_count > 0 || excess_tokens != 0 {
                let payload = serde_json::to_vec(&state).map_err(Error::malformed)?;
                let sequence = match self
                    .connection
                    .compare_and_set(&self.subject, cached.sequence, payload.into())
                    .await
                {
                    Err(Error::Conflict) => Err(Error::unavailable(Error::Conflict)),
                    result => result,
                }?;
                cached = CachedState { state, sequence, cached_at: now };
            }
            *self.cache.lock().unwrap_or_else(PoisonError::into_inner) = Some(cached);
            Ok(grant)
        })
        .await
    }

    async fn take_or_read_state(&self) -> Result<CachedState, Error> {
        let cached = self.cache.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(cached) = cached.filter(|cached| cached.cached_at.elapsed() < MAX_CACHE_AGE) {
            return Ok(cached);
        }
        let message = self.connection.get_last_message(StreamKind::State, &self.subject).await?;
        let state = message.as_ref().and_then(|message| serde_json::from_slice(&message.payload).ok());
        let sequence = message.map_or(0, |message| message.sequence);
        Ok(CachedState { state: state.unwrap_or_default(), sequence, cached_at: Instant::now() })
    }
}
