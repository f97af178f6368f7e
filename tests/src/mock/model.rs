//! A mock model with OpenAI's Chat Completions API.
//!
//! It counts one token for every four bytes, truncates a reply at the request's token limit, and rejects the
//! requests that a provider would. Such a request fails the test.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::Response;
use bytes::Bytes;
use serde_json::{Value, json};

use super::{Gate, Reply, ScriptedMock, chat};

/// The mock for one agent's model requests. It returns HTTP 400 when it has no reply left.
pub type Agent = ScriptedMock<Request, ModelResponse>;

#[derive(Clone, Debug)]
pub struct Request {
    pub body: Value,
    pub headers: HeaderMap,
    /// The name of the worker's process.
    pub caller: String,
    pub arrival_time: Instant,
}

impl Request {
    pub fn get_model(&self) -> &str {
        self.body["model"].as_str().unwrap_or_default()
    }

    pub fn get_messages(&self) -> &[Value] {
        self.body["messages"].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn list_texts_by_role(&self, role: &str) -> Vec<String> {
        self.get_messages().iter().filter(|message| message["role"] == role).map(chat::extract_text).collect()
    }

    pub fn get_system_prompt(&self) -> String {
        [self.list_texts_by_role("system"), self.list_texts_by_role("developer")].concat().join("\n")
    }

    /// The first user message.
    pub fn get_prompt(&self) -> String {
        self.list_texts_by_role("user").into_iter().next().unwrap_or_default()
    }

    pub fn get_last_text(&self) -> String {
        self.get_messages().last().map_or_default(chat::extract_text)
    }

    /// Joins the texts of all messages with newlines.
    pub fn join_texts(&self) -> String {
        self.get_messages().iter().map(chat::extract_text).collect::<Vec<_>>().join("\n")
    }

    pub fn list_tool_results(&self) -> Vec<String> {
        self.list_texts_by_role("tool")
    }

    /// The number of assistant messages in the conversation.
    pub fn get_turn_index(&self) -> usize {
        self.list_texts_by_role("assistant").len()
    }

    /// The names of the tools that the request defines.
    pub fn list_tool_names(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools.map(|tool| tool["function"]["name"].as_str().unwrap_or_default()).collect()
    }

    pub fn get_max_tokens(&self) -> Option<u64> {
        self.body["max_completion_tokens"].as_u64().or(self.body["max_tokens"].as_u64())
    }
}

#[derive(Clone)]
pub struct ModelResponse(pub(super) ResponseKind);

#[derive(Clone)]
pub(super) enum ResponseKind {
    Turn(Turn),
    Error { status: u16, code: String, message: String, retry_after: Option<Duration> },
}

#[derive(Clone, Default)]
pub(super) struct Turn {
    pub text: String,
    /// Each call's tool name and unparsed arguments.
    pub calls: Vec<(String, String)>,
    pub finish_reason: Option<&'static str>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub omits_usage: bool,
    pub is_incomplete: bool,
    pub stall_gate: Option<Gate>,
}

fn build_turn_reply(turn: Turn) -> Reply<ModelResponse> {
    Reply::new(ModelResponse(ResponseKind::Turn(turn)))
}

pub fn reply_text(text: impl Into<String>) -> Reply<ModelResponse> {
    build_turn_reply(Turn { text: text.into(), ..Turn::default() })
}

pub fn reply_json(value: Value) -> Reply<ModelResponse> {
    reply_text(value.to_string())
}

pub fn call_tool(tool: &str, arguments: Value) -> Reply<ModelResponse> {
    call_tools([(tool, arguments)])
}

/// Several tool calls in one turn.
pub fn call_tools<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Reply<ModelResponse> {
    let calls = calls.into_iter().map(|(tool, arguments)| (tool.into(), arguments.to_string())).collect();
    build_turn_reply(Turn { calls, ..Turn::default() })
}

/// A tool call whose arguments need not be JSON.
pub fn call_tool_raw(tool: &str, arguments: &str) -> Reply<ModelResponse> {
    build_turn_reply(Turn { calls: vec![(tool.into(), arguments.into())], ..Turn::default() })
}

/// Accepts the request and never replies.
pub fn hang() -> Reply<ModelResponse> {
    reply_text("").with_gate(&Gate::new())
}

/// An HTTP error with the provider's error `code`, such as `context_length_exceeded` or
/// `insufficient_quota`.
pub fn reply_error(status: u16, code: &str) -> Reply<ModelResponse> {
    let message = format!("scripted error {code}");
    Reply::new(ModelResponse(ResponseKind::Error { status, code: code.into(), message, retry_after: None }))
}

/// HTTP 429 with a `Retry-After` header.
pub fn reply_rate_limited(retry_after: Duration) -> Reply<ModelResponse> {
    let (code, message) = ("rate_limit_exceeded".into(), "Rate limit reached".into());
    Reply::new(ModelResponse(ResponseKind::Error {
        status: 429,
        code,
        message,
        retry_after: Some(retry_after),
    }))
}

impl Reply<ModelResponse> {
    fn modify_turn(mut self, modify: impl FnOnce(&mut Turn)) -> Self {
        let ResponseKind::Turn(turn) = &mut self.response.0 else {
            panic!("this option does not apply to an error reply")
        };
        modify(turn);
        self
    }

