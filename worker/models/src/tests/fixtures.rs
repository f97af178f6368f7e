//! Each API's events for one turn: reasoning, "Olá there" and two tool calls. The `sdk` test validates them.

use super::*;

pub fn encode_sse(events: &[Value]) -> String {
    events.iter().map(|event| format!(": keep-alive\nevent: any\ndata: {event}\n\n")).collect()
}

pub fn build_events(api: Api) -> Vec<Value> {
    match api {
        Api::OpenaiChat => build_chat_events(),
        Api::Openai => build_responses_events(),
        Api::Anthropic => build_anthropic_events(),
    }
}

pub fn build_chat_chunk(delta: Value, finish_reason: Option<&str>) -> Value {
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
    json!({"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]})
}

fn build_chat_events() -> Vec<Value> {
    let build_start = |index, id| json!({"index": index, "id": id, "type": "function", "function": {"name": "weather_now"}});
    let build_delta = |index, arguments| json!({"index": index, "function": {"arguments": arguments}});
    let mut usage = build_chat_chunk(Value::Null, None);
    usage["choices"] = json!([]);
    usage["usage"] = json!({
        "prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120,
        "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
    });
    vec![
        build_chat_chunk(json!({"role": "assistant", "content": "Olá "}), None),
        build_chat_chunk(
            json!({"content": "there", "tool_calls": [build_start(0, "a"), build_start(1, "b")]}),
            None,
        ),
        build_chat_chunk(
            json!({"tool_calls": [build_delta(0, "{\"city\":"), build_delta(1, "{\"city\":\"Rome\"}")]}),
            None,
        ),
        build_chat_chunk(json!({"tool_calls": [build_delta(0, "\"Oslo\"}")]}), None),
        build_chat_chunk(json!({}), Some("tool_calls")),
        usage,
    ]
}

fn build_responses_events() -> Vec<Value> {
    let build_call = |id, city| json!({"type": "function_call", "call_id": id, "name": "weather_now", "arguments": json!({"city": city}).to_string()});
    let items = [
        json!({"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "encrypted-state"}),
        json!({
            "type": "message", "id": "msg", "role": "assistant", "status": "completed", "phase": "commentary",
            "content": [{"type": "output_text", "text": "Olá there", "annotations": []}],
        }),
        build_call("a", "Oslo"),
        build_call("b", "Rome"),
    ];
    let build_delta = |text| {
        json!({
            "type": "response.output_text.delta", "delta": text, "item_id": "msg", "output_index": 1,
            "content_index": 0, "logprobs": [], "sequence_number": 0,
        })
    };
    let build_item_done = |(index, item)| json!({"type": "response.output_item.done", "item": item, "output_index": index, "sequence_number": 0});
    let response = json!({
        "id": "r", "object": "response", "created_at": 1, "model": "m", "status": "completed", "output": [],
        "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "error": null,
        "usage": {
            "input_tokens": 100, "output_tokens": 20, "total_tokens": 120,
            "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
            "output_tokens_details": {"reasoning_tokens": 5},
        },
    });
    let completed = json!({"type": "response.completed", "response": response, "sequence_number": 0});
    [build_delta("Olá "), build_delta("there")]
        .into_iter()
        .chain(items.iter().enumerate().map(build_item_done))
        .chain([completed])
        .collect()
}

fn build_anthropic_events() -> Vec<Value> {
    let build_start =
        |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let build_delta = |index, kind, field: &str, fragment| json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, field: fragment}});
    let build_call = |id| json!({"type": "tool_use", "id": id, "name": "weather_now", "input": {}});
    let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 1});
    let message = json!({"id": "r", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage});
    vec![
        json!({"type": "message_start", "message": message}),
        build_start(0, json!({"type": "thinking", "thinking": "", "signature": ""})),
        build_delta(0, "signature_delta", "signature", "encrypted-state"),
        json!({"type": "content_block_stop", "index": 0}),
        build_start(1, json!({"type": "text", "text": ""})),
        build_delta(1, "text_delta", "text", "Olá "),
        build_delta(1, "text_delta", "text", "there"),
        build_start(2, build_call("a")),
        build_delta(2, "input_json_delta", "partial_json", "{\"city\":"),
        build_delta(2, "input_json_delta", "partial_json", "\"Oslo\"}"),
        build_start(3, build_call("b")),
        build_delta(3, "input_json_delta", "partial_json", "{\"city\":\"Rome\"}"),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 20, "input_tokens": null}}),
        json!({"type": "message_stop"}),
    ]
}
