//! Scores and comparisons, aggregated from the trials.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;

use super::{
    statistics::{self, SIGNIFICANCE_LEVEL},
    trial::{Candidate, Trial},
};
use crate::terminal::{
    Table,
    format::{format_cost, format_count, format_duration, format_percent, mark_upper_bound},
    hint, tree,
};

#[derive(Serialize)]
pub struct Report {
    batch: String,
    #[serde(rename = "cases")]
    case_count: usize,
    #[serde(rename = "repeats")]
    trials_per_case: usize,
    pub candidates: Vec<Score>,
    /// Each later candidate against the first.
    comparisons: Vec<Comparison>,
}

#[derive(Serialize)]
pub struct Score {
    id: String,
    #[serde(rename = "passed")]
    passed_count: usize,
    pub success_rate: f64,
    /// The 95% Wilson score interval of `success_rate`.
    #[serde(rename = "interval")]
    confidence_interval: (f64, f64),
    /// Includes the usage of failed trials, as does `cost_per_success`.
    tokens_per_success: Option<f64>,
    cost_per_success: Option<f64>,
    /// If nonzero, `tokens_per_success` and `cost_per_success` are upper bounds.
    estimated_tokens: u64,
    median_milliseconds: u64,
    messages_per_run: f64,
    #[serde(rename = "tool_errors")]
    tool_error_count: usize,
    coordination_share: f64,
    #[serde(rename = "routes")]
    route_counts: BTreeMap<String, usize>,
    trials: Vec<Trial>,
}

#[derive(Serialize)]
struct Comparison {
    first: String,
    other: String,
    /// The number of cases in which `first` passed more often than `other`. `losses` is the converse.
    wins: usize,
    losses: usize,
    #[serde(rename = "p")]
    p_value: f64,
    #[serde(rename = "significant")]
    is_significant: bool,
}

impl Report {
    pub fn new(batch: &str, case_count: usize, trials_per_case: usize, candidates: Vec<Candidate>) -> Self {
        let candidates: Vec<_> =
            candidates.into_iter().map(|candidate| Score::new(candidate, case_count)).collect();
        let comparisons = candidates[1..]
            .iter()
            .map(|other| Comparison::new(&candidates[0], other, trials_per_case))
            .collect();
        Self { batch: batch.into(), case_count, trials_per_case, candidates, comparisons }
    }
}

impl Score {
    fn new(Candidate { name: id, trials }: Candidate, case_count: usize) -> Self {
        let sum_field = |get_field: fn(&Trial) -> u64| trials.iter().map(get_field).sum::<u64>() as f64;
        let passed_count = trials.iter().filter(|trial| trial.passed).count();
        let divide_by_passed = |total: f64| (passed_count > 0).then(|| total / passed_count as f64);
        let (success_rate, tokens) =
            (passed_count as f64 / trials.len() as f64, sum_field(|trial| trial.tokens));
        let mut route_counts = BTreeMap::new();
        for (route, count) in trials.iter().flat_map(|trial| &trial.route_counts) {
            *route_counts.entry(route.clone()).or_default() += count;
        }
        Self {
            id,
            passed_count,
            success_rate,
            confidence_interval: statistics::compute_wilson_interval(success_rate, case_count),
            tokens_per_success: divide_by_passed(tokens),
            cost_per_success: trials
                .iter()
                .filter_map(|trial| trial.cost_usd)
                .reduce(|total, cost| total + cost)
                .and_then(divide_by_passed),
            estimated_tokens: trials.iter().map(|trial| trial.estimated_tokens).sum(),
            median_milliseconds: statistics::compute_median(
                trials.iter().map(|trial| trial.duration_milliseconds).collect(),
            ),
            messages_per_run: sum_field(|trial| trial.message_count) / trials.len() as f64,
            tool_error_count: trials.iter().map(|trial| trial.tool_error_count).sum(),
            coordination_share: sum_field(|trial| trial.coordination_tokens) / tokens.max(1.0),
            route_counts,
            trials,
        }
    }
}

impl Comparison {
    fn new(first: &Score, other: &Score, trials_per_case: usize) -> Self {
        let count_passed = |trials: &[Trial]| trials.iter().filter(|trial| trial.passed).count();
        let iter_pairs = || {
            first
                .trials
                .chunks(trials_per_case)
                .map(count_passed)
                .zip(other.trials.chunks(trials_per_case).map(count_passed))
        };
        let (wins, losses) = (
            iter_pairs().filter(|(first, other)| first > other).count(),
            iter_pairs().filter(|(first, other)| first < other).count(),
        );
        let p_value = statistics::compute_sign_test_p_value(wins, losses);
        Self {
            first: first.id.clone(),
            other: other.id.clone(),
            wins,
            losses,
            p_value,
            is_significant: p_value < SIGNIFICANCE_LEVEL,
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, other, wins, losses, p_value, .. } = self;
        write!(
            formatter,
            "{first} did better than {other} in {} and worse in {losses}: ",
            format_count(wins, "case")
        )?;
        match self.is_significant {
            true => {
                write!(
                    formatter,
                    "{} is better (p = {p_value:.3}).",
                    if wins > losses { first } else { other }
                )
            }
            false => write!(formatter, "too small a difference to trust (p = {p_value:.2})."),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::default();
        let mut add_row = |name: &str, format_cell: &dyn Fn(&Score) -> Option<String>| {
            let cells = self.candidates.iter().map(|score| format_cell(score).unwrap_or_else(|| "-".into()));
            table.add_row([name.to_owned()].into_iter().chain(cells));
        };
        add_row("", &|score| Some(score.id.clone()));
        add_row("Passed", &|score| {
            Some(format!(
                "{}/{} ({})",
                score.passed_count,
                score.trials.len(),
                format_percent(score.success_rate)
            ))
        });
        add_row("95% interval", &|score| {
            Some(format!(
                "{} to {}",
                format_percent(score.confidence_interval.0),
                format_percent(score.confidence_interval.1)
            ))
        });
        let mark_estimate = |score: &Score, quantity| mark_upper_bound(quantity, score.estimated_tokens > 0);
        add_row("Tokens per success", &|score| {
            Some(mark_estimate(score, format!("{:.0}", score.tokens_per_success?)))
        });
        add_row("Cost per success", &|score| {
            Some(mark_estimate(score, format_cost(Some(score.cost_per_success?))))
        });
        add_row("Median time", &|score| Some(format_duration(score.median_milliseconds)));
        add_row("Messages per run", &|score| Some(format!("{:.1}", score.messages_per_run)));
        add_row("Tool errors", &|score| Some(score.tool_error_count.to_string()));
        add_row("Coordination", &|score| Some(format_percent(score.coordination_share)));
        for route in
            self.candidates.iter().flat_map(|score| score.route_counts.keys()).collect::<BTreeSet<_>>()
        {
            add_row(&format!("Route {route}"), &|score| {
                score.route_counts.get(route).map(ToString::to_string)
            });
        }
        writeln!(formatter, "{table}")?;
        self.comparisons.iter().try_for_each(|comparison| writeln!(formatter, "{comparison}"))?;
        for score in &self.candidates {
            if let Some(warning) = tree::format_coordination_warning(score.coordination_share) {
                writeln!(formatter, "The coordination share of {} is {warning}.", score.id)?;
            }
        }
        let (cases, repeats) =
            (format_count(self.case_count, "case"), format_count(self.trials_per_case, "run"));
        let command = hint::add_connection_options(&format!("hopwise runs --batch {}", self.batch));
        write!(formatter, "{cases}, {repeats} of each: {command}")
    }
}
