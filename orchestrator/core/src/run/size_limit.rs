//! Fails a run whose estimated memory exceeds the limit.
//!
//! The limit is checked before each job. A job that copies one value an unbounded number of times calls
//! [`reserve_bytes`] first. A run that exceeded the limit executes no further job, so it cannot be replayed.

use hopwise_protocol::{failure_reason::FailureReason, limits::MAX_VALUE_BYTES, views::Status};

use super::{Failure, NodeId, NodeState, ROOT, Run, executor::Executor};

/// Allows a value of the maximum size as the input, a step's arguments, its output and the run's output.
const MAX_RUN_BYTES: usize = 8 * MAX_VALUE_BYTES;

/// The largest output that an in-flight task can still add to a run that exceeded the limit.
const MAX_LATE_OUTPUT_BYTES: usize = 1024;

impl Run {
    pub(super) fn has_exceeded_size_limit(&self) -> bool {
        self.get_failure()
            .is_some_and(|failure| failure.origin == ROOT && failure.reason == FailureReason::SizeLimit)
    }
}

/// Returns whether the run may continue at `node`. If not, it is halted.
pub fn check_size(executor: &mut Executor, node: NodeId) -> bool {
    reserve_bytes(executor, node, 0)
}

/// Returns whether `node` may add `byte_count` to the run. If not, the run is halted.
pub fn reserve_bytes(executor: &mut Executor, node: NodeId, byte_count: usize) -> bool {
    let run = &mut *executor.run;
    if run.has_exceeded_size_limit() {
        return false;
    }
    run.update_size_cache();
    if !executor.format.bounds_run_size() || run.get_size_bytes().saturating_add(byte_count) <= MAX_RUN_BYTES
    {
        return true;
    }
    // This replaces any failure that a replay could continue from.
    if run.get_failure().is_none_or(|failure| failure.status != Status::Cancelled) {
        run.lifecycle.set_failure(build_failure(run, node));
    }
    false
}

/// Fails `node`, which ended after the run exceeded the limit, if its output is large.
pub fn discard_late_output(run: &mut Run, node: NodeId) {
    let is_large = run[node].get_output().is_some_and(|output| output.as_str().len() > MAX_LATE_OUTPUT_BYTES);
    if is_large && run[node].get_task().is_some() {
        let message = "the task succeeded, but its output was discarded, because the run is too large";
        run[node].state =
            NodeState::Failed(Box::new(Failure::new_failed(node, FailureReason::SizeLimit, message)));
    }
}

fn build_failure(run: &Run, node: NodeId) -> Failure {
    let message = format!(
        "the run's steps and values exceed the limit of {} MiB at step `{}`; return smaller outputs, lower \
         `concurrency`, or split the work into several runs with `hopwise submit --each`",
        MAX_RUN_BYTES >> 20,
        run[node].path
    );
    Failure::new_failed(ROOT, FailureReason::SizeLimit, message)
}
