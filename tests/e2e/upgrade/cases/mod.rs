//! The runs that cross an upgrade.
//!
//! Each module's `prepare_runs` leaves runs finished, parked or dead-lettered, and its `finish_runs` completes and
//! verifies them, possibly years later. So `prepare_runs` must leave no timer or deadline running, and
//! `finish_runs` must derive all that it needs from the cohort's name.

mod agents;
pub mod changed_behavior;
pub mod dead_letters;
mod finished;
pub mod in_flight;
mod large_values;
mod shared_state;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use hopwise_tests::prelude::*;

use super::cohort::Cohort;

/// Prepares the cases that behave alike in both builds.
pub async fn prepare_runs(cohort: Cohort<'_>) -> Result<()> {
    let cases = [
        agents::prepare_runs(cohort).boxed_local(),
        dead_letters::prepare_runs(cohort).boxed_local(),
        finished::prepare_runs(cohort).boxed_local(),
        large_values::prepare_runs(cohort).boxed_local(),
        shared_state::prepare_runs(cohort).boxed_local(),
    ];
    try_join_all(cases).await.map(drop).with_context(|| format!("preparing cohort {}", cohort.name))
}

pub async fn finish_runs(cohort: Cohort<'_>) -> Result<()> {
    let cases = [
        agents::finish_runs(cohort).boxed_local(),
        dead_letters::finish_runs(cohort).boxed_local(),
        finished::finish_runs(cohort).boxed_local(),
        large_values::finish_runs(cohort).boxed_local(),
        shared_state::finish_runs(cohort).boxed_local(),
    ];
    try_join_all(cases).await.map(drop).with_context(|| format!("finishing cohort {}", cohort.name))
}

/// A workflow of one non-idempotent tool step, logged as `pay`.
const TOOL_WORKFLOW: &str = "
    steps:
      pay: { tool: charge, with: { run: '{{ run.id }}', step: pay } }";

/// A workflow of one agent step that makes the tool calls in `input.calls`, with more `step_options`.
fn build_agent_workflow(step_options: &str) -> String {
    format!(
        "
    agents:
      clerk: {{ instructions: CLERK, tools: [lookup, charge, refund, transfer] }}
    steps:
      work: {{ agent: clerk, prompt: '{{{{ run.id }}}} {{{{ input.calls }}}}', {step_options} }}"
    )
}
