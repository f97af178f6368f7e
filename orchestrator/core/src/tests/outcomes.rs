//! Duplicate, late and lost outcomes.

use super::harness::*;

const TWO_STEPS: &str = "
    name: main
    steps: { work: { tool: work }, next: { tool: next, with: { n: '{{ steps.work }}' } } }";

#[test]
fn only_the_first_outcome_of_the_latest_dispatch_counts() {
    check_rules([
        Rule::new("a duplicate success is ignored", TWO_STEPS)
            .given(Submit(json!({})))
            .on(Succeed("work", json!(1)), [Dispatch("next").with(json!({"arguments": {"n": 1}}))])
            .on(Redeliver, [])
            .on(Succeed("work", json!(2)), [])
            .on(Fail("work", "bad_key"), [])
            .on(QueryRun, [View(json!({"steps": [{"output": 1}, {"state": "running"}]}))]),
        Rule::new("a duplicate failure uses no attempt", SINGLE_STEP)
            .given(Submit(json!({})))
            .on(FailTransiently("work"), [Retry("work")])
            .on(Redeliver, [])
            .on(Advance(MINUTE), [Dispatch("work").with(json!({"attempt": 2}))])
            .on(Redeliver, []),
        Rule::new("an outcome of another dispatch is ignored", SINGLE_STEP)
            .given(Submit(json!({})))
            .given(Lose("work"))
            .on(Succeed("work", json!("earlier")).with_dispatch(1), [])
            .on(Succeed("work", json!("later")).with_dispatch(3), [])
            .on(Succeed("work", json!("latest")), [Output(json!("latest"))]),
        Rule::new("an outcome from another queue is ignored", SINGLE_STEP)
            .given(Submit(json!({})))
            .on(Succeed("work", json!(1)).with_queue("other"), [])
            .on(Succeed("work", json!(2)), [Output(json!(2))]),
        Rule::new("an outcome after the result is ignored", SINGLE_STEP)
            .given(Submit(json!({})))
            .on(Succeed("work", json!(1)), [Output(json!(1))])
            .on(Redeliver, [])
            .on(Fail("work", "bad_key"), []),
    ]);
}

#[test]
fn lost_dispatches_are_sent_again() {
    let lose_dispatches =
        |rule: Rule, count: usize| (0..count).fold(rule, |rule, _| rule.on(Lose("work"), [Dispatch("work")]));
    check_rules([
        Rule::new("a loss uses no attempt and has no delay", SINGLE_STEP)
            .given(Submit(json!({})))
            .on(Lose("work"), [Dispatch("work").with(json!({"dispatch": 2, "attempt": 1}))])
            .on(Redeliver, []),
        lose_dispatches(
            Rule::new("5 consecutive losses fail the task", SINGLE_STEP).given(Submit(json!({}))),
            4,
        )
        .on(Lose("work"), [DeadLetter("work", "worker_lost"), Terminated(Status::Failed, "task_failed")]),
        lose_dispatches(
            lose_dispatches(
                Rule::new("any other outcome resets the count", SINGLE_STEP).given(Submit(json!({}))),
                4,
            )
            .on(Pause("work", 0), [Dispatch("work")]),
            4,
        ),
        lose_dispatches(
            Rule::new("after 3 losses, tasks of one queue run one at a time", SINGLE_STEP)
                .given(Submit(json!({}))),
            3,
        )
        .given(Submit(json!({})).in_run("second"))
        .on(Lose("work").in_run("second"), [Dispatch("work")])
        .on(Lose("work").in_run("second"), [Dispatch("work")])
        .on(Lose("work").in_run("second"), [])
        .on(Succeed("work", json!(1)), [Output(json!(1)), Dispatch("work").in_run("second")]),
    ]);
}
