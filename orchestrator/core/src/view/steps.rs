//! A run's nodes as a tree of steps. A guard or a lock is merged with the node that it wraps.

use std::collections::BTreeMap;

use hopwise_protocol::views::{RawJson, RunQuery, StepState, StepView, UsageView};
use hopwise_workflow::{Body, Step};

use super::{task::build_task_view, wait_reasons::describe_wait};
use crate::{
    namespace::Catalog,
    run::{Json, Layer, NodeId, NodeKind, NodeState, ROOT, Run},
};

/// Descendants below this depth are flattened into one list, because JSON parsers limit nesting.
const MAX_DEPTH: usize = 24;

/// The views of a node's selected children, and the number of all its children in each state.
type ChildViews = (Vec<StepView>, BTreeMap<StepState, usize>);

pub struct StepViewBuilder<'a> {
    pub run: &'a Run,
    pub catalog: &'a Catalog,
    pub query: &'a RunQuery,
    /// See [`build_task_view`].
    pub max_meter_total: u64,
}

impl StepViewBuilder<'_> {
    pub fn build_step_at_path(&self, path: &str) -> Option<StepView> {
        // A wrapper has the same path as the node that it wraps, and a lower id.
        match (ROOT + 1..self.run.nodes.len()).find(|&node| self.run[node].path == path) {
            Some(node) => Some(self.build_node(node, 0)),
            None => self.build_scope_steps(ROOT, 0).into_iter().find(|step| step.path == path),
        }
    }

    /// Builds a view of every step of `scope`, including those that have not started.
    pub fn build_scope_steps(&self, scope: NodeId, depth: usize) -> Vec<StepView> {
        let workflow = self.run.get_scope_workflow(scope, self.catalog);
        let steps = self.run[scope].as_scope().step_nodes.iter().zip(&workflow.steps).enumerate();
        let views = steps.map(|(step_index, (node, step))| {
            let view = match node {
                Some(node) => self.build_node(*node, depth),
                None => {
                    let path = format!("{}/{}", self.run[scope].path, step.name);
                    build_pending_view(path.trim_start_matches('/'), get_step_kind(step, Layer::Step))
                }
            };
            StepView {
                needs: step.needs.iter().map(|&index| workflow.steps[index].name.clone()).collect(),
                reuse_notes: self.query.include_values.then(|| self.build_notes(scope, step_index)).flatten(),
                ..view
            }
        });
        views.collect()
    }

    fn build_notes(&self, scope: NodeId, step_index: usize) -> Option<RawJson> {
        let state = self.run[scope].as_scope();
        let mut notes = state.step_notes.get(&step_index).cloned();
        // A rerun can reuse only the steps of the root scope.
        let node = state.step_nodes[step_index].filter(|_| scope == ROOT);
        if let Some(evidence) = node.and_then(|node| self.run.collect_step_evidence(node, self.catalog)) {
            notes.get_or_insert_default().evidence = Some(evidence);
        }
        notes.map(|notes| Json::encode(&notes).to_raw())
    }

    /// Iterates over `node` and the nodes that it wraps, outermost first.
    fn iter_layers(&self, node: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        std::iter::successors(Some(node), |&node| {
            let node = &self.run[node];
            node.children
                .first()
                .copied()
                .filter(|_| matches!(node.kind, NodeKind::Guard | NodeKind::Lock(_)))
        })
    }

    fn get_step_state(&self, node_id: NodeId) -> StepState {
        let node = &self.run[node_id];
        let is_waiting = |layer: NodeId| {
            self.run
                .iter_children(layer)
                .last()
                .is_some_and(|child| child.is_question() && !child.has_ended())
                || describe_wait(&self.run[layer]).is_some()
        };
        match (&node.state, &node.kind) {
            (NodeState::Succeeded(_), NodeKind::Skipped) => StepState::Skipped,
            (NodeState::Succeeded(_), NodeKind::Reused) => StepState::Reused,
            // `on_failure` handled the body's failure without a replacement value.
            (NodeState::Succeeded(output), NodeKind::Guard)
                if output.is_null() && self.run[node.children[0]].get_failure().is_some() =>
            {
                StepState::Skipped
            }
            (NodeState::Succeeded(_), _) => StepState::Succeeded,
            (NodeState::Failed(_), _) => StepState::Failed,
            _ if node.started_at.is_none() => StepState::Pending,
            _ if self.run.has_ended() => StepState::Halted,
            _ if self.iter_layers(node_id).any(is_waiting) => StepState::Waiting,
            _ => StepState::Running,
        }
    }

    fn build_node(&self, node_id: NodeId, depth: usize) -> StepView {
        let node = &self.run[node_id];
        let innermost_id = self.iter_layers(node_id).last().unwrap_or(node_id);
        let innermost = &self.run[innermost_id];
        let step = &self.run.get_scope_workflow(innermost.scope, self.catalog).steps[innermost.step_index];
        let scene = match (&innermost.kind, &step.body) {
            (NodeKind::Route(state), Body::Route(config)) => {
                state.scene_index.map(|index| config.scenes[index].name.clone())
            }
            _ => None,
        };
        let note = match &innermost.kind {
            NodeKind::Question(question) => question.decision.as_ref().map(ToString::to_string),
            NodeKind::Task(task) => {
                task.handoff_target.as_ref().map(|agent| format!("handed off to {agent}"))
            }
            _ => scene.as_ref().map(|scene| format!("scene {scene}")),
        };
        let failure = self.iter_layers(node_id).find_map(|layer| self.run[layer].get_failure());
        let (children, state_counts) = match depth {
            ..MAX_DEPTH => self.build_children(node_id, innermost_id, depth + 1),
            MAX_DEPTH => (self.build_flat_descendants(node_id), BTreeMap::new()),
            _ => ChildViews::default(),
        };
        StepView {
            state: self.get_step_state(node_id),
            started_at: node.started_at,
            ended_at: node.ended_at.or(node.started_at.and(self.run.ended_at)),
            usage: UsageView::new(&node.usage, node.causal_depth.hop_count),
            output: node.get_output().filter(|_| self.query.include_values).map(Json::to_raw),
            error: failure.map(|failure| format!("{}: {}", failure.reason, failure.message)),
            status_text: self.iter_layers(node_id).find_map(|layer| describe_wait(&self.run[layer])).or(note),
            scene,
            task: build_task_view(self.run, innermost_id, self.query, self.catalog, self.max_meter_total),
            has_non_idempotent_calls: node.has_non_idempotent_calls,
            children,
            child_counts: state_counts.into_iter().collect(),
            ..build_pending_view(&node.path, get_node_kind(&innermost.kind, step))
        }
    }

    fn build_flat_descendants(&self, subtree_root: NodeId) -> Vec<StepView> {
        let max_children = self.query.max_children.unwrap_or(usize::MAX);
        let (mut views, mut stack) = (Vec::new(), vec![subtree_root]);
        while let Some(node) = stack.pop().filter(|_| views.len() < max_children) {
            let parent = self.run[node].parent.filter(|_| node != subtree_root);
            if parent.is_some_and(|parent| self.iter_layers(parent).nth(1) != Some(node)) {
                views.push(self.build_node(node, MAX_DEPTH + 1));
            }
            stack.extend(self.run[node].children.iter().rev());
        }
        views
    }

    fn build_children(&self, outermost: NodeId, innermost: NodeId, depth: usize) -> ChildViews {
        let mut state_counts = BTreeMap::new();
        // A guard's children after the first are its questions.
        let questions =
            self.run[outermost].children.iter().skip(1).filter(|_| outermost != innermost).copied();
        if matches!(self.run[innermost].kind, NodeKind::Scope(_)) {
            let mut views = self.build_scope_steps(innermost, depth);
            views.extend(questions.map(|node| self.build_node(node, depth)));
            views.iter().for_each(|view| *state_counts.entry(view.state).or_default() += 1);
            return (views, state_counts);
        }
        let started_children = &self.run[innermost].children;
        let children = Vec::from_iter(started_children.iter().copied().chain(questions));
        for &child in &children {
            *state_counts.entry(self.get_step_state(child)).or_default() += 1;
        }
        if let NodeKind::ForEach(state) = &self.run[innermost].kind
            && state.item_count > started_children.len()
        {
            *state_counts.entry(StepState::Pending).or_default() += state.item_count - started_children.len();
        }
        let selected = self.select_children(outermost, children);
        (selected.into_iter().map(|child| self.build_node(child, depth)).collect(), state_counts)
    }

    /// Applies the query's `offset` and `children` limit. Without an offset, failed children have the
    /// highest priority, and then those that have not ended.
    fn select_children(&self, parent: NodeId, mut children: Vec<NodeId>) -> Vec<NodeId> {
        let max_children = self.query.max_children.unwrap_or(usize::MAX);
        let is_queried_node = self.query.path.as_ref().is_none_or(|path| *path == self.run[parent].path);
        match self.query.offset.filter(|_| is_queried_node) {
            Some(offset) => drop(children.drain(..offset.min(children.len()))),
            None if children.len() > max_children => {
                children.select_nth_unstable_by_key(max_children, |&child| {
                    let has_failed =
                        self.iter_layers(child).any(|layer| self.run[layer].get_failure().is_some());
                    (!has_failed, self.run[child].has_ended(), child)
                });
                children[..max_children].sort_unstable();
            }
            None => {}
        }
        children.truncate(max_children);
        children
    }
}

