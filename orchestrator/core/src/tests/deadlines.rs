//! `limits.deadline`.

use super::harness::*;

const WORKFLOW: &str = "
    name: main
    limits: { deadline: 10s }
    steps: { guess: { value: maybe }, work: { tool: work, needs: [guess] } }";

#[test]
fn a_run_stops_at_its_deadline() {
    let expect_stop = || [DeadLetter("work", "deadline"), Terminated(Status::Stopped, "deadline")];
    check_rules([
        Rule::new("the deadline cancels dispatches, and the result has the partial output", WORKFLOW)
            .on(Submit(json!({})), [Dispatch("work").with(json!({"deadline": 10 * SECOND}))])
            .on(Advance(10 * SECOND - 1), [])
            .on(Advance(1), [CancelDispatch("work")])
            .on(
                Advance(CANCEL_GRACE_PERIOD),
                [
                    DeadLetter("work", "deadline"),
                    Terminated(Status::Stopped, "deadline")
                        .with(json!({"partial": "maybe", "message": Contains(&["queue `default`"])})),
                ],
            ),
        Rule::new("the default deadline is 1 hour", SINGLE_STEP)
            .given(Submit(json!({})))
            .on(Advance(HOUR - 1), [])
            .on(Advance(1), [CancelDispatch("work")]),
        Rule::new("the deadline interrupts a backoff", WORKFLOW)
            .given(Submit(json!({})))
            .given(Advance(10 * SECOND - 1))
            .on(FailTransiently("work"), [Retry("work")])
            .on(Advance(1), [DeadLetter("", "deadline"), Terminated(Status::Stopped, "deadline")])
            .on(Advance(HOUR), []),
        Rule::new("a replay restarts the deadline", WORKFLOW)
            .given(Submit(json!({})))
            .on(Advance(MINUTE), expect_stop().into_iter().chain([CancelDispatch("work")]))
            .on(
                Replay("work"),
                [Applied(1), Dispatch("work").with(json!({"deadline": MINUTE + 10 * SECOND}))],
            )
            .on(Succeed("work", json!(1)), [Output(json!(1)).with(json!({"revision": 2}))]),
        Rule::new("a worker's premature `deadline` failure only pauses its task", WORKFLOW)
            .given(Submit(json!({})))
            .on(Fail("work", "deadline"), [])
            .on(Advance(500), [Dispatch("work").with(json!({"attempt": 1}))]),
        Rule::new(
            "a replay in an open run moves the deadline of its running tasks",
            "name: main\nlimits: { deadline: 7s }\nsteps: { slow: { tool: slow }, work: { tool: work } }",
        )
        .given(Submit(json!({})))
        .given(Advance(3 * SECOND))
        .on(Fail("work", "bad_key"), [DeadLetter("work", "bad_key")])
        .on(Replay("work"), [Applied(1), Dispatch("work")])
        .on(Succeed("work", json!(1)), [])
        .on(Advance(4 * SECOND), [])
        .on(Fail("slow", "deadline"), [])
        .on(Advance(500), [Dispatch("slow").with(json!({"deadline": 10 * SECOND}))])
        .on(Succeed("slow", json!(2)), [Output(json!(1)).with(json!({"revision": 1}))]),
    ]);
}
