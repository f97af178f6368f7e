//! A scope is one instance of a workflow: the run's own, or a child workflow. It starts each step once all
//! of the step's dependencies have succeeded.

use std::{collections::BTreeMap, sync::Arc};

use hopwise_protocol::failure_reason::FailureReason;
use hopwise_workflow::{Template, Workflow};
use serde::{Deserialize, Serialize};

use super::step_notes::StepNotes;
use crate::run::{
    BudgetAmount, Failure, Json, Layer, MemoryStore, Node, NodeId, NodeKind, NodeState, ROOT, Run,
    StartParameters,
    evaluation::Evaluation,
    executor::Executor,
    expressions::{render_json, render_json_in_context},
    released_inputs::{InputState, classify_input},
    size::ENTRY_BYTES,
    stored::is_default,
    termination,
};

/// Bounds a recursive workflow.
const MAX_NESTING_DEPTH: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScopeState {
    #[serde(rename = "workflow")]
    pub workflow: String,
    #[serde(rename = "input")]
    pub input: Json,
    #[serde(rename = "input_state", default, skip_serializing_if = "is_default")]
    pub(in crate::run) input_state: InputState,
    /// The node of each top-level step that has started, by step index.
    #[serde(rename = "steps")]
    pub step_nodes: Vec<Option<NodeId>>,
    #[serde(rename = "open")]
    running_count: usize,
    #[serde(rename = "failed")]
    failed_count: usize,
    /// Every step must be checked for readiness, because the scope is new or a failure blocked its steps.
    #[serde(rename = "held_back", default, skip_serializing_if = "is_default")]
    needs_readiness_scan: bool,
    /// The only step to run. Its output is the scope's output.
    #[serde(rename = "only", default, skip_serializing_if = "Option::is_none")]
    only_step_index: Option<usize>,
    /// By step index.
    #[serde(rename = "notes", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub step_notes: Arc<BTreeMap<usize, StepNotes>>,
    /// The stores with `scope: run`, by name.
    #[serde(rename = "boards", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub memory_stores: BTreeMap<String, Arc<MemoryStore>>,
}

impl ScopeState {
    pub(in crate::run) fn get_size_bytes(&self) -> usize {
        4 * ENTRY_BYTES
            + self.input.get_size_bytes()
            + self.step_nodes.len() * ENTRY_BYTES / 4
            + self.step_notes.values().map(StepNotes::get_size_bytes).sum::<usize>()
            + self.memory_stores.values().map(|store| store.get_size_bytes()).sum::<usize>()
    }

    pub(in crate::run) fn on_child_reopened(&mut self) {
        self.failed_count -= 1;
        self.running_count += 1;
    }
}

/// The steps whose results a submission supplies, so that they do not run. Both maps are by step index.
#[derive(Default)]
pub struct ReusedSteps {
    pub outputs: BTreeMap<usize, Json>,
    pub notes: BTreeMap<usize, StepNotes>,
    /// The only step to run.
    pub only_step_index: Option<usize>,
}

pub fn start_root(executor: &mut Executor, parameters: StartParameters) {
    let StartParameters { workflow, versions, input, reused_steps } = parameters;
    let run = &mut *executor.run;
    (run.versions, run.max_hops, run.max_tasks) = (versions, workflow.limits.hops, workflow.limits.tasks);
    run.nodes.reserve_exact(workflow.top_level_step_count + 1);
    let root = Node { state: NodeState::Running, started_at: Some(executor.now), ..Node::default() };
    run.nodes.push(Arc::new(root));
    initialize_scope(run, ROOT, &workflow, input);
    let state = run[ROOT].as_scope_mut();
    (state.only_step_index, state.step_notes) = (reused_steps.only_step_index, reused_steps.notes.into());
    termination::restart_deadline(executor);
    for (step_index, output) in reused_steps.outputs {
        let child = spawn_step(executor, ROOT, &workflow, step_index);
        let run = &mut *executor.run;
        (run[child].kind, run[child].state) = (NodeKind::Reused, NodeState::Succeeded(output));
        run[ROOT].as_scope_mut().running_count -= 1;
    }
    let result = advance_scope(executor, ROOT);
    executor.fail_node_on_error(ROOT, result);
}

/// Starts the child workflow `workflow_name` at `node`.
pub fn start(
    executor: &mut Executor,
    node: NodeId,
    workflow_name: &str,
    input_template: &Template,
) -> Result<(), Failure> {
    let run = &*executor.run;
    let is_scope = |&ancestor: &NodeId| matches!(run[ancestor].kind, NodeKind::Scope(_));
    if run.iter_ancestors(node).filter(is_scope).count() > MAX_NESTING_DEPTH {
        let message = format!(
            "workflows nest more than {MAX_NESTING_DEPTH} deep; give the recursion a `when` that ends it"
        );
        return Err(Failure::new_stopped(node, FailureReason::DepthLimit, message));
    }
    let workflow = run.get_pinned_workflow(workflow_name, executor.workflows);
    let input = render_json(executor, node, input_template)?;
    let input = input.apply_schema(workflow.input.as_ref()).map_err(|error| {
        let message = format!("`with` does not fit the input of `{workflow_name}`: {error}");
        Failure::new_failed(node, FailureReason::InvalidInput, message)
    })?;
    let input_state = classify_input(executor, node, &input);
    initialize_scope(executor.run, node, workflow, input);
    executor.run[node].as_scope_mut().input_state = input_state;
    advance_scope(executor, node)
}

