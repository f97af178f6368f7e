//! Validates the output of a task.

use hopwise_protocol::views::TaskRole;
use hopwise_workflow::{Body, Schema, Step};

use super::TaskKind;
use crate::run::{
    Json, NodeId, ValueError,
    executor::Executor,
    patterns::{
        review::{self, VerdictError},
        route::{self, SceneError},
    },
};

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error(transparent)]
    Verdict(#[from] VerdictError),
    #[error(transparent)]
    Scene(#[from] SceneError),
}

/// Parses the output that a worker reported for the task at `node`.
pub fn parse_output(executor: &Executor, node: NodeId, output_json: String) -> Result<Json, OutputError> {
    let output = Json::parse(output_json)?;
    let task = executor.run[node].as_task();
    // The worker has validated the output against the agent's own schema, while it could still be repaired.
    if !task.is_agent() || task.output_schema.is_some() {
        validate_output(executor, node, &output)?;
    }
    Ok(output)
}

pub fn validate_output(executor: &Executor, node: NodeId, output: &Json) -> Result<(), OutputError> {
    let task = executor.run[node].as_task();
    match &task.kind {
        _ if task.role == TaskRole::Review => drop(review::parse_verdict(executor, node, output)?),
        TaskKind::Classifier(_) => _ = route::parse_scene_index(executor, node, output)?,
        TaskKind::Agent(name) => output.validate(executor.get_workflow(node).agents[name].output.as_ref())?,
        TaskKind::Tool(_) => output.validate(get_tool_output_schema(executor.get_step(node)))?,
    }
    Ok(())
}

pub fn get_tool_output_schema(step: &Step) -> Option<&Schema> {
    if let Body::Tool { output, .. } = &step.body { output.as_ref() } else { None }
}
