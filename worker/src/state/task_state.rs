//! Applies checkpoint entries to a task's state.

use hopwise_protocol::wire::{
    Checkpoint, ModelIntent, ModelReply, Success, Task, ToolCall, ToolFault, ToolResult, Usage, entry::Kind,
    reply, tool_result::Answer,
};

use super::{
    CallAction, CallState, CallStatus, Conversation, NewerLogFormat, check_log_format, entries,
    format_call_id,
};

#[derive(Default)]
pub struct TaskState {
    page_bytes: usize,
    attempt: u32,
    /// Includes the upper bounds of each model call that has no logged reply.
    pub usage: Usage,
    /// The upper bounds of the last model call, until its reply is logged.
    reserved_usage: Option<Usage>,
    /// The calls of an agent's current turn, or a tool step's single call.
    pub calls: Vec<CallState>,
    total_call_count: usize,
    pub has_non_idempotent_call: bool,
    pub conversation: Option<Box<Conversation>>,
    /// An agent's answer, and the number of the dispatch that logged it.
    answer: Option<(Success, u32)>,
}

impl TaskState {
    pub fn new(page_bytes: usize) -> Self {
        Self { page_bytes, ..Self::default() }
    }

    pub fn apply_checkpoints(mut self, checkpoints: Vec<Checkpoint>) -> Result<Self, NewerLogFormat> {
        check_log_format(&checkpoints)?;
        for checkpoint in checkpoints {
            for kind in checkpoint.entries.into_iter().filter_map(|entry| entry.kind) {
                self.apply_entry(kind, checkpoint.dispatch);
            }
        }
        Ok(self)
    }

    pub fn apply_entry(&mut self, entry: Kind, dispatch_number: u32) {
        match entry {
            Kind::Claim(claim) if claim.attempt > self.attempt => self.start_attempt(claim.attempt),
            Kind::Claim(_) => {}
            Kind::Opening(opening) => self.conversation = Some(Box::new(Conversation::new(opening))),
            Kind::ModelIntent(intent) => self.apply_model_intent(&intent),
            Kind::ModelReply(reply) => self.apply_model_reply(reply),
            Kind::Proposal(call) => self.add_call(call),
            Kind::ToolIntent(intent) => {
                let call = intent.call.unwrap_or_default();
                let call_id = call.call_id.clone();
                self.add_call(call);
                self.usage.tool_calls += 1;
                self.has_non_idempotent_call |= !intent.idempotent;
                if let Some(call) = self.calls.iter_mut().find(|call| call.id() == call_id) {
                    call.mark_sent(dispatch_number, intent.idempotent, intent.expires, intent.approved_by);
                }
            }
            Kind::ToolResult(result) => self.apply_tool_result(result),
            Kind::Correction(correction) => {
                self.answer = None;
                if let Some(conversation) = &mut self.conversation {
                    conversation.apply_correction(correction);
                }
            }
            Kind::Answer(answer) => self.answer = Some((answer, dispatch_number)),
        }
    }

    pub fn generate_call_ids(&self) -> impl Iterator<Item = String> + use<> {
        (self.total_call_count + 1..).map(format_call_id)
    }

    pub fn add_call(&mut self, call: ToolCall) {
        if self.calls.iter().all(|existing| existing.id() != call.call_id) {
            self.total_call_count += 1;
            self.calls.push(CallState::new(call));
        }
    }

    /// The task's output, if the log contains it.
    pub fn get_output(&self) -> Option<Success> {
        match (&self.conversation, self.calls.first().map(|call| &call.status)) {
            (None, Some(CallStatus::Done(ToolResult { answer: Some(Answer::ResultJson(json)), .. }))) => {
                Some(Success { output_json: json.clone(), ..Success::default() })
            }
            _ => self.answer.as_ref().map(|(answer, _)| answer.clone()),
        }
    }

    /// The number of the dispatch that produced the output.
    fn get_output_dispatch(&self) -> Option<u32> {
        match (&self.conversation, self.calls.first()) {
            (None, Some(call)) if call.is_done() && call.get_fault().is_none() => Some(call.sender_dispatch),
            _ => self.answer.as_ref().map(|(_, dispatch_number)| *dispatch_number),
        }
    }

