//! Evaluates a step's expressions, and defines the variables that are in scope for them.

use std::{collections::BTreeMap, sync::Arc};

use hopwise_protocol::SubjectToken;
use hopwise_workflow::{Template, Value, Workflow, minijinja::value::Object};

use super::{
    Failure, Json, NodeId, NodeKind, Run, WorkflowLookup,
    executor::Executor,
    patterns::{for_each, review, step_notes::StepNotes},
};

/// Local variables, innermost first.
pub type Locals = Vec<(&'static str, Value)>;

/// Builds each value lazily, when an expression reads it.
#[derive(Debug)]
struct Context {
    run_id: SubjectToken,
    logical_time: u64,
    input: Json,
    step_results: Arc<StepResults>,
    locals: Locals,
}

/// Both maps are keyed by step index.
#[derive(Debug)]
struct StepResults {
    workflow: Arc<Workflow>,
    outputs: BTreeMap<usize, Json>,
    notes: Arc<BTreeMap<usize, StepNotes>>,
}

/// A variable that is keyed by step name: `steps`, `errors` or `doubtful`.
#[derive(Debug)]
struct StepMap {
    results: Arc<StepResults>,
    get_entry: fn(&StepResults, usize) -> Option<Value>,
}

impl Object for Context {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let build_step_map =
            |get_entry| Some(Value::from_object(StepMap { results: self.step_results.clone(), get_entry }));
        match key.as_str()? {
            "input" => Some(self.input.as_value().clone()),
            "steps" => build_step_map(|results, index| Some(results.outputs.get(&index)?.as_value().clone())),
            "errors" => build_step_map(|results, index| {
                Some(results.notes.get(&index).map_or(().into(), StepNotes::build_errors_value))
            }),
            "doubtful" => build_step_map(|results, index| {
                Some(results.notes.get(&index).into_iter().flat_map(StepNotes::iter_doubtful_items).collect())
            }),
            "run" => {
                let time = jiff::Timestamp::from_second((self.logical_time / 1000) as i64).ok()?;
                Some(Value::from_pairs([("id", self.run_id.to_string()), ("time", time.to_string())]))
            }
            name => self.locals.iter().find(|(local, _)| *local == name).map(|(_, value)| value.clone()),
        }
    }
}

impl Object for StepMap {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        (self.get_entry)(&self.results, self.results.workflow.find_step_index(key.as_str()?)?)
    }
}

pub fn render_text(executor: &Executor, node: NodeId, template: &Template) -> Result<String, Failure> {
    let context = build_context(executor, node, Vec::new());
    template.render_text(&context).map_err(|error| Failure::from_expression_error(node, error))
}

pub fn render_json(executor: &Executor, node: NodeId, template: &Template) -> Result<Json, Failure> {
    render_json_in_context(node, template, &build_context(executor, node, Vec::new()))
}

pub fn render_json_in_context(node: NodeId, template: &Template, context: &Value) -> Result<Json, Failure> {
    let value = template.evaluate(context).map_err(|error| Failure::from_expression_error(node, error))?;
    Json::from_value(&value).map_err(|error| Failure::from_expression_error(node, error))
}

pub fn build_context(executor: &Executor, node: NodeId, locals: Locals) -> Value {
    executor.run.build_context(node, executor.workflows, locals)
}

impl Run {
    /// Builds the context of `node`, with `locals` and the variables that its ancestors define.
    pub(super) fn build_context(
        &self,
        node: NodeId,
        workflows: &dyn WorkflowLookup,
        mut locals: Locals,
    ) -> Value {
        let scope = self[node].scope;
        let mut top_level_node = node;
        for child in self.iter_ancestors(node).take_while(|&ancestor| ancestor != scope) {
            top_level_node = child;
            let Some(parent) = self[child].parent else { break };
            match self[parent].kind {
                NodeKind::ForEach(_) => {
                    for_each::add_item_variables(self, workflows, parent, child, &mut locals)
                }
                NodeKind::Review(_) => {
                    locals.push((
                        "issues",
                        review::get_issues(self, workflows, parent, node).iter().cloned().collect(),
                    ));
                }
                NodeKind::Planned(_)
                | NodeKind::Skipped
                | NodeKind::Reused
                | NodeKind::Task(_)
                | NodeKind::Question(_)
                | NodeKind::Scope(_)
                | NodeKind::Guard
                | NodeKind::Lock(_)
                | NodeKind::HandoffChain
                | NodeKind::Route(_)
                | NodeKind::Debate => {}
            }
        }
        let dependencies = &self.get_step(top_level_node, workflows).needs;
        self.build_scope_context(scope, workflows, dependencies.iter().copied(), locals)
    }

    /// Builds a context in which the outputs of the steps at `step_indices` of `scope` are visible.
    pub(super) fn build_scope_context(
        &self,
        scope: NodeId,
        workflows: &dyn WorkflowLookup,
        step_indices: impl Iterator<Item = usize>,
        locals: Locals,
    ) -> Value {
        let workflow = self.get_scope_workflow(scope, workflows).clone();
        let state = self[scope].as_scope();
        let outputs = step_indices
            .filter_map(|index| Some((index, self[state.step_nodes[index]?].get_output()?.clone())))
            .collect();
        Value::from_object(Context {
            run_id: self.identity.id.clone(),
            logical_time: self.identity.logical_time,
            input: self.load_scope_input(scope, workflows),
            step_results: Arc::new(StepResults { workflow, outputs, notes: state.step_notes.clone() }),
            locals,
        })
    }
}
