//! Estimates the memory of a run.
//!
//! The estimate is a function of the stored state only, so it is equal on every orchestrator. A value that
//! several nodes share counts once for each, as it does in a snapshot.

use hopwise_citations::Citation;

use super::{Json, Node, NodeId, NodeKind, NodeState, Run};

const RUN_BYTES: usize = 1024;
/// A node with its entries in the lists of its run and its parent.
const NODE_BYTES: usize = 320;
/// A string or a small struct in a collection, without its text.
pub const ENTRY_BYTES: usize = 64;
/// Bounds the work of [`Run::get_size_bytes`].
const MAX_MODIFIED_NODES: usize = 16;

/// The sizes of a run's parts when they were last measured. `Run::index_mut` reports each modified node,
/// so no change to a node escapes the estimate.
#[derive(Clone, Debug, Default)]
pub struct SizeCache {
    /// By node id. Nodes beyond its length have not been measured.
    node_sizes: Vec<usize>,
    modified_nodes: Vec<NodeId>,
    warning_count: usize,
    /// Excludes `modified_nodes`.
    total_bytes: usize,
}

impl Run {
    /// Returns the estimated memory of the run, including the parsed forms of its values.
    pub fn get_size_bytes(&self) -> usize {
        let cache = &self.size_cache;
        let new_nodes = cache.node_sizes.len()..self.nodes.len();
        let unmeasured_nodes = cache.modified_nodes.iter().copied().chain(new_nodes);
        RUN_BYTES
            + cache.total_bytes
            + unmeasured_nodes.map(|node| measure_node(&self[node])).sum::<usize>()
            + measure_texts(&self.warnings[cache.warning_count..])
            + self.partial_output.as_ref().map_or(0, Json::get_text_bytes)
    }

    /// Call this before `node` is modified.
    pub(super) fn invalidate_node_size(&mut self, node: NodeId) {
        let cache = &self.size_cache;
        let new_count = self.nodes.len() - cache.node_sizes.len() + self.warnings.len() - cache.warning_count;
        if cache.modified_nodes.len() + new_count > MAX_MODIFIED_NODES {
            self.update_size_cache();
        }
        let cache = &mut self.size_cache;
        if node < cache.node_sizes.len() && !cache.modified_nodes.contains(&node) {
            cache.total_bytes -= cache.node_sizes[node];
            cache.modified_nodes.push(node);
        }
    }

    pub(super) fn update_size_cache(&mut self) {
        let cache = &mut self.size_cache;
        let new_nodes = cache.node_sizes.len()..self.nodes.len();
        cache.node_sizes.resize(self.nodes.len(), 0);
        for node in cache.modified_nodes.drain(..).chain(new_nodes) {
            cache.node_sizes[node] = measure_node(&self.nodes[node]);
            cache.total_bytes += cache.node_sizes[node];
        }
        cache.total_bytes += measure_texts(&self.warnings[cache.warning_count..]);
        cache.warning_count = self.warnings.len();
    }
}

fn measure_node(node: &Node) -> usize {
    // Expressions read only the outputs of a scope's steps.
    let is_step = node.parent == Some(node.scope);
    let result_bytes = match &node.state {
        NodeState::Pending | NodeState::Running => 0,
        NodeState::Succeeded(output) if is_step => output.get_size_bytes(),
        NodeState::Succeeded(output) => output.get_text_bytes(),
        NodeState::Failed(failure) => 2 * ENTRY_BYTES + failure.reason.as_str().len() + failure.message.len(),
    };
    let state_bytes = match &node.kind {
        NodeKind::Task(task) => task.get_size_bytes(),
        NodeKind::Question(state) => state.get_size_bytes(),
        NodeKind::Scope(state) => state.get_size_bytes(),
        NodeKind::ForEach(state) => state.get_size_bytes(),
        NodeKind::Review(state) => state.get_size_bytes(),
        NodeKind::Lock(state) => ENTRY_BYTES + state.key.len(),
        NodeKind::Planned(_)
        | NodeKind::Skipped
        | NodeKind::Reused
        | NodeKind::Guard
        | NodeKind::HandoffChain
        | NodeKind::Route(_)
        | NodeKind::Debate => 0,
    };
    NODE_BYTES + node.path.len() + result_bytes + state_bytes
}

pub fn measure_texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| ENTRY_BYTES + text.len()).sum()
}

pub fn measure_citations<'a>(citations: impl IntoIterator<Item = &'a Citation>) -> usize {
    measure_texts(citations.into_iter().map(|(Citation::Url(text) | Citation::Quote(text))| text))
}
