//! The stored state of a rate limit, for the generic cell rate algorithm.
//!
//! The state is the time up to which the capacity is consumed. A call advances that time by its fraction of a
//! minute, and is admitted only within the burst tolerance of it. Calls are therefore evenly spaced, as
//! providers that enforce limits per second require.

use std::{num::NonZeroU64, time::Duration};

use hopwise_http::Rate;
use hopwise_protocol::wire::BASE_FORMAT;
use serde::{Deserialize, Serialize};

const MINUTE_MICROS: u64 = 60_000_000;
/// A call reaches its provider after a variable latency, so one minute there can contain calls that
/// were admitted over a longer period.
const PERIOD_MICROS: u64 = MINUTE_MICROS + 1_000_000;
/// How far calls may run ahead of even spacing. The spacing is widened to compensate.
const REQUEST_BURST_MICROS: u64 = 1_000_000;
/// Longer than for requests, because one call can use a large fraction of a minute's tokens.
const TOKEN_BURST_MICROS: u64 = 5_000_000;
/// How long a worker may hold capacity before it uses it. This is part of each burst.
pub const CREDIT_LIFETIME: Duration = Duration::from_millis(500);

/// The tokens that one request is expected to use.
#[derive(Clone, Copy)]
pub struct RequestCost {
    pub tokens: u64,
}

impl RequestCost {
    pub const NO_TOKENS: Self = Self { tokens: 0 };

    /// The time in which `rate` admits one such request.
    pub fn compute_interval(self, rate: Rate) -> Duration {
        Duration::from_micros(u64::max(
            compute_interval_micros(1, rate.requests_per_minute, REQUEST_BURST_MICROS),
            compute_interval_micros(self.tokens, rate.tokens_per_minute, TOKEN_BURST_MICROS),
        ))
    }
}

/// The Unix times up to which the request and token capacities are consumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RateState {
    #[serde(rename = "format")]
    format: u32,
    #[serde(rename = "requests_until")]
    requests_until_micros: u64,
    #[serde(rename = "tokens_until")]
    tokens_until_micros: u64,
}

/// The time that `amount` requests or tokens consume, or 0 without a limit.
fn compute_interval_micros(amount: u64, limit_per_minute: Option<NonZeroU64>, burst_micros: u64) -> u64 {
    limit_per_minute
        .map_or(0, |limit| amount.saturating_mul(PERIOD_MICROS + burst_micros).div_ceil(limit.get()))
}

impl RateState {
    /// Returns the state after one more call, or the time that the call must wait.
    pub fn consume_capacity(self, rate: Rate, cost: RequestCost, now_micros: u64) -> Result<Self, Duration> {
        let advance_time = |until_micros: u64, amount, limit: Option<NonZeroU64>, burst_micros: u64| {
            if limit.is_none() {
                return (until_micros, 0);
            }
            let interval_micros = compute_interval_micros(amount, limit, burst_micros);
            let tolerance_micros = burst_micros - CREDIT_LIFETIME.as_micros() as u64;
            let wait_micros =
                until_micros.saturating_sub(now_micros + tolerance_micros.saturating_sub(interval_micros));
            (until_micros.max(now_micros).saturating_add(interval_micros), wait_micros)
        };
        let (requests_until_micros, request_wait_micros) =
            advance_time(self.requests_until_micros, 1, rate.requests_per_minute, REQUEST_BURST_MICROS);
        let (tokens_until_micros, token_wait_micros) =
            advance_time(self.tokens_until_micros, cost.tokens, rate.tokens_per_minute, TOKEN_BURST_MICROS);
        match request_wait_micros.max(token_wait_micros) {
            0 => Ok(Self { format: BASE_FORMAT, requests_until_micros, tokens_until_micros }),
            wait_micros => Err(Duration::from_micros(wait_micros)),
        }
    }

    /// `excess_tokens` is the actual usage minus the estimate.
    pub fn correct_tokens(self, rate: Rate, excess_tokens: i64, now_micros: u64) -> Self {
        let difference = excess_tokens.unsigned_abs();
        let interval_micros = compute_interval_micros(difference, rate.tokens_per_minute, TOKEN_BURST_MICROS);
        let tokens_until_micros = match excess_tokens > 0 {
            true => self.tokens_until_micros.max(now_micros).saturating_add(interval_micros),
            false => self.tokens_until_micros.saturating_sub(interval_micros),
        };
        Self { format: BASE_FORMAT, tokens_until_micros, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The admission times of calls that arrive in random bursts and wait as instructed.
    fn simulate_calls(rate: Rate, cost: RequestCost, call_count: usize, rng: &mut fastrand::Rng) -> Vec<u64> {
        let (mut state, mut now_micros, mut start_times) = (RateState::default(), MINUTE_MICROS, Vec::new());
        while start_times.len() < call_count {
            match state.consume_capacity(rate, cost, now_micros) {
                Ok(next_state) => {
                    state = next_state;
                    start_times.push(now_micros);
                    now_micros += if rng.usize(..call_count) == 0 { rng.u64(..MINUTE_MICROS) } else { 0 };
                }
                Err(wait_time) => now_micros += wait_time.as_micros() as u64,
            }
        }
        start_times
    }

    /// Includes the calls that may use their capacity in one period although they acquired it earlier.
    fn count_max_calls_per_period(start_times: &[u64]) -> u64 {
        let window_micros = PERIOD_MICROS + CREDIT_LIFETIME.as_micros() as u64;
        let count_calls = |(index, start): (usize, &u64)| {
            start_times[index..].partition_point(|time| *time <= start + window_micros)
        };
        start_times.iter().enumerate().map(count_calls).max().unwrap() as u64
    }

    #[test]
    fn the_peak_rate_is_between_90_and_100_percent_of_the_limit() {
        let mut rng = fastrand::Rng::with_seed(1);
        for limit in [1, 2, 7, 60, 61, 100, 500, 3000] {
            let request_rate = Rate { requests_per_minute: NonZeroU64::new(limit), tokens_per_minute: None };
            let token_rate =
                Rate { requests_per_minute: None, tokens_per_minute: NonZeroU64::new(limit * 900) };
            for rate in [request_rate, token_rate] {
                let start_times =
                    simulate_calls(rate, RequestCost { tokens: 900 }, 5 * limit as usize, &mut rng);
                let peak = count_max_calls_per_period(&start_times);
                assert!(peak <= limit && peak >= limit * 9 / 10, "{rate:?}: {peak}");
            }
        }
    }

    #[test]
    fn actual_usage_replaces_the_estimate() {
        let rate = Rate { requests_per_minute: None, tokens_per_minute: NonZeroU64::new(66_000) };
        let consume_tokens =
            |state: RateState, tokens| state.consume_capacity(rate, RequestCost { tokens }, MINUTE_MICROS);
        let state = consume_tokens(RateState::default(), 5_000).unwrap();
        let correct_tokens =
            |actual_tokens: i64| state.correct_tokens(rate, actual_tokens - 5_000, MINUTE_MICROS);
        assert_eq!(consume_tokens(state, 4_000), Err(Duration::from_millis(4_500)));
        assert!(consume_tokens(correct_tokens(500), 4_000).is_ok());
        assert_eq!(consume_tokens(correct_tokens(65_000), 4_000), Err(Duration::from_millis(64_500)));
    }
}
