//! Constructors for the checkpoint entries of tool results.

use hopwise_protocol::wire::{ToolFault, ToolResult, entry::Kind, tool_result::Answer};

pub fn build_result(call_id: &str, json: String) -> Kind {
    let answer = Some(Answer::ResultJson(json));
    Kind::ToolResult(ToolResult { call_id: call_id.into(), answer, ..ToolResult::default() })
}

pub fn build_error(call_id: &str, fault: ToolFault, message: impl Into<String>) -> Kind {
    Kind::ToolResult(build_failed_result(call_id, fault, message.into()))
}

/// The error of a call that has an intent, but was not sent or was throttled.
pub fn build_error_without_effect(call_id: &str, fault: ToolFault, message: impl Into<String>) -> Kind {
    Kind::ToolResult(ToolResult {
        had_no_effect: true,
        ..build_failed_result(call_id, fault, message.into())
    })
}

fn build_failed_result(call_id: &str, fault: ToolFault, message: String) -> ToolResult {
    let answer = Some(Answer::Error(message));
    ToolResult { call_id: call_id.into(), answer, fault: fault.into(), had_no_effect: false }
}

/// Stored in checkpoints of every format. Only this text distinguishes a call that was never sent from one
/// that the tool deferred.
const UNSENT_CALL_MESSAGE: &str = "not sent yet";

/// The result of a call whose intent was stored, but which was then not sent.
pub fn build_unsent_result(call_id: &str) -> Kind {
    build_error_without_effect(call_id, ToolFault::PutOff, UNSENT_CALL_MESSAGE)
}

pub(super) fn is_unsent(result: &ToolResult) -> bool {
    result.fault() == ToolFault::PutOff
        && matches!(&result.answer, Some(Answer::Error(message)) if message == UNSENT_CALL_MESSAGE)
}
