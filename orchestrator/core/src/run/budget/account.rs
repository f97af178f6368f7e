//! The balance of one budget: a step's, a workflow's or a batch's.

use std::ops::{Index, IndexMut};

use hopwise_protocol::wire::{Usage, from_usd};
use serde::{Deserialize, Serialize};

use crate::run::NodeId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Tokens,
    Cost,
}

/// One value for each [`Resource`]. Stored as `[tokens, cost]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[T; 2]", into = "[T; 2]")]
pub struct BudgetAmount<T: Copy = u64> {
    pub tokens: T,
    /// In the unit of `Usage.cost`.
    pub cost: T,
}

/// `None` means unlimited.
pub type BudgetLimit = BudgetAmount<Option<u64>>;

impl<T: Copy> BudgetAmount<T> {
    pub fn from_fn(compute: impl Fn(Resource) -> T) -> Self {
        Self { tokens: compute(Resource::Tokens), cost: compute(Resource::Cost) }
    }
}

impl BudgetAmount {
    pub fn from_usage(usage: &Usage) -> Self {
        Self { tokens: usage.sum_tokens(), cost: usage.cost.unwrap_or(0) }
    }
}

impl BudgetLimit {
    pub fn from_limits(tokens: Option<u64>, cost_usd: Option<f64>) -> Self {
        Self { tokens, cost: cost_usd.map(from_usd) }
    }
}

impl<T: Copy> From<[T; 2]> for BudgetAmount<T> {
    fn from([tokens, cost]: [T; 2]) -> Self {
        Self { tokens, cost }
    }
}

impl<T: Copy> From<BudgetAmount<T>> for [T; 2] {
    fn from(amount: BudgetAmount<T>) -> Self {
        [amount.tokens, amount.cost]
    }
}

impl<T: Copy> Index<Resource> for BudgetAmount<T> {
    type Output = T;

    fn index(&self, resource: Resource) -> &T {
        match resource {
            Resource::Tokens => &self.tokens,
            Resource::Cost => &self.cost,
        }
    }
}

impl<T: Copy> IndexMut<Resource> for BudgetAmount<T> {
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        match resource {
            Resource::Tokens => &mut self.tokens,
            Resource::Cost => &mut self.cost,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AccountId {
    /// An index into `Run::accounts`.
    #[serde(rename = "run")]
    Run(usize),
    /// The account of the run's batch, which the namespace owns.
    #[serde(rename = "batch")]
    Batch,
}

/// What one task contributes to an account.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charge {
    pub amount: BudgetAmount,
    /// An in-flight dispatch has reserved part of `amount`, and may release it.
    pub is_reserved: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    /// The node whose `limits` define the account. `ROOT` for a batch's account.
    #[serde(rename = "owner")]
    pub owner: NodeId,
    /// The index of the enclosing account.
    #[serde(rename = "parent")]
    pub parent_index: Option<usize>,
    #[serde(rename = "limit")]
    pub limit: BudgetLimit,
    /// Spent or reserved.
    #[serde(rename = "committed")]
    pub committed: BudgetAmount,
    /// The number of charges with `is_reserved` set.
    #[serde(rename = "holders")]
    pub reservation_count: usize,
}

impl Account {
    /// Returns `None` if `resource` is unlimited.
    pub fn get_balance(&self, resource: Resource) -> Option<u64> {
        self.limit[resource].map(|limit| limit.saturating_sub(self.committed[resource]))
    }

    pub fn raise_limit(&mut self, increase: BudgetAmount) {
        self.limit = BudgetLimit::from_fn(|resource| {
            self.limit[resource].map(|limit| limit.saturating_add(increase[resource]))
        });
    }

    pub fn replace_charge(&mut self, previous: Charge, current: Charge) {
        self.committed = BudgetAmount::from_fn(|resource| {
            let other_charges = self.committed[resource].saturating_sub(previous.amount[resource]);
            other_charges.saturating_add(current.amount[resource])
        });
        self.reservation_count = (self.reservation_count + usize::from(current.is_reserved))
            .saturating_sub(usize::from(previous.is_reserved));
    }
}
