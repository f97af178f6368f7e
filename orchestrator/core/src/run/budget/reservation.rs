//! Reserves and releases a task's allowance in every account that encloses it.

use hopwise_protocol::{
    failure_reason::FailureReason,
    wire::{Allowance, to_usd},
};
use serde::{Deserialize, Serialize};

use super::account::{Account, AccountId, BudgetAmount, BudgetLimit, Charge, Resource};
use crate::run::{Failure, NodeId, ROOT, Run, RunEffect, executor::Executor};

/// A dispatch reserves `balance / HEADROOM_DIVISOR` in addition to what it requires. More would save round
/// trips, but would let a few tasks reserve the whole budget while the others wait.
const HEADROOM_DIVISOR: u64 = 64;

/// Tokens and cost that one task has reserved or spent in each enclosing [`Account`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BudgetReservation {
    /// [`Charge::amount`].
    #[serde(rename = "charged")]
    charged: BudgetAmount,
    /// [`Charge::is_reserved`].
    #[serde(rename = "holds")]
    is_reserved: bool,
    /// A lost dispatch stays charged for its whole allowance until a worker reports the actual usage.
    #[serde(rename = "unaccounted")]
    is_usage_unknown: bool,
    /// The total that the worker requires for its next model call, including what it has spent.
    #[serde(rename = "needs")]
    pub required: BudgetAmount,
    /// The allowance of the latest dispatch.
    #[serde(rename = "allowance")]
    pub allowance: Option<Allowance>,
    /// The account that last rejected a reservation.
    #[serde(rename = "refused_by", skip_serializing_if = "Option::is_none")]
    pub exhausted_account: Option<AccountId>,
}

pub enum ReservationResult {
    Reserved,
    /// Another dispatch may still release enough of this account's budget.
    MustWait(AccountId),
    /// The budget of the run or of its batch is exhausted.
    RunLimitReached(Failure),
    StepLimitReached(Failure),
}

impl Run {
    /// Gives `node` its own account, unless `limit` is unlimited.
    pub(in crate::run) fn open_account(&mut self, node: NodeId, limit: BudgetLimit) {
        if limit != BudgetLimit::default() {
            let account_index = self.accounts.len();
            let parent_index = self[node].account_index.replace(account_index);
            self.accounts.push(Account { owner: node, parent_index, limit, ..Account::default() });
        }
    }

    pub(in crate::run) fn owns_account(&self, node: NodeId) -> bool {
        self[node].account_index.is_some_and(|index| self.accounts[index].owner == node)
    }
}

/// Reserves an allowance for the next dispatch of the task at `node`. `batch_account` is the current state
/// of the batch's account, if the run belongs to a batch.
pub fn reserve_budget(
    executor: &mut Executor,
    node: NodeId,
    batch_account: Option<Account>,
) -> ReservationResult {
    let run = &*executor.run;
    let task = run[node].as_task();
    let BudgetReservation { charged, required, allowance, .. } = task.reservation;
    let final_allowance = allowance
        .filter(|allowance| allowance.last)
        .map_or_default(|allowance| BudgetLimit { tokens: allowance.tokens, cost: allowance.cost });
    let mut limit = BudgetLimit::default();
    let mut is_final = false;
    for resource in [Resource::Tokens, Resource::Cost] {
        let accounts =
            std::iter::successors(run[node].account_index, |&index| run.accounts[index].parent_index)
                .map(|index| (AccountId::Run(index), run.accounts[index]))
                .chain(batch_account.map(|account| (AccountId::Batch, account)));
        let balances =
            accounts.filter_map(|(id, account)| Some((account.get_balance(resource)?, id, account)));
        let Some((balance, account_id, account)) = balances.min_by_key(|(balance, ..)| *balance) else {
            continue;
        };
        let shortfall = required[resource].saturating_sub(charged[resource]);
        if shortfall > balance {
            if account.reservation_count > 0 {
                return ReservationResult::MustWait(account_id);
            }
            // The worker was already offered the whole balance, and reported that it is insufficient.
            if final_allowance[resource] >= Some(charged[resource] + balance) {
                return reject_reservation(executor.run, node, account_id, &account, resource);
            }
            is_final = true;
        }
        // Proportional headroom for every queued run of a batch would reserve the batch's whole budget.
        let headroom = if account_id == AccountId::Batch { shortfall } else { balance / HEADROOM_DIVISOR };
        limit[resource] = Some(charged[resource] + shortfall.saturating_add(headroom).min(balance));
    }
    let amount = BudgetAmount::from_fn(|resource| limit[resource].unwrap_or(charged[resource]));
    let is_reserved = amount != BudgetAmount::from_usage(&task.usage);
    set_charge(executor, node, Charge { amount, is_reserved });
    let BudgetLimit { tokens, cost } = limit;
    executor.run[node].as_task_mut().reservation.allowance =
        tokens.or(cost).map(|_| Allowance { tokens, cost, last: is_final });
    ReservationResult::Reserved
}