/// Returns `StepView::kind` for a node of `step`.
fn get_node_kind(kind: &NodeKind, step: &Step) -> &'static str {
    match kind {
        NodeKind::Task(task) if task.is_agent() => "agent",
        NodeKind::Task(_) => "tool",
        NodeKind::Question(_) => "ask",
        NodeKind::ForEach(_) => "for_each",
        NodeKind::Review(_) => "review",
        NodeKind::Planned(layer) => get_step_kind(step, *layer),
        NodeKind::Skipped | NodeKind::Reused => get_step_kind(step, Layer::Step),
        NodeKind::Scope(_)
        | NodeKind::Guard
        | NodeKind::Lock(_)
        | NodeKind::HandoffChain
        | NodeKind::Route(_)
        | NodeKind::Debate => get_step_kind(step, Layer::Body),
    }
}

/// Returns `StepView::kind` for the part of `step` from `layer` inward.
fn get_step_kind(step: &Step, layer: Layer) -> &'static str {
    if step.for_each.is_some() && layer <= Layer::ForEach {
        return "for_each";
    }
    match step.body {
        Body::Agent { .. } => "agent",
        Body::Tool { .. } => "tool",
        Body::Value(_) => "value",
        Body::Fail(_) => "fail",
        Body::Workflow { .. } => "workflow",
        Body::Route(_) => "route",
        Body::Debate(_) => "debate",
        Body::Ask { .. } => "ask",
    }
}

fn build_pending_view(path: &str, kind: &str) -> StepView {
    StepView {
        name: path.rsplit('/').next().unwrap_or(path).into(),
        path: path.into(),
        kind: kind.into(),
        state: StepState::Pending,
        needs: Vec::new(),
        started_at: None,
        ended_at: None,
        usage: UsageView::default(),
        output: None,
        reuse_notes: None,
        error: None,
        status_text: None,
        scene: None,
        task: None,
        has_non_idempotent_calls: false,
        children: Vec::new(),
        child_counts: Vec::new(),
    }
}
