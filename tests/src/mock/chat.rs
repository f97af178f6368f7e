//! The wire format of Chat Completions, from the provider's side.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::model::{Request, Turn};

const BYTES_PER_TOKEN: usize = 4;

pub fn extract_text(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        content => content.as_str().unwrap_or_default().into(),
    }
}

/// Rejects a request that a provider would reject.
pub fn validate_request(request: &Request) -> Result<()> {
    let body = &request.body;
    ensure!(!request.get_model().is_empty(), "`model` is missing");
    ensure!(!request.list_texts_by_role("user").is_empty(), "there is no user message");
    ensure!(request.get_max_tokens() != Some(0), "the token limit must be at least 1");
    ensure!(body["tools"] != json!([]), "`tools` must not be empty");
    ensure!(body["tool_choice"].is_null() || !body["tools"].is_null(), "`tool_choice` needs `tools`");
    ensure!(body["stream_options"].is_null() || body["stream"] == true, "`stream_options` needs `stream`");
    let mut names = BTreeSet::new();
    for tool in body["tools"].as_array().into_iter().flatten().map(|tool| &tool["function"]) {
        ensure!(names.insert(validate_name(tool)?), "two tools are named {}", tool["name"]);
        let parameters = &tool["parameters"];
        ensure!(
            parameters.is_null() || parameters["type"] == "object",
            "the `parameters` of {} must have type object",
            tool["name"]
        );
    }
    if body["response_format"]["type"] == "json_schema" {
        let format = &body["response_format"]["json_schema"];
        validate_name(format)?;
        ensure!(
            format["strict"] != true || format["schema"]["type"] == "object",
            "a strict schema must be an object"
        );
    }
    validate_messages(request.get_messages())
}

fn validate_messages(messages: &[Value]) -> Result<()> {
    let mut pending_call_ids = BTreeSet::new();
    for message in messages {
        let role = message["role"].as_str().unwrap_or_default();
        ensure!(
            role == "tool" || pending_call_ids.is_empty(),
            "the calls {pending_call_ids:?} have no result"
        );
        ensure!(
            !message["content"].is_null() || message["tool_calls"].is_array(),
            "a message has no content"
        );
        match role {
            "system" | "developer" | "user" => {}
            "assistant" => {
                ensure!(message["tool_calls"] != json!([]), "`tool_calls` must not be empty");
                for call in message["tool_calls"].as_array().into_iter().flatten() {
                    validate_name(&call["function"])?;
                    ensure!(call["function"]["arguments"].is_string(), "a call's arguments must be a string");
                    ensure!(
                        pending_call_ids.insert(call["id"].as_str().context("a call has no id")?),
                        "a call id is duplicated"
                    );
                }
            }
            "tool" => {
                let id = message["tool_call_id"].as_str().unwrap_or_default();
                ensure!(pending_call_ids.remove(id), "the result {id:?} matches no pending call");
            }
            other => bail!("{other:?} is not a valid role"),
        }
    }
    ensure!(pending_call_ids.is_empty(), "the calls {pending_call_ids:?} have no result");
    Ok(())
}

fn validate_name(definition: &Value) -> Result<&str> {
    let name = definition["name"].as_str().unwrap_or_default();
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    ensure!((1..=64).contains(&name.len()) && name.bytes().all(is_allowed), "{name:?} is not a valid name");
    Ok(name)
}

pub fn build_error_response(
    status: u16,
    code: &str,
    message: &str,
    retry_after: Option<Duration>,
) -> Response {
    let status = StatusCode::from_u16(status).expect("an HTTP status");
    let headers = retry_after.map(|delay| [(header::RETRY_AFTER, delay.as_secs_f64().to_string())]);
    (status, headers, Json(json!({"error": {"message": message, "type": code, "code": code}})))
        .into_response()
}

fn count_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

