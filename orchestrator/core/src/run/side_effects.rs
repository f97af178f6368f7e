//! Determines whether retrying a failed node would repeat a non-idempotent call.

use hopwise_protocol::{failure_reason::FailureReason, views::TaskRole};

use super::{NodeId, NodeKind, Run, WorkflowLookup};

impl Run {
    pub(crate) fn retry_repeats_side_effect(&self, node: NodeId) -> bool {
        let node = &self[node];
        match &node.kind {
            NodeKind::Task(task) => {
                let is_non_idempotent_tool = !task.is_agent() && node.has_non_idempotent_calls;
                match node.get_failure().map(|failure| &failure.reason) {
                    Some(FailureReason::OutcomeUnknown) => true,
                    // The worker reported a success, and the orchestrator rejected the output.
                    Some(FailureReason::InvalidOutput) => is_non_idempotent_tool,
                    Some(FailureReason::ToolFailed | FailureReason::AttemptsExhausted) => {
                        task.retry_repeats_side_effect.unwrap_or(is_non_idempotent_tool)
                    }
                    _ => task.retry_repeats_side_effect.unwrap_or(false),
                }
            }
            // Another round runs the step's body again.
            NodeKind::Review(_) => node.has_non_idempotent_calls,
            NodeKind::Planned(_)
            | NodeKind::Skipped
            | NodeKind::Reused
            | NodeKind::Question(_)
            | NodeKind::Scope(_)
            | NodeKind::ForEach(_)
            | NodeKind::Guard
            | NodeKind::Lock(_)
            | NodeKind::HandoffChain
            | NodeKind::Route(_)
            | NodeKind::Debate => false,
        }
    }

    /// Whether the step of the task at `node` sets `retry`. The `retry` of an enclosing step, or of the
    /// step that a reviewer checks, was not written for this tool and does not count.
    pub(crate) fn has_explicit_retry(&self, node: NodeId, workflows: &dyn WorkflowLookup) -> bool {
        let node = &self[node];
        node.as_task().role != TaskRole::Review
            && self.get_scope_workflow(node.scope, workflows).steps[node.step_index].retry.is_some()
    }
}
