//! Expiry of runs that are past the retention period.

use super::harness::*;

#[test]
fn ended_runs_expire() {
    let build_ended_run = |name, outcome| {
        Rule::new(name, SINGLE_STEP)
            .given(Submit(json!({})))
            .given(Advance(SECOND))
            .given(outcome)
            .given(Advance(HOUR))
    };
    check_rules([
        build_ended_run("a run that ended at the cutoff is retained", Succeed("work", json!(1)))
            .on(Expire(SECOND), [])
            .on(QueryRuns, [View(json!([{"id": "first"}]))])
            .on(Submit(json!({})), []),
        build_ended_run("the id of an expired run starts a new run", Succeed("work", json!(1)))
            .on(Expire(SECOND + 1), [])
            .on(QueryRuns, [View(json!([]))])
            .on(Submit(json!({})), [Dispatch("work").with(json!({"dispatch": 1}))])
            .on(Succeed("work", json!(2)), [Output(json!(2)).with(json!({"revision": 1}))]),
        Rule::new(
            "a redelivered submission does not restart an expired run",
            "name: main\nsteps: { work: { value: 1 } }",
        )
        .on(Submit(json!({})), [Output(json!(1))])
        .given(Advance(HOUR))
        .given(Expire(MINUTE))
        .on(Redeliver, []),
        Rule::new("an open run does not expire", SINGLE_STEP)
            .given(Submit(json!({})))
            .given(Advance(MINUTE))
            .on(Expire(MINUTE), [])
            .on(Succeed("work", json!(1)), [Output(json!(1))]),
        build_ended_run("a dead letter retains its run, which can be replayed", Fail("work", "bad_key"))
            .on(Expire(MINUTE), [])
            .on(Replay("work"), [Applied(1), Dispatch("work")]),
        build_ended_run(
            "a repeated id republishes a retained result that has expired",
            Fail("work", "bad_key"),
        )
        .on(Submit(json!({})), [])
        .given(Expire(MINUTE))
        .on(Submit(json!({})), [Terminated(Status::Failed, "task_failed").with(json!({"revision": 1}))]),
        build_ended_run("a run expires after its last dead letter is discarded", Fail("work", "bad_key"))
            .given(Discard("work"))
            .given(Expire(MINUTE))
            .on(QueryRuns, [View(json!([]))]),
    ]);
}
