//! Waiting for an open circuit, and for a run's first turn in a rate limit.

use super::harness::*;

fn build_waiting_task(name: &'static str, deadline: &str) -> Rule {
    let steps = "steps: { work: { tool: search, retry: { attempts: 1 } } }";
    Rule::new(name, format!("name: main\nlimits: {{ deadline: {deadline} }}\n{steps}"))
        .given(Submit(json!({})))
        .on(WaitForCircuit("work"), [WaitForLeader("default")])
}

#[test]
fn a_task_waits_for_an_open_circuit_without_spending_attempts() {
    let build_cause_matcher = || Contains(&["the open circuit of tool search", "HTTP 503"]);
    check_rules([
        build_waiting_task("the leader ends the wait", "1h")
            .on(QueryRun, [View(json!({"waiting_for": [build_cause_matcher()]}))])
            .on(Advance(4 * MINUTE), [])
            .on(EndLeaderWait, [Dispatch("work").with(json!({"attempt": 1, "dispatch": 2}))])
            .on(Succeed("work", json!(1)), [Output(json!(1))]),
        build_waiting_task("the task resumes without the leader after 5 minutes", "1h")
            .on(Advance(5 * MINUTE), [Dispatch("work")]),
        build_waiting_task("the deadline applies, and its message names the circuit", "1m").on(
            Advance(MINUTE),
            [
                DeadLetter("", "deadline"),
                Terminated(Status::Stopped, "deadline").with(json!({"message": build_cause_matcher()})),
            ],
        ),
        build_waiting_task("a cancel ends the wait", "1h")
            .on(Cancel, [Applied(1), Terminated(Status::Cancelled, "cancelled")])
            .on(Advance(HOUR), []),
    ]);
}

#[test]
fn the_number_of_waits_and_their_dispatch_records_are_bounded() {
    let mut rule = build_waiting_task("1,000 waits", "1h");
    for _ in 1..1000 {
        rule = rule.given(EndLeaderWait).given(WaitForCircuit("work"));
    }
    let expected_dispatches = [1, 2, 3, 4, 5, 6, 7, 1000].map(|number| json!({"number": number}));
    check_rules([rule
        .on(QueryRun, [View(json!({"steps": [{"task": {"dispatches": expected_dispatches}}]}))])
        .on(EndLeaderWait, [Dispatch("work").with(json!({"dispatch": 1001}))])
        .on(
            WaitForCircuit("work"),
            [
                DeadLetter("work", "attempts_exhausted").with(json!({"message": Contains(&["1000 waits"])})),
                Terminated(Status::Failed, "task_failed"),
            ],
        )
        .on(Replay("work"), [Applied(1), Dispatch("work").with(json!({"dispatch": 1002}))])
        .on(WaitForCircuit("work"), [WaitForLeader("default")])]);
}

#[test]
fn waiting_for_the_first_turn_in_a_rate_limit_does_not_count_toward_the_deadline() {
    let workflow =
        "name: main\nlimits: { deadline: 10s }\nsteps: { a: { tool: search }, b: { tool: search } }";
    let submit_run = |name| Rule::new(name, workflow).given(Submit(json!({}))).given(Advance(SECOND));
    let expect_dispatch = |path, deadline: u64| Dispatch(path).with(json!({"deadline": deadline}));
    check_rules([
        submit_run("overlapping deferrals extend the deadline once")
            .on(Defer("a", 30 * SECOND), [Throttled(30 * SECOND)])
            .on(Defer("b", 20 * SECOND), [Throttled(20 * SECOND)])
            .on(Advance(30 * SECOND), [expect_dispatch("b", 41 * SECOND), expect_dispatch("a", 41 * SECOND)]),
        submit_run("the wait for admission to the queue is not added")
            .given(Admit)
            .given(Defer("a", 5 * SECOND))
            .on(Advance(5 * SECOND), [expect_dispatch("a", 16 * SECOND)]),
        submit_run("a run that has passed the rate limit is not deferred")
            .given(Succeed("a", json!(1)).with_passed_rate())
            .on(Defer("b", 30 * SECOND), [expect_dispatch("b", 10 * SECOND)]),
    ]);
}
