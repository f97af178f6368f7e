//! A node of a run's tree: a primitive or a pattern that ends with an output or a failure.

use hopwise_protocol::wire::Usage;
use serde::{Deserialize, Serialize};

use super::{
    Failure, Json, Task,
    patterns::{
        for_each::ForEachState, lock::LockState, review::ReviewState, route::RouteState, scope::ScopeState,
    },
    question::QuestionState,
    stored::is_default,
};

/// An index into [`super::Run::nodes`]. A child's is always greater than its parent's.
pub type NodeId = usize;

pub const ROOT: NodeId = 0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    #[serde(rename = "parent")]
    pub parent: Option<NodeId>,
    /// The workflow instance that `step_index` refers to.
    #[serde(rename = "scope")]
    pub scope: NodeId,
    #[serde(rename = "step")]
    pub step_index: usize,
    /// Equal to the parent's path if the parent is a guard or a lock.
    #[serde(rename = "path")]
    pub path: String,
    /// Set on the children of a `for_each`.
    #[serde(rename = "item", skip_serializing_if = "Option::is_none")]
    pub item_index: Option<usize>,
    /// The innermost budget account that the node's tasks are charged to.
    #[serde(rename = "account", skip_serializing_if = "Option::is_none")]
    pub account_index: Option<usize>,
    /// Inherited by the node's next child.
    #[serde(rename = "reach")]
    pub causal_depth: CausalDepth,
    #[serde(rename = "started")]
    pub started_at: Option<u64>,
    #[serde(rename = "ended")]
    pub ended_at: Option<u64>,
    #[serde(rename = "timer", skip_serializing_if = "Option::is_none")]
    pub timer_due: Option<u64>,
    /// Includes all descendants.
    #[serde(rename = "usage", skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// The node or a descendant may have called a non-idempotent tool.
    #[serde(rename = "unsafe_calls", skip_serializing_if = "is_default")]
    pub has_non_idempotent_calls: bool,
    #[serde(rename = "children", skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<NodeId>,
    #[serde(rename = "state")]
    pub state: NodeState,
    #[serde(rename = "kind")]
    pub kind: NodeKind,
}

/// The longest chain of tasks whose results a node depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CausalDepth {
    #[serde(rename = "hops")]
    pub hop_count: u32,
    #[serde(rename = "task")]
    pub last_task: Option<NodeId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum NodeState {
    /// Starts as soon as the run is not halted.
    #[default]
    #[serde(rename = "pending")]
    Pending,
    #[serde(rename = "open")]
    Running,
    #[serde(rename = "done")]
    Succeeded(Json),
    #[serde(rename = "failed")]
    Failed(Box<Failure>),
}

/// A step's options wrap its body in this order, outermost first. The layers from `Item` inward apply to
/// each item of a `for_each`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Layer {
    #[serde(rename = "step")]
    Step,
    #[serde(rename = "each")]
    ForEach,
    #[serde(rename = "item")]
    Item,
    #[serde(rename = "lock")]
    Lock,
    #[serde(rename = "review")]
    Review,
    #[serde(rename = "body")]
    Body,
}

/// A pattern without a state type derives its state from its children.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum NodeKind {
    /// Not expanded yet; see `step::expand_step`. `value` and `fail` steps end with this kind.
    #[serde(rename = "planned")]
    Planned(Layer),
    #[default]
    #[serde(rename = "skipped")]
    Skipped,
    #[serde(rename = "reused")]
    Reused,
    #[serde(rename = "task")]
    Task(Box<Task>),
    #[serde(rename = "question")]
    Question(Box<QuestionState>),
    #[serde(rename = "scope")]
    Scope(Box<ScopeState>),
    #[serde(rename = "each")]
    ForEach(Box<ForEachState>),
    /// Implements `on_failure`.
    #[serde(rename = "guard")]
    Guard,
    #[serde(rename = "lock")]
    Lock(Box<LockState>),
    #[serde(rename = "review")]
    Review(Box<ReviewState>),
    #[serde(rename = "relay")]
    HandoffChain,
    #[serde(rename = "route")]
    Route(RouteState),
    #[serde(rename = "debate")]
    Debate,
}

impl NodeKind {
    /// Whether a child can start without causally following the siblings that have ended.
    pub(super) fn has_independent_children(&self) -> bool {
        match self {
            Self::Scope(_) | Self::ForEach(_) | Self::Task(_) => true,
            Self::Planned(_)
            | Self::Skipped
            | Self::Reused
            | Self::Question(_)
            | Self::Guard
            | Self::Lock(_)
            | Self::Review(_)
            | Self::HandoffChain
            | Self::Route(_)
            | Self::Debate => false,
        }
    }
}

/// Defines accessors for a node's state, which panic if the node has another kind.
macro_rules! define_state_accessors {
    ($($variant:ident($state:ty): $as_ref:ident, $as_mut:ident;)*) => {$(
        pub fn $as_ref(&self) -> &$state {
            let NodeKind::$variant(state) = &self.kind else {
                unreachable!("node `{}` is not a {}", self.path, stringify!($variant))
            };
            state
        }

        pub(super) fn $as_mut(&mut self) -> &mut $state {
            let NodeKind::$variant(state) = &mut self.kind else {
                unreachable!("node `{}` is not a {}", self.path, stringify!($variant))
            };
            state
        }
    )*};
}

impl Node {
    define_state_accessors! {
        Question(QuestionState): as_question, as_question_mut;
        Scope(ScopeState): as_scope, as_scope_mut;
        ForEach(ForEachState): as_for_each, as_for_each_mut;
        Lock(LockState): as_lock, as_lock_mut;
        Review(ReviewState): as_review, as_review_mut;
    }

    pub fn get_task(&self) -> Option<&Task> {
        if let NodeKind::Task(task) = &self.kind { Some(task) } else { None }
    }

    /// Panics if the node is not a task.
    pub fn as_task(&self) -> &Task {
        self.get_task().unwrap_or_else(|| unreachable!("node `{}` is not a Task", self.path))
    }

    pub(super) fn as_task_mut(&mut self) -> &mut Task {
        let NodeKind::Task(task) = &mut self.kind else { unreachable!("node `{}` is not a Task", self.path) };
        task
    }

    pub fn get_output(&self) -> Option<&Json> {
        if let NodeState::Succeeded(output) = &self.state { Some(output) } else { None }
    }

    pub fn get_failure(&self) -> Option<&Failure> {
        if let NodeState::Failed(failure) = &self.state { Some(failure) } else { None }
    }

    /// Panics if the node has not ended.
    pub(super) fn get_result(&self) -> Result<Json, Failure> {
        match &self.state {
            NodeState::Succeeded(output) => Ok(output.clone()),
            NodeState::Failed(failure) => Err((**failure).clone()),
            NodeState::Pending | NodeState::Running => unreachable!("node `{}` has not ended", self.path),
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, NodeState::Succeeded(_) | NodeState::Failed(_))
    }

    pub fn is_question(&self) -> bool {
        matches!(self.kind, NodeKind::Question(_))
    }
}
