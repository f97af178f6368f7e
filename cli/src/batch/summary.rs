//! The totals of a batch's rows.

use std::{collections::BTreeMap, fmt};

use hopwise_protocol::views::{RunResult, Status};
use serde::Serialize;

use crate::terminal::format::{format_cost, format_count, format_list, mark_upper_bound};

/// The fields of a `RunResult` that the totals use.
#[derive(Clone, Copy)]
pub struct ResultSummary {
    pub status: Status,
    pub cost_usd: Option<f64>,
    pub is_estimated: bool,
}

impl From<&RunResult> for ResultSummary {
    fn from(RunResult { status, usage, .. }: &RunResult) -> Self {
        Self { status: *status, cost_usd: usage.cost_usd, is_estimated: usage.estimated.is_some() }
    }
}

#[derive(Default, Serialize)]
pub struct BatchSummary {
    pub batch: String,
    #[serde(rename = "rows")]
    pub row_count: u64,
    /// Rows that cannot be read, do not match the schema or have an id conflict.
    #[serde(rename = "bad_rows")]
    pub invalid_row_count: u64,
    /// Rows whose results were already in the `--out` file.
    #[serde(rename = "already_written")]
    pub already_written_count: u64,
    /// Rows that were submitted without waiting, and not rejected.
    #[serde(skip)]
    pub submitted_count: u64,
    /// The submitted rows whose admission no orchestrator has confirmed.
    #[serde(skip)]
    pub unconfirmed_count: u64,
    #[serde(rename = "statuses")]
    pub status_counts: BTreeMap<&'static str, u64>,
    pub cost_usd: Option<f64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cost_is_upper_bound: bool,
}

impl BatchSummary {
    /// Returns the updated count for `result.status`.
    pub fn add_result(&mut self, result: ResultSummary) -> u64 {
        if let Some(cost) = result.cost_usd {
            *self.cost_usd.get_or_insert(0.0) += cost;
            self.cost_is_upper_bound |= result.is_estimated;
        }
        let count = self.status_counts.entry(result.status.as_str()).or_default();
        *count += 1;
        *count
    }

    pub fn count_unsuccessful(&self) -> u64 {
        let unsuccessful =
            self.status_counts.iter().filter(|(status, _)| **status != Status::Succeeded.as_str());
        unsuccessful.map(|(_, count)| count).sum()
    }
}

impl fmt::Display for BatchSummary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let statuses = self.status_counts.iter().map(|(status, count)| (*count, *status));
        let counts = statuses
            .chain([(self.submitted_count, "submitted"), (self.invalid_row_count, "bad and not run")]);
        let counts = counts.filter(|(count, _)| *count > 0).map(|(count, label)| format!("{count} {label}"));
        let cost =
            self.cost_usd.map(|usd| mark_upper_bound(format_cost(Some(usd)), self.cost_is_upper_bound));
        formatter.write_str(&format_list(
            [format_count(self.row_count, "row")].into_iter().chain(counts).chain(cost),
        ))
    }
}
