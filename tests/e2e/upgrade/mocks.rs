//! The mock tools and model, and their log of calls.
//!
//! A reply depends only on the request and on the log. A fixture stores the log, so the replies
//! continue in another process where they stopped.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use hopwise_tests::prelude::*;
use hopwise_tests::{Proxy, Reply};
use serde::{Deserialize, Serialize};

const RECEIPT_PREFIX: &str = "receipt-";

/// With [`Mocks::get_worker_config`], each model reply costs one dollar.
const REPLY_TOKENS: u64 = 100;

/// Compressible text above the 1 MiB message limit, in which a lost or reordered chunk is detectable.
pub fn build_large_text() -> String {
    (0..110).map(|index| format!("{index:04}{}", "x".repeat(9996))).collect()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedCall {
    /// A tool call's `step` argument, or `<agent>:<turn>` for a model call.
    pub label: String,
    /// Empty for a model call.
    pub idempotency_key: String,
    /// The name of the worker's process, or `proxy` for the tool `transfer`.
    pub caller: String,
}

/// The calls of each run id, in order of arrival.
pub type CallLog = BTreeMap<String, Vec<LoggedCall>>;

/// The arguments of every mock tool. It returns `receipt-<step>-<call number>`.
#[derive(Deserialize)]
struct ToolArguments {
    run: String,
    step: String,
    /// How the first calls fail, one entry for each.
    #[serde(default)]
    faults: Vec<Fault>,
    /// Appended to the receipt.
    text: Option<String>,
    /// Whether to append [`build_large_text`] to the receipt.
    #[serde(default)]
    large: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Fault {
    ServerError,
    NoAnswer,
    InvalidOutput,
}

pub struct Mocks {
    /// Carries the calls of the tool `transfer`. Cutting it leaves their outcome unknown.
    pub transfer_proxy: Proxy,
    call_log: Mutex<CallLog>,
    /// How many calls of each run id the last [`Self::assert_calls`] accepted.
    asserted_call_counts: Mutex<BTreeMap<String, usize>>,
    /// By run id.
    gates: Mutex<BTreeMap<String, Gate>>,
}

impl Mocks {
    /// Declares the tools and agents in `environment`. `call_log` holds the calls made before it started.
    pub async fn install(environment: &TestEnvironment, call_log: CallLog) -> Result<Arc<Self>> {
        let mocks = Arc::new(Self {
            transfer_proxy: Proxy::start([environment.get_mock_address()]).await?,
            call_log: call_log.into(),
            asserted_call_counts: Mutex::default(),
            gates: Mutex::default(),
        });
        for tool in [
            environment.mock_tool("lookup").idempotent(),
            environment.mock_tool("charge").with_option("timeout", "10m"),
            environment.mock_tool("refund").with_option("approve", true),
            environment.mock_tool("transfer").with_option("timeout", "10m"),
        ] {
            let mocks = mocks.clone();
            tool.set_responder(move |call| mocks.build_tool_reply(call));
        }
        for agent in ["clerk", "supervisor"] {
            let mocks = mocks.clone();
            environment
                .mock_agent(&agent.to_uppercase())
                .set_responder(move |request| mocks.build_model_reply(agent, request));
        }
        Ok(mocks)
    }

    /// The settings that every worker needs in addition to the test environment's.
    pub fn get_worker_config(&self) -> Value {
        let transfer_url = format!("http://{}/tool/proxy/transfer", self.transfer_proxy.addresses()[0]);
        json!({
            "models": {"default": {"price": {"input": 0, "output": 1_000_000 / REPLY_TOKENS}}},
            "tools": {"transfer": {"http": {"url": transfer_url}}},
        })
    }

    pub fn get_call_log(&self) -> CallLog {
        self.call_log.lock().unwrap().clone()
    }

    pub fn get_calls(&self, run_id: &str) -> Vec<LoggedCall> {
        self.call_log.lock().unwrap().get(run_id).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn assert_calls(&self, run_id: &str, expected_labels: &[&str]) {
        let labels: Vec<_> = self.get_calls(run_id).into_iter().map(|call| call.label).collect();
        assert_eq!(labels, expected_labels, "the calls of run {run_id}");
        self.asserted_call_counts.lock().unwrap().insert(run_id.into(), labels.len());
    }

    /// Detects a call that arrived after its run was verified, and a run that was never verified.
    pub fn assert_no_other_calls(&self) {
        let asserted_call_counts = self.asserted_call_counts.lock().unwrap().clone();
        for (run_id, calls) in self.get_call_log() {
            assert_eq!(Some(&calls.len()), asserted_call_counts.get(&run_id), "run {run_id} made {calls:?}");
        }
    }

    /// Tool calls of `run_id` stay in flight until `gate` opens.
    pub fn block_tool_calls(&self, run_id: &str, gate: &Gate) {
        self.gates.lock().unwrap().insert(run_id.into(), gate.clone());
    }

    /// Returns how many calls of `run_id` now have this `label`.
    fn log_call(&self, run_id: &str, label: &str, idempotency_key: &str, caller: &str) -> usize {
        let mut call_log = self.call_log.lock().unwrap();
        let calls = call_log.entry(run_id.into()).or_default();
        calls.push(LoggedCall {
            label: label.into(),
            idempotency_key: idempotency_key.into(),
            caller: caller.into(),
        });
        calls.iter().filter(|call| call.label == label).count()
    }

    fn build_tool_reply(&self, call: &tool::Call) -> Reply<tool::ToolResponse> {
        let ToolArguments { run, step, faults, text, large } =
            ToolArguments::deserialize(&call.arguments).expect("the arguments match `ToolArguments`");
        let call_number = self.log_call(&run, &step, &call.idempotency_key, &call.caller);
        let suffix = text.or(large.then(build_large_text)).map_or_default(|text| format!(" {text}"));
        let reply = match faults.get(call_number - 1) {
            Some(Fault::ServerError) => tool::reply_status(500, "scripted server error"),
            Some(Fault::NoAnswer) => tool::hang(),
            Some(Fault::InvalidOutput) => tool::reply_json(json!("no receipt")),
            None => tool::reply_json(json!(format!("{RECEIPT_PREFIX}{step}-{call_number}{suffix}"))),
        };
        match self.gates.lock().unwrap().get(&run) {
            Some(gate) => reply.with_gate(gate),
            None => reply,
        }
    }

    /// The prompt is `<run id> <JSON list of [tool, arguments]>`. Each turn makes the next call of the
    /// list. The answer lists the receipts in all tool results, so it depends on the whole conversation.
    fn build_model_reply(&self, agent: &str, request: &model::Request) -> Reply<model::ModelResponse> {
        let prompt = request.get_prompt();
        let (run_id, tool_calls) = prompt.split_once(' ').expect("the prompt starts with a run id");
        let tool_calls: Vec<(String, Value)> =
            serde_json::from_str(tool_calls).expect("the prompt ends with a list of tool calls");
        self.log_call(run_id, &format!("{agent}:{}", request.get_turn_index()), "", &request.caller);
        let reply = match tool_calls.get(request.get_turn_index()) {
            Some((tool, arguments)) => call_tool(tool, arguments.clone()),
            None => {
                let tool_results = request.list_tool_results().join(" ");
                let words =
                    tool_results.split(|character: char| !character.is_alphanumeric() && character != '-');
                let receipts: Vec<_> = words.filter(|word| word.starts_with(RECEIPT_PREFIX)).collect();
                reply_text(format!("[{}]", receipts.join(", ")))
            }
        };
        reply.with_output_tokens(REPLY_TOKENS)
    }
}
