//! Routes each node event to the module that implements the node's kind.
//!
//! No `match` here has a wildcard arm, so the compiler lists every handler that a new [`NodeKind`] needs.
//! Each handler may suspend the run. An `Err` fails the node without creating a dead letter.

use super::{
    Failure, NodeId, NodeKind, NodeState,
    executor::Executor,
    patterns::{debate, for_each, guard, handoff, lock, review, route, scope},
    question, released_inputs, size_limit, step,
    task::{dispatch, requests},
    termination,
};

/// Steps that need no worker do not count as tasks, but nested `for_each` steps multiply them too. A run
/// may therefore have at most `max_tasks * MAX_NODES_PER_TASK + BASE_NODE_LIMIT` nodes.
const MAX_NODES_PER_TASK: u64 = 10;
const BASE_NODE_LIMIT: u64 = 100_000;

/// Starts `node` if it is pending and the run is not halted.
pub fn start_node(executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
    if !size_limit::check_size(executor, node) {
        return Ok(());
    }
    let run = &mut *executor.run;
    if run.nodes.len() as u64 > run.max_tasks.saturating_mul(MAX_NODES_PER_TASK) + BASE_NODE_LIMIT {
        termination::halt_at_task_limit(run, node);
    }
    if run.is_halted() || !matches!(run[node].state, NodeState::Pending) {
        return Ok(());
    }
    run[node].state = NodeState::Running;
    run[node].started_at.get_or_insert(executor.now);
    match run[node].kind {
        NodeKind::Planned(layer) => return step::expand_step(executor, node, layer),
        NodeKind::Task(_) => dispatch::start(executor, node),
        NodeKind::Question(_) => question::start(executor, node),
        NodeKind::Lock(_) => lock::acquire_lock(executor, node),
        NodeKind::Skipped
        | NodeKind::Reused
        | NodeKind::Scope(_)
        | NodeKind::ForEach(_)
        | NodeKind::Guard
        | NodeKind::Review(_)
        | NodeKind::HandoffChain
        | NodeKind::Route(_)
        | NodeKind::Debate => unreachable!("the kind of node `{}` is never pending", run[node].path),
    }
    Ok(())
}

pub fn on_child_ended(executor: &mut Executor, node: NodeId, child: NodeId) -> Result<(), Failure> {
    released_inputs::release_inputs(executor, child);
    if !size_limit::check_size(executor, child) {
        size_limit::discard_late_output(executor.run, child);
        return Ok(());
    }
    let run = &mut *executor.run;
    if !run[node].kind.has_independent_children() {
        run[node].causal_depth = run[node].causal_depth.max(run[child].causal_depth);
    }
    match run[node].kind {
        NodeKind::Scope(_) => scope::on_child_ended(executor, node, child),
        NodeKind::ForEach(_) => for_each::on_child_ended(executor, node, child),
        NodeKind::Guard => guard::on_child_ended(executor, node, child),
        NodeKind::Lock(_) => lock::on_child_ended(executor, node, child),
        NodeKind::Review(_) => review::on_child_ended(executor, node, child),
        NodeKind::HandoffChain => handoff::on_child_ended(executor, node, child),
        NodeKind::Route(_) => route::on_child_ended(executor, node, child),
        NodeKind::Debate => debate::on_child_ended(executor, node),
        NodeKind::Task(_) => requests::reply_if_ready(executor, node),
        NodeKind::Planned(_) | NodeKind::Skipped | NodeKind::Reused | NodeKind::Question(_) => {
            unreachable!("the kind of node `{}` has no children", run[node].path)
        }
    }
}

