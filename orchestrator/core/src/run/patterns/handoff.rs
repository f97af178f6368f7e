//! `handoffs`: a chain of tasks in which each agent either answers or hands the step to another agent.

use hopwise_protocol::{views::TaskRole, wire::ServedTool};
use hopwise_workflow::Workflow;

use super::agent_tool::{self, ArgumentError};
use crate::run::{Failure, Json, NodeId, NodeKind, executor::Executor, task::options::spawn_agent_task};

pub fn build_tool_definition(name: String, agent: &str, workflow: &Workflow) -> ServedTool {
    let summary = format!("Hand this work over to the agent `{agent}`.");
    let usage_notes = "It takes over, and you will not hear back. It sees only what you pass, so include \
                       all that it needs.";
    agent_tool::build_definition(name, &summary, usage_notes, &workflow.agents[agent])
}

pub fn start(executor: &mut Executor, node: NodeId, first_agent: &str, prompt: Json) {
    executor.run[node].kind = NodeKind::HandoffChain;
    spawn_agent_task(executor, node, first_agent, TaskRole::Work, prompt);
}

/// Completes the task at `task_node` with the prompt for `target_agent`. `accompanying_text` is what the
/// model wrote in the same turn as the call.
pub fn hand_off_task(
    executor: &mut Executor,
    task_node: NodeId,
    target_agent: &str,
    arguments: &Json,
    accompanying_text: &str,
) -> Result<(), ArgumentError> {
    let prompt = agent_tool::build_prompt(&executor.get_workflow(task_node).agents[target_agent], arguments)?;
    executor.run.partial_output = Some(if accompanying_text.trim().is_empty() {
        prompt.clone()
    } else {
        Json::encode(&accompanying_text)
    });
    let task = executor.run[task_node].as_task_mut();
    (task.handoff_target, task.role) = (Some(target_agent.into()), TaskRole::Handoff);
    executor.complete_node(task_node, prompt);
    Ok(())
}

pub fn on_child_ended(executor: &mut Executor, node: NodeId, child: NodeId) -> Result<(), Failure> {
    let output = executor.run[child].get_result()?;
    match executor.run[child].as_task().handoff_target.clone() {
        Some(agent) => _ = spawn_agent_task(executor, node, &agent, TaskRole::Work, output),
        None => executor.complete_node(node, output),
    }
    Ok(())
}
