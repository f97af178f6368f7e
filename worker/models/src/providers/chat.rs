//! OpenAI's Chat Completions API, including the deviations of compatible servers.

use hopwise_http::http::InvalidHeader;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value, json};

use super::openai;
use crate::config::TokenLimitField;
use crate::conversation::StopReason;
use crate::error::ModelError;
use crate::json::{append_text, as_slice, as_text, take_objects};
use crate::output::SchemaDialect;
use crate::provider::{ParsedResponse, Provider, StreamAccumulator, TextCallback, check_part_count};
use crate::request::{HistoryEntry, PreparedRequest};
use crate::tool_calls::ToolCallCollector;
use crate::usage::Usage;

const ENDPOINT_PATH: &str = "/chat/completions";
/// The response fields that servers require in later requests. They reject some of the others.
const REASONING_FIELDS: [&str; 4] = ["reasoning_content", "reasoning", "reasoning_details", "extra_content"];

pub(super) struct ChatProvider;

impl Provider for ChatProvider {
    fn get_default_base_url(&self) -> &'static str {
        openai::DEFAULT_BASE_URL
    }

    fn build_endpoint_path(&self, base_path: &str) -> String {
        format!("{}{ENDPOINT_PATH}", base_path.trim_suffix(ENDPOINT_PATH))
    }

    fn build_headers(&self, api_key: Option<&str>) -> Result<HeaderMap, InvalidHeader> {
        openai::build_headers(api_key)
    }

    fn get_schema_dialect(&self) -> SchemaDialect {
        SchemaDialect::Openai
    }

    fn build_request_body(&self, prepared: &PreparedRequest<'_>) -> Value {
        let PreparedRequest { config, request, .. } = prepared;
        let limit_key = match config.token_limit_field {
            Some(TokenLimitField::MaxCompletionTokens) => "max_completion_tokens",
            Some(TokenLimitField::MaxTokens) | None => "max_tokens",
        };
        let mut body = json!({"model": config.model, limit_key: prepared.get_max_output_tokens(), "stream": config.stream});
        if config.stream {
            body["stream_options"] = json!({"include_usage": true});
        }
        body["messages"] = build_messages(prepared).into();
        if !request.tools.is_empty() {
            let tools = request.tools.iter().map(|tool| prepared.encode_tool(tool, "parameters"));
            body["tools"] = tools.map(|tool| json!({"type": "function", "function": tool})).collect();
            if request.forbid_tools {
                body["tool_choice"] = "none".into();
            }
        }
        if let Some(lowered) = prepared.lower_output_schema() {
            let format = json!({"name": "output", "strict": lowered.is_strict, "schema": lowered.schema});
            body["response_format"] = json!({"type": "json_schema", "json_schema": format});
        }
        body
    }

    fn create_accumulator(&self) -> Box<dyn StreamAccumulator> {
        Box::<ChunkAccumulator>::default()
    }

    fn parse_response(
        &self,
        mut response: Value,
        _: &PreparedRequest<'_>,
    ) -> Result<ParsedResponse, ModelError> {
        let raw_calls = take_objects(&mut response, "/choices/0/message/tool_calls").unwrap_or_default();
        let choice = &response["choices"][0];
        let message = choice
            .get("message")
            .filter(|message| message.is_object())
            .ok_or_else(ModelError::malformed_response)?;
        let (content, refusal) = (extract_content(message), as_text(&message["refusal"]));
        let stop_reason = match &*as_text(&choice["finish_reason"]).to_ascii_lowercase() {
            _ if !refusal.is_empty() => StopReason::Refused,
            "" | "stop" | "tool_calls" | "function_call" | "eos" | "eos_token" | "end_turn"
            | "stop_sequence" => StopReason::Completed,
            "length" | "max_tokens" | "model_length" => StopReason::Truncated,
            reason if reason.starts_with("content_filter") || reason == "safety" => StopReason::Refused,
            reason => return Err(ModelError::generation_failed(reason)),
        };
        if choice["finish_reason"] == "tool_calls" && raw_calls.is_empty() {
            return Err(ModelError::generation_failed("`finish_reason` is `tool_calls`, but there are none"));
        }

        let mut collector = ToolCallCollector::default();
        let repaired_calls = raw_calls.iter().map(|call| {
            let function = &call["function"];
            let (id, arguments) = collector.add_call(&call["id"], &function["name"], &function["arguments"]);
            copy_reasoning_fields(build_tool_call(&id, as_text(&function["name"]), &arguments), call)
        });
        let raw_message =
            copy_reasoning_fields(build_assistant_message(&content, repaired_calls.collect()), message);
        Ok(ParsedResponse {
            text: if refusal.is_empty() { strip_think_block(&content) } else { refusal }.into(),
            tool_calls: collector.into_calls(),
            stop_reason,
            usage: parse_usage(&response["usage"]),
            raw_items: vec![raw_message],
        })
    }
}

