//! Executes the actions that `decide_next_action` returns.

use hopwise_http::run_blocking;
use hopwise_protocol::wire::{AgentWork, entry::Kind, outcome::End};

use super::{
    approval::check_approve_patterns,
    decision::{AgentAction, decide_next_action},
    model_call::call_model,
    opening::{build_opening, list_tool_specs},
    tool_routing::AgentCallPolicy,
};
use crate::{
    context::{DispatchContext, DispatchExit, TaskLog},
    state::{DraftAnswer, FeedbackKind, TaskState},
    tool_calls::execute_pending_calls,
};

pub async fn run_agent(
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    work: &AgentWork,
) -> Result<End, DispatchExit> {
    if let Some(reason) = log.state.find_output_rejection(&context.task) {
        let feedback = format!("Your answer was not accepted: {reason}. Give it again.");
        log.append_entry(FeedbackKind::InvalidOutput.to_entry(feedback));
    }
    loop {
        let decide = || decide_next_action(&log.state, work, &context.task.replies);
        let action = run_blocking(count_validated_bytes(&log.state, work), decide).await?;
        // An unknown outcome prevents every call, and an invalid pattern must not mask that failure.
        if let (AgentAction::CallModel | AgentAction::CallTools, Some(conversation)) =
            (&action, &log.state.conversation)
            && !log.state.has_unknown_outcome(&context.task)
        {
            check_approve_patterns(work, &conversation.tools)?;
        }
        match action {
            AgentAction::StartConversation => {
                let tools = Box::pin(list_tool_specs(context, work)).await?;
                log.append_large_entry(Kind::Opening(build_opening(work, &tools))).await;
            }
            AgentAction::AppendEntry(entry) => log.append_entry(entry),
            AgentAction::CallModel => {
                call_model(context, log, work).await?;
                // A large reply keeps its reservation until it is stored and the task's memory covers it.
                if !context.memory.response.is_empty() {
                    log.commit_entries().await?;
                    log.reserve_memory().await?;
                    context.memory.response.release();
                }
            }
            AgentAction::CallTools => {
                Box::pin(execute_pending_calls(context, log, &AgentCallPolicy(work))).await?
            }
            AgentAction::Finish(success) => return Ok(End::Success(success)),
        }
    }
}

/// The size of the draft answer and the sources that the next decision reads.
fn count_validated_bytes(state: &TaskState, work: &AgentWork) -> usize {
    let Some(conversation) = &state.conversation else { return 0 };
    match &conversation.draft_answer {
        Some(DraftAnswer::Text(text)) if work.check_citations => {
            text.len() + work.prompt.len() + conversation.count_output_bytes()
        }
        Some(DraftAnswer::Text(text)) => text.len(),
        _ => 0,
    }
}
