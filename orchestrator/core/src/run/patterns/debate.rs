//! `debate`: parallel opening statements, a fixed number of rebuttal rounds, and one verdict.
//!
//! The node's children are one task for each agent in each round, followed by the judge's task.

use hopwise_protocol::views::TaskRole;
use hopwise_workflow::{Body, Debate};

use super::{prompt::wrap_in_tag, review};
use crate::run::{
    Failure, Json, Node, NodeId, NodeKind, executor::Executor, expressions::render_text, size_limit,
    task::options::spawn_agent_task,
};

pub fn start(executor: &mut Executor, node: NodeId, config: &Debate) -> Result<(), Failure> {
    let question = render_text(executor, node, &config.prompt)? + &review::build_feedback(executor, node);
    let question = Json::encode(&question);
    if !size_limit::reserve_bytes(executor, node, question.get_text_bytes() * config.agents.len()) {
        return Ok(());
    }
    executor.run[node].kind = NodeKind::Debate;
    for agent in &config.agents {
        spawn_agent_task(executor, node, agent, TaskRole::Work, question.clone());
    }
    Ok(())
}

pub fn on_child_ended(executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
    if executor.run[node].has_ended() || !executor.run.iter_children(node).rev().all(Node::has_ended) {
        return Ok(());
    }
    executor.run.merge_child_depths(node);
    let run = &*executor.run;
    if let Some(failure) = run.find_child_failure(node) {
        return Err(failure.clone());
    }
    let Body::Debate(config) = &executor.get_step(node).body else {
        unreachable!("only a `debate` step has a debate node")
    };
    let children = &run[node].children;
    let statement_count = config.agents.len() * (config.rounds as usize + 1);
    if let Some(&judge) = children.get(statement_count) {
        let verdict = run[judge].get_result()?;
        executor.complete_node(node, verdict);
        return Ok(());
    }
    let question = run[children[0]].as_task().input.to_plain_text();
    let latest_round = &children[children.len() - config.agents.len()..];
    let is_last_round = children.len() == statement_count;
    let outputs = Vec::from_iter(latest_round.iter().filter_map(|&child| run[child].get_output().cloned()));
    let prompt_bytes = question.len() + outputs.iter().map(Json::get_text_bytes).sum::<usize>();
    // Building the prompts takes two more copies.
    let copy_count = 2 + if is_last_round { 1 } else { config.agents.len() };
    if !size_limit::reserve_bytes(executor, node, prompt_bytes.saturating_mul(copy_count)) {
        return Ok(());
    }
    let mut positions = Vec::new();
    for (agent, output) in config.agents.iter().zip(outputs) {
        positions.push(format!("{agent}:\n{}", wrap_in_tag("position", &output.to_plain_text())));
    }
    let preamble = format!("{question}\n\nThe positions so far:\n\n{}\n\n", positions.join("\n\n"));
    if is_last_round {
        let prompt = preamble + "Weigh them and give your verdict.";
        spawn_agent_task(executor, node, &config.judge, TaskRole::Judge, Json::encode(&prompt));
        return Ok(());
    }
    for agent in &config.agents {
        let prompt = format!(
            "{preamble}You are {agent}. Answer the others' strongest points, concede what is right, \
             and state your whole position again."
        );
        spawn_agent_task(executor, node, agent, TaskRole::Work, Json::encode(&prompt));
    }
    Ok(())
}