    /// Adds `text` to a turn of tool calls.
    pub fn with_text(self, text: &str) -> Self {
        self.modify_turn(|turn| turn.text = text.into())
    }

    /// Reports these token counts instead of the computed ones.
    pub fn with_usage(self, input_tokens: u64, output_tokens: u64) -> Self {
        self.modify_turn(|turn| turn.input_tokens = Some(input_tokens)).with_output_tokens(output_tokens)
    }

    /// Uses `token_count` output tokens, as a reasoning model can. The reply is truncated if that exceeds the
    /// request's limit.
    pub fn with_output_tokens(self, token_count: u64) -> Self {
        self.modify_turn(|turn| turn.output_tokens = Some(token_count))
    }

    pub fn without_usage(self) -> Self {
        self.modify_turn(|turn| turn.omits_usage = true)
    }

    /// Ends with `finish_reason: length`.
    pub fn with_truncation(self) -> Self {
        self.modify_turn(|turn| turn.finish_reason = Some("length"))
    }

    /// Ends with `finish_reason: content_filter`.
    pub fn with_refusal(self) -> Self {
        self.modify_turn(|turn| turn.finish_reason = Some("content_filter"))
    }

    /// Streams the text and tool calls immediately, and the final chunks after `gate` opens.
    pub fn with_stall(self, gate: &Gate) -> Self {
        self.modify_turn(|turn| turn.stall_gate = Some(gate.clone()))
    }

    /// Closes the stream before its final chunks.
    pub fn with_incomplete_stream(self) -> Self {
        self.modify_turn(|turn| turn.is_incomplete = true)
    }
}

impl Agent {
    /// Selects the reply by the request's turn index, so concurrent conversations and repeated requests get
    /// consistent replies. The last reply serves all later turns.
    pub fn set_turn_replies(&self, replies: impl IntoIterator<Item = Reply<ModelResponse>>) -> Self {
        let replies: Vec<_> = replies.into_iter().collect();
        self.set_responder(move |request| replies[request.get_turn_index().min(replies.len() - 1)].clone())
    }
}

#[derive(Default)]
pub struct Model {
    agents: Mutex<Vec<(String, Agent)>>,
    invalid_requests: Mutex<Vec<String>>,
    billed_tokens: Mutex<(u64, u64)>,
}

impl Model {
    pub(crate) fn get_or_create_agent(&self, marker: &str) -> Agent {
        let mut agents = self.agents.lock().unwrap();
        if let Some((_, agent)) = agents.iter().find(|(existing_marker, _)| existing_marker == marker) {
            return agent.clone();
        }
        let exhausted_reply = reply_error(400, &format!("the script of {marker} has no more replies"));
        let agent = Agent::new(move |_| exhausted_reply.clone());
        agents.push((marker.into(), agent.clone()));
        agent
    }

    /// The number of requests of all agents.
    pub fn request_count(&self) -> usize {
        self.agents.lock().unwrap().iter().map(|(_, agent)| agent.call_count()).sum()
    }

    /// The input and output tokens that a provider would bill, including those of undelivered replies.
    pub fn get_billed_tokens(&self) -> (u64, u64) {
        *self.billed_tokens.lock().unwrap()
    }

    pub(crate) fn list_invalid_requests(&self) -> Vec<String> {
        self.invalid_requests.lock().unwrap().clone()
    }

    fn find_agent(&self, request: &Request) -> Option<Agent> {
        let system_prompt = request.get_system_prompt();
        let agents = self.agents.lock().unwrap();
        let matches = agents.iter().filter_map(|(marker, agent)| {
            Some(((marker.is_empty(), system_prompt.find(marker)?, usize::MAX - marker.len()), agent))
        });
        matches.min_by_key(|(rank, _)| *rank).map(|(_, agent)| agent.clone())
    }
}

pub(super) async fn handle_request(
    State(model): State<Arc<Model>>,
    Path(caller): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let body = serde_json::from_slice(&body).unwrap_or(json!({}));
    let request = Request { body, headers, caller, arrival_time: Instant::now() };
    if let Err(error) = chat::validate_request(&request) {
        model.invalid_requests.lock().unwrap().push(format!("{error}: {:.3000}", request.body.to_string()));
        return chat::build_error_response(400, "invalid_request_error", &error.to_string(), None);
    }
    let Some(agent) = model.find_agent(&request) else {
        return chat::build_error_response(
            400,
            "unscripted",
            &format!("no script for {:.200}", request.get_system_prompt()),
            None,
        );
    };
    let call = agent.begin_call(request.clone());
    let response = match &call.reply.response.0 {
        ResponseKind::Error { status, code, message, retry_after } => {
            chat::build_error_response(*status, code, message, *retry_after)
        }
        ResponseKind::Turn(turn) => {
            let (response, input_tokens, output_tokens) = chat::build_completion(&request, turn.clone());
            let mut billed = model.billed_tokens.lock().unwrap();
            *billed = (billed.0 + input_tokens, billed.1 + output_tokens);
            response
        }
    };
    call.wait_until_due().await;
    response
}
