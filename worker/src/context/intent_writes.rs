//! Keeps the intents of non-idempotent calls from expiring while they are being stored.
//!
//! An intent states when its call will have ended. If storing it takes longer than that time allows for,
//! the call cannot be sent, and a second write adds to the load that delayed the first.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};

/// The server syncs one checkpoint at a time. Further intents wait here, before their expiry is computed.
const MAX_CONCURRENT_WRITES: usize = 64;
const MIN_MARGIN: Duration = Duration::from_secs(1);
/// A margin delays the dead letter of a call whose worker died.
const MAX_MARGIN: Duration = Duration::from_secs(15);

pub struct IntentWrites {
    permits: Semaphore,
    last_latency_millis: AtomicU64,
}

/// What an intent's expiry allows in addition to its call's timeout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExpiryMargins {
    pub intent_write: Duration,
    pub result_write: Duration,
}

impl Default for IntentWrites {
    fn default() -> Self {
        Self { permits: Semaphore::new(MAX_CONCURRENT_WRITES), last_latency_millis: AtomicU64::new(0) }
    }
}

impl IntentWrites {
    pub async fn acquire_permit(&self) -> SemaphorePermit<'_> {
        self.permits.acquire().await.expect("the semaphore is never closed")
    }

    pub fn record_latency(&self, latency: Duration) {
        self.last_latency_millis.store(latency.as_millis() as u64, Relaxed);
    }

    /// `expired_count` earlier intents of the call expired. A fraction of `call_timeout` covers a burst whose
    /// latency is not yet known.
    pub fn compute_margins(&self, call_timeout: Duration, expired_count: u32) -> ExpiryMargins {
        let latency = Duration::from_millis(self.last_latency_millis.load(Relaxed));
        let result_write = (2 * latency).clamp(MIN_MARGIN, MAX_MARGIN);
        // With a bounded margin, a slow disk or large arguments would postpone the call indefinitely.
        let min_intent_write = MIN_MARGIN * 4_u32.saturating_pow(expired_count);
        let intent_write = (call_timeout / 4).clamp(result_write, MAX_MARGIN).max(min_intent_write);
        ExpiryMargins { intent_write, result_write }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn margins_follow_the_timeout_the_latency_and_earlier_expiries() {
        for (timeout_seconds, latency_seconds, expired_count, expected_seconds) in [
            (2, 0, 0, (1, 1)),
            (60, 0, 0, (15, 1)),
            (3600, 0, 0, (15, 1)),
            (2, 3, 0, (6, 6)),
            (2, 600, 0, (15, 15)),
            (2, 600, 3, (64, 15)),
        ] {
            let writes = IntentWrites::default();
            writes.record_latency(Duration::from_secs(latency_seconds));
            let margins = writes.compute_margins(Duration::from_secs(timeout_seconds), expired_count);
            assert_eq!((margins.intent_write.as_secs(), margins.result_write.as_secs()), expected_seconds);
        }
    }
}
