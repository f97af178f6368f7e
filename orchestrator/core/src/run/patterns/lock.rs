//! `lock`: steps with the same key are mutually exclusive across all runs of the namespace.

use hopwise_protocol::failure_reason::FailureReason;
use hopwise_workflow::Lock;
use serde::{Deserialize, Serialize};

use crate::run::{
    Failure, Layer, LockSpec, NamespaceRequest, NodeId, NodeKind, NodeState, RunEffect, admission,
    dead_letter::fail_with_dead_letter,
    executor::Executor,
    expressions::render_text,
    leader_wait,
    stored::is_default,
    to_millis,
    work_queue::{Continuation, PendingRequest},
};

const MAX_KEY_BYTES: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockState {
    #[serde(rename = "key")]
    pub key: String,
    #[serde(rename = "wait")]
    wait_timeout_millis: u64,
    #[serde(rename = "held")]
    pub is_held: bool,
    /// The step has not requested the lock, because its run has not been admitted.
    #[serde(rename = "awaits_admission", default, skip_serializing_if = "is_default")]
    pub is_awaiting_admission: bool,
}

impl LockState {
    /// The prefix separates a workflow's locks from the isolation locks of tasks.
    pub(in crate::run) fn to_spec(&self) -> LockSpec {
        LockSpec { name: format!("step/{}", self.key), capacity: 1 }
    }
}

/// May suspend.
pub fn start(executor: &mut Executor, node: NodeId, config: &Lock) -> Result<(), Failure> {
    let key = render_text(executor, node, &config.key)?;
    if key.len() > MAX_KEY_BYTES {
        let message = format!("the `lock` key is longer than {MAX_KEY_BYTES} bytes");
        return Err(Failure::from_expression_error(node, message));
    }
    let state = LockState {
        key,
        wait_timeout_millis: to_millis(config.timeout),
        is_held: false,
        is_awaiting_admission: false,
    };
    executor.run[node].kind = NodeKind::Lock(Box::new(state));
    acquire_lock(executor, node);
    Ok(())
}

/// May suspend.
pub fn acquire_lock(executor: &mut Executor, node: NodeId) {
    if admission::request_admission(executor, node) {
        return wait_for_admission(executor, node);
    }
    let lock = executor.run[node].as_lock().to_spec();
    executor.send_request(NamespaceRequest::AcquireLock { lock, node }, PendingRequest::StepLock(node));
}

fn wait_for_admission(executor: &mut Executor, node: NodeId) {
    executor.run[node].as_lock_mut().is_awaiting_admission = true;
    leader_wait::start_timer(executor, node);
    leader_wait::notify_leader(executor, node);
}

pub fn on_acquire_response(executor: &mut Executor, node: NodeId, is_acquired: bool) {
    if is_acquired {
        on_lock_granted(executor, node);
    } else {
        let timeout_millis = executor.run[node].as_lock().wait_timeout_millis;
        executor.set_timer(node, Some(executor.now.saturating_add(timeout_millis)));
    }
}

pub fn on_lock_granted(executor: &mut Executor, node: NodeId) {
    if executor.run[node].as_lock().is_held || !matches!(executor.run[node].state, NodeState::Running) {
        return;
    }
    executor.run[node].as_lock_mut().is_held = true;
    executor.set_timer(node, None);
    match executor.run[node].children.first() {
        Some(&body) => executor.push_continuation(Continuation::Resume(body)),
        None => executor.spawn_inner_layer(node, Layer::Review),
    }
}

pub fn on_child_ended(executor: &mut Executor, node: NodeId, child: NodeId) -> Result<(), Failure> {
    release_lock(executor, node);
    let output = executor.run[child].get_result()?;
    executor.complete_node(node, output);
    Ok(())
}

pub fn on_timer(executor: &mut Executor, node: NodeId, due: u64) {
    if executor.run[node].as_lock().is_awaiting_admission {
        let is_fired_by_admission = executor.now < due;
        return match is_fired_by_admission {
            true => admission::grant_admission(executor),
            false => wait_for_admission(executor, node),
        };
    }
    // A replayed step has already started its body, so only the run's deadline bounds its wait.
    if !executor.run[node].children.is_empty() {
        return;
    }
    release_lock(executor, node);
    let key = &executor.run[node].as_lock().key;
    let message = format!("another step held the lock {key:?} for too long; raise the lock's `wait`");
    fail_with_dead_letter(executor, Failure::new_failed(node, FailureReason::LockTimeout, message));
}

pub fn on_run_halted(executor: &mut Executor, node: NodeId) {
    release_lock(executor, node);
    executor.run[node].state = NodeState::Pending;
}

fn release_lock(executor: &mut Executor, node: NodeId) {
    executor.set_timer(node, None);
    let state = executor.run[node].as_lock_mut();
    (state.is_held, state.is_awaiting_admission) = (false, false);
    let lock = state.to_spec();
    executor.emit(RunEffect::ReleaseLock { lock, node });
}
