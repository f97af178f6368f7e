//! The index of open questions. It is derived from the runs, and covers evicted runs too.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
};

use hopwise_protocol::{RunId, SubjectToken};
use serde::{Deserialize, Serialize};

use crate::run::{NodeId, NodeKind, Run};

/// A question's 16 hexadecimal digits as a number, because there may be millions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QuestionId(u64);

impl QuestionId {
    /// Returns `None` if no question can have the id `text`.
    pub fn parse(text: &str) -> Option<Self> {
        let is_canonical =
            text.len() == 16 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        u64::from_str_radix(text, 16).ok().filter(|_| is_canonical).map(Self)
    }

    pub fn to_token(self) -> SubjectToken {
        format!("{:016x}", self.0).parse().expect("hexadecimal digits are a valid subject token")
    }
}

/// Iterates over the id, the time and the node of each open question.
pub fn iter_questions(run: &Run) -> impl Iterator<Item = (QuestionId, u64, NodeId)> {
    run.nodes.iter().enumerate().filter_map(|(node_id, node)| {
        let NodeKind::Question(question) = &node.kind else { return None };
        Some((QuestionId::parse(question.id.as_ref()?)?, question.asked_at, node_id))
    })
}

#[derive(Default)]
pub struct OpenQuestions {
    run_ids: BTreeMap<QuestionId, RunId>,
    /// By the time at which each was asked.
    by_age: BTreeSet<(u64, QuestionId)>,
    /// The node and the time of each question whose run is in memory.
    resident: HashMap<QuestionId, (NodeId, u64)>,
}

impl OpenQuestions {
    pub fn count(&self) -> usize {
        self.run_ids.len()
    }

    pub fn get_run_id(&self, id: &str) -> Option<&RunId> {
        self.run_ids.get(&QuestionId::parse(id)?)
    }

    /// Returns `None` if the question is closed or its run is evicted.
    pub fn get_node(&self, id: &str) -> Option<(&RunId, NodeId)> {
        let id = QuestionId::parse(id)?;
        Some((self.run_ids.get(&id)?, self.resident.get(&id)?.0))
    }

    /// Iterates over the time and the id of each question that follows `after`, oldest first.
    pub fn iter_after(&self, after: Option<(u64, QuestionId)>) -> impl Iterator<Item = (u64, QuestionId)> {
        self.by_age.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).copied()
    }

    /// `node` is `None` if the run is evicted.
    pub(super) fn insert(&mut self, id: QuestionId, asked_at: u64, run_id: &RunId, node: Option<NodeId>) {
        self.run_ids.insert(id, run_id.clone());
        self.by_age.insert((asked_at, id));
        match node {
            Some(node) => self.resident.insert(id, (node, asked_at)),
            None => self.resident.remove(&id),
        };
    }

    /// The question's run must be in memory.
    pub(super) fn remove(&mut self, id: QuestionId) {
        if let Some((_, asked_at)) = self.resident.remove(&id) {
            self.run_ids.remove(&id);
            self.by_age.remove(&(asked_at, id));
        }
    }
}
