//! The capacity that a worker has acquired and not yet used, and how much more it should acquire in advance.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::state::{CREDIT_LIFETIME, RequestCost};

/// The calls of this period predict those of the next. It must be shorter than `CREDIT_LIFETIME`, and longer
/// than a round trip for a call to need none.
const DEMAND_PERIOD: Duration = Duration::from_millis(250);

/// With fewer calls in `DEMAND_PERIOD`, capacity that is acquired in advance would often expire.
const MIN_CALLS_TO_PREFETCH: usize = 4;

#[derive(Default)]
pub struct Credit {
    /// Oldest first.
    balances: VecDeque<Balance>,
    recent_calls: VecDeque<(Instant, RequestCost)>,
}

struct Balance {
    requests: u64,
    tokens: u64,
    expires_at: Instant,
}

impl Credit {
    pub fn add_calls(&mut self, costs: &[RequestCost], now: Instant) {
        let tokens = costs.iter().map(|cost| cost.tokens).sum();
        self.balances.push_back(Balance {
            requests: costs.len() as u64,
            tokens,
            expires_at: now + CREDIT_LIFETIME,
        });
    }

    /// Returns false, and deducts nothing, if the credit does not cover `cost`.
    pub fn deduct_call(&mut self, cost: RequestCost, now: Instant) -> bool {
        self.remove_expired(now);
        if self.count_requests() == 0
            || self.balances.iter().map(|balance| balance.tokens).sum::<u64>() < cost.tokens
        {
            return false;
        }
        let (mut requests, mut tokens) = (1, cost.tokens);
        for balance in &mut self.balances {
            for (available, required) in
                [(&mut balance.requests, &mut requests), (&mut balance.tokens, &mut tokens)]
            {
                let amount = u64::min(*available, *required);
                (*available, *required) = (*available - amount, *required - amount);
            }
        }
        self.recent_calls.push_back((now, cost));
        true
    }

    /// The costs of the calls to acquire capacity for in advance. Empty while the credit covers `DEMAND_PERIOD`.
    pub fn predict_costs(&mut self, now: Instant) -> impl Iterator<Item = RequestCost> {
        self.remove_expired(now);
        let (recent_count, credit_count) = (self.recent_calls.len(), self.count_requests() as usize);
        let needs_prefetch = recent_count >= MIN_CALLS_TO_PREFETCH && credit_count < recent_count;
        let call_count = if needs_prefetch { recent_count * 3 / 2 - credit_count } else { 0 };
        self.recent_calls.iter().map(|(_, cost)| *cost).cycle().take(call_count)
    }

    fn count_requests(&self) -> u64 {
        self.balances.iter().map(|balance| balance.requests).sum()
    }

    fn remove_expired(&mut self, now: Instant) {
        self.balances.retain(|balance| balance.expires_at > now && balance.requests + balance.tokens > 0);
        while self.recent_calls.pop_front_if(|(time, _)| *time + DEMAND_PERIOD < now).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credit_covers_only_its_requests_and_tokens_until_it_expires() {
        let (now, mut credit) = (Instant::now(), Credit::default());
        credit.add_calls(&[RequestCost { tokens: 10 }; 2], now);
        credit.add_calls(&[RequestCost { tokens: 10 }], now);
        let results = [31, 25, 6, 5, 0, 0].map(|tokens| credit.deduct_call(RequestCost { tokens }, now));
        assert_eq!(results, [false, true, false, true, true, false]);

        credit.add_calls(&[RequestCost::NO_TOKENS], now);
        assert!(!credit.deduct_call(RequestCost::NO_TOKENS, now + CREDIT_LIFETIME));
    }

    #[test]
    fn steady_calls_are_covered_in_advance_by_few_acquisitions() {
        let (start_time, mut credit) = (Instant::now(), Credit::default());
        let (mut acquisition_count, mut acquired_count, mut uncovered_count) = (0, 0, 0);
        for call_index in 0..1000 {
            let now = start_time + call_index * Duration::from_millis(2);
            if !credit.deduct_call(RequestCost::NO_TOKENS, now) {
                uncovered_count += 1;
                credit.add_calls(&[RequestCost::NO_TOKENS], now);
                assert!(credit.deduct_call(RequestCost::NO_TOKENS, now));
            }
            let costs = Vec::from_iter(credit.predict_costs(now));
            if !costs.is_empty() {
                (acquisition_count, acquired_count) = (acquisition_count + 1, acquired_count + costs.len());
                credit.add_calls(&costs, now);
            }
        }
        assert_eq!(uncovered_count, MIN_CALLS_TO_PREFETCH);
        assert!(acquisition_count < 40 && acquired_count < 1200, "{acquisition_count}, {acquired_count}");
    }
}
