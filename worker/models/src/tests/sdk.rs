//! Validates request bodies and the fixture events against the types of the official Python SDKs.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::*;

/// Returns the validation error of each row, if any.
fn validate_rows(rows: &[Value]) -> Vec<Option<String>> {
    let crate_directory = Path::new(env!("CARGO_MANIFEST_DIR"));
    let venv = std::env::var_os("HOPWISE_TEST_VENV").unwrap_or("target/venv".into());
    let mut python = Command::new(crate_directory.join("../..").join(venv).join("bin/python"));
    python.arg(crate_directory.join("src/tests/sdk_types.py")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let setup_hint =
        "needs Python with `openai` and `anthropic`; run scripts/test once, or set HOPWISE_TEST_VENV";
    let mut python = python.spawn().expect(setup_hint);
    python.stdin.take().unwrap().write_all(json!(rows).to_string().as_bytes()).expect(setup_hint);
    serde_json::from_slice(&python.wait_with_output().unwrap().stdout).expect(setup_hint)
}

#[tokio::test]
async fn requests_and_fixture_events_match_the_official_sdk_types() {
    let (tools, user_messages) = (&create_weather_tools(), [Message::User("How warm is it?".into())]);
    let first_request =
        Request { system_prompt: "Be brief.", tools, messages: &user_messages, ..Request::default() };
    let schema =
        json!({"type": "array", "items": {"type": "object", "properties": {"degrees": {"type": "number"}}}});
    let (mut models, mut histories, mut valid_rows, mut invalid_rows) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for api in APIS {
        let server = MockServer::start_streaming(api).await;
        let model = create_model(api, &server.url, json!({})).unwrap();
        histories.push(
            [&user_messages[..], &pair_with_results(model.call(&first_request, |_| {}).await.unwrap(), "3")]
                .concat(),
        );
        valid_rows.extend(fixtures::build_events(api).into_iter().map(|event| json!([api, "event", event])));
        models.push((api, model, server));
    }
    for (api, model, server) in &models {
        // Each API receives its own turn and, as after a fallback, the turns of the other two.
        for history in &histories {
            model.call(&Request { messages: history, ..first_request }, |_| {}).await.unwrap();
            let messages =
                &[history, &[Message::Assistant(Turn::default()), Message::User("As JSON.".into())][..]]
                    .concat();
            model
                .call(
                    &Request { messages, output_schema: Some(&schema), forbid_tools: true, ..first_request },
                    |_| {},
                )
                .await
                .unwrap();
        }
        valid_rows
            .extend(server.requests.lock().unwrap().iter().map(|(_, _, body)| json!([api, "request", body])));
        // Negative controls: validation must fail for a nested field and for an unknown key.
        for (valid_text, invalid_text) in [(r#"_id":"c0"#, r#"_ib":"c0"#), (r#""description""#, r#""about""#)]
        {
            let body = server
                .requests
                .lock()
                .unwrap()
                .iter()
                .map(|request| request.2.to_string())
                .find(|body| body.contains(valid_text));
            invalid_rows.push(json!([
                api,
                "request",
                body.unwrap().replace(valid_text, invalid_text).parse::<Value>().unwrap()
            ]));
        }
    }

    let errors = validate_rows(&[&valid_rows[..], &invalid_rows].concat());
    assert_eq!(errors.len(), valid_rows.len() + invalid_rows.len());
    for (row, error) in valid_rows.iter().zip(&errors) {
        assert_eq!(*error, None, "{row}");
    }
    assert!(errors[valid_rows.len()..].iter().all(Option::is_some), "{:?}", &errors[valid_rows.len()..]);
}
