//! Model calls over HTTP.

use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::{StreamExt, stream};

use super::*;

async fn call_model(model: &Model) -> Result<Turn, ModelError> {
    let request = Request {
        tools: &create_weather_tools(),
        messages: &[Message::User("Hi".into())],
        ..Request::default()
    };
    model.call(&request, |_| {}).await
}

#[tokio::test]
async fn every_api_decodes_to_the_same_turn() {
    for (api, path, header_name, header_value) in [
        (Api::OpenaiChat, "/v1/chat/completions", "authorization", "Bearer sk-secret"),
        (Api::Openai, "/v1/responses", "authorization", "Bearer sk-secret"),
        (Api::Anthropic, "/v1/messages", "x-api-key", "sk-secret"),
    ] {
        let server = MockServer::start_streaming(api).await;
        let model = create_model(api, &server.url, json!({"api_key": "sk-secret\n"})).unwrap();
        let (request, mut deltas) =
            (Request { tools: &create_weather_tools(), ..Request::default() }, Vec::new());
        let turn = model.call(&request, |delta| deltas.push(delta.to_owned())).await.unwrap();

        let build_call = |id, city| json!({"id": id, "name": "weather.now", "arguments": json!({"city": city}).to_string()});
        let usage = json!({"input_tokens": 100, "cache_read_tokens": 60, "cache_write_tokens": 30, "output_tokens": 20});
        assert_eq!(
            json!(Turn { origin: None, ..turn }),
            json!({"text": "Olá there", "tool_calls": [build_call("a", "Oslo"), build_call("b", "Rome")], "stop": "tools", "usage": usage})
        );
        assert_eq!(deltas, ["Olá ", "there"]);
        let (uri, headers, _) = server.get_last_request();
        assert_eq!((uri.path(), headers[header_name].to_str().unwrap()), (path, header_value));
        assert!(!format!("{model:?}").contains("sk-secret"));
    }
}

#[tokio::test]
async fn encrypted_reasoning_is_sent_only_to_the_model_that_generated_it() {
    for api in [Api::Openai, Api::Anthropic] {
        let server = MockServer::start_streaming(api).await;
        let turn = call_model(&create_model(api, &server.url, json!({})).unwrap()).await.unwrap();
        let raw = turn.origin.clone().unwrap().raw;
        let stored_messages: Vec<Message> =
            serde_json::from_str(&json!(pair_with_results(turn, "3")).to_string()).unwrap();
        let request =
            Request { tools: &create_weather_tools(), messages: &stored_messages, ..Request::default() };
        let capture_request_body = async |name| {
            create_model(api, &server.url, json!({"model": name}))
                .unwrap()
                .call(&request, |_| {})
                .await
                .unwrap();
            server.get_last_request().2.to_string()
        };
        assert!(
            raw.contains("encrypted-state")
                && capture_request_body("m").await.contains(raw.trim_matches(['[', ']']))
        );
        let converted_body = capture_request_body("other").await;
        assert!(
            !converted_body.contains("encrypted-state") && converted_body.contains("Oslo"),
            "{converted_body}"
        );
        assert_eq!(
            converted_body.matches("c00000001").count(),
            2,
            "a call and its result must have the same id: {converted_body}"
        );
    }
}

#[tokio::test]
async fn params_are_merged_but_cannot_raise_the_token_limit_or_remove_the_schema() {
    let server = MockServer::start_streaming(Api::Anthropic).await;
    let params = json!({"max_tokens": 300, "temperature": 0, "output_config": {"effort": "low"}, "tool_choice": {"type": "any"}});
    let model = create_model(Api::Anthropic, &server.url, json!({"params": params})).unwrap();
    for (requested_limit, expected_limit) in [(None, 300), (Some(50), 50), (Some(900), 300)] {
        let (tools, output) = (&create_weather_tools(), Some(&json!({"type": "integer"})));
        let request = Request {
            tools,
            output_schema: output,
            forbid_tools: true,
            max_output_tokens: requested_limit,
            ..Request::default()
        };
        model.call(&request, |_| {}).await.unwrap();
        let body = server.get_last_request().2;
        assert_eq!(
            json!([
                body["max_tokens"],
                body["temperature"],
                body["tool_choice"]["type"],
                body["output_config"]["effort"]
            ]),
            json!([expected_limit, 0, "none", "low"])
        );
        assert_eq!(body["output_config"]["format"]["type"], "json_schema");
    }
}