/// Returns the response, and its input and output token counts.
pub fn build_completion(request: &Request, mut turn: Turn) -> (Response, u64, u64) {
    let tool_bytes = request.body.get("tools").map_or(0, |tools| tools.to_string().len());
    let input_tokens =
        turn.input_tokens.unwrap_or_else(|| count_tokens(request.join_texts().len() + tool_bytes));
    let output_bytes = turn.text.len()
        + turn.calls.iter().map(|(tool, arguments)| tool.len() + arguments.len()).sum::<usize>();
    let mut output_tokens = turn.output_tokens.unwrap_or(count_tokens(output_bytes));
    if let Some(limit) = request.get_max_tokens().filter(|limit| *limit < output_tokens) {
        let truncate = |text: &str| {
            text.chars().take((text.chars().count() as u64 * limit / output_tokens) as usize).collect()
        };
        turn.text = truncate(&turn.text);
        turn.calls.iter_mut().for_each(|(_, arguments)| *arguments = truncate(arguments));
        (turn.finish_reason, output_tokens) = (Some("length"), limit);
    }

    let finish_reason =
        turn.finish_reason.unwrap_or(if turn.calls.is_empty() { "stop" } else { "tool_calls" });
    let usage = json!({"prompt_tokens": input_tokens, "completion_tokens": output_tokens, "total_tokens": input_tokens + output_tokens});
    let usage = (!turn.omits_usage).then_some(usage);
    let response = if request.body["stream"] == true {
        let usage = usage.filter(|_| request.body["stream_options"]["include_usage"] == true);
        (
            [(header::CONTENT_TYPE, "text/event-stream")],
            build_event_stream(request, &turn, finish_reason, usage),
        )
            .into_response()
    } else {
        let mut message = json!({"role": "assistant", "content": turn.text});
        if !turn.calls.is_empty() {
            let calls = turn.calls.iter().enumerate();
            message["tool_calls"] = calls
                .map(|(index, (tool, arguments))| build_tool_call(request, index, tool, arguments))
                .collect();
        }
        let choice = json!({"index": 0, "message": message, "finish_reason": finish_reason});
        let completion =
            json!({"model": request.get_model(), "choices": [choice], "usage": usage}).to_string();
        let body = if turn.is_incomplete { split_in_half(&completion)[0].to_owned() } else { completion };
        ([(header::CONTENT_TYPE, "application/json")], body).into_response()
    };
    (response, input_tokens, output_tokens)
}

fn build_tool_call(request: &Request, index: usize, tool: &str, arguments: &str) -> Value {
    let (id, function) =
        (format!("call_{}_{index}", request.get_turn_index()), json!({"name": tool, "arguments": arguments}));
    json!({"index": index, "id": id, "type": "function", "function": function})
}

fn split_in_half(text: &str) -> [&str; 2] {
    let middle = text.ceil_char_boundary(text.len() / 2);
    text.split_at(middle).into()
}

/// Text and arguments are each split over two chunks, so that the client must concatenate them.
fn build_event_stream(request: &Request, turn: &Turn, finish_reason: &str, usage: Option<Value>) -> Body {
    let build_chunk = |choices: Value| json!({"object": "chat.completion.chunk", "model": request.get_model(), "choices": choices});
    let build_delta =
        |delta: Value| build_chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}]));
    let mut chunks = vec![build_delta(json!({"role": "assistant", "content": ""}))];
    chunks.extend(split_in_half(&turn.text).map(|half| build_delta(json!({"content": half}))));
    for (index, (tool, arguments)) in turn.calls.iter().enumerate() {
        let [first, second] = split_in_half(arguments);
        chunks.push(build_delta(json!({"tool_calls": [build_tool_call(request, index, tool, first)]})));
        chunks
            .push(build_delta(json!({"tool_calls": [{"index": index, "function": {"arguments": second}}]})));
    }
    let mut final_chunks =
        vec![build_chunk(json!([{"index": 0, "delta": {}, "finish_reason": finish_reason}]))];
    final_chunks
        .extend(usage.map(|usage| json!({"object": "chat.completion.chunk", "choices": [], "usage": usage})));
    let format_events =
        |chunks: Vec<Value>| chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).collect::<String>();
    let end =
        if turn.is_incomplete { String::new() } else { format_events(final_chunks) + "data: [DONE]\n\n" };
    let Some(gate) = turn.stall_gate.clone() else { return (format_events(chunks) + &end).into() };
    let end = stream::once(async move {
        gate.wait_until_open().await;
        end
    });
    Body::from_stream(stream::iter([format_events(chunks)]).chain(end).map(Ok::<_, !>))
}
