//! `on_failure`.

use super::harness::*;

#[test]
fn tolerated_failures_do_not_fail_the_run() {
    check_rules([
        Rule::new(
            "a tolerated failure gives a value, an error and a warning, and no dead letter",
            "
            name: main
            steps:
              skipped: { tool: work, on_failure: skip }
              defaulted: { tool: work, on_failure: { value: { rate: '{{ input.rate }}' } } }
              succeeded: { tool: work, on_failure: skip }
            output:
              values: ['{{ steps.skipped }}', '{{ steps.defaulted }}', '{{ errors.succeeded }}']
              error: '{{ errors.skipped }}'",
        )
        .given(Submit(json!({"rate": 4})))
        .on(Fail("skipped", "bad_key"), [])
        .on(Fail("defaulted", "bad_key"), [])
        .on(
            Succeed("succeeded", json!(1)),
            [Output(json!({"values": [null, {"rate": 4}, null], "error": "bad_key: injected error"}))
                .with(json!({"warnings": [Contains(&["`skipped`"]), Contains(&["`defaulted`"])]}))],
        ),
        Rule::new(
            "an unknown outcome is never tolerated",
            "name: main\nsteps: { work: { tool: work, on_failure: skip } }",
        )
        .given(Submit(json!({})))
        .on(
            Fail("work", "outcome_unknown"),
            [DeadLetter("work", "outcome_unknown"), Terminated(Status::Failed, "task_failed")],
        ),
    ]);
}

#[test]
fn on_failure_ask_lets_an_operator_decide() {
    const QUESTION: &str = "work/question.2";
    let build_rule = |name| {
        Rule::new(name, "name: main\nsteps: { work: { tool: work, on_failure: ask } }")
            .given(Submit(json!({})))
            .on(
                Fail("work", "bad_key"),
                [Question(QUESTION)
                    .with(json!({"kind": "failure", "details": {"message": "injected error"}}))],
            )
    };
    check_rules([
        build_rule("a value becomes the output")
            .on(Answer(QUESTION, json!({"value": 5})), [Applied(1), Output(json!(5))]),
        build_rule("a rejection fails the run").on(
            Answer(QUESTION, json!({"approve": false})),
            [Applied(1), Terminated(Status::Failed, "task_failed")],
        ),
        build_rule("an approval retries the step")
            .on(Answer(QUESTION, json!({"approve": true})), [Applied(1), Dispatch("work")])
            .on(Succeed("work", json!(4)), [Output(json!(4))]),
    ]);
}
