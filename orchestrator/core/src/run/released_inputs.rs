//! Releases the large input of a finished task or child workflow, so that a run's memory follows
//! `concurrency` and not the number of items. A view renders such an input again.

use hopwise_workflow::Body;
use serde::{Deserialize, Serialize};

use super::{
    Json, NodeId, NodeKind, Run, WorkflowLookup, citations::is_fetch_tool, executor::Executor,
    expressions::render_json_in_context, patterns::for_each, task::TaskKind,
};

/// An input up to this length costs no more than its node.
const MAX_RETAINED_INPUT_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum InputState {
    #[default]
    #[serde(rename = "stored")]
    Stored,
    /// Stored, and the step's template will always render the same input.
    #[serde(rename = "reproducible")]
    Reproducible,
    /// It was `Reproducible`, and is now `null`.
    #[serde(rename = "released")]
    Released,
    /// It is now `null`, and only the agent's checkpoint log has the prompt.
    #[serde(rename = "in_checkpoints")]
    InCheckpoints,
}

/// Returns the initial state of `input`, which the template of the step at `node` has just rendered.
pub fn classify_input(executor: &Executor, node: NodeId, input: &Json) -> InputState {
    let run = &*executor.run;
    // `issues` changes with each round of a review, and `previous` when a failed item is replayed.
    let has_stable_variables = |child: NodeId| {
        run[child].parent.is_none_or(|parent| match run[parent].kind {
            NodeKind::Review(_) => false,
            NodeKind::ForEach(_) => for_each::is_previous_final(executor, parent, child),
            _ => true,
        })
    };
    let mut ancestors = run.iter_ancestors(node).take_while(|&ancestor| ancestor != run[node].scope);
    if executor.format.bounds_run_size() && is_large(input) && ancestors.all(has_stable_variables) {
        InputState::Reproducible
    } else {
        InputState::Stored
    }
}

/// Releases the inputs that nothing reads once `node` has succeeded.
pub fn release_inputs(executor: &mut Executor, node: NodeId) {
    let run = &mut *executor.run;
    if !executor.format.bounds_run_size() || run[node].get_output().is_none() {
        return;
    }
    match &run[node].kind {
        NodeKind::Task(task) => {
            if !task.replies.is_empty() {
                run[node].as_task_mut().replies = Vec::new();
            }
            if !is_input_read_by_ancestor(run, node) {
                release_task_input(run, node);
            }
        }
        NodeKind::Scope(state) if state.input_state == InputState::Reproducible => {
            let state = run[node].as_scope_mut();
            (state.input, state.input_state) = (Json::null(), InputState::Released);
        }
        NodeKind::Debate => release_task_input(run, run[node].children[0]),
        // The guard may have handled its body's failure, which is then never replayed.
        NodeKind::Guard => {
            let mut body = run[node].children[0];
            if let (NodeKind::Lock(_), Some(&child)) = (&run[body].kind, run[body].children.first()) {
                body = child;
            }
            if run[body].get_task().is_some() {
                release_task_input(run, body);
            }
        }
        _ => {}
    }
}

fn is_large(input: &Json) -> bool {
    input.as_str().len() > MAX_RETAINED_INPUT_BYTES
}

/// A supervisor compares each delegation with the earlier ones, and a debate repeats its first prompt.
fn is_input_read_by_ancestor(run: &Run, node: NodeId) -> bool {
    run.iter_ancestors(node).skip(1).take(2).any(|ancestor| match run[ancestor].kind {
        NodeKind::Task(_) => true,
        NodeKind::Debate => run[ancestor].children[0] == node,
        _ => false,
    })
}

fn release_task_input(run: &mut Run, node: NodeId) {
    let task = run[node].as_task();
    let input_state = match &task.kind {
        // Its arguments are a source of citations.
        TaskKind::Tool(name) if is_fetch_tool(name) => return,
        _ if task.input_state == InputState::Reproducible => InputState::Released,
        _ if task.is_agent() && task.has_checkpoints && is_large(&task.input) => InputState::InCheckpoints,
        _ => return,
    };
    let task = run[node].as_task_mut();
    (task.input, task.input_state) = (Json::null(), input_state);
}

impl Run {
    /// Returns the input of the task at `node`. A released input is `None` unless `may_render` is set.
    pub(crate) fn load_task_input(
        &self,
        node: NodeId,
        workflows: &dyn WorkflowLookup,
        may_render: bool,
    ) -> Option<Json> {
        let task = self[node].as_task();
        match task.input_state {
            InputState::Stored | InputState::Reproducible => Some(task.input.clone()),
            InputState::Released if may_render => self.render_input(node, workflows),
            InputState::Released | InputState::InCheckpoints => None,
        }
    }

    pub(super) fn load_scope_input(&self, scope: NodeId, workflows: &dyn WorkflowLookup) -> Json {
        let state = self[scope].as_scope();
        let rendered =
            (state.input_state == InputState::Released).then(|| self.render_input(scope, workflows));
        rendered.flatten().unwrap_or_else(|| state.input.clone())
    }

    fn render_input(&self, node: NodeId, workflows: &dyn WorkflowLookup) -> Option<Json> {
        let context = self.build_context(node, workflows, Vec::new());
        match &self.get_step(node, workflows).body {
            Body::Agent { prompt, .. } => Some(Json::encode(&prompt.render_text(&context).ok()?)),
            Body::Tool { with, .. } => render_json_in_context(node, with, &context).ok(),
            Body::Workflow { name, with } => {
                let schema = self.get_pinned_workflow(name, workflows).input.as_ref();
                render_json_in_context(node, with, &context).ok()?.apply_schema(schema).ok()
            }
            Body::Value(_) | Body::Fail(_) | Body::Route(_) | Body::Debate(_) | Body::Ask { .. } => None,
        }
    }
}
