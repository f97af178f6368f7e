//! Mock tools. Their call log is in the test process, so it survives a worker's crash.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::{Value, json};

use super::{Gate, Reply, ScriptedMock};
use crate::paths;

#[derive(Clone, Debug)]
pub struct Call {
    pub arguments: Value,
    pub idempotency_key: String,
    /// The name of the worker's process.
    pub caller: String,
    pub arrival_time: Instant,
}

#[derive(Clone)]
pub struct ToolResponse(StatusCode, HeaderMap, Bytes);

pub fn reply_json(result: Value) -> Reply<ToolResponse> {
    reply_status(200, &result.to_string())
}

/// A transient failure: HTTP 503, or exit code 1 for a command tool.
pub fn reply_transient_error(message: &str) -> Reply<ToolResponse> {
    reply_status(503, message)
}

/// A command tool exits with 1 for any `status` other than 200.
pub fn reply_status(status: u16, body: &str) -> Reply<ToolResponse> {
    reply_with_header(status, "content-type", "application/json", body)
}

/// A reply whose only header is `name: value`.
pub fn reply_with_header(
    status: u16,
    name: &'static str,
    value: &'static str,
    body: &str,
) -> Reply<ToolResponse> {
    let status = StatusCode::from_u16(status).expect("an HTTP status");
    let headers = HeaderMap::from_iter([(HeaderName::from_static(name), HeaderValue::from_static(value))]);
    Reply::new(ToolResponse(status, headers, body.to_owned().into()))
}

/// Accepts the call and never replies.
pub fn hang() -> Reply<ToolResponse> {
    reply_json(Value::Null).with_gate(&Gate::new())
}

/// Set the options first: `queue_replies`, `set_responder` and `set_default_reply` return only the inner
/// mock.
#[derive(Clone)]
pub struct Tool {
    mock: ScriptedMock<Call, ToolResponse>,
    options: Arc<Mutex<Options>>,
}

#[derive(Default)]
struct Options {
    is_command: bool,
    entry: serde_json::Map<String, Value>,
}

impl Tool {
    /// Sets `key`, such as `timeout` or `approve`, in the tool's entry of the worker configuration.
    pub fn with_option(self, key: &str, value: impl Into<Value>) -> Self {
        self.options.lock().unwrap().entry.insert(key.into(), value.into());
        self
    }

    pub fn idempotent(self) -> Self {
        self.with_option("idempotent", true)
    }

    /// Makes it a `command` tool, which starts a process for each call.
    pub fn into_command(self) -> Self {
        self.options.lock().unwrap().is_command = true;
        self
    }

    /// Replies with the call's arguments after `gate` opens.
    pub fn echo_after_gate(&self, gate: &Gate) -> ScriptedMock<Call, ToolResponse> {
        let gate = gate.clone();
        self.set_responder(move |call| reply_json(call.arguments.clone()).with_gate(&gate))
    }
}

impl Deref for Tool {
    type Target = ScriptedMock<Call, ToolResponse>;

    fn deref(&self) -> &Self::Target {
        &self.mock
    }
}

#[derive(Default)]
pub(crate) struct Tools(Mutex<BTreeMap<String, Tool>>);

impl Tools {
    pub fn get_or_create_tool(&self, name: &str) -> Tool {
        let echo = |call: &Call| reply_json(call.arguments.clone());
        let create_tool = || Tool { mock: ScriptedMock::new(echo), options: Arc::default() };
        self.0.lock().unwrap().entry(name.into()).or_insert_with(create_tool).clone()
    }

    /// Returns the value of `tools:` in a worker configuration.
    pub fn build_config_entries(&self, address: SocketAddr, caller: &str) -> Value {
        let build_entry = |(name, tool): (&String, &Tool)| {
            let options = tool.options.lock().unwrap();
            let (mut entry, path) = (Value::from(options.entry.clone()), format!("/tool/{caller}/{name}"));
            if options.is_command {
                let python = paths::get_venv_program("python").unwrap_or_else(|error| panic!("{error}"));
                let script = paths::get_workspace_root().join("tests/src/mock/tool.py");
                entry["command"] = json!([python, "-IS", script, address.port().to_string(), path]);
            } else {
                entry["http"] = json!({"url": format!("http://{address}{path}"), "method": "POST"});
            }
            (name.clone(), entry)
        };
        self.0.lock().unwrap().iter().map(build_entry).collect()
    }
}

pub(super) async fn handle_request(
    State(tools): State<Arc<Tools>>,
    Path((caller, name)): Path<(String, String)>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let Ok(arguments) = serde_json::from_slice(&body) else {
        return (StatusCode::BAD_REQUEST, "the arguments are not JSON").into_response();
    };
    let key = headers.get("Idempotency-Key").and_then(|key| key.to_str().ok()).unwrap_or_default().into();
    let call = tools.get_or_create_tool(&name).begin_call(Call {
        arguments,
        idempotency_key: key,
        caller,
        arrival_time: Instant::now(),
    });
    call.wait_until_due().await;
    let ToolResponse(status, headers, body) = call.reply.response.clone();
    (status, headers, body).into_response()
}
