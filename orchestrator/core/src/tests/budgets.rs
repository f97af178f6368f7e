//! Token and cost budgets of runs, steps and batches.
//!
//! A dispatch reserves what its task requested plus 1/64 of the remaining budget.

use hopwise_protocol::wire::Submission;

use super::harness::*;

fn build_workflow(run_limits: &str, step_options: &str) -> String {
    format!(
        "name: main
limits: {{ {run_limits} }}
agents: {{ writer: {{ instructions: Write. }} }}
steps: {{ write: {{ agent: writer, prompt: Go, {step_options} }} }}"
    )
}

fn expect_allowance(path: &'static str, tokens: u64, is_last: bool) -> Effect {
    Dispatch(path).with(json!({"allowance": {"tokens": tokens, "last": is_last}}))
}

#[test]
fn a_run_budget_bounds_its_reservations() {
    check_rules([
        Rule::new("a task without a budget has no allowance", build_workflow("", ""))
            .on(Submit(json!({})), [Dispatch("write").with(json!({"allowance": null}))]),
        Rule::new("a request that fits is granted with headroom", build_workflow("tokens: 6400", ""))
            .on(Submit(json!({})), [expect_allowance("write", 100, false)])
            .on(RequestBudget("write", 1000), [expect_allowance("write", 1100, false)]),
        Rule::new("the remainder is offered once before the run stops", build_workflow("tokens: 1000", ""))
            .given(Submit(json!({})))
            .on(RequestBudget("write", 5000), [expect_allowance("write", 1000, true)])
            .on(
                RequestBudget("write", 5000).with_tokens(900),
                [
                    DeadLetter("write", "token_limit"),
                    Terminated(Status::Stopped, "token_limit")
                        .with(json!({"message": Contains(&["the run has used 900 of its 1000 tokens"])})),
                ],
            )
            .on(ReplayRun(4000), [Applied(1), expect_allowance("write", 5000, false)])
            .on(
                Succeed("write", json!("a")).with_tokens(4000),
                [Output(json!("a")).with(json!({"usage": {"input_tokens": 4000}}))],
            ),
        Rule::new("a cost limit stops the run", build_workflow("cost_usd: 0.000001", ""))
            .given(Submit(json!({})))
            .on(RequestBudget("write", 5000), [Dispatch("write").with(json!({"allowance": {"cost": 1000}}))])
            .on(
                RequestBudget("write", 5000),
                [DeadLetter("write", "cost_limit"), Terminated(Status::Stopped, "cost_limit")],
            ),
        Rule::new(
            "a task waits for another's reservation instead of stopping the run",
            build_workflow("tokens: 1000", "for_each: range(2)"),
        )
        .given(Submit(json!({})))
        .on(RequestBudget("write[0]", 800), [Dispatch("write[0]")])
        .on(RequestBudget("write[1]", 800), [])
        .on(QueryRun, [View(json!({"waiting_for": Contains(&["`write[1]` waits", "budget"])}))])
        .on(Succeed("write[0]", json!("a")).with_tokens(100), [expect_allowance("write[1]", 814, false)])
        .on(Succeed("write[1]", json!("b")).with_tokens(100), [Output(json!(["a", "b"]))]),
        Rule::new(
            "a lost dispatch counts as having spent its whole allowance",
            build_workflow("tokens: 1000", "for_each: range(2)"),
        )
        .given(Submit(json!({})))
        .given(RequestBudget("write[0]", 800))
        .on(RequestBudget("write[1]", 800), [])
        .on(
            Lose("write[0]"),
            [expect_allowance("write[1]", 185, true), expect_allowance("write[0]", 815, false)],
        ),
    ]);
}

#[test]
fn a_step_budget_applies_to_each_item() {
    check_rules([
        Rule::new(
            "`on_failure` tolerates an item's exhausted budget",
            build_workflow("", "for_each: range(2), limits: { tokens: 640 }, on_failure: skip"),
        )
        .on(
            Submit(json!({})),
            [expect_allowance("write[0]", 10, false), expect_allowance("write[1]", 10, false)],
        )
        .on(RequestBudget("write[0]", 5000), [expect_allowance("write[0]", 640, true)])
        .on(RequestBudget("write[0]", 5000), [])
        .on(
            Succeed("write[1]", json!("b")),
            [Output(json!([null, "b"])).with(json!({"warnings": [Contains(&["write[0]", "token_limit"])]}))],
        ),
        Rule::new(
            "a replay raises only the budget that stopped the task",
            build_workflow("tokens: 3000", "limits: { tokens: 1000 }"),
        )
        .given(Submit(json!({})))
        .on(RequestBudget("write", 5000), [expect_allowance("write", 1000, true)])
        .on(
            RequestBudget("write", 5000),
            [
                DeadLetter("write", "token_limit")
                    .with(json!({"message": Contains(&["step `write` has used"])})),
                Terminated(Status::Stopped, "token_limit"),
            ],
        )
        .on(ReplayRun(50_000), [Applied(1), expect_allowance("write", 3000, true)]),
    ]);
}

#[test]
fn a_batch_budget_is_shared_by_its_runs() {
    let submit_in_batch = |max_cost| {
        SubmitRaw(Some(Submission {
            batch: "nightly".into(),
            batch_max_cost: Some(max_cost),
            ..Submission::default()
        }))
    };
    let expect_cost = |cost: u64, is_last: bool| {
        Dispatch("write").with(json!({"allowance": {"cost": cost, "last": is_last}}))
    };
    let start_two_runs = |name| {
        Rule::new(name, build_workflow("", ""))
            .on(submit_in_batch(1000), [expect_cost(0, false)])
            .on(submit_in_batch(1000).in_run("second"), [expect_cost(0, false)])
            .on(RequestBudget("write", 800), [expect_cost(1000, false)])
            .on(RequestBudget("write", 400).in_run("second"), [])
    };
    check_rules([
        start_two_runs("a run waits for another run's reservation").on(
            Succeed("write", json!("a")).with_tokens(100),
            [Output(json!("a")), expect_cost(800, false).in_run("second")],
        ),
        start_two_runs("an exhausted batch budget stops the run, and a replay raises it")
            .on(
                Succeed("write", json!("a")).with_tokens(900),
                [Output(json!("a")), expect_cost(100, true).in_run("second")],
            )
            .on(
                RequestBudget("write", 400).in_run("second"),
                [
                    DeadLetter("write", "cost_limit")
                        .with(json!({"message": Contains(&["the batch has used"])})),
                    Terminated(Status::Stopped, "cost_limit"),
                ],
            )
            .on(ReplayRun(300).in_run("second"), [Applied(1), expect_cost(400, false)]),
        start_two_runs("a submission with a higher limit resumes the waiting runs").on(
            submit_in_batch(5000).in_run("third"),
            [expect_cost(0, false), expect_cost(800, false).in_run("second")],
        ),
        start_two_runs("a run outside the batch has no budget")
            .on(Submit(json!({})).in_run("third"), [Dispatch("write").with(json!({"allowance": null}))]),
    ]);
}
