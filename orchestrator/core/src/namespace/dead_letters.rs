//! The namespace's dead letters. The dead letter stream is a copy of these for external consumers.

use std::sync::Arc;

use bytes::Bytes;
use hopwise_protocol::{
    SubjectToken,
    failure_reason::FailureReason,
    ids,
    views::{DeadLetterView, Status},
};
use serde::{Deserialize, Serialize};

use super::{IndexEntry, NamespaceState, OutboxMessage, shared::SharedState};
use crate::run::{DeadLetterSelector, NodeId, ReplayTarget, Run, derive_short_id, truncate_message};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadLetter {
    #[serde(rename = "view")]
    pub view: DeadLetterView,
    #[serde(rename = "target")]
    pub target: ReplayTarget,
    /// The outbox message that stores it in the stream. It also orders dead letters by age.
    #[serde(rename = "notice")]
    outbox_id: u64,
    /// Set while its run is evicted. A `ReplayTarget::Submission` is then empty, and the run's record has it.
    #[serde(rename = "evicted_run", default, skip_serializing_if = "Option::is_none")]
    pub evicted_run: Option<RunFacts>,
}

/// What the view of a dead letter needs from its run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RunFacts {
    #[serde(rename = "repeats_side_effect")]
    pub repeats_side_effect: bool,
    #[serde(rename = "is_cancelled")]
    pub is_cancelled: bool,
}

impl DeadLetter {
    pub fn get_reason(&self) -> FailureReason {
        self.view.reason.as_str().into()
    }

    /// Returns a copy with another `target` and `evicted_run`, without copying a rejected submission.
    pub(super) fn copy_with(&self, target: ReplayTarget, evicted_run: Option<RunFacts>) -> Arc<Self> {
        Arc::new(Self { view: self.view.clone(), target, outbox_id: self.outbox_id, evicted_run })
    }
}

impl SharedState {
    pub(super) fn add_dead_letter(&mut self, view: DeadLetterView, target: ReplayTarget, original: Bytes) {
        let id = view.id.clone();
        let outbox_id = self.enqueue_outbox(OutboxMessage::StoreDeadLetter {
            id: id.clone(),
            queue: view.queue.clone(),
            original,
        });
        self.dead_letters.insert(id, Arc::new(DeadLetter { view, target, outbox_id, evicted_run: None }));
    }

    pub(super) fn discard_dead_letter(&mut self, id: &SubjectToken) {
        // A delete could overtake a store that is still in the outbox; `on_dead_letter_stored` handles that.
        if let Some(dead_letter) = self.dead_letters.remove(id)
            && !self.outbox.contains_key(&dead_letter.outbox_id)
        {
            let (id, queue) = (id.clone(), dead_letter.view.queue.clone());
            self.enqueue_outbox(OutboxMessage::DeleteDeadLetter { id, queue });
        }
    }

    /// Discards the dead letters of `run` that match `selector`, and returns their ids.
    pub(super) fn discard_matching(&mut self, run: &Run, selector: DeadLetterSelector) -> Vec<SubjectToken> {
        let dead_letters = run.dead_letter_ids.iter().filter_map(|id| self.dead_letters.get(id));
        let ids: Vec<_> = dead_letters
            .filter(|dead_letter| selector.matches(&dead_letter.get_reason(), &dead_letter.target))
            .map(|dead_letter| dead_letter.view.id.clone())
            .collect();
        ids.iter().for_each(|id| self.discard_dead_letter(id));
        ids
    }

    pub(super) fn on_dead_letter_stored(&mut self, id: SubjectToken, queue: SubjectToken) {
        if !self.dead_letters.contains_key(&id) {
            self.enqueue_outbox(OutboxMessage::DeleteDeadLetter { id, queue });
        }
    }
}

impl NamespaceState {
    pub(super) fn reject_malformed_entry(&mut self, error: &str, original: Bytes) {
        self.malformed_entry_count += 1;
        let id = derive_short_id(
            ids::ROOT_UUID,
            &format!("malformed/{}/{}", self.malformed_entry_count, self.journal_time),
        );
        let message =
            truncate_message(format!("journal message {} was passed over: {error}", self.journal_sequence));
        let view = DeadLetterView::new(id, FailureReason::Malformed.into(), message, self.journal_time);
        self.shared.add_dead_letter(view, ReplayTarget::NotReplayable, original);
    }

    /// Returns the run and the node that a replay of `dead_letter` retries, if it retries one.
    pub(crate) fn get_failed_node(&self, dead_letter: &DeadLetter) -> Option<(&Run, NodeId)> {
        let ReplayTarget::Node(node) = dead_letter.target else { return None };
        Some((self.runs.get(dead_letter.view.run.as_ref()?)?, node))
    }

    pub(crate) fn get_run_facts(&self, dead_letter: &DeadLetter) -> RunFacts {
        dead_letter.evicted_run.unwrap_or_else(|| {
            let run = dead_letter.view.run.as_ref().and_then(|run_id| self.runs.get(run_id));
            RunFacts {
                repeats_side_effect: self
                    .get_failed_node(dead_letter)
                    .is_some_and(|(run, node)| run.retry_repeats_side_effect(node)),
                is_cancelled: run
                    .and_then(|run| run.get_failure())
                    .is_some_and(|failure| failure.status == Status::Cancelled),
            }
        })
    }

    /// Returns the dead letters that match the given `run_id` and `batch`, oldest first.
    pub(crate) fn find_dead_letters(
        &self,
        run_id: Option<&str>,
        batch: Option<&str>,
    ) -> Vec<&Arc<DeadLetter>> {
        let mut dead_letters: Vec<_> = match run_id {
            Some(run_id) => {
                let ids = self.runs.get(run_id).into_iter().flat_map(|run| &run.dead_letter_ids);
                let evicted_ids =
                    self.index.get(run_id).into_iter().flat_map(IndexEntry::iter_dead_letter_ids);
                ids.chain(evicted_ids).map(|id| &self.shared.dead_letters[id]).collect()
            }
            None => self.shared.dead_letters.values().collect(),
        };
        dead_letters.retain(|dead_letter| batch.is_none() || dead_letter.view.batch.as_deref() == batch);
        dead_letters.sort_by_cached_key(|dead_letter| dead_letter.outbox_id);
        dead_letters
    }
}
