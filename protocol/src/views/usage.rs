//! Token counts, cost and call counts, as results and views report them.

use serde::{Deserialize, Serialize};

use crate::wire;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageView {
    #[serde(rename = "input_tokens")]
    pub input_tokens: u64,
    #[serde(rename = "output_tokens")]
    pub output_tokens: u64,
    #[serde(rename = "cost_usd")]
    pub cost_usd: Option<f64>,
    #[serde(rename = "model_calls")]
    pub model_calls: u32,
    #[serde(rename = "tool_calls")]
    pub tool_calls: u32,
    #[serde(rename = "hops")]
    pub hops: u32,
    /// The part of the totals that providers reported. Present together with `estimated`.
    #[serde(rename = "measured", default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<UsageSubtotal>,
    /// The upper bound counted for calls whose usage is unknown. Absent if there are none.
    #[serde(rename = "estimated", default, skip_serializing_if = "Option::is_none")]
    pub estimated: Option<UsageSubtotal>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsageSubtotal {
    #[serde(rename = "input_tokens")]
    pub input_tokens: u64,
    #[serde(rename = "output_tokens")]
    pub output_tokens: u64,
    #[serde(rename = "cost_usd")]
    pub cost_usd: Option<f64>,
}

impl UsageView {
    pub fn new(usage: &wire::Usage, hops: u32) -> Self {
        let estimated = UsageSubtotal {
            input_tokens: usage.estimated_input_tokens,
            output_tokens: usage.estimated_output_tokens,
            cost_usd: usage.cost.map(|_| wire::to_usd(usage.estimated_cost)),
        };
        let measured = UsageSubtotal {
            input_tokens: usage.input_tokens.saturating_sub(estimated.input_tokens),
            output_tokens: usage.output_tokens.saturating_sub(estimated.output_tokens),
            cost_usd: usage.cost.map(|cost| wire::to_usd(cost.saturating_sub(usage.estimated_cost))),
        };
        let has_estimate = estimated.input_tokens > 0 || estimated.output_tokens > 0;
        Self {
            measured: has_estimate.then_some(measured),
            estimated: has_estimate.then_some(estimated),
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cost_usd: usage.cost.map(wire::to_usd),
            model_calls: usage.model_calls,
            tool_calls: usage.tool_calls,
            hops,
        }
    }

    pub fn sum_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}
