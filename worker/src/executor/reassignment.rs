//! Returns a task to its queue if this worker lacks a model or a tool that another worker has.

use std::time::Duration;

use hopwise_protocol::{
    failure_reason::FailureReason,
    wire::{Failure, task::Work},
};

use crate::{
    context::{DispatchContext, DispatchExit, Requirements},
    state::{TaskState, tool_output::READ_MORE_TOOL},
};

/// The server picks the next worker, so a task may come back several times.
const BACKOFF_STEP: Duration = Duration::from_millis(20);

/// The suspension that replaces `failure`, if another worker can run the task.
pub async fn try_reassign_task(
    context: &DispatchContext<'_>,
    work: &Work,
    state: Option<&TaskState>,
    failure: &Failure,
) -> Option<DispatchExit> {
    let worker = context.worker;
    let is_configuration_failure = matches!(
        FailureReason::from(failure.reason.as_str()),
        FailureReason::UnknownTool | FailureReason::UnknownModel | FailureReason::UnpricedModel
    );
    let requirements = (is_configuration_failure && worker.config.recording.is_none())
        .then(|| list_requirements(context, work, state))
        .filter(|requirements| !requirements.are_met_by(&worker.config))?;
    (worker.peer_finder)
        .may_have_capable_peer(&worker.heartbeat_connection, &worker.config, context.queue, requirements)
        .await
        .then(|| DispatchExit::suspend_with_backoff(BACKOFF_STEP, context.task.dispatch))
}

fn list_requirements(context: &DispatchContext<'_>, work: &Work, state: Option<&TaskState>) -> Requirements {
    let agent = match work {
        Work::Tool(step) => {
            return Requirements { tool_names: vec![step.name.clone()], ..Requirements::default() };
        }
        Work::Agent(agent) => agent,
    };
    let mut requirements = Requirements {
        model: Some(agent.model.clone()),
        needs_price: context.task.allowance.is_some_and(|allowance| allowance.cost.is_some()),
        ..Requirements::default()
    };
    // A conversation fixes its tools, and needs only those that the model has called.
    let Some((state, conversation)) = state.and_then(|state| Some((state, state.conversation.as_ref()?)))
    else {
        return Requirements { tool_patterns: agent.tools.clone(), ..requirements };
    };
    for name in conversation.tools.iter().map(|tool| &tool.name) {
        let is_worker_tool = name != READ_MORE_TOOL && agent.served.iter().all(|served| served.name != *name);
        if is_worker_tool && state.calls.iter().any(|call| !call.is_done() && call.request.tool == *name) {
            requirements.tool_names.push(name.clone());
        }
    }
    requirements
}
