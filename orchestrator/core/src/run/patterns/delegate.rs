//! `delegates`: a supervisor calls other agents as tools. Each delegation is a child of its task.

use hopwise_protocol::{
    views::TaskRole,
    wire::{ServedTool, reply::Answer},
};
use hopwise_workflow::Workflow;

use super::{
    agent_tool::{self, ArgumentError},
    handoff,
};
use crate::run::{
    Json, Node, NodeId, NodeKind, NodeState, Run, Task, executor::Executor, task::options::spawn_agent_task,
};

/// A supervisor cannot call a delegate again after this many consecutive failures.
const MAX_CONSECUTIVE_FAILURES: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum DelegationError {
    #[error(transparent)]
    Arguments(#[from] ArgumentError),
    #[error(
        "`{agent}` has failed {MAX_CONSECUTIVE_FAILURES} times in a row and is withdrawn; go on without it"
    )]
    Disabled { agent: String },
}

pub fn build_tool_definition(name: String, agent: &str, workflow: &Workflow) -> ServedTool {
    let summary = format!("Give a task to the agent `{agent}`.");
    let usage_notes =
        "It sees only what you pass, and returns its result. Calls made in one turn run in parallel.";
    agent_tool::build_definition(name, &summary, usage_notes, &workflow.agents[agent])
}

/// Returns the node that answers a delegation: an earlier one with the same prompt that has not failed,
/// or else a new one.
pub fn start(
    executor: &mut Executor,
    supervisor: NodeId,
    agent: &str,
    arguments: &Json,
) -> Result<NodeId, DelegationError> {
    let agent_config = &executor.get_workflow(supervisor).agents[agent];
    let prompt = agent_tool::build_prompt(agent_config, arguments)?;
    executor.run[supervisor].as_task_mut().role = TaskRole::Supervise;
    let run = &*executor.run;
    let duplicate = iter_delegations(run, supervisor, agent)
        .find(|&(child, task)| task.input.as_str() == prompt.as_str() && run[child].get_failure().is_none());
    if let Some((child, _)) = duplicate {
        return Ok(child);
    }
    if is_disabled(run, supervisor, agent) {
        return Err(DelegationError::Disabled { agent: agent.into() });
    }
    // The task is created at once, so that a duplicate call in the same turn finds it.
    if agent_config.handoffs.is_empty() {
        return Ok(spawn_agent_task(executor, supervisor, agent, TaskRole::Work, prompt));
    }
    let chain = executor.spawn_numbered_child(supervisor, agent, NodeKind::HandoffChain);
    (executor.run[chain].state, executor.run[chain].started_at) = (NodeState::Running, Some(executor.now));
    handoff::start(executor, chain, agent, prompt);
    Ok(chain)
}

/// Builds the supervisor's tool result or tool error for a `delegation` that has ended.
pub fn build_answer(executor: &mut Executor, delegation: NodeId) -> Answer {
    let run = &*executor.run;
    let failure = match run[delegation].get_result() {
        Ok(output) => return Answer::ResultJson(output.as_str().to_owned()),
        Err(failure) => failure,
    };
    let agent = get_first_task(run, delegation).map_or("", Task::get_name);
    let mut error = format!("the delegate `{agent}` failed ({}: {})", failure.reason, failure.message);
    if is_disabled(run, run[delegation].parent.unwrap_or_default(), agent) {
        error = format!("{error}; {}", DelegationError::Disabled { agent: agent.into() });
    }
    executor.add_warning(delegation, &error);
    Answer::Error(error)
}

/// Iterates over the delegations from `supervisor` to `agent`, oldest first, each with its first task.
fn iter_delegations<'r>(
    run: &'r Run,
    supervisor: NodeId,
    agent: &str,
) -> impl DoubleEndedIterator<Item = (NodeId, &'r Task)> {
    let children = run[supervisor].children.iter();
    children
        .filter_map(|&child| Some((child, get_first_task(run, child)?)))
        .filter(move |(_, task)| task.get_name() == agent)
}

fn get_first_task(run: &Run, delegation: NodeId) -> Option<&Task> {
    if matches!(run[delegation].kind, NodeKind::HandoffChain) {
        run.iter_children(delegation).next().map(Node::as_task)
    } else {
        run[delegation].get_task()
    }
}

fn is_disabled(run: &Run, supervisor: NodeId, agent: &str) -> bool {
    let newest_first = iter_delegations(run, supervisor, agent).rev().map(|(child, _)| &run[child]);
    let ended = newest_first.filter(|child| child.has_ended());
    ended.take_while(|child| child.get_failure().is_some()).count() >= MAX_CONSECUTIVE_FAILURES
}
