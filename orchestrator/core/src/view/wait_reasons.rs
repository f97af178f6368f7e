//! Describes what an open run is waiting for.

use std::collections::BTreeMap;

use crate::run::{Node, NodeKind, NodeState, Run, TaskPhase};

const MAX_WAIT_REASONS: usize = 20;

/// Returns one sentence for each queue with in-flight tasks, and one for each other waiting node.
pub fn list_wait_reasons(run: &Run) -> Vec<String> {
    let mut tasks_by_queue = BTreeMap::new();
    for node in run.in_flight_tasks.values().map(|&node| &run[node]) {
        let (task_count, _first_path) =
            tasks_by_queue.entry(&node.as_task().queue).or_insert((0_usize, &node.path));
        *task_count += 1;
    }
    let queue_reasons = tasks_by_queue.iter().map(|(queue, (task_count, path))| match task_count {
        1 => format!("step `{path}` waits for a worker of the queue `{queue}` to finish it"),
        _ => format!("{task_count} tasks wait for workers of the queue `{queue}` to finish them"),
    });
    // Skips the scan of all nodes if the run waits only for workers.
    let may_have_waiting_nodes = !run.has_ended()
        && (run.open_question_count + run.active_timer_count + run.budget_wait_queues.len() > 0
            || run.in_flight_tasks.is_empty());
    let nodes = if may_have_waiting_nodes { &run.nodes[..] } else { &[] };
    let node_reasons =
        nodes.iter().filter_map(|node| Some(format!("step `{}` {}", node.path, describe_wait(node)?)));
    queue_reasons.chain(node_reasons).take(MAX_WAIT_REASONS).collect()
}

/// Describes what `node` waits for, unless that is a worker or its own children.
pub fn describe_wait(node: &Node) -> Option<String> {
    match (&node.state, &node.kind) {
        (NodeState::Running, NodeKind::Question(question)) => {
            Some(format!("waits for an answer to question {}", question.id.as_ref()?))
        }
        (NodeState::Running, NodeKind::Lock(lock)) if lock.is_awaiting_admission => {
            Some(format!("waits for its run's admission, and then takes the lock {:?}", lock.key))
        }
        (NodeState::Running, NodeKind::Lock(lock)) if !lock.is_held => {
            Some(format!("waits for the lock {:?}", lock.key))
        }
        (NodeState::Running, NodeKind::Task(task)) => match task.phase {
            TaskPhase::Delayed if let Some(wait) = node.get_circuit_wait() => {
                Some(format!("waits for {wait}"))
            }
            TaskPhase::Delayed => {
                let due = jiff::Timestamp::from_second((node.timer_due? / 1000) as i64).ok()?;
                Some(format!("waits until {due} to continue with attempt {}", task.attempt))
            }
            TaskPhase::WaitingForBudget => {
                Some("waits for other tasks to release budget reservations".into())
            }
            TaskPhase::WaitingForIsolationLock => {
                Some("waits to run in isolation from other tasks that have lost their workers".into())
            }
            TaskPhase::Ready | TaskPhase::InFlight | TaskPhase::Suspended => None,
        },
        _ => None,
    }
}
