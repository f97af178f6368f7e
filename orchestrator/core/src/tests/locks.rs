//! `lock`: steps with one key run one at a time.

use super::harness::*;

const WORKFLOWS: &str = "
    name: short_wait
    steps: { edit: { tool: edit, lock: { key: 'file-{{ input.file }}', wait: 200ms } } }
---
    name: main
    steps: { edit: { tool: edit, lock: { key: 'file-{{ input.file }}', wait: 10m } } }";

/// The run `first` holds the lock `file-a`, and the run `second` waits for it.
fn build_contended_lock(name: &'static str) -> Rule {
    Rule::new(name, WORKFLOWS)
        .on(Submit(json!({"file": "a"})), [Dispatch("edit")])
        .on(Submit(json!({"file": "a"})).in_run("second"), [])
}

#[test]
fn a_lock_has_one_holder() {
    check_rules([
        build_contended_lock("waiters acquire the lock in order")
            .on(Submit(json!({"file": "a"})).in_run("third"), [])
            .on(Succeed("edit", json!(1)), [Output(json!(1)), Dispatch("edit").in_run("second")])
            .on(
                Succeed("edit", json!(2)).in_run("second"),
                [Output(json!(2)), Dispatch("edit").in_run("third")],
            ),
        build_contended_lock("another key does not wait")
            .on(Submit(json!({"file": "b"})).in_run("third"), [Dispatch("edit")]),
        build_contended_lock("a retry keeps the lock")
            .on(FailTransiently("edit"), [Retry("edit")])
            .on(Advance(MINUTE), [Dispatch("edit")]),
        build_contended_lock("a failure releases the lock, and a replay waits for it")
            .on(
                Fail("edit", "bad_key"),
                [
                    DeadLetter("edit", "bad_key"),
                    Terminated(Status::Failed, "task_failed"),
                    Dispatch("edit").in_run("second"),
                ],
            )
            .on(Replay("edit"), [Applied(1)])
            .on(
                Succeed("edit", json!(2)).in_run("second"),
                [Output(json!(2)), Dispatch("edit").in_run("first")],
            ),
        build_contended_lock("a waiter of any workflow fails after its `wait`")
            .on(SubmitTo("short_wait", json!({"file": "a"})).in_run("third"), [])
            .on(Advance(199), [])
            .on(
                Advance(1).in_run("third"),
                [DeadLetter("edit", "lock_timeout"), Terminated(Status::Failed, "lock_timeout")],
            ),
    ]);
}

#[test]
fn a_cancelled_run_releases_its_lock_after_its_open_calls() {
    let cancel_with_open_call = |name| {
        build_contended_lock(name)
            .given(OpenCall("edit", MINUTE))
            .on(Cancel, [Applied(1), CancelDispatch("edit")])
            .on(Advance(CANCEL_GRACE_PERIOD), [Terminated(Status::Cancelled, "cancelled")])
    };
    check_rules([
        build_contended_lock("without an open call, the lock is released when the run ends")
            .on(Cancel, [Applied(1), CancelDispatch("edit")])
            .on(
                Advance(CANCEL_GRACE_PERIOD),
                [Terminated(Status::Cancelled, "cancelled"), Dispatch("edit").in_run("second")],
            )
            .on(Succeed("edit", json!(2)).in_run("second"), [Output(json!(2))]),
        cancel_with_open_call("an open call holds the lock until its outcome")
            .on(Lose("edit"), [])
            .on(Succeed("edit", json!(1)), [Dispatch("edit").in_run("second")]),
        cancel_with_open_call("an open call holds the lock until its timeout")
            .on(Advance(MINUTE - CANCEL_GRACE_PERIOD - 1), [])
            .on(Advance(1), [Dispatch("edit").in_run("second")]),
    ]);
}

#[test]
fn a_run_takes_its_locks_only_after_its_admission() {
    let submit_unadmitted = |name| {
        Rule::new(name, WORKFLOWS)
            .given(BlockAdmission)
            .on(Submit(json!({"file": "a"})), [WaitForLeader("default")])
    };
    let parallel_steps =
        "name: main\nsteps: { look: { tool: look }, edit: { tool: edit, lock: a, queue: files } }";
    check_rules([
        submit_unadmitted("a run that is admitted earlier takes the lock first")
            .on(SubmitTo("short_wait", json!({"file": "a"})).in_run("urgent"), [WaitForLeader("default")])
            .on(EndLeaderWait.in_run("urgent"), [Dispatch("edit")])
            .on(EndLeaderWait, [])
            .on(
                Succeed("edit", json!(1)).in_run("urgent"),
                [Output(json!(1)), Dispatch("edit").in_run("first")],
            ),
        submit_unadmitted("neither `wait` nor the deadline applies before admission")
            .on(Advance(2 * HOUR), vec![WaitForLeader("default"); 24])
            .on(EndLeaderWait, [Dispatch("edit")]),
        submit_unadmitted("a cancel ends the wait")
            .on(Cancel, [Applied(1), Terminated(Status::Cancelled, "cancelled")])
            .on(Advance(HOUR), []),
        Rule::new("an outcome of another step admits the run", parallel_steps)
            .given(BlockAdmission)
            .on(Submit(json!({})), [Dispatch("look"), WaitForLeader("files")])
            .on(Succeed("look", json!(1)), [Dispatch("edit")]),
        Rule::new(
            "one admission covers all items, which take the lock in order",
            "name: main\nsteps: { edit: { for_each: range(2), tool: edit, lock: a } }",
        )
        .given(BlockAdmission)
        .given(Submit(json!({})))
        .on(EndLeaderWait, [Dispatch("edit[0]")])
        .on(Succeed("edit[0]", json!(1)), [Dispatch("edit[1]")]),
        Rule::new(
            "a step without a worker needs no admission",
            "name: main\nsteps: { a: { value: 1, lock: a } }",
        )
        .given(BlockAdmission)
        .on(Submit(json!({})), [Output(json!(1))]),
    ]);
}
