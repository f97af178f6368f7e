//! Workers that follow the protocol, keep a checkpoint log for each task, and fail at random.

use std::collections::BTreeMap;

use hopwise_protocol::{
    SubjectToken,
    wire::{
        AgentWork, Allowance, Body, Envelope, Failure, Lost, OpenCall, Outcome, Request, Success, Suspension,
        Task, Usage, outcome::End, task::Work,
    },
};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{journal::get_namespace, simulator::Simulator};
use crate::namespace::{DispatchKey, OutboxMessage};

/// A model call whose reply is not logged counts at this maximum.
const MAX_CALL_TOKENS: u64 = 100;

const TOOL_TIMEOUT_MILLIS: u64 = 15_000;

#[derive(Default)]
pub struct CheckpointStore {
    logs: BTreeMap<Uuid, CheckpointLog>,
}

#[derive(Default)]
struct CheckpointLog {
    /// The highest dispatch that has claimed or closed the log.
    claimed_dispatch: u32,
    usage: Usage,
    turn_count: u32,
    /// The dispatch that sent a non-idempotent call and logged no result.
    open_call_dispatch: Option<u32>,
    open_call_expiry: u64,
    /// The attempt in which a non-idempotent call was sent and failed.
    failed_attempt: Option<u32>,
    success: Option<End>,
}

impl CheckpointStore {
    /// If `message` cancels a dispatch, closes its task's log and returns the log's open calls.
    pub fn close_log(&mut self, message: &OutboxMessage) -> Vec<OpenCall> {
        let OutboxMessage::CancelDispatch(key) = message else { return Vec::new() };
        let log = self.logs.entry(key.task_id).or_default();
        log.claimed_dispatch = log.claimed_dispatch.max(key.dispatch_number);
        let expires = log.open_call_expiry;
        Vec::from_iter(log.open_call_dispatch.map(|dispatch| OpenCall {
            dispatch,
            expires,
            ..OpenCall::default()
        }))
    }
}

fn build_success(output_json: impl ToString) -> End {
    End::Success(Success { output_json: output_json.to_string(), ..Success::default() })
}

fn build_failure(reason: &str, retryable: bool) -> End {
    End::Failure(Failure {
        reason: reason.into(),
        message: "simulated".into(),
        retryable,
        call_id: "call".into(),
        repeats_side_effect: None,
    })
}

fn build_declined_charge() -> End {
    let (reason, repeats_side_effect) = ("tool_failed".into(), Some(true));
    End::Failure(Failure { reason, retryable: true, repeats_side_effect, ..Failure::default() })
}

fn build_suspension(calls: &[(&str, Value)]) -> End {
    let build_request = |(index, (tool, arguments)): (usize, &(&str, Value))| Request {
        call_id: index.to_string(),
        tool: tool.to_string(),
        arguments_json: arguments.to_string(),
        approval: *tool == "refund",
        remark: String::new(),
    };
    let requests = calls.iter().enumerate().map(build_request).collect();
    End::Suspension(Suspension { requests, ..Suspension::default() })
}

impl Simulator {
    pub fn handle_dispatch(&mut self, key: &DispatchKey, envelope: Envelope) {
        let Some(Body::Task(task)) = &envelope.body else { panic!("the body of {key:?} is not a task") };
        let mut log = self.checkpoints.logs.remove(&key.task_id).unwrap_or_default();
        let end = match &log.success {
            Some(success) => success.clone(),
            None if task.dispatch <= log.claimed_dispatch => End::Lost(Lost {}),
            None => {
                log.claimed_dispatch = task.dispatch;
                self.run_task(key, task, envelope.attempt, &mut log)
            }
        };
        log.success = matches!(end, End::Success(_)).then(|| end.clone());
        let usage = (!matches!(end, End::Lost(_))).then_some(log.usage);
        self.checkpoints.logs.insert(key.task_id, log);
        let sends_wrong_queue_outcome = self.rng.u8(..20) == 0;
        let mut send_outcome = |queue: &SubjectToken, end| {
            let outcome = Outcome { dispatch: task.dispatch, usage, end: Some(end), ..Outcome::default() };
            let payload = Envelope { body: Some(Body::Outcome(outcome)), ..envelope.clone() }.to_bytes();
            self.send_journal_write(get_namespace().format_work_journal_subject(queue), payload);
        };
        send_outcome(&key.queue, end);
        if sends_wrong_queue_outcome {
            send_outcome(&"wrong-queue".parse().unwrap(), build_success("\"forged\""));
        }
    }

