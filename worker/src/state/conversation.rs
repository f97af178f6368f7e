//! An agent's conversation. It is append-only, because prompt caches and reasoning signatures depend
//! on the preceding messages.

use hopwise_http::{json_text::parse_tree, sanitize_and_truncate};
use hopwise_models::{self as models, Message, StopReason, ToolSpec, Turn, TurnOrigin};
use hopwise_protocol::wire::{
    Correction, ModelFault, ModelIntent, ModelReply, Opening, ToolCall, tool_result::Answer,
};
use serde::{Deserialize, Serialize};

use super::{
    CallState, CallStatus, FeedbackKind,
    loop_detector::LoopDetector,
    tool_output::{self, READ_MORE_TOOL, ReadMoreArguments, ToolOutput},
};

/// Bounds `tool_errors`, which a reviewer's prompt includes.
const MAX_TOOL_ERRORS: usize = 50;

#[derive(Default)]
pub struct Conversation {
    pub system_prompt: String,
    pub tools: Vec<ToolSpec>,
    pub messages: Vec<Message>,
    pub tool_outputs: Vec<ToolOutput>,
    /// The number of model replies in `messages`.
    pub turn_count: u32,
    /// Includes failed calls.
    pub model_call_count: u32,
    /// The last reply, if it called no tool and has not been corrected.
    pub draft_answer: Option<DraftAnswer>,
    pub repair_count: u32,
    pub is_last_turn: bool,
    /// The model was asked to match the output schema, and may not call tools.
    is_repairing_output: bool,
    /// A tool that caused a rejected answer may have been fixed since the previous attempt, so the first
    /// repair of a new attempt may call tools.
    next_repair_allows_tools: bool,
    /// The failures of the current turn, in order.
    pub model_failures: Vec<ModelFailure>,
    /// The number of throttled calls since the last reply.
    pub throttle_count: u32,
    /// The budget-reduced output limit at which the current turn's reply was truncated, or 0.
    pub insufficient_output_tokens: u64,
    /// The output limit of the last model call.
    requested_output_tokens: u64,
    pub loop_detector: LoopDetector,
    pub tool_errors: Vec<String>,
    pub warnings: Vec<String>,
}

pub enum DraftAnswer {
    Text(String),
    Truncated,
    ForbiddenToolCall,
}

#[derive(Clone, Debug)]
pub struct ModelFailure {
    pub model: String,
    pub fault: ModelFault,
    pub message: String,
    /// The Unix time at which a throttled model may be called again.
    pub retry_time_millis: u64,
}

/// `ModelReply::raw_json`: what later requests need of a turn, in addition to its text and calls.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct TurnMetadata {
    #[serde(rename = "call_ids")]
    provider_call_ids: Vec<String>,
    #[serde(rename = "origin")]
    origin: Option<TurnOrigin>,
    /// Bounds the next request's token count more tightly than its byte count does.
    #[serde(rename = "usage")]
    usage: Option<models::Usage>,
}

impl Conversation {
    pub(super) fn new(opening: Opening) -> Self {
        Self {
            system_prompt: opening.system,
            tools: serde_json::from_str(&opening.tools_json).unwrap_or_default(),
            messages: vec![Message::User(opening.prompt)],
            ..Self::default()
        }
    }

    /// Moves `turn.origin` into the JSON for `ModelReply::raw_json`.
    pub fn take_raw_json(turn: &mut Turn) -> String {
        let provider_call_ids = turn.tool_calls.iter().map(|call| call.id.clone()).collect();
        serde_json::to_string(&TurnMetadata {
            provider_call_ids,
            origin: turn.origin.take(),
            usage: turn.usage,
        })
        .expect("`TurnMetadata` serializes to JSON")
    }

    pub(super) fn can_read_raw_json(raw_json: &str) -> bool {
        raw_json.is_empty() || serde_json::from_str::<TurnMetadata>(raw_json).is_ok()
    }

    pub fn forbids_tools(&self) -> bool {
        !self.tools.is_empty() && (self.is_last_turn || self.is_repairing_output)
    }

    /// The turn whose tool calls are in progress.
    pub fn get_current_turn(&self) -> Option<&Turn> {
        match self.messages.last() {
            Some(Message::Assistant(turn)) => Some(turn),
            _ => None,
        }
    }

    /// The size of the text in `tool_outputs`.
    pub fn count_output_bytes(&self) -> usize {
        self.tool_outputs.iter().map(|output| output.text.len()).sum()
    }

    pub fn find_tool_output(&self, call_id: &str) -> Option<&ToolOutput> {
        self.tool_outputs.iter().find(|output| output.call_id == call_id)
    }

    pub(super) fn start_attempt(&mut self) {
        (self.repair_count, self.throttle_count) = (0, 0);
        self.next_repair_allows_tools = self.draft_answer.is_some();
        self.model_failures.clear();
        self.loop_detector.reset_stale_turns();
    }

    pub(super) fn apply_model_intent(&mut self, intent: &ModelIntent) {
        self.model_call_count += 1;
        self.requested_output_tokens = intent.max_output_tokens;
        if self.model_failures.iter().any(|failure| failure.model == intent.model) {
            self.model_failures.clear();
        }
    }

