//! Submissions: rejections, repeated ids and id conflicts.

use super::harness::*;

const WORKFLOWS: &str = "
    name: other
    steps: { work: { tool: other } }
---
    name: main
    input: { type: object, required: [n], properties: { n: { type: integer } } }
    steps: { work: { tool: work, with: '{{ input }}' } }";

fn expect_rejection(reason: &'static str) -> [Effect; 2] {
    [DeadLetter("", reason), Terminated(Status::Rejected, reason)]
}

#[test]
fn invalid_submissions_are_rejected() {
    check_rules([
        Rule::new("an unknown workflow is rejected, and can be replayed after a deploy", WORKFLOWS)
            .on(SubmitTo("missing", json!({})), expect_rejection("unknown_workflow"))
            .on(QueryAdmission("missing", json!({})), [View(json!(Contains(&["rejected"])))])
            .on(Deploy("name: missing\nsteps: { work: { value: 1 } }"), [Applied(1)])
            .on(Replay(""), [Applied(1), Output(json!(1)).with(json!({"revision": 2}))]),
        Rule::new("an invalid input is rejected, and can be resolved with a valid one", WORKFLOWS)
            .on(Submit(json!({"n": "one"})), expect_rejection("invalid_input"))
            .on(
                Resolve("", json!({"n": "two"})),
                expect_rejection("invalid_input").into_iter().chain([Applied(1)]),
            )
            .on(
                Resolve("", json!({"n": 3})),
                [Applied(1), Dispatch("work").with(json!({"arguments": {"n": 3}}))],
            )
            .on(Succeed("work", json!(1)), [Output(json!(1)).with(json!({"revision": 3}))]),
        Rule::new("an undecodable submission is rejected", WORKFLOWS)
            .on(SubmitRaw(None), expect_rejection("malformed")),
        Rule::new("a rejected id cannot be submitted again", WORKFLOWS)
            .given(Submit(json!({})))
            .on(Submit(json!({"n": 1})), []),
    ]);
}

#[test]
fn one_id_starts_one_run() {
    let expect_conflict = || {
        Terminated(Status::Rejected, "id_conflict")
            .with(json!({"workflow": "other", "existing_workflow": "main"}))
    };
    check_rules([
        Rule::new("a repeated id is ignored while its run is open and after it ends", WORKFLOWS)
            .on(QueryAdmission("main", json!({"n": 1})), [View(json!(Contains(&["pending"])))])
            .on(Submit(json!({"n": 1})), [Dispatch("work")])
            .on(Redeliver, [])
            .on(Submit(json!({"n": 1})), [])
            .on(Succeed("work", json!(1)), [Output(json!(1))])
            .on(Submit(json!({"n": 1})), [])
            .on(QueryAdmission("main", json!({"n": 1})), [View(json!(Contains(&["accepted"])))]),
        Rule::new("a repeated id with another input is ignored, and reported as a conflict", WORKFLOWS)
            .given(Submit(json!({"n": 1})))
            .on(Submit(json!({"n": 2})), [])
            .on(
                QueryAdmission("main", json!({"n": 2})),
                [View(json!(Contains(&["id_conflict", "different input"])))],
            ),
        Rule::new("an id of another workflow's run is rejected, and that run is unaffected", WORKFLOWS)
            .given(Submit(json!({"n": 1})))
            .on(SubmitTo("other", json!({})), [DeadLetter("", "id_conflict"), expect_conflict()])
            .on(
                Succeed("work", json!(1)),
                [Output(json!(1)).with(json!({"workflow": "main", "revision": 1}))],
            ),
        Rule::new("a repeated conflict gets the result again, and no second dead letter", WORKFLOWS)
            .given(Submit(json!({"n": 1})))
            .given(SubmitTo("other", json!({})))
            .on(Redeliver, [])
            .on(SubmitTo("other", json!({})), [expect_conflict()]),
        Rule::new("a conflict's dead letter can only be discarded", WORKFLOWS)
            .given(Submit(json!({"n": 1})))
            .given(SubmitTo("other", json!({})))
            .on(Replay(""), [Refused(&["dropped"])])
            .on(Discard(""), [Applied(1)]),
    ]);
}

#[test]
fn waiting_for_queue_capacity_does_not_count_against_the_deadline() {
    check_rules([
        Rule::new("admission restarts the deadline of a run without outcomes", SINGLE_STEP)
            .given(Submit(json!({})))
            .given(Advance(30 * MINUTE))
            .on(Admit, [Admitted])
            .on(Advance(HOUR - 1), [])
            .on(Advance(1), [CancelDispatch("work")]),
        Rule::new("admission keeps the deadline of a run with an outcome", SINGLE_STEP)
            .given(Submit(json!({})))
            .given(Lose("work"))
            .given(Advance(30 * MINUTE))
            .on(Admit, [Admitted])
            .on(Advance(30 * MINUTE), [CancelDispatch("work")]),
    ]);
}
