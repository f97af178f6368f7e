//! Produces a dispatch's outcome from a recording.
//!
//! Requests to the orchestrator are sent again, so delegations, handoffs, memory operations and approvals
//! are executed. An agent's turns are appended to its log, which tracks its position and is its transcript.

use hopwise_protocol::{
    failure_reason::FailureReason,
    tool_pattern::any_matches_tool,
    wire::{
        AgentWork, ModelReply, Request, Success, ToolCall, ToolFault, ToolWork, entry::Kind, outcome::End,
        reply::Answer, task::Work,
    },
};
use serde_json::Value;

use super::recording_mismatch::{RecordingMismatch, compare_approval, compare_arguments, compare_text};
use crate::{
    agent::{self, JsonSchema},
    context::{DispatchContext, DispatchExit, TaskLog},
    recording::{
        RecordedCall, RecordedCallResult, RecordedEnd, RecordedTask, RecordedTurn, RecordedWork, Recording,
    },
    state::{
        CallAction, CallState, entries, format_call_id,
        tool_output::{READ_MORE_TOOL, unquote_json},
    },
    tool_calls,
};

enum PlaybackExit {
    Mismatch(RecordingMismatch),
    Suspended(Vec<Request>),
    RecordedFailure { reason: FailureReason, message: String },
}

impl From<RecordingMismatch> for PlaybackExit {
    fn from(mismatch: RecordingMismatch) -> Self {
        Self::Mismatch(mismatch)
    }
}

enum PlayedCall {
    Resolved(Kind),
    NeedsReply { is_approval: bool },
}

pub fn play_task(
    recording: &Recording,
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    work: &Work,
) -> Result<End, DispatchExit> {
    let path = &context.task.path;
    let recorded_task = recording.tasks.get(path).ok_or(RecordingMismatch::UnknownTask.into());
    let result =
        recorded_task.and_then(|recorded_task| play_recorded_task(recorded_task, context, log, work));
    result.map(End::Success).map_err(|exit| match exit {
        PlaybackExit::Suspended(requests) => DispatchExit::suspend_until_replied(requests),
        PlaybackExit::RecordedFailure { reason, message } => DispatchExit::permanent_failure(reason, message),
        PlaybackExit::Mismatch(mismatch) => DispatchExit::permanent_failure(
            FailureReason::RecordingMismatch,
            format!(
                "the run differs from its recording at `{path}`: {mismatch}. If the change is intended, record \
                 the run again"
            ),
        ),
    })
}

fn play_recorded_task(
    recorded_task: &RecordedTask,
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    work: &Work,
) -> Result<Success, PlaybackExit> {
    match (work, &recorded_task.work) {
        (Work::Tool(step), RecordedWork::Tool { tool, arguments, is_approved }) => {
            compare_text("the tool", tool, &step.name)?;
            compare_arguments(arguments, &step.arguments_json)?;
            is_approved.map_or(Ok(()), |was_approved| play_step_approval(context, step, was_approved))?;
        }
        (Work::Agent(work), RecordedWork::Agent { agent, instructions, prompt, turns }) => {
            // A route's classifier is recorded under its model's name.
            if work.name != "classifier" || *agent != work.model {
                compare_text("the agent", agent, &work.name)?;
            }
            if let Some(instructions) = instructions {
                compare_text("its instructions", instructions, &work.instructions)?;
            }
            compare_text("its prompt", prompt, &work.prompt)?;
            play_turns(turns, context, log, work)?;
        }
        (Work::Tool(_), _) => return Err(RecordingMismatch::RecordedAsAgent.into()),
        (Work::Agent(_), _) => return Err(RecordingMismatch::RecordedAsToolStep.into()),
    }
    match recorded_task.end.as_ref().ok_or(RecordingMismatch::UnfinishedTask)? {
        RecordedEnd::Failure { reason, message } => {
            Err(PlaybackExit::RecordedFailure { reason: reason.as_str().into(), message: message.clone() })
        }
        RecordedEnd::Success { output, warnings, doubtful } => {
            let doubtful_json =
                if doubtful.is_empty() { String::new() } else { Value::from(&doubtful[..]).to_string() };
            let (output_json, warnings) = (output.to_string(), warnings.clone());
            let success = Success { output_json, warnings, doubtful_json, tool_errors: Vec::new() };
            match work {
                Work::Agent(work) => Ok(play_answer(log, work, output, success)?),
                Work::Tool(_) => Ok(success),
            }
        }
    }
}

fn play_step_approval(
    context: &DispatchContext<'_>,
    step: &ToolWork,
    was_approved: bool,
) -> Result<(), PlaybackExit> {
    match context.task.replies.first() {
        Some(reply) => Ok(compare_approval(
            &step.name,
            was_approved,
            matches!(reply.answer, Some(Answer::ApprovedBy(_))),
        )?),
        None => Err(PlaybackExit::Suspended(vec![Request {
            call_id: format_call_id(1),
            tool: step.name.clone(),
            arguments_json: step.arguments_json.clone(),
            approval: true,
            remark: String::new(),
        }])),
    }
}