pub fn on_timer(executor: &mut Executor, node: NodeId, due: u64) {
    // The timer may have been cleared or moved before its journal entry was stored.
    if executor.run.nodes.get(node).is_none_or(|node| node.timer_due != Some(due)) {
        return;
    }
    executor.set_timer(node, None);
    match executor.run[node].kind {
        NodeKind::Task(_) => dispatch::on_timer(executor, node, due),
        NodeKind::Question(_) => question::on_timer(executor, node),
        NodeKind::Lock(_) => lock::on_timer(executor, node, due),
        NodeKind::Planned(_)
        | NodeKind::Skipped
        | NodeKind::Reused
        | NodeKind::Scope(_)
        | NodeKind::ForEach(_)
        | NodeKind::Guard
        | NodeKind::Review(_)
        | NodeKind::HandoffChain
        | NodeKind::Route(_)
        | NodeKind::Debate => unreachable!("the kind of node `{}` sets no timer", executor.run[node].path),
    }
}

pub fn on_lock_granted(executor: &mut Executor, node: NodeId, is_held: bool) {
    match executor.run[node].kind {
        NodeKind::Lock(_) => {
            if is_held {
                lock::on_lock_granted(executor, node);
            }
        }
        NodeKind::Task(_) => dispatch::on_lock_granted(executor, node),
        NodeKind::Planned(_)
        | NodeKind::Skipped
        | NodeKind::Reused
        | NodeKind::Question(_)
        | NodeKind::Scope(_)
        | NodeKind::ForEach(_)
        | NodeKind::Guard
        | NodeKind::Review(_)
        | NodeKind::HandoffChain
        | NodeKind::Route(_)
        | NodeKind::Debate => {}
    }
}

/// Continues a failed node that has been reopened, without repeating the children that succeeded.
pub fn on_retry(executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
    match executor.run[node].kind {
        NodeKind::Task(_) => dispatch::on_retry(executor, node),
        NodeKind::Planned(_) | NodeKind::Question(_) | NodeKind::Lock(_) => executor.restart_node(node),
        NodeKind::Scope(_) => return scope::advance_scope(executor, node),
        NodeKind::ForEach(_) => return for_each::on_retry(executor, node),
        NodeKind::Review(_) => return review::on_retry(executor, node),
        NodeKind::Guard | NodeKind::HandoffChain | NodeKind::Route(_) | NodeKind::Debate => {
            let last_child =
                *executor.run[node].children.last().expect("the node failed after a child ended");
            return on_child_ended(executor, node, last_child);
        }
        NodeKind::Skipped | NodeKind::Reused => {
            unreachable!("the kind of node `{}` never fails", executor.run[node].path)
        }
    }
    Ok(())
}

/// A failed child of `node` is running again. If `node` had failed too, it is reopened next.
pub fn on_child_reopened(executor: &mut Executor, node: NodeId) {
    match executor.run[node].kind {
        NodeKind::Scope(_) => executor.run[node].as_scope_mut().on_child_reopened(),
        NodeKind::ForEach(_) => executor.run[node].as_for_each_mut().on_child_reopened(),
        NodeKind::Planned(_)
        | NodeKind::Skipped
        | NodeKind::Reused
        | NodeKind::Task(_)
        | NodeKind::Question(_)
        | NodeKind::Guard
        | NodeKind::Lock(_)
        | NodeKind::Review(_)
        | NodeKind::HandoffChain
        | NodeKind::Route(_)
        | NodeKind::Debate => {}
    }
}

/// Releases the timers, locks and questions of a running node, and leaves it resumable by a replay.
pub fn on_run_halted(executor: &mut Executor, node: NodeId) {
    match executor.run[node].kind {
        NodeKind::Task(_) => dispatch::on_run_halted(executor, node),
        NodeKind::Question(_) => question::on_run_halted(executor, node),
        NodeKind::Lock(_) => lock::on_run_halted(executor, node),
        NodeKind::Planned(_)
        | NodeKind::Skipped
        | NodeKind::Reused
        | NodeKind::Scope(_)
        | NodeKind::ForEach(_)
        | NodeKind::Guard
        | NodeKind::Review(_)
        | NodeKind::HandoffChain
        | NodeKind::Route(_)
        | NodeKind::Debate => {}
    }
}
