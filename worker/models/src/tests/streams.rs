//! Stream decoding, without a network.

use super::fixtures::{build_chat_chunk, build_events, encode_sse};
use super::*;
use crate::codec::Codec;

fn decode_chunks<'a>(api: Api, chunks: impl IntoIterator<Item = &'a [u8]>) -> Result<Turn, ModelError> {
    crate::read_stream(api, &create_weather_tools(), chunks)
}

fn decode_text(api: Api, text: &str) -> Result<Turn, ModelError> {
    decode_chunks(api, [text.as_bytes()])
}

#[test]
fn chunk_boundaries_and_line_endings_do_not_affect_the_turn() {
    let mut rng = fastrand::Rng::with_seed(1);
    for api in APIS {
        let text = encode_sse(&build_events(api));
        let complete_turn = decode_text(api, &text).unwrap();
        for line_ending in ["\n", "\r\n", "\r"].repeat(30) {
            let (text, max_chunk_bytes) = (text.replace('\n', line_ending), rng.usize(1..200));
            let mut remaining = text.as_bytes();
            let chunks = std::iter::from_fn(|| {
                let size = rng.usize(..=max_chunk_bytes).min(remaining.len());
                if remaining.is_empty() { None } else { remaining.split_off(..size) }
            });
            assert_eq!(decode_chunks(api, chunks).unwrap(), complete_turn, "{api:?} {line_ending:?}");
        }
    }
}

#[test]
fn a_truncated_stream_yields_an_error_or_the_complete_turn() {
    for api in APIS {
        let text = encode_sse(&build_events(api));
        let complete_turn = decode_text(api, &text).unwrap();
        for end in 0..text.len() {
            match decode_chunks(api, [&text.as_bytes()[..end]]) {
                Ok(turn) => assert_eq!(
                    (&turn.text, &turn.tool_calls),
                    (&complete_turn.text, &complete_turn.tool_calls),
                    "{api:?} {end}"
                ),
                Err(error) => {
                    assert!(
                        error.maybe_billed && error.kind == ModelErrorKind::Transient { retry_after: None }
                    )
                }
            }
        }
    }
    let without_finish = encode_sse(&build_events(Api::OpenaiChat)[..4]) + "data: [DONE]\n\n";
    assert!(decode_text(Api::OpenaiChat, &without_finish).is_err());
}

/// Replaces a random node of `value` with a value of a random type.
fn corrupt_value(value: &mut Value, rng: &mut fastrand::Rng) {
    let child = match value {
        Value::Array(items) => rng.choice(items.iter_mut()),
        Value::Object(fields) => rng.choice(fields.values_mut()),
        _ => None,
    };
    match child.filter(|_| rng.u8(..5) > 0) {
        Some(child) => corrupt_value(child, rng),
        None => {
            *value = rng
                .choice([json!(null), json!(u64::MAX), json!(-1), json!(""), json!([7]), json!({})])
                .unwrap()
        }
    }
}

#[test]
fn a_corrupted_stream_never_panics_or_yields_a_tool_call_without_an_id() {
    for (api, seed) in APIS.into_iter().flat_map(|api| (0..1500).map(move |seed| (api, seed))) {
        let (mut rng, mut events) = (fastrand::Rng::with_seed(seed), build_events(api));
        for _ in 0..rng.usize(..3) {
            corrupt_value(rng.choice(events.iter_mut()).unwrap(), &mut rng);
        }
        let mut bytes = encode_sse(&events).into_bytes();
        for _ in 0..rng.usize(..2) {
            *rng.choice(bytes.iter_mut()).unwrap() = rng.u8(..);
        }
        let Ok(turn) = decode_chunks(api, [&bytes[..]]) else { continue };
        assert_eq!(
            turn.stop_reason == StopReason::ToolUse,
            !turn.tool_calls.is_empty(),
            "{api:?} seed {seed}"
        );
        assert!(turn.tool_calls.iter().all(|call| !call.id.is_empty()), "{api:?} seed {seed}");
        let request = Request { messages: &pair_with_results(turn, "3"), ..Request::default() };
        for next_api in APIS {
            assert!(Codec::new(&ModelConfig::new(next_api, "m"), &request).encode_request().is_object());
        }
    }
}

