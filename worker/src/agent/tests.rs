//! Tests the agent's decisions by applying checkpoint entries, without I/O.

use hopwise_models::ToolSpec;
use hopwise_protocol::{
    failure_reason::FailureReason,
    wire::{
        AgentWork, Claim, ModelFault, ModelIntent, ModelReply, Success, ToolCall, ToolIntent, entry::Kind,
        outcome::End,
    },
};
use serde_json::json;

use super::{
    build_opening,
    decision::{AgentAction, decide_next_action},
};
use crate::{
    context::DispatchExit,
    state::{TaskState, entries},
};

struct AgentFixture {
    work: AgentWork,
    state: TaskState,
    correction_kinds: Vec<String>,
}

impl AgentFixture {
    fn new(work: AgentWork) -> Self {
        let work =
            AgentWork { max_turns: Some(work.max_turns).filter(|&turns| turns > 0).unwrap_or(20), ..work };
        let tool = ToolSpec { name: "look".into(), description: String::new(), parameters: json!({}) };
        let mut agent = Self { state: TaskState::new(1000), work, correction_kinds: Vec::new() };
        agent.start_attempt(1);
        agent.state.apply_entry(Kind::Opening(build_opening(&agent.work, &[tool])), 1);
        agent
    }

    fn with_schema(schema: serde_json::Value, check_citations: bool) -> Self {
        Self::new(AgentWork {
            output_schema_json: schema.to_string(),
            check_citations,
            ..AgentWork::default()
        })
    }

    fn start_attempt(&mut self, attempt: u32) {
        self.state.apply_entry(Kind::Claim(Claim { attempt, ..Claim::default() }), 1);
    }

    /// Applies entries until an action requires I/O, and returns that action or the failure reason.
    fn advance_to_io(&mut self) -> Result<AgentAction, FailureReason> {
        loop {
            match decide_next_action(&self.state, &self.work, &[]) {
                Ok(AgentAction::AppendEntry(entry)) => {
                    if let Kind::Correction(correction) = &entry {
                        self.correction_kinds.push(correction.kind.clone());
                    }
                    self.state.apply_entry(entry, 1);
                }
                Ok(action) => return Ok(action),
                Err(DispatchExit::End(End::Failure(failure))) => return Err(failure.reason.as_str().into()),
                Err(other) => panic!("{other:?}"),
            }
        }
    }

    fn receive_reply(&mut self, reply: ModelReply) -> Result<AgentAction, FailureReason> {
        assert_eq!(self.advance_to_io(), Ok(AgentAction::CallModel));
        self.state.apply_entry(Kind::ModelReply(reply), 1);
        self.advance_to_io()
    }

    fn receive_text(&mut self, text: &str) -> Result<AgentAction, FailureReason> {
        self.receive_reply(ModelReply { text: text.into(), ..ModelReply::default() })
    }

    fn finish_with_text(&mut self, text: &str) -> Success {
        match self.receive_text(text) {
            Ok(AgentAction::Finish(success)) => success,
            other => panic!("{other:?}"),
        }
    }

    fn run_tool_turn(
        &mut self,
        arguments: &str,
        result: &str,
        idempotent: bool,
    ) -> Result<(), FailureReason> {
        let call_id = self.state.generate_call_ids().next().unwrap();
        let call =
            ToolCall { call_id: call_id.clone(), tool: "look".into(), arguments_json: arguments.into() };
        assert_eq!(
            self.receive_reply(ModelReply { calls: vec![call.clone()], ..ModelReply::default() })?,
            AgentAction::CallTools
        );
        self.state.apply_entry(
            Kind::ToolIntent(ToolIntent { call: Some(call), idempotent, ..ToolIntent::default() }),
            1,
        );
        self.state.apply_entry(entries::build_result(&call_id, json!(result).to_string()), 1);
        Ok(())
    }
}

