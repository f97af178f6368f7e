//! Token usage and cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Costs are integers in nano-USD, so that sums are exact.
pub const NANO_USD_PER_USD: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Includes `cache_read_tokens` and `cache_write_tokens`.
    #[serde(rename = "input_tokens")]
    pub input_tokens: u64,
    #[serde(rename = "cache_read_tokens")]
    pub cache_read_tokens: u64,
    #[serde(rename = "cache_write_tokens")]
    pub cache_write_tokens: u64,
    /// Includes reasoning tokens.
    #[serde(rename = "output_tokens")]
    pub output_tokens: u64,
}

impl Usage {
    pub fn total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

/// US dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// Input read from the cache. Default: `input`.
    pub cache_read: Option<f64>,
    /// Input written to the cache. Default: 1.25 times `input`.
    pub cache_write: Option<f64>,
}

impl Price {
    /// Returns nano-USD, rounded up.
    pub fn compute_cost(&self, usage: &Usage) -> u64 {
        let cached_tokens = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        sum_costs(&[
            (usage.input_tokens.saturating_sub(cached_tokens), self.input),
            (usage.cache_read_tokens, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write_tokens, self.get_cache_write_price()),
            (usage.output_tokens, self.output),
        ])
    }

    /// Returns nano-USD, with every input token at the highest of the input and cache prices.
    pub fn compute_max_cost(&self, input_tokens: u64, output_tokens: u64) -> u64 {
        let max_input_price =
            self.input.max(self.get_cache_write_price()).max(self.cache_read.unwrap_or_default());
        sum_costs(&[(input_tokens, max_input_price), (output_tokens, self.output)])
    }

    /// Returns the most output tokens whose maximum cost fits `budget` nano-USD, or 0 if the input exceeds it.
    pub fn compute_max_output_tokens(&self, input_tokens: u64, budget: u64) -> u64 {
        let Some(remaining_budget) = budget.checked_sub(self.compute_max_cost(input_tokens, 0)) else {
            return 0;
        };
        let tokens = (u128::from(remaining_budget) * MILLION).checked_div(to_nano_usd(self.output));
        tokens.and_then(|tokens| tokens.try_into().ok()).unwrap_or(u64::MAX)
    }

    fn get_cache_write_price(&self) -> f64 {
        self.cache_write.unwrap_or(self.input * 1.25)
    }

    pub(crate) fn is_valid(&self) -> bool {
        let prices = [Some(self.input), Some(self.output), self.cache_read, self.cache_write];
        prices.into_iter().flatten().all(|usd| (0.0..=1e6).contains(&usd))
    }
}

const MILLION: u128 = 1_000_000;

fn to_nano_usd(usd: f64) -> u128 {
    u128::from((usd * NANO_USD_PER_USD as f64).round() as u64)
}

fn sum_costs(tokens_and_prices: &[(u64, f64)]) -> u64 {
    let costs = tokens_and_prices.iter().map(|&(tokens, usd)| u128::from(tokens) * to_nano_usd(usd));
    costs.fold(0, u128::saturating_add).div_ceil(MILLION).try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_token_category_is_billed_at_its_own_price() {
        let price = Price { input: 3.0, output: 15.0, cache_read: Some(0.3), cache_write: Some(3.75) };
        let usage =
            Usage { input_tokens: 1000, cache_read_tokens: 600, cache_write_tokens: 100, output_tokens: 10 };
        assert_eq!(price.compute_cost(&usage), 300 * 3000 + 600 * 300 + 100 * 3750 + 10 * 15_000);
    }

    #[test]
    fn the_output_token_limit_keeps_the_cost_within_the_budget() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [input, output, read_price, write_price] = [(); 4].map(|()| 0.001 + rng.f64() * 20.0);
            let price = Price { input, output, cache_read: Some(read_price), cache_write: Some(write_price) };
            let (input_tokens, budget) = (rng.u64(1..50_000), rng.u64(..NANO_USD_PER_USD));
            let output_tokens = price.compute_max_output_tokens(input_tokens, budget);
            let cache_read_tokens = rng.u64(..=input_tokens);
            let cache_write_tokens = rng.u64(..=input_tokens - cache_read_tokens);
            let usage = Usage { input_tokens, cache_read_tokens, cache_write_tokens, output_tokens };
            assert!(output_tokens == 0 || price.compute_cost(&usage) <= budget, "{price:?} {usage:?}");
            assert!(price.compute_max_cost(input_tokens, output_tokens + 2) > budget, "{price:?} {usage:?}");
        }
    }
}
