//! The FIFO queues of tasks that wait for an account's budget.

use std::collections::VecDeque;

use super::account::AccountId;
use crate::run::{
    NodeId, Run, RunEffect, TaskPhase, executor::Executor, task::dispatch, work_queue::Continuation,
};

/// The progress of [`dispatch_waiting_tasks`].
#[derive(Clone, Debug)]
pub struct WaitQueueScan {
    /// Taken from the run. The first is being scanned.
    remaining_queues: VecDeque<(AccountId, VecDeque<NodeId>)>,
    /// The task whose dispatch was just attempted, and the account that it waited for.
    last_attempt: Option<(AccountId, NodeId)>,
}

fn get_or_create_queue(run: &mut Run, account_id: AccountId) -> &mut VecDeque<NodeId> {
    let queues = &mut run.budget_wait_queues;
    let index = queues.iter().position(|(id, _)| *id == account_id).unwrap_or_else(|| {
        queues.push((account_id, VecDeque::new()));
        queues.len() - 1
    });
    &mut queues[index].1
}

pub fn enqueue_task(executor: &mut Executor, node: NodeId, account_id: AccountId) {
    get_or_create_queue(executor.run, account_id).push_back(node);
    if account_id == AccountId::Batch {
        executor.emit(RunEffect::WaitForBatchBudget);
    }
}

/// Dispatches the tasks of each queue, oldest first, until one has to wait again. May suspend.
pub fn dispatch_waiting_tasks(executor: &mut Executor) {
    let remaining_queues = std::mem::take(&mut executor.run.budget_wait_queues).into();
    continue_scan(executor, WaitQueueScan { remaining_queues, last_attempt: None });
}

/// May suspend.
pub fn continue_scan(executor: &mut Executor, mut scan: WaitQueueScan) {
    if let Some((account_id, node)) = scan.last_attempt.take() {
        let queue = get_or_create_queue(executor.run, account_id);
        // The task was enqueued again, so the tasks that were behind it keep waiting behind it.
        if queue.back() == Some(&node)
            && let Some((_, mut remaining_tasks)) = scan.remaining_queues.pop_front()
        {
            // Prepends the short queue to the long one, so that a scan does not copy every waiting task.
            queue.drain(..).rev().for_each(|task| remaining_tasks.push_front(task));
            *queue = remaining_tasks;
        }
    }
    while let Some((account_id, queue)) = scan.remaining_queues.front_mut() {
        let Some(node) = queue.pop_front() else {
            scan.remaining_queues.pop_front();
            continue;
        };
        if executor.run[node].as_task().phase == TaskPhase::WaitingForBudget {
            scan.last_attempt = Some((*account_id, node));
            executor.push_continuation(Continuation::ScanWaitQueues(scan));
            return dispatch::dispatch_task(executor, node);
        }
    }
    executor.run.budget_wait_queues.retain(|(_, queue)| !queue.is_empty());
}