fn build_messages(prepared: &PreparedRequest<'_>) -> Vec<Value> {
    let mut messages = Vec::new();
    let system_prompt = prepared.request.system_prompt;
    if !system_prompt.is_empty() {
        messages.push(json!({"role": "system", "content": system_prompt}));
    }
    for entry in prepared.iter_history() {
        match entry {
            HistoryEntry::User(text) => messages.push(json!({"role": "user", "content": text})),
            HistoryEntry::RawTurn(raw_messages) => messages.extend(raw_messages),
            HistoryEntry::NeutralTurn { text, calls } => {
                let calls = calls.iter().map(|call| build_tool_call(&call.id, &call.name, &call.arguments));
                messages.push(build_assistant_message(text, calls.collect()));
            }
            HistoryEntry::ToolResults(results) => messages.extend(results.iter().map(|(id, result)| {
                json!({"role": "tool", "tool_call_id": id, "content": openai::format_tool_result(result)})
            })),
        }
    }
    messages
}

fn build_assistant_message(content: &str, calls: Vec<Value>) -> Value {
    if calls.is_empty() {
        return json!({"role": "assistant", "content": content});
    }
    json!({"role": "assistant", "content": (!content.is_empty()).then_some(content), "tool_calls": calls})
}

fn build_tool_call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

fn parse_usage(counts: &Value) -> Option<Usage> {
    let mut usage = openai::parse_usage(
        &counts["prompt_tokens"],
        &counts["prompt_tokens_details"],
        &counts["completion_tokens"],
    )?;
    if let Some(total_tokens) = counts["total_tokens"].as_u64() {
        // Gemini bills reasoning as output, but includes it only in `total_tokens`.
        usage.output_tokens = usage.output_tokens.max(total_tokens.saturating_sub(usage.input_tokens));
    }
    Some(usage)
}

fn copy_reasoning_fields(mut target: Value, source: &Value) -> Value {
    for field in REASONING_FIELDS.into_iter().filter(|field| !source[field].is_null()) {
        target[field] = source[field].clone();
    }
    target
}

/// `content` is a string or, from some servers, an array of parts.
fn extract_content(message: &Value) -> String {
    let parts = as_slice(&message["content"]).iter().filter(|part| part["type"] == "text");
    parts.map(|part| as_text(&part["text"])).chain([as_text(&message["content"])]).collect()
}

/// Removes a leading `<think>` block, whose opening tag may have been part of the prompt.
fn strip_think_block(content: &str) -> &str {
    match content.split_once("</think>") {
        Some((before, after)) if before.trim_start().starts_with("<think>") => after.trim_start(),
        Some((before, after)) if before.ends_with('\n') && !before.contains("<think>") => after.trim_start(),
        _ => content,
    }
}

#[derive(Default)]
struct ChunkAccumulator {
    message: Map<String, Value>,
    /// Each tool call, with the `index` by which its deltas refer to it.
    calls: Vec<(Option<u64>, Value)>,
    finish_reason: Option<String>,
    usage: Value,
}

impl ChunkAccumulator {
    fn apply_call_delta(&mut self, delta: &Value) {
        let (delta_index, id, function) =
            (delta["index"].as_u64(), as_text(&delta["id"]), &delta["function"]);
        let name = as_text(&function["name"]);
        // Gemini omits `index`, or uses the same one for every call.
        let starts_new_call = |call: &Value| {
            !name.is_empty() && if id.is_empty() { delta_index.is_none() } else { call["id"] != id }
        };
        let candidate =
            self.calls.iter().rposition(|(index, _)| delta_index.is_none() || *index == delta_index);
        let call_index =
            candidate.filter(|index| !starts_new_call(&self.calls[*index].1)).unwrap_or_else(|| {
                self.calls.push((delta_index, build_tool_call(id, "", "")));
                self.calls.len() - 1
            });
        let call = &mut self.calls[call_index].1;
        *call = copy_reasoning_fields(call.take(), delta);
        if !name.is_empty() {
            call["function"]["name"] = name.into();
        }
        match &function["arguments"] {
            Value::Null => {}
            Value::String(fragment) => append_text(&mut call["function"]["arguments"], fragment),
            parsed => call["function"]["arguments"] = parsed.clone(),
        }
    }
}

impl StreamAccumulator for ChunkAccumulator {
    fn push_event(&mut self, mut chunk: Value, on_text: &mut TextCallback<'_>) -> Result<bool, ModelError> {
        if chunk["usage"].is_object() {
            self.usage = chunk["usage"].take();
        }
        let choice = &chunk["choices"][0];
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.into());
        }
        let delta = &choice["delta"];
        let content = extract_content(delta);
        if !content.is_empty() {
            on_text(&content);
            append_text(self.message.entry("content").or_insert(Value::Null), &content);
        }
        for field in REASONING_FIELDS.into_iter().chain(["refusal"]).filter(|field| !delta[field].is_null()) {
            match (self.message.entry(field).or_insert(Value::Null), &delta[field]) {
                (accumulated, Value::String(fragment)) => append_text(accumulated, fragment),
                (Value::Array(accumulated), Value::Array(items)) => accumulated.extend_from_slice(items),
                (accumulated, replacement) => *accumulated = replacement.clone(),
            }
        }
        for call_delta in as_slice(&delta["tool_calls"]) {
            self.apply_call_delta(call_delta);
            check_part_count(self.calls.len())?;
        }
        // `usage` follows `finish_reason`, so only `[DONE]` or the end of the body ends the stream.
        Ok(false)
    }

    fn finish(mut self: Box<Self>) -> Option<Value> {
        self.message.insert("tool_calls".into(), self.calls.into_iter().map(|(_, call)| call).collect());
        let choice = json!({"message": self.message, "finish_reason": self.finish_reason?});
        Some(json!({"choices": [choice], "usage": self.usage}))
    }
}
