//! The process's estimate of the NATS server's time.
//!
//! Deadlines, timers and retention are computed from server timestamps, so they must be compared with
//! the server's clock and never with this machine's.

use std::{
    sync::RwLock,
    time::{Duration, Instant, UNIX_EPOCH},
};

/// The server's time, as a duration since the Unix epoch, at a local instant.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Sample {
    server_time: Duration,
    instant: Instant,
}

impl Sample {
    fn extrapolate(self, instant: Instant) -> Duration {
        self.server_time + instant.saturating_duration_since(self.instant)
    }

    /// The server read `server_time` between `sent_at` and `received_at`. A previous estimate that is consistent
    /// with that is kept, so that a slow reply does not set the clock back.
    fn refine(previous: Option<Self>, server_time: Duration, sent_at: Instant, received_at: Instant) -> Self {
        let estimate = previous.map_or(server_time, |previous| previous.extrapolate(received_at));
        Self {
            server_time: estimate.clamp(server_time, server_time + (received_at - sent_at)),
            instant: received_at,
        }
    }
}

static LATEST_SAMPLE: RwLock<Option<Sample>> = RwLock::new(None);

/// The time since the Unix epoch. It follows the local clock until `NatsConnection::synchronize_clock`
/// succeeds, and the server's clock afterwards.
pub fn get_unix_time() -> Duration {
    match *LATEST_SAMPLE.read().expect("the clock lock is not poisoned") {
        Some(sample) => sample.extrapolate(Instant::now()),
        None => UNIX_EPOCH.elapsed().unwrap_or_default(),
    }
}

/// [`get_unix_time`] in milliseconds.
pub fn get_unix_millis() -> u64 {
    get_unix_time().as_millis() as u64
}

/// Updates the estimate with `server_time` from the reply to a request that was sent at `sent_at`.
pub(crate) fn record_server_time(server_time: Duration, sent_at: Instant) {
    let mut latest = LATEST_SAMPLE.write().expect("the clock lock is not poisoned");
    *latest = Some(Sample::refine(*latest, server_time, sent_at, Instant::now()));
}

/// Converts a server timestamp to milliseconds since the Unix epoch.
pub(crate) fn to_unix_millis(timestamp: async_nats::datetime::DateTime) -> u64 {
    (timestamp.unix_timestamp_nanos() / 1_000_000) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_clamped_to_the_latest_round_trip() {
        let (sent_at, seconds) = (Instant::now(), Duration::from_secs);
        let received_at = sent_at + seconds(2);
        for (rule, previous, expected) in [
            ("the first sample is a lower bound", None, 100),
            ("a consistent estimate is kept", Some(99), 101),
            ("a clock that stopped catches up", Some(10), 100),
            ("a clock that is ahead is set back", Some(500), 102),
        ] {
            let previous = previous.map(|time| Sample { server_time: seconds(time), instant: sent_at });
            let sample = Sample::refine(previous, seconds(100), sent_at, received_at);
            assert_eq!(sample.extrapolate(received_at), seconds(expected), "{rule}");
        }
    }
}