fn reject_reservation(
    run: &mut Run,
    node: NodeId,
    account_id: AccountId,
    account: &Account,
    resource: Resource,
) -> ReservationResult {
    run[node].as_task_mut().reservation.exhausted_account = Some(account_id);
    let owner = match account_id {
        AccountId::Batch => "the batch".to_owned(),
        AccountId::Run(_) if account.owner == ROOT => "the run".to_owned(),
        AccountId::Run(_) => format!("step `{}`", run[account.owner].path),
    };
    let (used, limit) = (account.committed[resource], account.limit[resource].unwrap_or_default());
    let (reason, usage) = match resource {
        Resource::Tokens => (FailureReason::TokenLimit, format!("{used} of its {limit} tokens")),
        Resource::Cost => (FailureReason::CostLimit, format!("${} of its ${}", to_usd(used), to_usd(limit))),
    };
    let message = format!("{owner} has used {usage}, and the next model call does not fit; raise the limit");
    let failure = Failure::new_stopped(node, reason, message);
    if account.owner == ROOT {
        ReservationResult::RunLimitReached(failure)
    } else {
        ReservationResult::StepLimitReached(failure)
    }
}

/// What the end of a dispatch reveals about its task's usage.
#[derive(Clone, Copy)]
pub enum UsageReport {
    /// The worker reported the task's total usage.
    Reported,
    /// The worker's outcome has no `usage`.
    Omitted,
    /// The dispatch was lost or abandoned, and may have spent its whole allowance.
    Unknown,
}

/// Replaces the reservation of the task at `node` with its actual usage, if that is known.
pub fn release_budget(executor: &mut Executor, node: NodeId, report: UsageReport) {
    let task = executor.run[node].as_task_mut();
    let reservation = &mut task.reservation;
    match report {
        UsageReport::Reported => reservation.is_usage_unknown = false,
        UsageReport::Omitted => {}
        UsageReport::Unknown => reservation.is_usage_unknown = true,
    }
    let spent = BudgetAmount::from_usage(&task.usage);
    let retained = if reservation.is_usage_unknown { reservation.charged } else { spent };
    let was_reserved = reservation.is_reserved;
    let amount = BudgetAmount::from_fn(|resource| retained[resource].max(spent[resource]));
    set_charge(executor, node, Charge { amount, is_reserved: false });
    if was_reserved && executor.run.identity.batch.is_some() {
        executor.emit(RunEffect::BatchReservationReleased);
    }
}

fn set_charge(executor: &mut Executor, node: NodeId, current: Charge) {
    let run = &mut *executor.run;
    let reservation = &mut run[node].as_task_mut().reservation;
    let previous = Charge { amount: reservation.charged, is_reserved: reservation.is_reserved };
    if previous == current {
        return;
    }
    (reservation.charged, reservation.is_reserved) = (current.amount, current.is_reserved);
    let mut account_index = run[node].account_index;
    while let Some(index) = account_index {
        run.accounts[index].replace_charge(previous, current);
        account_index = run.accounts[index].parent_index;
    }
    if run.identity.batch.is_some() {
        executor.emit(RunEffect::ChargeBatch { previous, current });
    }
}

pub fn raise_limit(executor: &mut Executor, account_id: AccountId, increase: BudgetAmount) {
    match account_id {
        AccountId::Run(index) => executor.run.accounts[index].raise_limit(increase),
        AccountId::Batch => executor.emit(RunEffect::RaiseBatchLimit(increase)),
    }
}
