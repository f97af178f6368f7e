//! The measurements of one run of one case.

use std::collections::BTreeMap;

use hopwise_protocol::views::{RunResult, RunView, StepView};
use serde::Serialize;
use serde_json::Value;

use crate::terminal::format::count_tokens;

/// A workflow or the baseline, with its trials in the order of the cases.
pub struct Candidate {
    pub name: String,
    pub trials: Vec<Trial>,
}

#[derive(Serialize)]
pub struct Trial {
    pub case: String,
    pub run: String,
    pub passed: bool,
    #[serde(rename = "fault")]
    pub failure_message: Option<String>,
    pub tokens: u64,
    /// The part of `tokens` that is an upper bound.
    pub estimated_tokens: u64,
    pub coordination_tokens: u64,
    pub cost_usd: Option<f64>,
    #[serde(rename = "milliseconds")]
    pub duration_milliseconds: u64,
    #[serde(rename = "messages")]
    pub message_count: u64,
    #[serde(rename = "tool_errors")]
    pub tool_error_count: usize,
    /// Keyed by `STEP: SCENE`.
    #[serde(rename = "routes")]
    pub route_counts: BTreeMap<String, usize>,
    /// `None` unless the run succeeded.
    #[serde(skip)]
    pub output: Option<Value>,
}

impl Trial {
    pub fn new(
        case: &str,
        view: &RunView,
        result: &RunResult,
        output: Option<Value>,
        failure_message: Option<String>,
    ) -> Self {
        let mut route_counts = BTreeMap::new();
        for top_level_step in &view.steps {
            for scene in top_level_step.iter_subtree().filter_map(|step| step.scene.as_ref()) {
                *route_counts.entry(format!("{}: {scene}", top_level_step.name)).or_default() += 1;
            }
        }
        Self {
            case: case.into(),
            run: result.run.to_string(),
            passed: failure_message.is_none(),
            failure_message,
            tokens: result.usage.sum_tokens(),
            estimated_tokens: result.usage.estimated.as_ref().map_or(0, count_tokens),
            coordination_tokens: (view.coordination_share * result.usage.sum_tokens() as f64).round() as u64,
            cost_usd: result.usage.cost_usd,
            duration_milliseconds: view
                .summary
                .ended_at
                .unwrap_or_default()
                .saturating_sub(view.summary.started_at),
            message_count: view.message_count,
            tool_error_count: view.steps.iter().flat_map(StepView::iter_subtree).map(count_tool_errors).sum(),
            route_counts,
            output,
        }
    }
}

fn count_tool_errors(step: &StepView) -> usize {
    step.task.as_ref().map_or(0, |task| match task.model {
        Some(_) => task.tool_errors.len(),
        None => {
            task.dispatches.iter().filter(|dispatch| dispatch.outcome.as_deref() == Some("failure")).count()
        }
    })
}
