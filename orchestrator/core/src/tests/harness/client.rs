//! Encodes a rule's events as the journal messages that submitters, workers and operators write.

use bytes::Bytes;
use hopwise_protocol::{
    input::InputDigest,
    views::AdmissionQuery,
    wire::{self, Body, Envelope, Letters, Submission, Submitted, cancel, command, event, outcome::End},
};
use hopwise_workflow::Source;
use serde_json::{Value, json};

use super::{
    event::{Event, EventOptions},
    orchestrator::{START_TIME, SentDispatch, TestOrchestrator},
};
use crate::{namespace::build_submission_envelope, simulation::get_namespace};

const RATE_NAME: &str = "tool-search";

#[derive(Default)]
pub struct TestClient {
    orchestrator: TestOrchestrator,
    default_workflow: String,
    /// The subject and payload of each message that the events have written.
    sent_messages: Vec<(String, Bytes)>,
    /// The effects of all previous events.
    effect_history: Vec<Value>,
}

impl TestClient {
    pub fn new(workflows: &str, is_constrained: bool) -> Self {
        let mut client = Self::default();
        client.orchestrator.is_constrained = is_constrained;
        // This event raises the journal to the current format.
        client.orchestrator.apply_event("", event::Kind::LeaderElected(wire::LeaderElected {}));
        for yaml in workflows.split("---") {
            client.deploy_workflow(yaml);
            let name = yaml.lines().find_map(|line| line.trim().strip_prefix("name: "));
            client.default_workflow = name.expect("the workflow has a `name` line").into();
        }
        for effect in std::mem::take(&mut client.orchestrator.effects) {
            assert_eq!(effect["effect"], "applied", "a workflow does not compile: {}", effect["reason"]);
        }
        client
    }

    /// Returns the event's effects as JSON.
    pub fn send_event(&mut self, event: Event, options: &EventOptions) -> Vec<Value> {
        self.orchestrator.default_run_id = options.run_id;
        self.orchestrator.prepare_for_event();
        self.apply_event(event, options);
        self.orchestrator.assert_effects_match_state();
        self.effect_history.extend_from_slice(&self.orchestrator.effects);
        std::mem::take(&mut self.orchestrator.effects)
    }