    fn run_task(&mut self, key: &DispatchKey, task: &Task, attempt: u32, log: &mut CheckpointLog) -> End {
        if log.open_call_dispatch.is_some_and(|dispatch| dispatch > task.repeat_unknown_through) {
            return build_failure("outcome_unknown", false);
        }
        match task.work.as_ref().expect("`Task.work` is set") {
            _ if log.failed_attempt == Some(attempt) => build_declined_charge(),
            _ if self.should_inject_fault(15) => build_failure("tool_failed", true),
            _ if self.should_inject_fault(4) => build_failure("bad_key", false),
            _ if self.should_inject_fault(4) => End::Lost(Lost {}),
            _ if self.should_inject_fault(4) => {
                End::Suspension(Suspension { pause: Some(500), ..Suspension::default() })
            }
            Work::Tool(tool) if tool.name == "charge" => {
                self.checker.record_non_idempotent_call(key.task_id);
                log.open_call_dispatch = self.should_inject_fault(30).then_some(task.dispatch);
                log.open_call_expiry = self.now + TOOL_TIMEOUT_MILLIS;
                if log.open_call_dispatch.is_some() {
                    End::Lost(Lost {})
                } else if self.should_inject_fault(15) {
                    log.failed_attempt = Some(attempt);
                    build_declined_charge()
                } else {
                    build_success(&tool.arguments_json)
                }
            }
            Work::Tool(tool) => build_success(&tool.arguments_json),
            Work::Agent(agent) => self.call_model(key, task, agent, log),
        }
    }

    fn call_model(
        &mut self,
        key: &DispatchKey,
        task: &Task,
        agent: &AgentWork,
        log: &mut CheckpointLog,
    ) -> End {
        let required = log.usage.sum_tokens() + MAX_CALL_TOKENS;
        if task.allowance.is_some_and(|allowance| {
            [allowance.tokens, allowance.cost].iter().flatten().any(|&limit| limit < required)
        }) {
            let needs = Allowance { tokens: Some(required), cost: Some(required), last: false };
            return End::Suspension(Suspension { needs: Some(needs), ..Suspension::default() });
        }
        let crashes = self.should_inject_fault(10);
        let tokens = if crashes { MAX_CALL_TOKENS } else { self.rng.u64(10..=MAX_CALL_TOKENS) };
        log.usage.add(&Usage {
            input_tokens: tokens,
            cost: Some(tokens),
            model_calls: 1,
            ..Usage::default()
        });
        self.checker.record_model_call(key.task_id, tokens);
        if crashes {
            return End::Lost(Lost {});
        }
        log.turn_count += 1;
        let build_arguments = |text: &str| json!({ "task": text });
        match (agent.name.as_str(), log.turn_count) {
            ("supervisor", 1) => build_suspension(&[
                ("delegate_to_writer", build_arguments("a")),
                ("delegate_to_writer", build_arguments("a")),
                ("delegate_to_ping", build_arguments("b")),
            ]),
            ("supervisor", 2) => build_suspension(&[
                ("notes_write", json!({ "key": "k", "value": 1 })),
                ("refund", json!({})),
                ("delegate_to_writer", build_arguments("c")),
            ]),
            ("ping", _) if self.rng.u8(..4) > 0 => {
                build_suspension(&[("handoff_to_pong", build_arguments("d"))])
            }
            ("pong", _) => build_suspension(&[("handoff_to_ping", build_arguments("e"))]),
            ("classifier", _) => build_success(json!({ "scene": "left" })),
            ("reviewer", _) => {
                let issue = if agent.output_schema_json.contains("index") {
                    json!({ "index": 1, "issue": "x" })
                } else {
                    json!("x")
                };
                build_success(json!({ "approved": self.rng.bool(), "issues": [issue] }))
            }
            _ => build_success("\"done\""),
        }
    }
}
