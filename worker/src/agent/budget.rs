//! Limits a model call's output so that its worst-case usage is within the task's allowance.

use hopwise_models::Price;
use hopwise_protocol::wire::{Allowance, Usage};

/// A shorter reply does not justify the cost of its input.
const MIN_OUTPUT_TOKENS: u64 = 32;

pub struct CallBounds<'a> {
    pub max_input_tokens: u64,
    /// The model's configured limit.
    pub max_output_tokens: u64,
    pub price: Option<&'a Price>,
    /// An output limit at which the current turn's reply was already truncated, or 0.
    pub insufficient_output_tokens: u64,
}

/// Returns the output limit to send, or the allowance that the task requires.
pub fn fit_output_limit(
    bounds: &CallBounds,
    usage: &Usage,
    allowance: Option<&Allowance>,
) -> Result<u64, Allowance> {
    let &CallBounds { max_input_tokens, max_output_tokens, price, insufficient_output_tokens } = bounds;
    let Some(allowance) = allowance else { return Ok(max_output_tokens) };
    let tokens_with_input = usage.sum_tokens().saturating_add(max_input_tokens);
    let spent_cost = usage.cost.unwrap_or(0);
    let limit_by_tokens = allowance.tokens.map(|max_tokens| max_tokens.saturating_sub(tokens_with_input));
    let limit_by_cost = allowance.cost.map(|max_cost| {
        price.map_or(0, |price| {
            price.compute_max_output_tokens(max_input_tokens, max_cost.saturating_sub(spent_cost))
        })
    });
    let limit = [limit_by_tokens, limit_by_cost].into_iter().flatten().fold(max_output_tokens, u64::min);
    let may_reduce_limit = allowance.last && limit >= MIN_OUTPUT_TOKENS && limit > insufficient_output_tokens;
    if limit == max_output_tokens || may_reduce_limit {
        return Ok(limit);
    }
    // The input and output costs are rounded up separately, as in `Price::affordable_output`.
    let max_call_cost = price.map(|price| {
        price
            .compute_max_cost(max_input_tokens, 0)
            .saturating_add(price.compute_max_cost(0, max_output_tokens))
    });
    Err(Allowance {
        tokens: Some(tokens_with_input.saturating_add(max_output_tokens)),
        cost: max_call_cost.map(|cost| spent_cost.saturating_add(cost)),
        last: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_output_limit_is_reduced_only_for_the_last_allowance() {
        let usage = Usage { input_tokens: 70, output_tokens: 30, ..Usage::default() };
        for (case, max_tokens, is_last, insufficient_output_tokens, expected) in [
            ("within the allowance", 1300, false, 0, Ok(1000)),
            ("requires a larger allowance", 1299, false, 0, Err(Some(1300))),
            ("reduced", 800, true, 0, Ok(500)),
            ("below the minimum", 310, true, 0, Err(Some(1300))),
            ("already truncated at that limit", 800, true, 500, Err(Some(1300))),
        ] {
            let bounds = CallBounds {
                max_input_tokens: 200,
                max_output_tokens: 1000,
                price: None,
                insufficient_output_tokens,
            };
            let allowance = Allowance { tokens: Some(max_tokens), cost: None, last: is_last };
            let actual =
                fit_output_limit(&bounds, &usage, Some(&allowance)).map_err(|required| required.tokens);
            assert_eq!(actual, expected, "{case}");
        }
    }

    #[test]
    fn a_limit_never_exceeds_the_allowance_and_a_required_allowance_is_sufficient() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (input, output) = (rng.f64() * 10.0, rng.f64() * 50.0);
            let price = Price { input, output, cache_read: None, cache_write: Some(input * 1.25) };
            let (max_input_tokens, max_output_tokens) = (rng.u64(1..5000), rng.u64(1..5000));
            let bounds = CallBounds {
                max_input_tokens,
                max_output_tokens,
                price: Some(&price),
                insufficient_output_tokens: 0,
            };
            let (spent_tokens, spent_cost) = (rng.u64(..5000), rng.u64(..50_000_000));
            let usage = Usage { input_tokens: spent_tokens, cost: Some(spent_cost), ..Usage::default() };
            let (max_tokens, max_cost) = (rng.u64(..20_000), rng.u64(..200_000_000));
            let allowance = Allowance { tokens: Some(max_tokens), cost: Some(max_cost), last: rng.bool() };
            match fit_output_limit(&bounds, &usage, Some(&allowance)) {
                Ok(limit) => {
                    assert!(spent_tokens + max_input_tokens + limit <= max_tokens);
                    assert!(spent_cost + price.compute_max_cost(max_input_tokens, limit) <= max_cost);
                }
                Err(required) => {
                    assert_eq!(fit_output_limit(&bounds, &usage, Some(&required)), Ok(max_output_tokens))
                }
            }
        }
    }
}
