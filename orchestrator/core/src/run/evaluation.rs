//! The possibly slow steps that follow the end of a child node.
//!
//! Each is a continuation of its own and changes nothing until its expressions have succeeded, so it can be
//! abandoned on the journal's thread and repeated in a slice.

use serde::{Deserialize, Serialize};

use super::{
    Failure, NodeId,
    executor::Executor,
    patterns::{for_each, guard, review, scope},
};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Evaluation {
    #[serde(rename = "scope_output")]
    ScopeOutput,
    /// With the size of the list of outputs.
    #[serde(rename = "item_outputs")]
    ItemOutputs(usize),
    /// With the draft's node.
    #[serde(rename = "reviewer_input")]
    ReviewerInput(NodeId),
    #[serde(rename = "default_value")]
    DefaultValue,
}

impl Evaluation {
    /// An `Err` fails `node`.
    pub fn execute(self, executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
        match self {
            Self::ScopeOutput => scope::render_output(executor, node),
            Self::ItemOutputs(_) => for_each::collect_outputs(executor, node),
            Self::ReviewerInput(draft_node) => review::spawn_reviewer(executor, node, draft_node),
            Self::DefaultValue => guard::render_default_value(executor, node),
        }
    }
}