    pub(super) fn apply_model_reply(&mut self, reply: ModelReply, calls: &[ToolCall]) {
        match reply.fault() {
            ModelFault::None => self.append_turn(reply, calls),
            ModelFault::Shortened => self.insufficient_output_tokens = self.requested_output_tokens,
            ModelFault::CutOff => self.draft_answer = Some(DraftAnswer::Truncated),
            ModelFault::StrayCall => self.draft_answer = Some(DraftAnswer::ForbiddenToolCall),
            fault => {
                self.throttle_count += u32::from(fault == ModelFault::Throttled);
                let ModelReply { model, error: message, retry_at: retry_time_millis, .. } = reply;
                self.model_failures.push(ModelFailure { model, fault, message, retry_time_millis });
            }
        }
    }

    fn append_turn(&mut self, reply: ModelReply, calls: &[ToolCall]) {
        if let Some(failure) = std::mem::take(&mut self.model_failures).first() {
            let warning =
                format!("the model `{}` failed, so its fallback `{}` answered", failure.model, reply.model);
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        (self.throttle_count, self.insufficient_output_tokens) = (0, 0);
        if calls.is_empty() {
            self.draft_answer = Some(DraftAnswer::Text(reply.text.clone()));
            // Providers reject a conversation that contains an empty turn.
            if reply.text.trim().is_empty() {
                return;
            }
        }
        let metadata: TurnMetadata = serde_json::from_str(&reply.raw_json).unwrap_or_default();
        let tool_calls = calls.iter().enumerate().map(|(index, call)| models::ToolCall {
            id: metadata.provider_call_ids.get(index).unwrap_or(&call.call_id).clone(),
            name: call.tool.clone(),
            arguments: call.arguments_json.clone(),
        });
        self.turn_count += 1;
        self.messages.push(Message::Assistant(Turn {
            text: reply.text,
            tool_calls: tool_calls.collect(),
            stop_reason: if calls.is_empty() { StopReason::Completed } else { StopReason::ToolUse },
            usage: metadata.usage,
            origin: metadata.origin,
        }));
    }

    pub(super) fn end_turn(&mut self, calls: Vec<CallState>, page_bytes: usize) {
        self.loop_detector.record_turn(&calls);
        let provider_calls = self.get_current_turn().into_iter().flat_map(|turn| &turn.tool_calls);
        let provider_call_ids: Vec<String> = provider_calls.map(|call| call.id.clone()).collect();
        let mut results = Vec::new();
        for (CallState { request, status, .. }, call_id) in calls.into_iter().zip(provider_call_ids) {
            let answer = if let CallStatus::Done(result) = status { result.answer } else { None };
            let (content, is_error) = match answer.unwrap_or(Answer::Error(String::new())) {
                Answer::ResultJson(json) => (self.record_tool_output(request, json, page_bytes), false),
                Answer::Error(error) => (self.record_tool_error(&request.tool, &error), true),
            };
            results.push(models::ToolResult { call_id, content, is_error });
        }
        self.messages.push(Message::ToolResults(results));
    }

    /// Returns the text for the model.
    fn record_tool_error(&mut self, tool: &str, error: &str) -> String {
        let error = sanitize_and_truncate(error);
        if self.tool_errors.len() < MAX_TOOL_ERRORS {
            self.tool_errors.push(format!("{}: {error}", sanitize_and_truncate(tool)));
        }
        tool_output::format_error(tool, &error)
    }

    /// Returns the page for the model.
    fn record_tool_output(&mut self, call: ToolCall, json: String, page_bytes: usize) -> String {
        // The log stores each result once, regardless of how many of its pages are read.
        if call.tool == READ_MORE_TOOL
            && let Ok(ReadMoreArguments { id, offset }) = serde_json::from_str(&call.arguments_json)
            && let Some(output) = self.find_tool_output(&id)
        {
            return output.format_page(offset, page_bytes);
        }
        let is_fetch = call.tool.rsplit('.').next() == Some("fetch");
        let arguments = is_fetch.then(|| parse_tree(&call.arguments_json).ok()).flatten();
        let url = arguments.and_then(|arguments| Some(arguments.get("url")?.as_str()?.to_owned()));
        let text = tool_output::unquote_json(json);
        let output = ToolOutput { call_id: call.call_id, tool: call.tool, text, url };
        if output.text.len() > page_bytes && self.tools.iter().all(|tool| tool.name != READ_MORE_TOOL) {
            self.tools.push(tool_output::build_read_more_spec());
        }
        let page = output.format_page(0, page_bytes);
        self.tool_outputs.push(output);
        page
    }

    pub(super) fn apply_correction(&mut self, correction: Correction) {
        match FeedbackKind::parse(&correction.kind) {
            Some(FeedbackKind::RepeatedCalls) => self.loop_detector.mark_warned(),
            Some(FeedbackKind::LastTurn) => self.is_last_turn = true,
            repair_kind => {
                self.repair_count += 1;
                self.draft_answer = None;
                if std::mem::take(&mut self.next_repair_allows_tools) {
                    self.is_repairing_output = false;
                } else if repair_kind != Some(FeedbackKind::InvalidReply) {
                    self.is_repairing_output = repair_kind == Some(FeedbackKind::InvalidOutput);
                }
            }
        }
        self.messages.push(Message::User(correction.text));
    }
}