    /// The orchestrator's reason for rejecting the logged output, once an operator has replayed the task.
    pub fn find_output_rejection<'a>(&self, task: &'a Task) -> Option<&'a str> {
        let output_dispatch = self.get_output_dispatch()?;
        task.replies.iter().find_map(|reply| {
            let rejected_dispatch: u32 = reply.call_id.strip_prefix("output-")?.parse().ok()?;
            let Some(reply::Answer::Error(reason)) = &reply.answer else { return None };
            (output_dispatch <= rejected_dispatch).then_some(reason.as_str())
        })
    }

    /// Whether a non-idempotent call has no definite result, and `task` neither resolves nor replays it.
    pub fn has_unknown_outcome(&self, task: &Task) -> bool {
        self.calls.iter().any(|call| matches!(call.get_next_action(task), CallAction::ReportUnknown { .. }))
    }

    /// The Unix time in milliseconds until which the sender of a non-idempotent call may log its result.
    pub fn get_in_flight_call_expiry(&self) -> Option<u64> {
        let get_expiry = |call: &CallState| match call.status {
            CallStatus::Sent { is_idempotent: false, expiry_millis } => Some(expiry_millis),
            _ => None,
        };
        self.calls.iter().filter_map(get_expiry).max()
    }

    fn start_attempt(&mut self, attempt: u32) {
        self.attempt = attempt;
        if let Some(conversation) = &mut self.conversation {
            conversation.start_attempt();
            // No reply depends on the opening yet, so it is rebuilt from the current worker configuration.
            self.conversation.take_if(|conversation| conversation.messages.len() == 1);
        } else if let Some(call) = self.calls.first_mut() {
            match call.get_fault() {
                // A new call id creates a new question, to which the previous rejection does not apply.
                Some(ToolFault::NotApproved) => self.calls.clear(),
                Some(_) => call.status = CallStatus::Pending,
                None => {}
            }
        }
    }

    fn apply_model_intent(&mut self, intent: &ModelIntent) {
        let max_usage = mark_estimated(Usage {
            input_tokens: intent.max_input_tokens,
            output_tokens: intent.max_output_tokens,
            cost: intent.max_cost,
            model_calls: 1,
            ..Usage::default()
        });
        self.usage.add(&max_usage);
        self.reserved_usage = Some(max_usage);
        if let Some(conversation) = &mut self.conversation {
            conversation.apply_model_intent(intent);
        }
    }

    fn apply_model_reply(&mut self, mut reply: ModelReply) {
        let reserved_usage = self.reserved_usage.take();
        self.usage.subtract(&reserved_usage.unwrap_or_default());
        let (input_tokens, output_tokens) = (reply.input_tokens, reply.output_tokens);
        // Neither a request that the provider rejected nor a reply from a recording counts as a call.
        let model_calls = u32::from(reserved_usage.is_some() && (reply.error.is_empty() || input_tokens > 0));
        let usage = Usage { input_tokens, output_tokens, cost: reply.cost, model_calls, ..Usage::default() };
        let is_estimated = reply.usage_estimated.unwrap_or_else(|| {
            reserved_usage.is_some_and(|bound| {
                (bound.input_tokens, bound.output_tokens) == (input_tokens, output_tokens)
            })
        });
        self.usage.add(&if is_estimated { mark_estimated(usage) } else { usage });
        let calls = std::mem::take(&mut reply.calls);
        if let Some(conversation) = &mut self.conversation {
            conversation.apply_model_reply(reply, &calls);
        }
        calls.into_iter().for_each(|call| self.add_call(call));
    }

    fn apply_tool_result(&mut self, result: ToolResult) {
        self.usage.tool_calls = self.usage.tool_calls.saturating_sub(entries::is_unsent(&result).into());
        if let Some(call) = self.calls.iter_mut().find(|call| call.id() == result.call_id) {
            call.apply_result(result);
        }
        if let Some(conversation) = &mut self.conversation
            && !self.calls.is_empty()
            && self.calls.iter().all(CallState::is_done)
        {
            conversation.end_turn(std::mem::take(&mut self.calls), self.page_bytes);
        }
    }
}

fn mark_estimated(usage: Usage) -> Usage {
    Usage {
        estimated_input_tokens: usage.input_tokens,
        estimated_output_tokens: usage.output_tokens,
        estimated_cost: usage.cost.unwrap_or(0),
        ..usage
    }
}
