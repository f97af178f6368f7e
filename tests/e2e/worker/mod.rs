//! Tests the worker's consumer, agent loop, tool calls and checkpoints.

mod agent_limits;
mod approve_patterns;
mod checkpoint_formats;
mod consumer;
mod crashes;
mod log_compatibility;
mod models;
mod non_idempotent_calls;
mod numbers;
mod recordings;
mod secrets;
mod side_effects;
mod usage;

use hopwise_protocol::{views::TaskView, wire::Checkpoint};
use hopwise_tests::prelude::*;

/// The workflow `solo`, whose only step sends `input.text` to the agent `SOLO`. The options are YAML keys.
fn build_agent_workflow(agent_options: &str, step_options: &str) -> String {
    format!(
        "name: solo
agents: {{ solo: {{ instructions: SOLO, {agent_options} }} }}
steps: {{ work: {{ agent: solo, prompt: '{{{{ input.text }}}}', retry: {{ delay: 10ms }}, {step_options} }} }}"
    )
}

/// A workflow named `tool`, whose only step calls that tool with the run's input.
fn build_tool_workflow(tool: &str, step_options: &str) -> String {
    format!(
        "name: {tool}
steps: {{ work: {{ tool: {tool}, with: '{{{{ input }}}}', retry: {{ delay: 10ms }}, {step_options} }} }}"
    )
}

/// The worker configuration entry of `payment_server.py`.
fn get_payment_server_entry() -> Result<Value> {
    let script = hopwise_tests::paths::get_workspace_root().join("tests/e2e/worker/payment_server.py");
    Ok(json!({"mcp": {"command": [hopwise_tests::paths::get_venv_program("python")?, script]}}))
}

fn build_input() -> Value {
    json!({"text": "Go"})
}

async fn get_first_task(run: &RunHandle) -> Result<TaskView> {
    run.fetch_view().await?.steps.remove(0).task.context("the first step has no task")
}

/// The outcome kind of each finished dispatch of the run's first step.
async fn list_dispatch_outcomes(run: &RunHandle) -> Result<Vec<String>> {
    let task = get_first_task(run).await?;
    Ok(task.dispatches.into_iter().flat_map(|dispatch| dispatch.outcome).collect())
}

async fn read_transcript(environment: &TestEnvironment, run: &RunHandle) -> Result<Vec<Checkpoint>> {
    let task = get_first_task(run).await?;
    Ok(environment.client().read_checkpoints(&task.queue, &task.id).await?)
}

/// Waits for the run to fail with a dead letter of `expected_reason`, and returns its id and message.
async fn wait_for_dead_letter(run: &RunHandle, expected_reason: &str) -> Result<(String, String)> {
    assert_eq!(run.wait_for_result().await?.status, Status::Failed);
    let dead_letter = run.wait_for_dead_letter().await?;
    ensure!(dead_letter.reason == expected_reason, "expected {expected_reason}, got {dead_letter:?}");
    Ok((dead_letter.id.to_string(), dead_letter.message))
}
