//! `retry`: attempts and exponential backoff.

use super::harness::*;

fn build_workflow(retry: &str) -> String {
    format!(
        "name: main\nlimits: {{ hops: 1, tasks: 1 }}\nsteps: {{ work: {{ tool: work, retry: {retry} }} }}"
    )
}

#[test]
fn transient_failures_are_retried_with_backoff() {
    let expect_attempt = |attempt: u32| [Dispatch("work").with(json!({"attempt": attempt, "hop_count": 1}))];
    // The jitter depends on the task id and dispatch number, and is at most a quarter of the delay.
    let expect_backoff = |rule: Rule, delay: u64, attempt: u32| {
        rule.on(FailTransiently("work"), [Retry("work")])
            .on(Advance(delay - 1), [])
            .on(Advance(1 + delay / 4), expect_attempt(attempt))
    };
    let build_rule = |name, workflow: &str, delays: &[u64]| {
        let rule = Rule::new(name, workflow).on(Submit(json!({})), expect_attempt(1));
        delays.iter().zip(2..).fold(rule, |rule, (&delay, attempt)| expect_backoff(rule, delay, attempt))
    };
    check_rules([
        build_rule(
            "the delay doubles, and a retry counts as neither a hop nor a task",
            &build_workflow("{ attempts: 4, delay: 100ms }"),
            &[100, 200, 400],
        )
        .on(Succeed("work", json!(1)), [Output(json!(1))]),
        build_rule(
            "the delay is capped at 5 minutes",
            &build_workflow("{ attempts: 4, delay: 2m }"),
            &[2 * MINUTE, 4 * MINUTE, 5 * MINUTE],
        ),
        build_rule(
            "a first delay above the cap stays constant",
            &build_workflow("{ attempts: 3, delay: 10m }"),
            &[10 * MINUTE, 10 * MINUTE],
        ),
        build_rule("the default is 3 attempts with a first delay of 1 s", SINGLE_STEP, &[SECOND, 2 * SECOND])
            .on(
                FailTransiently("work"),
                [
                    DeadLetter("work", "attempts_exhausted").with(json!({
                        "message": "after 3 attempts: injected error",
                        "errors": vec!["tool_failed: injected error"; 3],
                    })),
                    Terminated(Status::Failed, "task_failed"),
                ],
            ),
    ]);
}

#[test]
fn only_safe_failures_are_retried() {
    check_rules([
        Rule::new("a permanent failure is not retried", SINGLE_STEP).given(Submit(json!({}))).on(
            Fail("work", "bad_key"),
            [
                DeadLetter("work", "bad_key"),
                Terminated(Status::Failed, "task_failed")
                    .with(json!({"message": "step `work` failed with bad_key: injected error"})),
            ],
        ),
        Rule::new("a non-idempotent call is not retried by default", SINGLE_STEP)
            .given(Submit(json!({})))
            .on(
                FailTransiently("work").with_side_effect(),
                [
                    DeadLetter("work", "tool_failed").with(json!({"repeats_side_effect": true})),
                    Terminated(Status::Failed, "task_failed"),
                ],
            ),
        Rule::new(
            "a non-idempotent call is retried if its step sets `retry`",
            build_workflow("{ attempts: 2 }"),
        )
        .given(Submit(json!({})))
        .on(FailTransiently("work").with_side_effect(), [Retry("work")]),
        Rule::new("an unknown outcome is never retried", build_workflow("{ attempts: 5 }"))
            .given(Submit(json!({})))
            .on(
                Fail("work", "outcome_unknown"),
                [DeadLetter("work", "outcome_unknown"), Terminated(Status::Failed, "task_failed")],
            ),
        Rule::new("a throttled task resumes without using an attempt", build_workflow("{ attempts: 1 }"))
            .given(Submit(json!({})))
            .on(Pause("work", 500), [Throttled(500)])
            .on(Advance(499), [])
            .on(Advance(1), [Dispatch("work").with(json!({"attempt": 1, "dispatch": 2}))]),
    ]);
}
