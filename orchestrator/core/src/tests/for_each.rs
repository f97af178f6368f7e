//! `for_each`: a sliding window over a list.

use super::harness::*;

fn build_workflow(options: &str) -> String {
    format!(
        "name: main
steps:
  work: {{ for_each: range(input.count), tool: work, with: {{ n: '{{{{ item }}}}' }}, {options} }}"
    )
}

fn get_item(task: &Value) -> u64 {
    task["arguments"]["n"].as_u64().unwrap()
}

const SUCCEED_ALL: Event = RunWorker(|path, task| Some(Succeed(path, json!(get_item(task)))));
const FAIL_ALL: Event = RunWorker(|path, _| Some(Fail(path, "bad_key")));

#[test]
fn items_run_within_the_concurrency_limit() {
    check_rules([
        Rule::new(
            "the window advances past a slow item, and outputs keep their order",
            build_workflow("concurrency: 2"),
        )
        .on(Submit(json!({"count": 4})), [Dispatch("work[0]"), Dispatch("work[1]")])
        .on(Succeed("work[1]", json!("b")), [Dispatch("work[2]")])
        .on(Succeed("work[2]", json!("c")), [Dispatch("work[3]")])
        .on(Succeed("work[3]", json!("d")), [])
        .on(Succeed("work[0]", json!("a")), [Output(json!(["a", "b", "c", "d"]))]),
        Rule::new("an empty list gives an empty output", build_workflow(""))
            .on(Submit(json!({"count": 0})), [Output(json!([]))]),
        Rule::new(
            "with concurrency 1, `previous` is the preceding item's output",
            "
            name: main
            steps:
              add:
                for_each: input.rows
                concurrency: 1
                tool: echo
                with: { sum: '{{ item + (previous.sum if previous else 0) }}' }",
        )
        .given(Submit(json!({"rows": [1, 2, 3]})))
        .on(
            RunWorker(|path, task| Some(Succeed(path, task["arguments"].clone()))),
            [OutcomeCount(3), Output(json!([{"sum": 1}, {"sum": 3}, {"sum": 6}]))],
        ),
    ]);
}

#[test]
fn a_failed_item_does_not_stop_the_others() {
    check_rules([
        Rule::new(
            "a replay repeats only the failed items",
            build_workflow("concurrency: 2, retry: { attempts: 1 }"),
        )
        .given(Submit(json!({"count": 6})))
        .on(
            RunWorker(|path, task| match get_item(task) {
                1 | 4 => Some(FailTransiently(path)),
                item => Some(Succeed(path, json!(item))),
            }),
            [
                OutcomeCount(6),
                DeadLetter("work[1]", "attempts_exhausted"),
                DeadLetter("work[4]", "attempts_exhausted"),
                Terminated(Status::Failed, "task_failed").with(json!({"partial": [0, null, 2, 3, null, 5]})),
            ],
        )
        .on(ReplayRun(0), [Applied(2), Dispatch("work[1]"), Dispatch("work[4]")])
        .on(SUCCEED_ALL, [OutcomeCount(2), Output(json!([0, 1, 2, 3, 4, 5])).with(json!({"revision": 2}))]),
        Rule::new("`on_failure` applies to each item", build_workflow("concurrency: 1, on_failure: skip"))
            .given(Submit(json!({"count": 3})))
            .on(Succeed("work[0]", json!("a")), [Dispatch("work[1]")])
            .on(Fail("work[1]", "bad_key"), [Dispatch("work[2]")])
            .on(
                Succeed("work[2]", json!("c")),
                [Output(json!(["a", null, "c"]))
                    .with(json!({"warnings": [Contains(&["work[1]", "injected error"])]}))],
            ),
    ]);
}

#[test]
fn a_replay_stays_within_the_concurrency_limit() {
    let child_workflows = "
        name: pair
        steps: { left: { tool: work }, right: { tool: work } }
        output: done
        ---
        name: main
        steps: { work: { for_each: range(2), concurrency: 1, workflow: pair } }";
    check_rules([
        Rule::new("each item that ends starts the next retry", build_workflow("concurrency: 2"))
            .given(Submit(json!({"count": 4})))
            .given(FAIL_ALL)
            .on(ReplayAll, [Applied(4), Dispatch("work[0]"), Dispatch("work[1]")])
            .on(Fail("work[1]", "tool_failed"), [DeadLetter("work[1]", "tool_failed"), Dispatch("work[2]")])
            .on(Replay("work[1]"), [Applied(1)])
            .on(Succeed("work[0]", json!(0)), [Dispatch("work[1]")])
            .on(SUCCEED_ALL, [OutcomeCount(3), Output(json!([0, 1, 2, 3]))]),
        Rule::new("the failed steps of one item are retried together", child_workflows)
            .given(Submit(json!({})))
            .given(FAIL_ALL)
            .on(ReplayAll, [Applied(4), Dispatch("work[0]/left"), Dispatch("work[0]/right")])
            .on(Succeed("work[0]/left", json!(1)), [])
            .on(Succeed("work[0]/right", json!(1)), [Dispatch("work[1]/left"), Dispatch("work[1]/right")]),
    ]);
}

#[test]
fn twenty_consecutive_failures_stop_the_list() {
    let failed_paths = (0..20).map(|index| &*format!("work[{index}]").leak());
    check_rules([
        Rule::new("a replay finishes the stopped list", build_workflow("concurrency: 1"))
            .given(Submit(json!({"count": 30})))
            .on(
                FAIL_ALL,
                failed_paths
                    .map(|path| DeadLetter(path, "bad_key"))
                    .chain([OutcomeCount(20), Terminated(Status::Failed, "task_failed")]),
            )
            .given(ReplayAll)
            .on(
                SUCCEED_ALL,
                [OutcomeCount(30), Output(Value::from_iter(0..30)).with(json!({"revision": 2}))],
            ),
        Rule::new("tolerated failures count", build_workflow("concurrency: 1, on_failure: skip"))
            .given(Submit(json!({"count": 100})))
            .on(
                FAIL_ALL,
                [
                    OutcomeCount(20),
                    DeadLetter("work", "too_many_failures"),
                    Terminated(Status::Failed, "too_many_failures"),
                ],
            ),
        Rule::new(
            "failures that arrive before successes only pause the list",
            build_workflow("on_failure: skip"),
        )
        .given(Submit(json!({"count": 200})))
        .on(
            RunWorker(|path, task| get_item(task).is_multiple_of(2).then_some(Fail(path, "bad_key"))),
            [OutcomeCount(42)],
        )
        .on(
            RunWorker(|path, task| match get_item(task) % 2 {
                0 => Some(Fail(path, "bad_key")),
                _ => Some(Succeed(path, json!("found"))),
            }),
            [
                OutcomeCount(158),
                Output(Value::from_iter((0..200).map(|item| (item % 2 == 1).then_some("found")))),
            ],
        ),
    ]);
}
