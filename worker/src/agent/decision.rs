//! An agent's next action, as a pure function of its state.

use hopwise_protocol::{
    failure_reason::FailureReason,
    wire::{AgentWork, Reply, Success, entry::Kind},
};

use super::answer::validate_answer;
use crate::{
    context::DispatchExit,
    state::{FeedbackKind, TaskState},
};

const REPEATED_CALLS_FEEDBACK: &str = "You are repeating tool calls and learning nothing new. Do something else, or \
                                       give your answer now. If you repeat a call again, the task fails.";
const LAST_TURN_FEEDBACK: &str = "This is your last turn, and you cannot call tools. Give your best answer now from \
                                  what you have, and say what is missing.";

#[derive(Debug, PartialEq)]
pub enum AgentAction {
    StartConversation,
    AppendEntry(Kind),
    CallModel,
    CallTools,
    Finish(Success),
}

pub fn decide_next_action(
    state: &TaskState,
    work: &AgentWork,
    replies: &[Reply],
) -> Result<AgentAction, DispatchExit> {
    if let Some(success) = state.get_output() {
        return Ok(AgentAction::Finish(success));
    }
    let Some(conversation) = &state.conversation else { return Ok(AgentAction::StartConversation) };
    if let Some(first_call) = state.calls.first() {
        if conversation.loop_detector.is_looping(&state.calls) {
            let message = format!(
                "`{}` kept repeating its call to {:?} after a warning; check what that tool returns, and that the \
                 instructions say when to stop",
                work.name, first_call.request.tool
            );
            return Err(DispatchExit::permanent_failure(FailureReason::NoProgress, message));
        }
        return Ok(AgentAction::CallTools);
    }
    if let Some(draft) = &conversation.draft_answer {
        return validate_answer(draft, conversation, work, replies).map(AgentAction::AppendEntry);
    }
    if !conversation.tools.is_empty() && !conversation.forbids_tools() {
        if conversation.turn_count + 1 >= work.max_turns {
            return Ok(AgentAction::AppendEntry(FeedbackKind::LastTurn.to_entry(LAST_TURN_FEEDBACK)));
        }
        if conversation.loop_detector.needs_warning() {
            return Ok(AgentAction::AppendEntry(
                FeedbackKind::RepeatedCalls.to_entry(REPEATED_CALLS_FEEDBACK),
            ));
        }
    }
    Ok(AgentAction::CallModel)
}
