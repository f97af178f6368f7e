//! `review`: a bounded loop of drafts and verdicts.

use super::harness::*;

fn build_workflow(step_options: &str, review_options: &str) -> String {
    format!(
        "name: main
agents:
  writer: {{ instructions: Write. }}
  checker: {{ instructions: Check., model: other }}
steps:
  write:
    {step_options}
    agent: writer
    prompt: Go
    review: {{ agent: checker, prompt: 'Check {{{{ draft }}}}', {review_options} }}"
    )
}

const REJECT_EVERY_DRAFT: Event = RunWorker(|path, task| {
    let rejection = json!({"approved": false, "issues": ["Too vague"]});
    Some(Succeed(path, if task["agent"] == "checker" { rejection } else { json!("A draft") }))
});

#[test]
fn a_rejected_draft_is_revised() {
    let approve_draft = |path| Succeed(path, json!({"approved": true, "issues": []}));
    let reject_item = |path, index: usize| {
        Succeed(path, json!({"approved": false, "issues": [{"index": index, "issue": "Inconsistent"}]}))
    };
    check_rules([
        Rule::new("the next draft's prompt has the previous draft and its issues", build_workflow("", ""))
            .on(Submit(json!({})), [Dispatch("write/draft.1")])
            .on(
                Succeed("write/draft.1", json!("One")),
                [Dispatch("write/review.1").with(json!({"prompt": "Check One"}))],
            )
            .on(
                Succeed("write/review.1", json!({"approved": false, "issues": ["No date"]})),
                [Dispatch("write/draft.2").with(json!({"prompt": Contains(&["Go", "One", "No date"])}))],
            )
            .on(Succeed("write/draft.2", json!("Two")), [Dispatch("write/review.2")])
            .on(approve_draft("write/review.2"), [Output(json!("Two"))]),
        Rule::new(
            "`over: all` repeats only the items that the reviewer names",
            build_workflow("for_each: range(3)", "over: all"),
        )
        .given(Submit(json!({})))
        .on(
            RunWorker(|path, task| (task["agent"] == "writer").then(|| Succeed(path, json!("first")))),
            [OutcomeCount(3)],
        )
        .on(
            reject_item("write/review.1", 1),
            [Dispatch("write/draft.2[1]").with(json!({"prompt": Contains(&["Inconsistent"])}))],
        )
        .on(
            Succeed("write/draft.2[1]", json!("revised")),
            [Dispatch("write/review.2").with(json!({"prompt": r#"Check ["first","revised","first"]"#}))],
        )
        .on(approve_draft("write/review.2"), [Output(json!(["first", "revised", "first"]))]),
        Rule::new(
            "an item that succeeds in a later round is removed from `errors`",
            "
            name: main
            steps:
              work: { for_each: range(1), tool: work, on_failure: skip, review: { tool: judge, over: all } }
            output: '{{ errors.work }}'",
        )
        .given(Submit(json!({})))
        .on(Fail("work/draft.1[0]", "bad_key"), [Dispatch("work/review.1")])
        .on(reject_item("work/review.1", 0), [Dispatch("work/draft.2[0]")])
        .on(Succeed("work/draft.2[0]", json!(1)), [Dispatch("work/review.2")])
        .on(approve_draft("work/review.2"), [Output(Value::Null)]),
    ]);
}

#[test]
fn a_review_without_approval_ends_after_its_rounds() {
    const QUESTION: &str = "write/question.7";
    let start_review = |name, workflow: String| Rule::new(name, workflow).given(Submit(json!({})));
    let build_question_rule = |name, answer, expected| {
        let details = Equals(json!({"draft": "A draft", "issues": ["Too vague"]}));
        start_review(name, build_workflow("", ""))
            .on(
                REJECT_EVERY_DRAFT,
                [OutcomeCount(2 * 3), Question(QUESTION).with(json!({"kind": "review", "details": details}))],
            )
            .on(Answer(QUESTION, answer), [Applied(1), expected])
    };
    check_rules([
        build_question_rule(
            "an approval accepts the draft",
            json!({"approve": true}),
            Output(json!("A draft")),
        ),
        build_question_rule("a value replaces the draft", json!({"value": "Mine"}), Output(json!("Mine"))),
        build_question_rule(
            "a rejection fails the run",
            json!({"approve": false}),
            Terminated(Status::Failed, "not_approved"),
        ),
        start_review("`otherwise: fail` fails the run", build_workflow("", "rounds: 2, otherwise: fail")).on(
            REJECT_EVERY_DRAFT,
            [
                OutcomeCount(2 * 2),
                Terminated(Status::Failed, "not_approved")
                    .with(json!({"partial": "A draft", "message": Contains(&["Too vague"])})),
            ],
        ),
        start_review(
            "`otherwise: accept` succeeds with a warning",
            build_workflow("", "rounds: 1, otherwise: accept"),
        )
        .on(
            REJECT_EVERY_DRAFT,
            [
                OutcomeCount(2),
                Output(json!("A draft"))
                    .with(json!({"warnings": [Contains(&["did not approve", "Too vague"])]})),
            ],
        ),
        start_review(
            "rounds count against the hop limit",
            build_workflow("", "rounds: 10") + "\nlimits: { hops: 5 }",
        )
        .on(
            REJECT_EVERY_DRAFT,
            [
                OutcomeCount(5),
                DeadLetter("write/review.3", "hop_limit"),
                Terminated(Status::Stopped, "hop_limit").with(json!({"partial": "A draft"})),
            ],
        ),
    ]);
}