    fn apply_event(&mut self, event: Event, options: &EventOptions) {
        let (run_id, workflow) = (options.run_id, self.default_workflow.clone());
        let build_submission =
            |input: Value| Some(Submission { input_json: input.to_string(), ..Submission::default() });
        let select_id = |id| Some(Letters { ids: vec![id], ..Letters::default() });
        match event {
            Event::Submit(input) => self.submit_run(run_id, workflow, build_submission(input)),
            Event::SubmitTo(name, input) => self.submit_run(run_id, name.into(), build_submission(input)),
            Event::SubmitRaw(submission) => self.submit_run(run_id, workflow, submission),
            Event::Tick(millis, deploy_index) => {
                let (tick, version) = (START_TIME + millis, self.orchestrator.versions[deploy_index].clone());
                let submission = Some(Submission { version, time: Some(tick), ..Submission::default() });
                self.send_submission(
                    run_id,
                    Submitted { workflow, submission, tick, ..Submitted::default() },
                );
            }
            Event::Admit => self.orchestrator.apply_event(run_id, event::Kind::Admitted(wire::Admitted {})),
            Event::BlockAdmission => self.orchestrator.is_admission_blocked = true,
            Event::EndLeaderWait => self.orchestrator.end_leader_wait(|wait| &*wait.run_id == run_id),
            Event::Advance(millis) => self.orchestrator.advance_clock(millis),
            Event::Expire(millis) => {
                let expired = wire::Expired { before: START_TIME + millis };
                self.orchestrator.apply_event("", event::Kind::Expired(expired));
            }
            Event::Redeliver => {
                let (subject, payload) = self.sent_messages.last().unwrap().clone();
                self.send_message(subject, payload);
            }

            Event::Succeed(path, output) => {
                let success = wire::Success { output_json: output.to_string(), ..Default::default() };
                self.send_outcome(path, End::Success(success), options);
            }
            Event::FailTransiently(path) => {
                self.send_outcome(path, build_failure("tool_failed", true), options)
            }
            Event::Fail(path, reason) => self.send_outcome(path, build_failure(reason, false), options),
            Event::Lose(path) => self.send_outcome(path, End::Lost(wire::Lost {}), options),
            Event::Pause(path, millis) => {
                let suspension = wire::Suspension { pause: Some(millis), ..Default::default() };
                self.send_outcome(path, End::Suspension(suspension), options);
            }
            Event::WaitForCircuit(path) => {
                let (name, error) = ("tool search".into(), "HTTP 503".into());
                let circuit = Some(wire::OpenCircuit { name, error, is_own_failure: true }.into());
                let suspension = wire::Suspension { pause: Some(1000), circuit, ..Default::default() };
                self.send_outcome(path, End::Suspension(suspension), options);
            }
            Event::Defer(path, millis) => {
                let deferring_rate = RATE_NAME.into();
                let suspension =
                    wire::Suspension { pause: Some(millis), deferring_rate, ..Default::default() };
                self.send_outcome(path, End::Suspension(suspension), options);
            }
            Event::RequestBudget(path, total) => {
                let needs = Some(wire::Allowance { tokens: Some(total), cost: Some(total), last: false });
                let suspension = wire::Suspension { needs, ..Default::default() };
                self.send_outcome(path, End::Suspension(suspension), options);
            }
            Event::CallTools(path, calls) => self.send_outcome(path, build_requests(calls, false), options),
            Event::RequestApproval(path, tool) => {
                self.send_outcome(path, build_requests(vec![(tool, json!({}))], true), options);
            }
            Event::OpenCall(path, timeout) => {
                let key = self.get_latest_dispatch(run_id, path).key.clone();
                let (dispatch, expires) = (key.dispatch_number, self.orchestrator.get_time() + timeout);
                let call = wire::OpenCall { tool: path.into(), call_id: "call".into(), dispatch, expires };
                self.orchestrator.open_calls.insert(key.task_id, call);
            }
            Event::RunWorker(respond) => self.run_worker(respond),

            Event::Deploy(yaml) => self.deploy_workflow(yaml),
            Event::Cancel => self.send_cancel(cancel::Target::Run(run_id.into())),
            Event::CancelBatch(name) => self.send_cancel(cancel::Target::Batch(name.into())),
            Event::Replay(path) => self.send_replay(select_id(self.find_id("dead_letter", run_id, path)), 0),
            Event::ReplayAll => self.send_replay(Some(Letters { all: true, ..Letters::default() }), 0),
            Event::ReplayRun(amount) => {
                self.send_replay(Some(Letters { run: run_id.into(), ..Letters::default() }), amount);
            }
            Event::Resolve(path, value) => {
                let id = self.find_id("dead_letter", run_id, path);
                let resolve = wire::Resolve { letter: id, value_json: value.to_string() };
                self.send_command(command::Kind::Resolve(resolve));
            }
            Event::Discard(path) => {
                let selection = select_id(self.find_id("dead_letter", run_id, path));
                self.send_command(command::Kind::Discard(wire::Discard { letters: selection }));
            }
            Event::Answer(path, mut answer) => {
                answer.as_object_mut().unwrap().entry("by").or_insert(json!("tester"));
                let question_id = self.find_id("question", run_id, path).parse().unwrap();
                self.send_message(
                    get_namespace().format_answer_subject(&question_id),
                    answer.to_string().into(),
                );
            }

            Event::QueryRun => {
                self.record_view(json!(self.orchestrator.build_run_view(run_id.parse().unwrap())))
            }
            Event::QueryRuns => {
                self.record_view(json!(self.orchestrator.state.list_runs(&Default::default())))
            }
            Event::QueryDeadLetters => {
                self.record_view(json!(self.orchestrator.state.list_dead_letters(&Default::default())));
            }
            Event::QueryQuestions => self.record_view(json!(self.orchestrator.list_questions())),
            Event::QueryAdmission(name, input) => {
                let query = AdmissionQuery {
                    run: run_id.parse().unwrap(),
                    workflow: name.parse().unwrap(),
                    input_digest: Some(InputDigest::compute(&input.to_string())),
                };
                self.record_view(json!(self.orchestrator.state.get_admission(&query)));
            }
            Event::WithOptions(event, options) => self.apply_event(*event, &options),
        }
    }

    fn record_view(&mut self, view: Value) {
        self.orchestrator.record_effect("view", json!({"view": view}));
    }

    /// The id in the step's latest effect of this `kind`.
    fn find_id(&self, kind: &str, run_id: &str, path: &str) -> String {
        let mut effects = self.effect_history.iter();
        let effect = effects.rfind(|it| it["effect"] == kind && it["run"] == run_id && it["step"] == path);
        effect.unwrap_or_else(|| panic!("`{path}` of {run_id} has no {kind}"))["id"].as_str().unwrap().into()
    }

