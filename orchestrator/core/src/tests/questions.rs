//! `ask` steps and tool approvals.

use super::harness::*;

const CONFIRM: &str = "name: main\nsteps: { confirm: { ask: { question: 'Sure?' } } }";

#[test]
fn the_first_valid_answer_closes_a_question() {
    check_rules([
        Rule::new("a second answer is refused", CONFIRM)
            .on(Submit(json!({})), [Question("confirm").with(json!({"question": "Sure?", "kind": "ask"}))])
            .on(QueryRuns, [View(json!([{"status": "waiting"}]))])
            .on(Answer("confirm", json!({"approve": false})), [Applied(1), Output(json!(false))])
            .on(Answer("confirm", json!({"approve": true})), [Refused(&["no such open question"])]),
        Rule::new(
            "an invalid answer leaves the question open",
            "name: main\nsteps: { count: { ask: { question: 'How many?', schema: { type: integer, minimum: 1 } } } }",
        )
        .given(Submit(json!({})))
        .on(Answer("count", json!({"value": 0})), [Refused(&["value"])])
        .on(Answer("count", json!({"approve": true})), [Refused(&["schema"])])
        .on(Answer("count", json!({"value": 3, "by": " "})), [Refused(&["`by`"])])
        .on(Answer("count", json!({"value": 3})), [Applied(1), Output(json!(3))]),
    ]);
}

#[test]
fn the_deadline_pauses_while_only_questions_are_open() {
    check_rules([
        Rule::new(
            "a question's own `timeout` still applies",
            "
            name: main
            limits: { deadline: 1s }
            steps:
              timed: { ask: { question: 'Ready?' }, timeout: 1500ms, on_failure: { value: timeout } }
              untimed: { ask: { question: 'After {{ steps.timed }}' } }",
        )
        .on(Submit(json!({})), [Question("timed")])
        .on(Advance(1499), [])
        .on(Advance(1), [Question("untimed").with(json!({"question": "After timeout"}))])
        .on(Advance(24 * HOUR), [])
        .on(Answer("untimed", json!({"approve": true})), [Applied(1), Output(json!(true))]),
        Rule::new("the remaining time resumes after the answer", SINGLE_STEP)
            .given(Submit(json!({})))
            .given(Advance(10 * MINUTE))
            .given(RequestApproval("work", "refund"))
            .on(Advance(2 * HOUR), [])
            .on(
                Answer("work/approval.1", json!({"approve": true})),
                [Applied(1), Dispatch("work").with(json!({"deadline": 3 * HOUR}))],
            ),
    ]);
}

#[test]
fn an_approval_resumes_its_task() {
    const APPROVAL: &str = "work/approval.1";
    let build_rule = |name| {
        Rule::new(name, SINGLE_STEP).given(Submit(json!({}))).on(
            RequestApproval("work", "refund"),
            [Question(APPROVAL).with(json!({"kind": "approval", "details": {"tool": "refund"}}))],
        )
    };
    let expect_reply = |reply: Value| [Applied(1), Dispatch("work").with(json!({"replies": [reply]}))];
    check_rules([
        build_rule("an approval names the approver")
            .on(Answer(APPROVAL, json!({"approve": true})), expect_reply(json!({"approved_by": "tester"}))),
        build_rule("a rejection carries its comment").on(
            Answer(APPROVAL, json!({"approve": false, "comment": "already paid"})),
            expect_reply(json!({"error": Contains(&["rejected by tester: already paid"])})),
        ),
        build_rule("a cancel closes the question")
            .on(Cancel, [Applied(1), Terminated(Status::Cancelled, "cancelled")])
            .on(Answer(APPROVAL, json!({"approve": true})), [Refused(&["no such open question"])])
            .on(QueryQuestions, [View(json!([]))]),
    ]);
}