#[test]
fn a_truncated_or_refused_response_has_no_tool_calls() {
    let format_incomplete =
        |reason| format!(r#""status":"incomplete","incomplete_details":{{"reason":"{reason}"}},"output""#);
    let (chat_stop, anthropic_stop) = (r#""finish_reason":"tool_calls""#, r#""stop_reason":"tool_use""#);
    let completed = r#""status":"completed","output""#;
    for (api, original, replacement, expected) in [
        (Api::OpenaiChat, chat_stop, r#""finish_reason":"length""#, Some(StopReason::Truncated)),
        (Api::OpenaiChat, chat_stop, r#""finish_reason":"content_filter""#, Some(StopReason::Refused)),
        (Api::OpenaiChat, r#""content":"there""#, r#""refusal":"No""#, Some(StopReason::Refused)),
        (Api::OpenaiChat, chat_stop, r#""finish_reason":"MALFORMED_FUNCTION_CALL""#, None),
        (Api::Openai, completed, &format_incomplete("max_output_tokens"), Some(StopReason::Truncated)),
        (Api::Openai, completed, &format_incomplete("content_filter"), Some(StopReason::Refused)),
        (Api::Openai, r#""output_tokens":20"#, r#""output_tokens":8192"#, Some(StopReason::Truncated)),
        (Api::Openai, "response.completed", "response.failed", None),
        (Api::Anthropic, anthropic_stop, r#""stop_reason":"max_tokens""#, Some(StopReason::Truncated)),
        (Api::Anthropic, anthropic_stop, r#""stop_reason":"refusal""#, Some(StopReason::Refused)),
        (Api::Anthropic, anthropic_stop, r#""stop_reason":"schema_enforcement_failed""#, None),
    ] {
        let turn = decode_text(api, &encode_sse(&build_events(api)).replace(original, replacement)).ok();
        assert_eq!(turn.as_ref().map(|turn| turn.stop_reason), expected, "{replacement}");
        assert!(turn.is_none_or(|turn| turn.tool_calls.is_empty() && turn.usage.is_some()), "{replacement}");
    }
}

#[test]
fn an_error_event_is_classified_and_may_be_billed_after_generation_starts() {
    let throttled = json!({"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down"}});
    for (api, preceding_event_count) in APIS.into_iter().flat_map(|api| [(api, 0), (api, 2)]) {
        let error = decode_text(
            api,
            &encode_sse(
                &[&build_events(api)[..preceding_event_count], std::slice::from_ref(&throttled)].concat(),
            ),
        )
        .unwrap_err();
        assert_eq!(
            (error.kind, error.maybe_billed),
            (ModelErrorKind::Throttled { retry_after: None }, preceding_event_count > 0)
        );
    }
}

#[test]
fn deviations_of_compatible_servers_are_normalized() {
    let build_call = |id: &str, arguments| json!({"id": id, "function": {"name": "weather_now", "arguments": arguments}, "extra_content": {"signature": "encrypted-state"}});
    let calls = [
        build_call("", json!({"city": "Oslo"})),
        build_call("", json!("")),
        build_call("a", json!("{oops")),
        build_call("b", json!("{}")),
    ];
    let events = [
        build_chat_chunk(json!({"content": "<think>hm</think>\nHi", "reasoning_content": "first, "}), None),
        build_chat_chunk(
            json!({"content": null, "reasoning_content": "then", "tool_calls": calls}),
            Some("stop"),
        ),
    ];
    let turn = decode_text(Api::OpenaiChat, &encode_sse(&events)).unwrap();
    assert_eq!((turn.text.as_str(), turn.stop_reason, turn.usage), ("Hi", StopReason::ToolUse, None));
    let arguments: Vec<_> = turn.tool_calls.iter().map(|call| call.arguments.as_str()).collect();
    assert_eq!(arguments, [r#"{"city":"Oslo"}"#, "{}", "{oops", "{}"]);
    assert_ne!(turn.tool_calls[0].id, turn.tool_calls[1].id);

    let raw: Value = serde_json::from_str(&turn.origin.unwrap().raw).unwrap();
    assert_eq!(raw[0]["reasoning_content"], "first, then");
    assert_eq!(raw[0]["tool_calls"][0]["id"], turn.tool_calls[0].id);
    assert_eq!(
        raw[0]["tool_calls"][2],
        json!({
            "id": "a", "type": "function", "function": {"name": "weather_now", "arguments": "{}"},
            "extra_content": {"signature": "encrypted-state"},
        })
    );
}
