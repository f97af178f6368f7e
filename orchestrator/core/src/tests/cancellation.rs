//! The `cancel` command.

use hopwise_protocol::wire::Submission;

use super::harness::*;

const TWO_STEPS: &str = "name: main\nsteps: { work: { tool: work }, next: { tool: next, needs: [work] } }";

#[test]
fn a_cancel_ends_the_run() {
    let cancelled = || Terminated(Status::Cancelled, "cancelled");
    let submit_in_batch = || SubmitRaw(Some(Submission { batch: "nightly".into(), ..Submission::default() }));
    check_rules([
        Rule::new("the result follows the grace period if no outcome arrives", TWO_STEPS)
            .given(Submit(json!({})))
            .on(Cancel, [Applied(1), CancelDispatch("work")])
            .on(Advance(CANCEL_GRACE_PERIOD - 1), [])
            .on(Advance(1), [cancelled()])
            .on(Succeed("work", json!(1)), []),
        Rule::new("an outcome in the grace period is counted and starts no step", TWO_STEPS)
            .given(Submit(json!({})))
            .given(Cancel)
            .on(
                Succeed("work", json!(1)).with_tokens(7),
                [cancelled().with(json!({"partial": 1, "usage": {"input_tokens": 7}}))],
            ),
        Rule::new("a failure in the grace period is neither retried nor a dead letter", TWO_STEPS)
            .given(Submit(json!({})))
            .given(Cancel)
            .on(FailTransiently("work"), [cancelled()]),
        Rule::new("a cancel clears a backoff timer", TWO_STEPS)
            .given(Submit(json!({})))
            .given(FailTransiently("work"))
            .on(Cancel, [Applied(1), cancelled()])
            .on(Advance(2 * HOUR), []),
        Rule::new("the result warns of an open non-idempotent call", TWO_STEPS)
            .given(Submit(json!({})))
            .given(OpenCall("work", MINUTE))
            .given(Cancel)
            .on(
                Advance(CANCEL_GRACE_PERIOD),
                [cancelled().with(
                    json!({"warnings": [Contains(&["`work`", "in flight"])], "usage": {"tool_calls": 1}}),
                )],
            ),
        Rule::new(
            "a cancel discards all dead letters except unknown outcomes",
            "name: main\nsteps: { work: { for_each: range(3), tool: work } }",
        )
        .given(Submit(json!({})))
        .given(Fail("work[0]", "bad_key"))
        .given(Fail("work[1]", "outcome_unknown"))
        .on(Cancel, [Applied(1), CancelDispatch("work[2]")])
        .on(Advance(CANCEL_GRACE_PERIOD), [cancelled()])
        .on(QueryDeadLetters, [View(json!([{"step": "work[1]"}]))])
        .on(Replay("work[1]"), [Refused(&["cancelled"])]),
        Rule::new("a batch cancel affects only the batch's runs, newest first", SINGLE_STEP)
            .given(submit_in_batch())
            .given(submit_in_batch().in_run("second"))
            .given(Submit(json!({})).in_run("third"))
            .on(
                CancelBatch("nightly"),
                [Applied(2), CancelDispatch("work").in_run("second"), CancelDispatch("work")],
            ),
        Rule::new("a cancel of an unknown or ended run is refused", SINGLE_STEP)
            .on(Cancel, [Refused(&["no such run"])])
            .given(Submit(json!({})))
            .given(Succeed("work", json!(1)))
            .on(Cancel, [Refused(&["already ended"])]),
    ]);
}
