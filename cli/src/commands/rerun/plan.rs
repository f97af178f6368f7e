//! Which steps of an earlier run a rerun reuses, and which non-idempotent calls it may repeat.

use std::collections::BTreeMap;

use hopwise_protocol::views::{RunView, StepState, StepView};
use hopwise_workflow::{Agent, Body, Reviewer, Step, Workflow};

/// The steps of `previous_run` whose outputs are still valid, by name.
pub fn find_reusable_steps<'a>(
    previous_run: &'a RunView,
    workflow: &Workflow,
    from_index: usize,
) -> BTreeMap<String, &'a StepView> {
    let is_complete = |step: &&StepView| match step.state {
        StepState::Succeeded | StepState::Reused => true,
        // Skipped by its `when` condition, not because of a failure.
        StepState::Skipped => step.error.is_none(),
        _ => false,
    };
    let completed = previous_run.steps.iter().filter(is_complete);
    let completed: BTreeMap<_, _> =
        completed.filter_map(|step| Some((workflow.find_step_index(&step.name)?, step))).collect();
    let is_stale = workflow.find_stale_steps(|index| index != from_index && completed.contains_key(&index));
    completed
        .into_iter()
        .filter(|(index, _)| !is_stale[*index])
        .map(|(_, step)| (step.name.clone(), step))
        .collect()
}

/// The names of the previous run's steps whose non-idempotent calls a rerun from the step at `from_index` may
/// repeat.
pub fn list_repeated_steps<'a>(
    previous_run: &'a RunView,
    workflow: &Workflow,
    from_index: usize,
) -> Vec<&'a str> {
    let reused = find_reusable_steps(previous_run, workflow, from_index);
    let mut rerun_steps = workflow.steps[..workflow.top_level_step_count]
        .iter()
        .filter(|step| !reused.contains_key(&step.name));
    let calls_any_tool = rerun_steps.any(|step| may_call_tools(workflow, step));
    let is_repeated = |previous_step: &&StepView| {
        // A reused step made its calls in a still earlier run, of which `previous_run` records nothing.
        let is_inherited = previous_step.state == StepState::Reused;
        match workflow.find_step_index(&previous_step.name) {
            Some(index) if is_inherited => may_call_tools(workflow, &workflow.steps[index]),
            Some(_) => previous_step.has_non_idempotent_calls,
            // The step may have been renamed.
            None => calls_any_tool && (previous_step.has_non_idempotent_calls || is_inherited),
        }
    };
    let discarded = previous_run.steps.iter().filter(|step| !reused.contains_key(&step.name));
    discarded.filter(is_repeated).map(|step| &*step.name).collect()
}

fn may_call_tools(workflow: &Workflow, step: &Step) -> bool {
    let has_tools = |agent: &Agent| !agent.tools.is_empty();
    let any_agent_has_tools = || workflow.agents.values().any(has_tools);
    let agent_may_call_tools = |name: &str| {
        workflow.agents.get(name).is_none_or(|agent| {
            let involves_others = !agent.delegates.is_empty() || !agent.handoffs.is_empty();
            has_tools(agent) || involves_others && any_agent_has_tools()
        })
    };
    let review_may_call_tools = step.review.as_ref().is_some_and(|review| match &review.reviewer {
        Reviewer::Agent { agent, .. } => agent_may_call_tools(agent),
        Reviewer::Tool { .. } => true,
    });
    review_may_call_tools
        || match &step.body {
            Body::Tool { .. } | Body::Workflow { .. } => true,
            Body::Agent { agent, .. } => {
                agent.as_literal().map_or_else(any_agent_has_tools, agent_may_call_tools)
            }
            Body::Debate(debate) => {
                debate.agents.iter().chain([&debate.judge]).any(|name| agent_may_call_tools(name))
            }
            Body::Route(route) => {
                let mut bodies = route.scenes.iter().filter_map(|scene| scene.body);
                bodies.any(|index| may_call_tools(workflow, &workflow.steps[index]))
            }
            Body::Value(_) | Body::Fail(_) | Body::Ask { .. } => false,
        }
}