fn play_turns(
    turns: &[RecordedTurn],
    context: &DispatchContext<'_>,
    log: &mut TaskLog<'_>,
    work: &AgentWork,
) -> Result<(), PlaybackExit> {
    if log.state.conversation.is_none() {
        log.append_entry(Kind::Opening(agent::build_opening(work, &[])));
    }
    loop {
        let played_count =
            log.state.conversation.as_ref().map_or(0, |conversation| conversation.turn_count as usize);
        if log.state.calls.is_empty() {
            let Some(turn) = turns.get(played_count) else { return Ok(()) };
            let calls = turn.calls.iter().zip(log.state.generate_call_ids()).map(|(call, call_id)| {
                ToolCall { call_id, tool: call.tool.clone(), arguments_json: call.arguments.to_string() }
            });
            log.append_entry(build_model_reply(work, turn.text.clone(), calls.collect()));
            continue;
        }
        let turn = turns.get(played_count - 1).filter(|turn| turn.calls.len() == log.state.calls.len());
        let turn = turn.ok_or(RecordingMismatch::DifferentRecording)?;
        let mut requests = Vec::new();
        for (call, recorded_call) in log.state.calls.clone().into_iter().zip(&turn.calls) {
            if !call.is_done() {
                match play_call(&call, recorded_call, context, work)? {
                    PlayedCall::Resolved(entry) => log.append_entry(entry),
                    PlayedCall::NeedsReply { is_approval } => {
                        requests.push(tool_calls::build_request(&log.state, call.request, is_approval));
                    }
                }
            }
        }
        if !requests.is_empty() {
            return Err(PlaybackExit::Suspended(requests));
        }
    }
}

fn play_call(
    call: &CallState,
    recorded_call: &RecordedCall,
    context: &DispatchContext<'_>,
    work: &AgentWork,
) -> Result<PlayedCall, RecordingMismatch> {
    let (call_id, tool, action) = (call.id(), &recorded_call.tool, call.get_next_action(&context.task));
    let build_error = |message: &str| entries::build_error(call_id, ToolFault::Permanent, message);
    let recorded_entry = match &recorded_call.result {
        Some(RecordedCallResult::Invalid(message)) => {
            return Ok(PlayedCall::Resolved(entries::build_error(
                call_id,
                ToolFault::InvalidArguments,
                message,
            )));
        }
        Some(RecordedCallResult::Success(result)) => entries::build_result(call_id, result.to_string()),
        Some(RecordedCallResult::Error(error)) => build_error(error),
        None => build_error("the recorded task ended before this call did"),
    };
    if work.served.iter().any(|served| served.name == *tool) {
        return match (action, &recorded_call.result) {
            (CallAction::LogResult(_), Some(RecordedCallResult::Error(error))) => {
                Err(RecordingMismatch::UnexpectedSuccess {
                    tool: tool.clone(),
                    recorded_error: error.clone(),
                })
            }
            (CallAction::LogError(error), Some(RecordedCallResult::Success(_))) => {
                Err(RecordingMismatch::UnexpectedError { tool: tool.clone(), error: error.into() })
            }
            (CallAction::LogResult(json), _) => {
                Ok(PlayedCall::Resolved(entries::build_result(call_id, json.into())))
            }
            (CallAction::LogError(error), _) => Ok(PlayedCall::Resolved(build_error(error))),
            _ => Ok(PlayedCall::NeedsReply { is_approval: false }),
        };
    }
    if tool != READ_MORE_TOOL && !any_matches_tool(&work.tools, tool) {
        return Err(RecordingMismatch::RemovedTool(tool.clone()));
    }
    match (recorded_call.is_approved.or(any_matches_tool(&work.approve, tool).then_some(true)), action) {
        (Some(_), CallAction::Send { approved_by: None }) => {
            return Ok(PlayedCall::NeedsReply { is_approval: true });
        }
        (Some(was_approved), action) => {
            compare_approval(tool, was_approved, matches!(action, CallAction::Send { .. }))?;
        }
        (None, _) => {}
    }
    Ok(PlayedCall::Resolved(recorded_entry))
}

fn play_answer(
    log: &mut TaskLog<'_>,
    work: &AgentWork,
    output: &Value,
    mut success: Success,
) -> Result<Success, RecordingMismatch> {
    if let Some(schema) = JsonSchema::parse(&work.output_schema_json)? {
        schema.validate_value(output)?;
    }
    success.tool_errors =
        log.state.conversation.iter().flat_map(|conversation| conversation.tool_errors.clone()).collect();
    if log.state.get_output().is_none() {
        log.append_entry(build_model_reply(work, unquote_json(success.output_json.clone()), Vec::new()));
        log.append_entry(Kind::Answer(success.clone()));
    }
    Ok(success)
}

fn build_model_reply(work: &AgentWork, text: String, calls: Vec<ToolCall>) -> Kind {
    Kind::ModelReply(ModelReply { model: work.model.clone(), text, calls, ..ModelReply::default() })
}
