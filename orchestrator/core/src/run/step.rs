//! Expands a workflow step into nodes. Each of the step's options is a [`Layer`] around its body.

use hopwise_protocol::{
    failure_reason::FailureReason,
    views::{QuestionKind, TaskRole},
};
use hopwise_workflow::{Body, OnFailure, Step};

use super::{
    BudgetAmount, Failure, Json, Layer, NodeId, NodeKind,
    executor::Executor,
    expressions::{build_context, render_json, render_text},
    patterns::{debate, for_each, guard, handoff, lock, review, route, scope},
    question::{self, QuestionState},
    released_inputs::classify_input,
    task::{TaskKind, dispatch, options::build_task},
    to_millis,
};

/// Turns a planned node into the outermost layer that its step has, from `layer` inward. May suspend.
pub fn expand_step(executor: &mut Executor, node: NodeId, layer: Layer) -> Result<(), Failure> {
    let step = executor.get_step(node);
    let reviews_all_items = step.review.as_ref().map(|review| review.is_over_all);
    if layer == Layer::Step {
        if let Some(condition) = &step.when
            && !condition
                .evaluate_condition(&build_context(executor, node, Vec::new()))
                .map_err(|error| Failure::from_expression_error(node, error))?
        {
            executor.run[node].kind = NodeKind::Skipped;
            executor.complete_node(node, Json::null());
            return Ok(());
        }
        if reviews_all_items == Some(true) {
            review::start(executor, node);
            return Ok(());
        }
    }
    if let Some(config) = step.for_each.as_ref().filter(|_| layer <= Layer::ForEach) {
        return for_each::start(executor, node, config);
    }
    if layer <= Layer::Item {
        // A replay may expand a node a second time.
        if let Some(limits) = step.limits.filter(|_| !executor.run.owns_account(node)) {
            executor.run.open_account(node, BudgetAmount::from_limits(limits.tokens, limits.cost_usd));
        }
        if !matches!(step.on_failure, OnFailure::Fail) {
            guard::start(executor, node);
            return Ok(());
        }
    }
    if let Some(config) = step.lock.as_ref().filter(|_| layer <= Layer::Lock) {
        return lock::start(executor, node, config);
    }
    if layer <= Layer::Review && reviews_all_items == Some(false) {
        review::start(executor, node);
        return Ok(());
    }
    start_body(executor, node, step)
}

fn start_body(executor: &mut Executor, node: NodeId, step: &Step) -> Result<(), Failure> {
    match &step.body {
        Body::Agent { agent, prompt } => {
            let agent_name = render_text(executor, node, agent)?;
            let agents = &executor.get_workflow(node).agents;
            let Some(agent) = agents.get(&agent_name) else {
                let known_names = Vec::from_iter(agents.keys().map(String::as_str)).join(", ");
                let message = format!("`agent` gave {agent_name:?}; make it one of: {known_names}");
                return Err(Failure::from_expression_error(node, message));
            };
            let prompt = render_text(executor, node, prompt)? + &review::build_feedback(executor, node);
            let prompt = Json::encode(&prompt);
            if agent.handoffs.is_empty() {
                start_task(executor, node, TaskKind::Agent(agent_name), prompt);
            } else {
                handoff::start(executor, node, &agent_name, prompt);
            }
        }
        Body::Tool { tool, with, .. } => {
            let arguments = render_json(executor, node, with)?;
            start_task(executor, node, TaskKind::Tool(tool.clone()), arguments);
        }
        Body::Value(template) => {
            let value = render_json(executor, node, template)?;
            executor.complete_node(node, value);
        }
        Body::Fail(template) => {
            let message = render_text(executor, node, template)?;
            return Err(Failure::new_failed(node, FailureReason::FailStep, message));
        }
        Body::Workflow { name, with } => return scope::start(executor, node, name, with),
        Body::Route(config) => return route::start(executor, node, config),
        Body::Debate(config) => return debate::start(executor, node, config),
        Body::Ask { question, schema } => {
            let mut state =
                QuestionState::new(QuestionKind::Ask, render_text(executor, node, question)?, None);
            state.schema = schema.as_ref().map(|schema| schema.json.clone());
            state.timeout_millis = step.timeout.map(to_millis);
            executor.run[node].kind = NodeKind::Question(Box::new(state));
            question::start(executor, node);
        }
    }
    Ok(())
}

fn start_task(executor: &mut Executor, node: NodeId, kind: TaskKind, input: Json) {
    let input_state = classify_input(executor, node, &input);
    executor.run[node].kind = build_task(executor, node, kind, TaskRole::Work, input);
    executor.run[node].as_task_mut().input_state = input_state;
    dispatch::start(executor, node);
}