    fn get_latest_dispatch(&self, run_id: &str, path: &str) -> &SentDispatch {
        let mut dispatches = self.orchestrator.dispatches.iter();
        let dispatch = dispatches.rfind(|it| it.fields["run"] == run_id && it.fields["step"] == path);
        dispatch.unwrap_or_else(|| panic!("`{path}` of {run_id} has no dispatch"))
    }

    fn send_message(&mut self, subject: String, payload: Bytes) {
        self.sent_messages.push((subject.clone(), payload.clone()));
        self.orchestrator.apply_message(subject, payload);
    }

    fn submit_run(&mut self, run_id: &str, workflow: String, submission: Option<Submission>) {
        let (sequence, time) = (self.sent_messages.len() as u64, self.orchestrator.get_time());
        self.send_submission(
            run_id,
            Submitted { workflow, submission, sequence, time, ..Submitted::default() },
        );
    }

    fn send_submission(&mut self, run_id: &str, submitted: Submitted) {
        let entry = build_submission_envelope(run_id.into(), String::new(), submitted);
        self.send_message(get_namespace().format_core_journal_subject(), entry.to_bytes());
    }

    fn send_outcome(&mut self, path: &str, end: End, options: &EventOptions) {
        let SentDispatch { key, envelope, .. } = self.get_latest_dispatch(options.run_id, path);
        let build_usage = |tokens| wire::Usage {
            input_tokens: tokens,
            cost: Some(tokens),
            model_calls: 1,
            ..Default::default()
        };
        let outcome = wire::Outcome {
            dispatch: options.dispatch.unwrap_or(key.dispatch_number),
            usage: options.tokens.map(build_usage),
            logged: !options.is_idempotent,
            idempotent: options.is_idempotent,
            passed_rates: Vec::from_iter(options.has_passed_rate.then(|| RATE_NAME.into())),
            end: Some(end),
            ..Default::default()
        };
        let queue = options.queue.map_or(key.queue.clone(), |queue| queue.parse().unwrap());
        let payload = Envelope { body: Some(Body::Outcome(outcome)), ..envelope.clone() }.to_bytes();
        self.send_message(get_namespace().format_work_journal_subject(&queue), payload);
    }

    fn run_worker(&mut self, respond: fn(&'static str, &Value) -> Option<Event>) {
        let (mut index, mut outcome_count) = (0, 0);
        while let Some(dispatch) = self.orchestrator.dispatches.get(index) {
            index += 1;
            let path = dispatch.fields["step"].as_str().unwrap().to_owned().leak();
            if dispatch.is_outstanding
                && let Some(outcome) = respond(path, &dispatch.fields)
            {
                let (outcome, options) = outcome.in_run(dispatch.key.run_id.to_string().leak()).into_parts();
                self.apply_event(outcome, &options);
                outcome_count += 1;
            }
        }
        self.orchestrator.effects.retain(|effect| effect["effect"] != "dispatch");
        self.orchestrator.record_effect("outcome_count", json!({"count": outcome_count}));
    }

    fn send_command(&mut self, kind: command::Kind) {
        let body = Body::Command(wire::Command { kind: Some(kind) });
        let envelope = Envelope::new(format!("command-{}", self.sent_messages.len()), body);
        self.send_message(get_namespace().format_control_journal_subject(), envelope.to_bytes());
    }

    fn deploy_workflow(&mut self, yaml: &str) {
        let source_json = serde_json::to_string(&Source::from_yaml(yaml)).unwrap();
        self.send_command(command::Kind::Deploy(wire::Deploy { source_json }));
    }

    fn send_cancel(&mut self, target: cancel::Target) {
        self.send_command(command::Kind::Cancel(wire::Cancel { target: Some(target) }));
    }

    fn send_replay(&mut self, selection: Option<Letters>, budget_increase: u64) {
        let replay =
            wire::Replay { letters: selection, more_tokens: budget_increase, more_cost: budget_increase };
        self.send_command(command::Kind::Replay(replay));
    }
}

fn build_failure(reason: &str, retryable: bool) -> End {
    let (reason, message, call_id) = (reason.into(), "injected error".into(), "call".into());
    End::Failure(wire::Failure { reason, message, retryable, call_id, repeats_side_effect: None })
}

fn build_requests(calls: Vec<(&str, Value)>, approval: bool) -> End {
    let build_request = |(index, (tool, arguments)): (usize, (&str, Value))| wire::Request {
        call_id: index.to_string(),
        tool: tool.into(),
        arguments_json: arguments.to_string(),
        approval,
        remark: String::new(),
    };
    let requests = calls.into_iter().enumerate().map(build_request).collect();
    End::Suspension(wire::Suspension { requests, ..Default::default() })
}
