//! The primitives that every node kind is implemented with.

use std::{fmt::Display, sync::Arc};

use hopwise_workflow::{Step, Workflow};

use super::{
    Failure, Json, Layer, NamespaceRequest, Node, NodeId, NodeKind, NodeState, ROOT, Run, RunEffect,
    WorkflowLookup,
    evaluation::Evaluation,
    truncate_message,
    work_queue::{Continuation, Job, PendingRequest, WorkQueue},
};
use crate::migration::JournalFormat;

/// A run, with the inputs and outputs of one [`Run::apply`] call.
pub struct Executor<'a> {
    pub run: &'a mut Run,
    /// The server timestamp of the journal entry being applied.
    pub now: u64,
    pub format: JournalFormat,
    pub workflows: &'a dyn WorkflowLookup,
    pub work_queue: WorkQueue,
    pub effects: Vec<RunEffect>,
}

impl<'a> Executor<'a> {
    pub fn emit(&mut self, effect: RunEffect) {
        self.effects.push(effect);
    }

    /// Suspends the run until the namespace responds.
    ///
    /// This must be a tail call, and so must every call that can reach it; such functions are marked "May
    /// suspend". A caller with more to do passes the remainder to [`Self::push_continuation`] first.
    pub fn send_request(&mut self, request: NamespaceRequest, receiver: PendingRequest) {
        self.emit(RunEffect::Request(request));
        self.work_queue.pending_request = Some(receiver);
    }

    /// Schedules `continuation` for when the current call, and any request that it sends, has completed.
    pub fn push_continuation(&mut self, continuation: Continuation) {
        self.work_queue.continuations.push(continuation);
    }

    /// Like a request, this must be a tail call.
    pub fn schedule_evaluation(&mut self, node: NodeId, evaluation: Evaluation) {
        self.push_continuation(Continuation::Evaluate(node, evaluation));
    }

    /// Adds a child that inherits the causal depth of `parent`. It starts as a later job, so the caller
    /// may still modify it.
    pub fn spawn_child(&mut self, parent: NodeId, path: String, kind: NodeKind) -> NodeId {
        let child = self.run.nodes.len();
        let parent_node = &mut self.run[parent];
        parent_node.children.push(child);
        let node = Node {
            parent: Some(parent),
            scope: if matches!(parent_node.kind, NodeKind::Scope(_)) { parent } else { parent_node.scope },
            step_index: parent_node.step_index,
            path,
            account_index: parent_node.account_index,
            causal_depth: parent_node.causal_depth,
            kind,
            ..Node::default()
        };
        self.run.nodes.push(Arc::new(node));
        self.work_queue.jobs.push_back(Job::Start(child));
        child
    }

    /// Adds a child with the path `<parent>/<name>`.
    pub fn spawn_named_child(&mut self, parent: NodeId, name: &str, kind: NodeKind) -> NodeId {
        let path = if parent == ROOT { name.to_owned() } else { format!("{}/{name}", self.run[parent].path) };
        self.spawn_child(parent, path, kind)
    }

    /// Adds a child with the path `<parent>/<name>.<n>`, where `n` counts all children of `parent`.
    pub fn spawn_numbered_child(&mut self, parent: NodeId, name: &str, kind: NodeKind) -> NodeId {
        self.spawn_named_child(parent, &format!("{name}.{}", self.run[parent].children.len() + 1), kind)
    }

    /// Adds the rest of the step of `parent`, from `layer` inward, as a child with the same path.
    pub fn spawn_inner_layer(&mut self, parent: NodeId, layer: Layer) {
        self.spawn_child(parent, self.run[parent].path.clone(), NodeKind::Planned(layer));
    }

    pub fn restart_node(&mut self, node: NodeId) {
        self.run[node].state = NodeState::Pending;
        self.work_queue.jobs.push_back(Job::Start(node));
    }

    pub fn complete_node(&mut self, node: NodeId, output: Json) {
        self.end_node(node, NodeState::Succeeded(output));
    }

    pub fn fail_node(&mut self, node: NodeId, failure: Failure) {
        self.end_node(node, NodeState::Failed(Box::new(failure)));
    }

    pub fn fail_node_on_error(&mut self, node: NodeId, result: Result<(), Failure>) {
        if let Err(failure) = result {
            self.fail_node(node, failure);
        }
    }

    fn end_node(&mut self, node: NodeId, state: NodeState) {
        self.set_timer(node, None);
        self.run.merge_child_depths(node);
        self.run[node].state = state;
        self.run[node].ended_at = Some(self.now);
        self.work_queue.jobs.push_back(Job::NotifyParent(node));
    }

    /// Replaces the timer of `node`. `None` clears it.
    pub fn set_timer(&mut self, node: NodeId, due: Option<u64>) {
        let previous_due = std::mem::replace(&mut self.run[node].timer_due, due);
        let count_change = usize::from(!self.run[node].is_question());
        if let Some(due) = previous_due {
            self.emit(RunEffect::ClearTimer { node: Some(node), due });
            self.run.active_timer_count -= count_change;
        }
        if let Some(due) = due {
            self.emit(RunEffect::SetTimer { node: Some(node), due });
            self.run.active_timer_count += count_change;
        }
    }

    pub fn add_warning(&mut self, node: NodeId, warning: impl Display) {
        self.run.warnings.push(truncate_message(format!("step `{}`: {warning}", self.run[node].path)));
    }

    /// Returns the workflow that contains the step of `node`.
    pub fn get_workflow(&self, node: NodeId) -> &'a Arc<Workflow> {
        self.run.get_scope_workflow(self.run[node].scope, self.workflows)
    }

    pub fn get_step(&self, node: NodeId) -> &'a Step {
        &self.get_workflow(node).steps[self.run[node].step_index]
    }
}
