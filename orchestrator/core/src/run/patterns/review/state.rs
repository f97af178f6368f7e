//! The stored state of a review.

use std::collections::BTreeMap;

use hopwise_workflow::{Review, Value};
use serde::{Deserialize, Serialize};

use crate::run::{Json, NodeId, executor::Executor, size::ENTRY_BYTES};

/// A verdict's issues, by item index. The only index is 0 unless the review covers all items of a
/// `for_each`.
pub type IssuesByItem = BTreeMap<usize, Vec<String>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReviewState {
    /// Starts at 1.
    #[serde(rename = "round")]
    pub(super) round: u32,
    #[serde(rename = "last_round")]
    pub(super) last_round: u32,
    #[serde(rename = "draft")]
    pub(super) draft: Json,
    /// From the latest verdict.
    #[serde(rename = "issues")]
    pub(super) issues: IssuesByItem,
    #[serde(rename = "awaits")]
    pub(super) phase: ReviewPhase,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ReviewPhase {
    #[serde(rename = "draft")]
    Drafting,
    #[serde(rename = "verdict")]
    Reviewing,
    /// The last round was rejected, and a question is open.
    #[serde(rename = "person")]
    Escalated,
}

impl ReviewState {
    /// The text of the issues counts as the reviewer's output.
    pub(in crate::run) fn get_size_bytes(&self) -> usize {
        self.draft.get_size_bytes() + (1 + self.issues.len()) * 2 * ENTRY_BYTES
    }

    /// Whether the current draft revises one that the reviewer rejected.
    pub(super) fn is_revision(&self) -> bool {
        self.round > 1
    }

    pub(in crate::run) fn list_rejected_items(&self) -> Vec<usize> {
        self.issues.keys().copied().collect()
    }

    pub(in crate::run) fn get_draft_item(&self, item_index: usize) -> Option<Value> {
        self.draft.as_value().get_item_by_index(item_index).ok()
    }

    pub(super) fn format_round_count(&self) -> String {
        format!("{} round{}", self.round, if self.round == 1 { "" } else { "s" })
    }
}

pub fn get_config<'a>(executor: &Executor<'a>, node: NodeId) -> &'a Review {
    executor.get_step(node).review.as_ref().expect("only a step with `review` has a review node")
}
