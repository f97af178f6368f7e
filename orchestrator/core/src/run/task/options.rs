//! Creates a task, resolving its queue, timeout and retry policy.

use hopwise_protocol::{views::TaskRole, wire::Usage};
use hopwise_workflow::{Retry, defaults};
use uuid::Uuid;

use super::{Task, TaskKind, TaskPhase};
use crate::run::{
    Json, NodeId, NodeKind, budget::reservation::BudgetReservation, executor::Executor,
    released_inputs::InputState, to_millis,
};

/// Builds a task that `node` becomes or spawns.
pub fn build_task(
    executor: &Executor,
    node: NodeId,
    kind: TaskKind,
    role: TaskRole,
    input: Json,
) -> NodeKind {
    let run = &*executor.run;
    let step = executor.get_step(node);
    let agent = match &kind {
        TaskKind::Agent(name) => Some(&executor.get_workflow(node).agents[name]),
        TaskKind::Tool(_) | TaskKind::Classifier(_) => None,
    };
    // A step's options are written for its own agent. A reviewer, a handoff target or a delegate prefers
    // its own options, because its queue may determine which tools it has.
    let prefers_agent = role == TaskRole::Review
        || (!run[node].children.is_empty() && matches!(run[node].kind, NodeKind::HandoffChain))
        || run.iter_ancestors(node).any(|ancestor| run[ancestor].get_task().is_some());
    // An enclosing `workflow` or `route` step supplies the options that are still unset.
    let enclosing_steps = run
        .iter_ancestors(node)
        .filter(|&ancestor| {
            run[ancestor].parent.is_some()
                && matches!(run[ancestor].kind, NodeKind::Scope(_) | NodeKind::Route(_))
        })
        .map(|ancestor| executor.get_step(ancestor));
    let Retry { attempts, delay } =
        select_option(prefers_agent, step.retry, agent.and_then(|agent| agent.retry))
            .or_else(|| enclosing_steps.clone().find_map(|step| step.retry))
            .unwrap_or(defaults::RETRY);
    let timeout = select_option(prefers_agent, step.timeout, agent.and_then(|agent| agent.timeout))
        .or_else(|| enclosing_steps.clone().find_map(|step| step.timeout))
        .unwrap_or(defaults::TIMEOUT);
    let queue =
        select_option(prefers_agent, step.queue.as_deref(), agent.and_then(|agent| agent.queue.as_deref()))
            .unwrap_or(defaults::QUEUE);
    NodeKind::Task(Box::new(Task {
        id: Uuid::nil(),
        kind,
        role,
        input,
        input_state: InputState::Stored,
        queue: queue.parse().expect("the workflow compiler validates queue names"),
        timeout_millis: to_millis(timeout),
        max_attempts: attempts,
        retry_delay_millis: to_millis(delay),
        output_schema: None,
        hop_count: 0,
        cause: None,
        phase: TaskPhase::Ready,
        attempt: 1,
        attempts_before_replay: 0,
        lost_dispatch_count: 0,
        dispatches: Vec::with_capacity(1),
        usage: Usage::default(),
        reservation: BudgetReservation::default(),
        pending_calls: Vec::new(),
        replies: Vec::new(),
        unknown_outcome_call_id: None,
        repeat_unknown_through: 0,
        handoff_target: None,
        has_checkpoints: false,
        tool_errors: Vec::new(),
        retry_repeats_side_effect: None,
        evidence: None,
        pauses: None,
    }))
}

/// Adds a task for `agent` as a child of `parent`, with the path `<parent>/<agent>.<n>`.
pub fn spawn_agent_task(
    executor: &mut Executor,
    parent: NodeId,
    agent: &str,
    role: TaskRole,
    prompt: Json,
) -> NodeId {
    let task = build_task(executor, parent, TaskKind::Agent(agent.into()), role, prompt);
    executor.spawn_numbered_child(parent, agent, task)
}

fn select_option<T>(prefers_agent: bool, step_value: Option<T>, agent_value: Option<T>) -> Option<T> {
    if prefers_agent { agent_value.or(step_value) } else { step_value.or(agent_value) }
}