fn initialize_scope(run: &mut Run, node: NodeId, workflow: &Workflow, input: Json) {
    run.open_account(node, BudgetAmount::from_limits(workflow.limits.tokens, workflow.limits.cost_usd));
    run[node].kind = NodeKind::Scope(Box::new(ScopeState {
        workflow: workflow.name.clone(),
        input,
        input_state: InputState::Stored,
        step_nodes: vec![None; workflow.top_level_step_count],
        running_count: 0,
        failed_count: 0,
        needs_readiness_scan: true,
        only_step_index: None,
        step_notes: Arc::default(),
        memory_stores: BTreeMap::new(),
    }));
}

pub fn on_child_ended(executor: &mut Executor, node: NodeId, child: NodeId) -> Result<(), Failure> {
    let run = &mut *executor.run;
    run[node].as_scope_mut().running_count -= 1;
    match run[child].get_result() {
        Ok(output) => {
            if node == ROOT && !output.is_null() {
                run.partial_output = Some(output);
            }
            if run[node].as_scope().failed_count == 0 {
                let workflow = run.get_scope_workflow(node, executor.workflows);
                for &dependent in &workflow.steps[run[child].step_index].dependents {
                    spawn_step_if_ready(executor, node, workflow, dependent);
                }
            }
        }
        Err(failure) => {
            let state = run[node].as_scope_mut();
            state.failed_count += 1;
            state.needs_readiness_scan = true;
            // No ancestor can handle the failure, so sibling steps need not wait for answers or retries.
            if node == ROOT {
                run.halt(failure);
            }
        }
    }
    advance_scope(executor, node)
}

/// Starts the steps that were blocked, and ends the scope if no step is running.
pub fn advance_scope(executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
    let workflow = executor.run.get_scope_workflow(node, executor.workflows);
    let state = executor.run[node].as_scope_mut();
    if state.failed_count == 0 && std::mem::take(&mut state.needs_readiness_scan) {
        (0..workflow.top_level_step_count)
            .for_each(|step_index| spawn_step_if_ready(executor, node, workflow, step_index));
    }
    let run = &*executor.run;
    let state = run[node].as_scope();
    if state.running_count > 0 {
        return Ok(());
    }
    if let Some(failure) = run.find_child_failure(node) {
        return Err(failure.clone());
    }
    executor.schedule_evaluation(node, Evaluation::ScopeOutput);
    Ok(())
}

pub fn render_output(executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
    let run = &*executor.run;
    let (state, workflow) = (run[node].as_scope(), run.get_scope_workflow(node, executor.workflows));
    let output = match state.only_step_index.and_then(|step_index| state.step_nodes[step_index]) {
        Some(child) => run[child].get_result()?,
        None => {
            let context = run.build_scope_context(
                node,
                executor.workflows,
                0..workflow.top_level_step_count,
                Vec::new(),
            );
            render_json_in_context(node, &workflow.output, &context)?
        }
    };
    executor.complete_node(node, output);
    Ok(())
}

fn spawn_step_if_ready(executor: &mut Executor, node: NodeId, workflow: &Workflow, step_index: usize) {
    let run = &*executor.run;
    let state = run[node].as_scope();
    let dependencies = workflow.steps[step_index].needs.iter().rev().map(|&index| state.step_nodes[index]);
    let has_succeeded = |child: Option<NodeId>| child.is_some_and(|child| run[child].get_output().is_some());
    let is_ready = match state.only_step_index {
        Some(only_step_index) => only_step_index == step_index,
        None => dependencies.clone().all(has_succeeded),
    };
    if is_ready && state.step_nodes[step_index].is_none() {
        let causal_depth = run.get_max_depth(dependencies.flatten()).max(run[node].causal_depth);
        let child = spawn_step(executor, node, workflow, step_index);
        executor.run[child].causal_depth = causal_depth;
    }
}

fn spawn_step(executor: &mut Executor, node: NodeId, workflow: &Workflow, step_index: usize) -> NodeId {
    let name = &workflow.steps[step_index].name;
    let child = executor.spawn_named_child(node, name, NodeKind::Planned(Layer::Step));
    executor.run[child].step_index = step_index;
    let state = executor.run[node].as_scope_mut();
    state.step_nodes[step_index] = Some(child);
    state.running_count += 1;
    child
}
