//! Tests the providers against mock servers, the official SDKs' types and, optionally, a real model.

mod calls;
mod fixtures;
mod real_model;
mod sdk;
mod streams;

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::*;

const APIS: [Api; 3] = [Api::OpenaiChat, Api::Openai, Api::Anthropic];

fn create_model(api: Api, base_url: &str, options: Value) -> Result<Model, ConfigError> {
    let mut config = json!({"api": api, "model": "m", "base_url": base_url});
    config.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
    Model::new(serde_json::from_value(config).unwrap())
}

fn create_weather_tools() -> [ToolSpec; 1] {
    let parameters =
        json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    [ToolSpec { name: "weather.now".into(), description: "The temperature in a city.".into(), parameters }]
}

/// Returns `turn` and a result for each of its tool calls. The second result is an error.
fn pair_with_results(turn: Turn, content: &str) -> [Message; 2] {
    let results = turn.tool_calls.iter().enumerate();
    let results = results.map(|(index, call)| ToolResult {
        call_id: call.id.clone(),
        content: content.into(),
        is_error: index == 1,
    });
    let results = Message::ToolResults(results.collect());
    [Message::Assistant(turn), results]
}

/// Records every request, and returns the same response to each.
struct MockServer {
    url: String,
    requests: Arc<Mutex<Vec<(Uri, HeaderMap, Value)>>>,
}

impl MockServer {
    async fn start<R: IntoResponse>(respond: impl Fn() -> R + Clone + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server =
            Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        let router = Router::new().fallback(async move |uri, headers, axum::Json(body)| -> Response {
            requests.lock().unwrap().push((uri, headers, body));
            respond().into_response()
        });
        tokio::spawn(axum::serve(listener, router).into_future());
        server
    }

    async fn start_streaming(api: Api) -> Self {
        Self::start(move || {
            ([("content-type", "text/event-stream")], fixtures::encode_sse(&fixtures::build_events(api)))
        })
        .await
    }

    fn get_last_request(&self) -> (Uri, HeaderMap, Value) {
        self.requests.lock().unwrap().last().unwrap().clone()
    }
}
