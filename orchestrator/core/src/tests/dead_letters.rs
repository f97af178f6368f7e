//! Replaying, resolving and discarding dead letters.

use super::harness::*;

const WORKFLOW: &str = "
    name: main
    steps:
      before: { tool: before }
      work: { tool: work, needs: [before], output: { type: integer } }
      after: { tool: after, with: { n: '{{ steps.work }}' } }";

/// A rule whose run has ended because `failure` failed the step `work`.
fn build_failed_run(name: &'static str, failure: Event) -> Rule {
    Rule::new(name, WORKFLOW).given(Submit(json!({}))).given(Succeed("before", json!(0))).given(failure)
}

#[test]
fn a_replay_continues_from_the_failed_step() {
    check_rules([
        build_failed_run("only the failed step is dispatched again", Fail("work", "bad_key"))
            .on(Replay("work"), [Applied(1), Dispatch("work").with(json!({"attempt": 2}))])
            .on(QueryDeadLetters, [View(json!([]))])
            .on(Succeed("work", json!(1)), [Dispatch("after")])
            .on(Succeed("after", json!(2)), [Output(json!(2)).with(json!({"revision": 2}))]),
        build_failed_run("a dead letter is replayed once", Fail("work", "bad_key"))
            .given(Replay("work"))
            .on(Replay("work"), [Refused(&["no such dead letter"])]),
        build_failed_run("a redelivered command is ignored", Fail("work", "bad_key")).given(ReplayAll).on(Redeliver, []),
        Rule::new("a replay resets the attempt count", "name: main\nsteps: { work: { tool: work, retry: { attempts: 2 } } }")
            .given(Submit(json!({})))
            .given(FailTransiently("work"))
            .given(Advance(MINUTE))
            .on(FailTransiently("work"), [DeadLetter("work", "attempts_exhausted"), Terminated(Status::Failed, "task_failed")])
            .on(Replay("work"), [Applied(1), Dispatch("work").with(json!({"attempt": 3}))])
            .on(FailTransiently("work"), [Retry("work")]),
        Rule::new(
            "a failure lets parallel steps finish, so that a replay does not repeat them",
            "name: main\nsteps: { slow: { tool: slow }, work: { tool: work }, next: { tool: next, needs: [slow] } }",
        )
        .on(Submit(json!({})), [Dispatch("slow"), Dispatch("work")])
        .on(Fail("work", "bad_key"), [DeadLetter("work", "bad_key")])
        .on(Succeed("slow", json!(1)), [Terminated(Status::Failed, "task_failed")])
        .on(Replay("work"), [Applied(1), Dispatch("work")])
.on(Succeed("work", json!(2)), [Dispatch("next")])
        .on(Succeed("next", json!(3)), [Output(json!(3)).with(json!({"revision": 2}))]),
        build_failed_run("an unknown outcome is replayed only by its id", Fail("work", "outcome_unknown"))
            .on(ReplayAll, [Refused(&["non-idempotent"])])
            .on(ReplayRun(0), [Refused(&["non-idempotent"])])
            .on(Replay("work"), [Applied(1), Dispatch("work").with(json!({"repeat_unknown_through": 1}))]),
        build_failed_run("a failed non-idempotent call is replayed only by its id", FailTransiently("work").with_side_effect())
            .on(ReplayAll, [Refused(&["non-idempotent"])])
            .on(Replay("work"), [Applied(1), Dispatch("work")]),
        Rule::new("a replay is refused during the cancel grace period", "name: main\nsteps: { work: { for_each: range(2), tool: work } }")
            .given(Submit(json!({})))
            .given(Fail("work[0]", "bad_key"))
            .on(Advance(HOUR), [CancelDispatch("work[1]")])
            .on(Replay("work[0]"), [Refused(&["stopping"])]),
    ]);
}

#[test]
fn a_resolve_supplies_the_missing_value() {
    check_rules([
        build_failed_run("the value becomes the step's output", Fail("work", "outcome_unknown"))
            .on(Resolve("work", json!(7)), [Applied(1), Dispatch("after").with(json!({"arguments": {"n": 7}}))])
            .on(
                Succeed("after", json!(2)),
                [Output(json!(2)).with(json!({"revision": 2, "warnings": [Contains(&["`work`", "dead letter"])]}))],
            )
            .on(Resolve("work", json!(8)), [Refused(&["no such dead letter"])]),
        build_failed_run("a value that violates the step's schema is refused", Fail("work", "bad_key"))
            .on(Resolve("work", json!("seven")), [Refused(&["integer"])])
            .on(QueryDeadLetters, [View(json!([{"step": "work"}]))]),
        Rule::new(
            "for an agent's unknown outcome, the value is the call's result",
            "name: main\nagents: { clerk: { instructions: Pay., tools: [pay] } }\nsteps: { work: { agent: clerk, prompt: Go } }",
        )
        .given(Submit(json!({})))
        .given(Fail("work", "outcome_unknown"))
        .on(
            Resolve("work", json!("paid")),
            [Applied(1), Dispatch("work").with(json!({"replies": [{"result": "paid"}], "repeat_unknown_through": 0}))],
        ),
        build_failed_run("a limit cannot be resolved", Advance(2 * HOUR))
            .on(Resolve("work", json!(7)), [Refused(&["limit", "replay"])]),
    ]);
}

#[test]
fn a_discard_only_removes_the_dead_letter() {
    check_rules([build_failed_run("the run keeps its result", Fail("work", "bad_key"))
        .on(Discard("work"), [Applied(1)])
        .on(QueryDeadLetters, [View(json!([]))])
        .on(QueryRuns, [View(json!([{"status": "failed", "revision": 1}]))])
        .on(Replay("work"), [Refused(&["no such dead letter"])])]);
}