#[test]
fn an_intent_whose_call_was_not_sent_is_not_counted_in_usage() {
    let mut state = TaskState::default();
    let call = ToolCall { call_id: "call-1".into(), tool: "pay".into(), arguments_json: "{}".into() };
    let intent = Kind::ToolIntent(ToolIntent { call: Some(call), ..ToolIntent::default() });
    for (entry, expected_count) in [
        (intent.clone(), 1),
        (entries::build_unsent_result("call-1"), 0),
        (intent, 1),
        (entries::build_result("call-1", "1".to_owned()), 1),
    ] {
        state.apply_entry(entry, 1);
        assert_eq!(state.usage.tool_calls, expected_count);
    }
}

#[test]
fn only_repeated_calls_without_new_results_fail_with_no_progress() {
    type BuildTurn = fn(usize) -> (String, String);
    let cases: [(&str, BuildTurn, bool, Option<usize>); 8] = [
        ("one call", |_| ("{}".into(), "same".into()), true, Some(3)),
        (
            "key order and whitespace",
            |turn| ([r#"{"a":1,"b":2}"#, r#"{ "b": 2, "a": 1 }"#][turn % 2].into(), "same".into()),
            true,
            Some(3),
        ),
        ("number notation", |turn| (format!("[1.0{}]", "0".repeat(turn)), "same".into()), true, Some(3)),
        ("distinct long ids", |turn| (format!("1234567890123456789012345{turn}"), "same".into()), true, None),
        ("a cycle", |turn| ((turn % 2).to_string(), "same".into()), true, Some(4)),
        ("polling with changing results", |turn| ("{}".into(), turn.to_string()), true, None),
        (
            "a non-idempotent call with a new id each time",
            |turn| ("{}".into(), turn.to_string()),
            false,
            Some(3),
        ),
        ("a check between edits", |turn| ((turn % 2 * turn).to_string(), "same".into()), false, None),
    ];
    for (case, build_turn, idempotent, expected_failure_turn) in cases {
        let mut agent = AgentFixture::new(AgentWork::default());
        let actual_failure = (0..12).find_map(|turn| {
            agent
                .run_tool_turn(&build_turn(turn).0, &build_turn(turn).1, idempotent)
                .err()
                .map(|reason| (turn, reason))
        });
        assert_eq!(
            actual_failure,
            expected_failure_turn.map(|turn| (turn, FailureReason::NoProgress)),
            "{case}"
        );
        assert_eq!(agent.correction_kinds.len(), usize::from(expected_failure_turn.is_some()), "{case}");
        agent.start_attempt(2);
        assert!(agent.advance_to_io().is_ok(), "{case}: a new attempt continues");
    }
}

#[test]
fn repairs_are_limited_per_attempt() {
    let mut agent = AgentFixture::with_schema(json!({"type": "object", "required": ["n"]}), false);
    assert!(!agent.state.conversation.as_ref().unwrap().forbids_tools());
    assert_eq!(agent.receive_text("Seven."), Ok(AgentAction::CallModel));
    assert!(agent.state.conversation.as_ref().unwrap().forbids_tools());
    assert_eq!(agent.receive_text("{}"), Ok(AgentAction::CallModel));
    assert_eq!(agent.receive_text(" "), Err(FailureReason::InvalidOutput));
    agent.start_attempt(1);
    assert_eq!(
        agent.advance_to_io(),
        Err(FailureReason::InvalidOutput),
        "the same attempt, dispatched again"
    );
    agent.start_attempt(2);
    assert_eq!(agent.advance_to_io(), Ok(AgentAction::CallModel));
    assert!(!agent.state.conversation.as_ref().unwrap().forbids_tools());
    assert_eq!(agent.finish_with_text("```json\n{\"n\": 7}\n```").output_json, r#"{"n":7}"#);
}

#[test]
fn a_truncated_reply_is_not_accepted() {
    let mut agent = AgentFixture::new(AgentWork::default());
    let truncated_reply =
        ModelReply { text: "It is".into(), fault: ModelFault::CutOff.into(), ..ModelReply::default() };
    assert_eq!(agent.receive_reply(truncated_reply), Ok(AgentAction::CallModel));
    assert_eq!(agent.finish_with_text("Seven.\n").output_json, "\"Seven.\"");
}

#[test]
fn the_last_turn_requests_an_answer_and_adds_a_warning() {
    let mut agent = AgentFixture::new(AgentWork { max_turns: 3, ..AgentWork::default() });
    agent.run_tool_turn("1", "a", true).unwrap();
    agent.run_tool_turn("2", "b", true).unwrap();
    assert!(agent.correction_kinds.is_empty());
    assert!(agent.finish_with_text("Perhaps seven.").warnings[0].contains("ran out of turns"));
    assert_eq!(agent.correction_kinds, ["last_turn"]);
}

#[test]
fn an_unrepaired_citation_is_removed_unless_the_schema_requires_it() {
    let claims = r#"[{"quote": "rates fell"}, {"quote": "rates rose"}]"#;
    for (schema, expects_success) in
        [(json!({"type": "array"}), true), (json!({"type": "array", "minItems": 2}), false)]
    {
        let mut agent = AgentFixture::with_schema(schema, true);
        agent.run_tool_turn("{}", "In May, rates fell.", true).unwrap();
        assert_eq!(
            [agent.receive_text(claims), agent.receive_text(claims)],
            [Ok(AgentAction::CallModel), Ok(AgentAction::CallModel)]
        );
        if expects_success {
            let success = agent.finish_with_text(claims);
            assert_eq!(success.output_json, r#"[{"quote":"rates fell"}]"#);
            assert_eq!(success.doubtful_json, r#"[{"quote":"rates rose"}]"#);
        } else {
            assert_eq!(agent.receive_text(claims), Err(FailureReason::InvalidOutput));
        }
    }
}

#[test]
fn a_call_counts_at_its_upper_bounds_until_its_reply_is_logged() {
    let mut state = AgentFixture::new(AgentWork::default()).state;
    let intent =
        ModelIntent { max_input_tokens: 100, max_output_tokens: 900, max_cost: Some(50), model: "m".into() };
    state.apply_entry(Kind::ModelIntent(intent.clone()), 1);
    state.apply_entry(Kind::ModelIntent(intent), 2);
    assert_eq!((state.usage.sum_tokens(), state.usage.cost), (2000, Some(100)));
    let reply = ModelReply { input_tokens: 20, output_tokens: 10, cost: Some(3), ..ModelReply::default() };
    state.apply_entry(Kind::ModelReply(reply), 2);
    assert_eq!((state.usage.sum_tokens(), state.usage.cost, state.usage.model_calls), (1030, Some(53), 2));
}

#[test]
fn usage_is_estimated_unless_the_provider_reported_it() {
    let intent =
        ModelIntent { max_input_tokens: 100, max_output_tokens: 900, max_cost: Some(50), model: "m".into() };
    let build_reply = |input_tokens, output_tokens, cost, usage_estimated| {
        Some(ModelReply { input_tokens, output_tokens, cost, usage_estimated, ..ModelReply::default() })
    };
    for (case, reply, expected) in [
        ("no logged reply", None, (100, 900, 50)),
        ("reported", build_reply(20, 10, Some(3), Some(false)), (0, 0, 0)),
        ("reported at the bounds", build_reply(100, 900, Some(50), Some(false)), (0, 0, 0)),
        ("not reported", build_reply(100, 900, Some(50), Some(true)), (100, 900, 50)),
        ("older worker, reported", build_reply(20, 900, Some(40), None), (0, 0, 0)),
        ("older worker, not reported", build_reply(100, 900, Some(50), None), (100, 900, 50)),
    ] {
        let mut state = AgentFixture::new(AgentWork::default()).state;
        state.apply_entry(Kind::ModelIntent(intent.clone()), 1);
        reply.into_iter().for_each(|reply| state.apply_entry(Kind::ModelReply(reply), 1));
        let usage = state.usage;
        assert_eq!(
            (usage.estimated_input_tokens, usage.estimated_output_tokens, usage.estimated_cost),
            expected,
            "{case}"
        );
    }
}
