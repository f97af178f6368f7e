//! `workflow` steps.

use super::harness::*;

const DOUBLE: &str = "
    name: double
    input:
      type: object
      required: [n]
      properties: { n: { type: integer }, times: { type: integer, default: 2 } }
    steps: { work: { tool: work, with: { n: '{{ input.n * input.times }}' } } }";

const WRITE: &str = "
    name: write
    limits: { tokens: 1000 }
    agents: { writer: { instructions: Write. } }
    steps: { write: { agent: writer, prompt: Go } }";

fn add_parent(child: &str, parent_body: &str) -> String {
    format!("{child}\n---\nname: main\n{parent_body}")
}

#[test]
fn a_child_runs_inside_its_parent() {
    let for_each = add_parent(
        DOUBLE,
        "steps: { each: { for_each: input.numbers, workflow: double, with: { n: '{{ item }}' } } }",
    );
    check_rules([
        Rule::new("a replay continues inside the child", &for_each)
            .given(Submit(json!({"numbers": [1, 2, 3]})))
            .on(Fail("each[0]/work", "bad_key"), [DeadLetter("each[0]/work", "bad_key")])
            .on(
                RunWorker(|path, task| Some(Succeed(path, task["arguments"]["n"].clone()))),
                [OutcomeCount(2), Terminated(Status::Failed, "task_failed")],
            )
            .on(Replay("each[0]/work"), [Applied(1), Dispatch("each[0]/work").with(json!({"arguments": {"n": 2}}))])
            .on(Succeed("each[0]/work", json!(2)), [Output(json!([2, 4, 6])).with(json!({"revision": 2}))]),
        Rule::new("the child validates its input", &for_each).on(
            Submit(json!({"numbers": ["one"]})),
            [Terminated(Status::Failed, "invalid_input").with(json!({"message": Contains(&["double", "integer"])}))],
        ),
        Rule::new(
            "the child's tasks inherit the step's `retry` and `timeout`",
            add_parent(DOUBLE, "steps: { go: { workflow: double, with: { n: 1 }, timeout: 5s, retry: { attempts: 2, delay: 10ms } } }"),
        )
        .on(Submit(json!({})), [Dispatch("go/work").with(json!({"timeout": 5 * SECOND}))])
        .on(FailTransiently("go/work"), [Retry("go/work")])
        .on(Advance(13), [Dispatch("go/work").with(json!({"timeout": 5 * SECOND}))])
        .on(
            FailTransiently("go/work"),
            [
                DeadLetter("go/work", "attempts_exhausted"),
                Terminated(Status::Failed, "task_failed").with(json!({"message": Contains(&["after 2 attempts"])})),
            ],
        ),
        Rule::new(
            "a run keeps the child version that was live when it started",
            add_parent("name: child\nsteps: { version: { value: 1 } }", "steps: { work: { tool: work }, go: { workflow: child, needs: [work] } }"),
        )
        .given(Submit(json!({})))
        .on(Deploy("name: child\nsteps: { version: { value: 2 } }"), [Applied(1)])
        .given(Submit(json!({})).in_run("second"))
        .on(Succeed("work", json!(0)), [Output(json!(1))])
        .on(Succeed("work", json!(0)).in_run("second"), [Output(json!(2))]),
    ]);
}

#[test]
fn limits_apply_across_child_workflows() {
    let build_budget_rule = |name, parent_body, expected_tokens: u64| {
        Rule::new(name, add_parent(WRITE, parent_body))
            .given(Submit(json!({})))
            .on(
                RequestBudget("go/write", 5000),
                [Dispatch("go/write").with(json!({"allowance": {"tokens": expected_tokens, "last": true}}))],
            )
            .on(
                RequestBudget("go/write", 5000),
                [DeadLetter("go/write", "token_limit"), Terminated(Status::Stopped, "token_limit")],
            )
    };
    check_rules([
        Rule::new(
            "recursion with tasks stops at the parent's hop limit",
            add_parent(
                "name: recurse\nsteps: { work: { tool: work }, more: { workflow: recurse, needs: [work] } }",
                "limits: { hops: 5 }\nsteps: { go: { workflow: recurse } }",
            ),
        )
        .given(Submit(json!({})))
        .on(
            RunWorker(|path, _| Some(Succeed(path, json!(1)))),
            [
                OutcomeCount(5),
                DeadLetter("go/more/more/more/more/more/work", "hop_limit"),
                Terminated(Status::Stopped, "hop_limit"),
            ],
        ),
        Rule::new(
            "recursion without tasks stops at the depth limit",
            "name: main\nsteps: { more: { workflow: main } }",
        )
        .on(Submit(json!({})), [Terminated(Status::Stopped, "depth_limit")]),
        build_budget_rule(
            "the parent's budget bounds the child",
            "limits: { tokens: 500 }\nsteps: { go: { workflow: write } }",
            500,
        ),
        build_budget_rule(
            "the child's budget applies within a larger step budget",
            "steps: { go: { workflow: write, limits: { tokens: 100000 } } }",
            1000,
        ),
    ]);
}
