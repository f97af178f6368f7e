//! The state of one tool call, which determines whether it may be sent.

use hopwise_protocol::wire::{Task, ToolCall, ToolFault, ToolResult, reply, tool_result::Answer};

const WORKER_LOST_REASON: &str = "its worker was lost before it logged an answer";

#[derive(Clone, Debug)]
pub struct CallState {
    pub request: ToolCall,
    pub status: CallStatus,
    /// The number of the dispatch that last sent the call, or 0.
    pub sender_dispatch: u32,
    /// Whether any send was non-idempotent.
    pub is_non_idempotent: bool,
    /// The number of non-idempotent sends, excluding those known to have had no effect.
    effect_count: u32,
    approved_by: Option<String>,
}

#[derive(Clone, Debug)]
pub enum CallStatus {
    Pending,
    Sent {
        is_idempotent: bool,
        expiry_millis: u64,
    },
    /// The call is non-idempotent, and its sender received no definite result.
    Unknown {
        reason: String,
    },
    Done(ToolResult),
}

#[derive(Debug, PartialEq)]
pub enum CallAction<'a> {
    Skip,
    Send {
        approved_by: Option<&'a str>,
    },
    /// The orchestrator or an operator supplied this result JSON.
    LogResult(&'a str),
    /// The orchestrator reported this error, or this reason for denying approval.
    LogError(&'a str),
    /// An operator must resolve or replay the call.
    ReportUnknown {
        reason: &'a str,
    },
}

/// The id of a task's call; `number` starts at 1. A provider's ids are unique only within one turn.
pub fn format_call_id(number: usize) -> String {
    format!("call-{number}")
}

impl CallState {
    pub(super) fn new(request: ToolCall) -> Self {
        Self {
            request,
            status: CallStatus::Pending,
            sender_dispatch: 0,
            is_non_idempotent: false,
            effect_count: 0,
            approved_by: None,
        }
    }

    pub fn id(&self) -> &str {
        &self.request.call_id
    }

    pub fn is_done(&self) -> bool {
        matches!(self.status, CallStatus::Done(_))
    }

    /// `None` unless the call has definitely failed.
    pub fn get_fault(&self) -> Option<ToolFault> {
        match &self.status {
            CallStatus::Done(result @ ToolResult { answer: Some(Answer::Error(_)), .. }) => {
                Some(result.fault())
            }
            _ => None,
        }
    }

    /// Whether the tool may have received the call as a non-idempotent one.
    pub fn may_have_had_effect(&self) -> bool {
        self.effect_count > 0
    }

    pub(super) fn mark_sent(
        &mut self,
        dispatch_number: u32,
        is_idempotent: bool,
        expiry_millis: u64,
        approved_by: String,
    ) {
        self.status = CallStatus::Sent { is_idempotent, expiry_millis };
        self.sender_dispatch = dispatch_number;
        self.is_non_idempotent |= !is_idempotent;
        self.effect_count += u32::from(!is_idempotent);
        self.approved_by = Some(approved_by).filter(|name| !name.is_empty());
    }

    pub(super) fn apply_result(&mut self, mut result: ToolResult) {
        if matches!(self.status, CallStatus::Sent { is_idempotent: false, .. }) {
            upgrade_postponed_result(&mut result);
            self.effect_count -= u32::from(result.had_no_effect);
        }
        self.status = match (result.fault(), &result.answer) {
            (ToolFault::PutOff, _) => CallStatus::Pending,
            (ToolFault::Unknown, Some(Answer::Error(reason))) => {
                CallStatus::Unknown { reason: reason.clone() }
            }
            _ => CallStatus::Done(result),
        };
    }

    pub fn get_next_action<'a>(&'a self, task: &'a Task) -> CallAction<'a> {
        let (mut result_json, mut error, mut approved_by) = (None, None, self.approved_by.as_deref());
        for reply in task.replies.iter().filter(|reply| reply.call_id == self.id()) {
            match &reply.answer {
                Some(reply::Answer::ResultJson(json)) => result_json = Some(json),
                Some(reply::Answer::Error(message)) => error = Some(message),
                Some(reply::Answer::ApprovedBy(name)) => approved_by = Some(name),
                None => {}
            }
        }
        let unknown_reason = match &self.status {
            CallStatus::Done(_) => return CallAction::Skip,
            CallStatus::Unknown { reason } => Some(reason.as_str()),
            CallStatus::Sent { is_idempotent: false, .. } => Some(WORKER_LOST_REASON),
            CallStatus::Sent { .. } | CallStatus::Pending => None,
        };
        match (result_json, unknown_reason, error) {
            (Some(json), _, _) => CallAction::LogResult(json),
            (_, Some(reason), _) if self.sender_dispatch > task.repeat_unknown_through => {
                CallAction::ReportUnknown { reason }
            }
            (_, _, Some(message)) => CallAction::LogError(message),
            _ => CallAction::Send { approved_by },
        }
    }
}

/// Workers that predate `had_no_effect` also postponed a non-idempotent call after a 5xx with
/// `Retry-After`. Only their error text distinguishes that from throttling.
fn upgrade_postponed_result(result: &mut ToolResult) {
    const NO_EFFECT_PREFIXES: [&str; 3] = ["not sent yet", "HTTP 429", "the MCP server is busy (HTTP 429"];
    if let (ToolFault::PutOff, false, Some(Answer::Error(error))) =
        (result.fault(), result.had_no_effect, &result.answer)
    {
        if NO_EFFECT_PREFIXES.iter().any(|prefix| error.starts_with(prefix)) {
            result.had_no_effect = true;
        } else {
            result.set_fault(ToolFault::Transient);
        }
    }
}

#[cfg(test)]
mod tests {
    use hopwise_protocol::wire::{Reply, reply::Answer::*};

    use super::{CallStatus::*, *};

    #[test]
    fn a_non_idempotent_call_is_resent_only_after_a_replay() {
        let sent = |is_idempotent| Sent { is_idempotent, expiry_millis: 0 };
        let unknown = || Unknown { reason: "timeout".into() };
        let approval = || ApprovedBy("ops".into());
        let send = |approved_by| CallAction::Send { approved_by };
        let report = |reason| CallAction::ReportUnknown { reason };
        for (case, status, repeat_unknown_through, answers, expected) in [
            ("new", Pending, 0, vec![], send(None)),
            ("idempotent and in flight", sent(true), 0, vec![], send(None)),
            ("non-idempotent and in flight", sent(false), 0, vec![], report(WORKER_LOST_REASON)),
            ("an earlier dispatch was replayed", unknown(), 1, vec![], report("timeout")),
            ("replayed", unknown(), 2, vec![], send(None)),
            ("an approval permits one send", unknown(), 0, vec![approval()], report("timeout")),
            ("resolved", unknown(), 2, vec![ResultJson("1".into()), approval()], CallAction::LogResult("1")),
            ("approved", Pending, 0, vec![approval()], send(Some("ops"))),
            ("rejected", Pending, 0, vec![Error("no".into())], CallAction::LogError("no")),
            ("done", Done(ToolResult::default()), 9, vec![approval()], CallAction::Skip),
        ] {
            let call = CallState { status, sender_dispatch: 2, ..CallState::new(ToolCall::default()) };
            let replies =
                answers.into_iter().map(|answer| Reply { call_id: String::new(), answer: Some(answer) });
            let task = Task { replies: replies.collect(), repeat_unknown_through, ..Task::default() };
            assert_eq!(call.get_next_action(&task), expected, "{case}");
        }
    }
}
