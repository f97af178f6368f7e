//! The cost budget that the runs of a batch share.

use std::{collections::BTreeSet, sync::Arc};

use hopwise_protocol::SubjectToken;
use serde::{Deserialize, Serialize};

use super::{
    NamespaceState,
    mailbox::Message,
    shared::{SharedState, Wakeup},
};
use crate::run::{Account, Run};

pub const MAX_BATCH_NAME_BYTES: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Batch {
    #[serde(rename = "account")]
    pub account: Account,
    /// The limit in the latest submission. The account's limit also includes what replays have added since.
    #[serde(rename = "max_cost")]
    max_cost: Option<u64>,
    /// The start time and the id of each run that waits for the budget.
    #[serde(rename = "starved")]
    pub waiting_runs: BTreeSet<(u64, SubjectToken)>,
}

impl SharedState {
    /// Creates the batch or updates its limit, and returns its interned name.
    pub(super) fn upsert_batch(&mut self, name: &str, max_cost: Option<u64>) -> Arc<str> {
        let name = self.batches.get_key_value(name).map_or_else(|| name.into(), |(name, _)| name.clone());
        let batch = self.batches.entry(name.clone()).or_default();
        if max_cost.is_some() && batch.max_cost != max_cost {
            (batch.max_cost, batch.account.limit.cost) = (max_cost, max_cost);
            self.wakeups.push_back(Wakeup::BatchBudgetAvailable(name.clone()));
        }
        name
    }

    /// Returns the batch of `run`, which must belong to one.
    pub(super) fn get_batch_mut(&mut self, run: &Run) -> &mut Batch {
        self.batches.entry(run.identity.batch.clone().unwrap_or_default()).or_default()
    }
}

impl NamespaceState {
    /// Wakes the waiting runs until one has to wait again. The oldest goes first, so that the budget is
    /// spent on finishing runs rather than on starting them.
    pub(super) fn wake_batch_runs(&mut self, batch_name: &str) {
        while let Some(oldest) =
            self.shared.batches.get_mut(batch_name).and_then(|batch| batch.waiting_runs.pop_first())
        {
            let (_, run_id) = &oldest;
            let is_deferred = self.is_entry_limit_reached();
            self.send_message(run_id, Message::BatchBudgetAvailable);
            if is_deferred || self.shared.batches[batch_name].waiting_runs.contains(&oldest) {
                break;
            }
        }
    }

    /// Continues [`Self::wake_batch_runs`] after its message to `run_id` has waited in a mailbox.
    pub(super) fn wake_rest_of_batch(&mut self, run_id: &str) {
        let batch_name = self.index.get(run_id).and_then(|entry| entry.batch.clone());
        self.shared.wakeups.extend(batch_name.map(Wakeup::BatchBudgetAvailable));
    }
}
