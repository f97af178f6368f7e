//! Step kinds and the order in which steps run.

use super::harness::*;

#[test]
fn steps_start_when_their_dependencies_end() {
    check_rules([
        Rule::new(
            "steps run in parallel unless one references or needs another",
            "
            name: main
            steps:
              after_right: { tool: work, needs: [right] }
              left: { tool: work }
              right: { tool: work }
              after_left: { tool: work, with: '{{ steps.left }}' }",
        )
        .on(Submit(json!({})), [Dispatch("left"), Dispatch("right")])
        .on(Succeed("left", json!({"n": 1})), [Dispatch("after_left").with(json!({"arguments": {"n": 1}}))])
        .on(Succeed("after_left", json!("last")), [])
        .on(Succeed("right", json!(2)), [Dispatch("after_right")])
        .on(Succeed("after_right", json!(3)), [Output(json!("last")).with(json!({"usage": {"hops": 2}}))]),
        Rule::new(
            "a join after a skipped branch runs once",
            "
            name: main
            steps:
              small: { when: input.n < 10, tool: branch }
              large: { when: input.n >= 10, tool: branch }
              join: { tool: join, with: { small: '{{ steps.small }}', large: '{{ steps.large }}' } }",
        )
        .on(Submit(json!({"n": 12})), [Dispatch("large")])
        .on(
            Succeed("large", json!(1)),
            [Dispatch("join").with(json!({"arguments": Equals(json!({"small": null, "large": 1}))}))],
        )
        .on(Succeed("join", json!(2)), [Output(json!(2))]),
    ]);
}

#[test]
fn a_failed_step_starts_no_dependent() {
    check_rules([
        Rule::new(
            "a `fail` step ends the run with its message",
            "
            name: main
            steps:
              guard: { when: input.rows | length == 0, fail: 'No rows in {{ input.table }}' }
              work: { tool: work, needs: [guard] }",
        )
        .on(
            Submit(json!({"rows": [], "table": "sales"})),
            [Terminated(Status::Failed, "fail_step").with(json!({"message": "No rows in sales"}))],
        )
        .on(Submit(json!({"rows": [1]})).in_run("second"), [Dispatch("work")])
        .on(Succeed("work", json!(1)).in_run("second"), [Output(json!(1))]),
        Rule::new(
            "a tool result that violates its schema is not retried",
            "
            name: main
            steps:
              total: { tool: total, output: { type: object, properties: { sum: { type: number } } } }
              next: { tool: next, needs: [total] }",
        )
        .given(Submit(json!({})))
        .on(
            Succeed("total", json!({"sum": "many"})),
            [
                DeadLetter("total", "invalid_output"),
                Terminated(Status::Failed, "task_failed").with(json!({"message": Contains(&["sum"])})),
            ],
        ),
    ]);
}