#[tokio::test]
async fn a_non_streaming_response_is_decoded() {
    let response =
        json!({"choices": [{"message": {"content": "Hello", "tool_calls": null}, "finish_reason": "stop"}]});
    let server = MockServer::start(move || axum::Json(response.clone())).await;
    for stream in [true, false] {
        let turn =
            call_model(&create_model(Api::OpenaiChat, &server.url, json!({"stream": stream})).unwrap())
                .await
                .unwrap();
        assert_eq!(
            (turn.text.as_str(), turn.stop_reason, turn.usage),
            ("Hello", StopReason::Completed, None)
        );
        assert_eq!(server.get_last_request().2.get("stream_options").is_some(), stream);
    }
}

#[tokio::test]
async fn each_failure_has_the_expected_kind_message_and_billing_flag() {
    let transient = ModelErrorKind::Transient { retry_after: None };
    let stall_stream =
        || Body::from_stream(stream::iter([Ok::<_, !>("data: {}\n\n")]).chain(stream::pending()));
    let stream_forever =
        || Body::from_stream(stream::repeat(Ok::<_, !>(":\n".repeat(10) + &"x".repeat(1 << 20))));
    let throttle_request = || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]);
    let echo_api_key = || (StatusCode::UNAUTHORIZED, "sk-secret is wrong");
    let redirect_request = || axum::response::Redirect::temporary("/elsewhere");
    let retry_after = Some(Duration::from_secs(2));
    for (server, options, expected_kind, expected_billed, expected_text) in [
        (
            MockServer::start(throttle_request).await,
            json!({}),
            ModelErrorKind::Throttled { retry_after },
            false,
            "HTTP 429",
        ),
        (
            MockServer::start(echo_api_key).await,
            json!({"api_key": "sk-secret"}),
            ModelErrorKind::InvalidApiKey,
            false,
            "[redacted api_key] is",
        ),
        (
            MockServer::start(redirect_request).await,
            json!({}),
            ModelErrorKind::BadRequest,
            false,
            "`base_url`",
        ),
        (MockServer::start(|| "<html>").await, json!({}), transient, true, "`base_url`"),
        (
            MockServer::start(stall_stream).await,
            json!({"idle_timeout": "50ms"}),
            transient,
            true,
            "`idle_timeout`",
        ),
        (MockServer::start(stall_stream).await, json!({"timeout": "50ms"}), transient, true, "`timeout`"),
        (MockServer::start(stream_forever).await, json!({}), transient, true, "64 MiB"),
    ] {
        let error =
            call_model(&create_model(Api::OpenaiChat, &server.url, options).unwrap()).await.unwrap_err();
        assert!(
            error.kind == expected_kind
                && error.maybe_billed == expected_billed
                && error.message.contains(expected_text),
            "{error:?}"
        );
    }

    // Bound but not listening, so connections are refused and no other process can bind the port.
    let closed_socket = tokio::net::TcpSocket::new_v4().unwrap();
    closed_socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/sk-secret", closed_socket.local_addr().unwrap());
    let error = call_model(&create_model(Api::Openai, &url, json!({})).unwrap()).await.unwrap_err();
    assert!(
        error.kind == transient && !error.maybe_billed && !error.message.contains("sk-secret"),
        "{error:?}"
    );
}

#[test]
fn configuration_errors_state_the_fix() {
    for (options, expected_text) in [
        (json!({"base_url": "localhost:8080/v1"}), "http://"),
        (json!({"base_url": null, "api_key": ""}), "set `api_key`"),
        (json!({"model": ""}), "`model` is empty"),
        (json!({"params": {"n": 4}}), "remove it"),
        (json!({"params": {"max_tokens": "many"}}), "positive integer"),
        (json!({"price": {"input": -1, "output": 1}}), "dollars per million"),
    ] {
        let error = create_model(Api::OpenaiChat, "http://model.example", options).unwrap_err().to_string();
        assert!(error.contains(expected_text), "{error}");
    }
}

#[tokio::test]
async fn the_input_upper_bound_counts_bytes_only_for_messages_without_reported_usage() {
    let server = MockServer::start_streaming(Api::OpenaiChat).await;
    let [same_model, other_model] = ["m", "other"]
        .map(|name| create_model(Api::OpenaiChat, &server.url, json!({"model": name})).unwrap());
    let mut messages = vec![Message::User("é".repeat(10_000))];
    messages.extend(pair_with_results(call_model(&same_model).await.unwrap(), &"x".repeat(500)));
    let request = Request { tools: &create_weather_tools(), messages: &messages, ..Request::default() };
    assert!((120 + 1000..3000).contains(&same_model.estimate_input_tokens(&request).upper_bound));
    assert!((21_000..23_000).contains(&other_model.estimate_input_tokens(&request).upper_bound));
}
