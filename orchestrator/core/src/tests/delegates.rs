//! `delegates`: a supervisor calls other agents as tools.

use super::harness::*;

const WORKFLOW: &str = "
    name: main
    agents:
      supervisor: { instructions: Lead., delegates: [helper] }
      helper: { instructions: Help., tools: [search], retry: { attempts: 1 } }
    steps: { lead: { agent: supervisor, prompt: Go } }";

fn delegate_tasks(tasks: &[&str]) -> Event {
    CallTools("lead", tasks.iter().map(|task| ("delegate_to_helper", json!({"task": task}))).collect())
}

fn expect_replies(replies: Value) -> [Effect; 1] {
    [Dispatch("lead").with(json!({"replies": replies}))]
}

fn start_supervisor(name: &'static str) -> Rule {
    Rule::new(name, WORKFLOW)
        .on(Submit(json!({})), [Dispatch("lead").with(json!({"served_tools": ["delegate_to_helper"]}))])
}

#[test]
fn a_supervisor_resumes_with_its_delegates_results() {
    check_rules([
        start_supervisor("delegations run in parallel, and replies keep the call order")
            .on(
                delegate_tasks(&["north", "south"]),
                [
                    Dispatch("lead/helper.1").with(json!({"prompt": "north"})),
                    Dispatch("lead/helper.2").with(json!({"prompt": "south"})),
                ],
            )
            .on(Succeed("lead/helper.2", json!("b")), [])
            .on(
                Succeed("lead/helper.1", json!("a")),
                expect_replies(json!([{"result": "a"}, {"result": "b"}])),
            ),
        start_supervisor("an identical delegation reuses the first result")
            .on(delegate_tasks(&["sum", "sum"]), [Dispatch("lead/helper.1")])
            .on(Succeed("lead/helper.1", json!(42)), expect_replies(json!([{"result": 42}, {"result": 42}])))
            .on(delegate_tasks(&["sum"]), expect_replies(json!([{"result": 42}])))
            .on(Succeed("lead", json!("Done")), [Output(json!("Done"))]),
        start_supervisor("invalid arguments start no delegate").on(
            CallTools("lead", vec![("delegate_to_helper", json!({}))]),
            expect_replies(json!([{"error": Contains(&["arguments are invalid"])}])),
        ),
    ]);
}

#[test]
fn a_delegates_failure_is_reported_to_its_supervisor() {
    let expect_error = |substrings| expect_replies(json!([{"error": Contains(substrings)}]));
    check_rules([
        start_supervisor("3 consecutive failures disable the delegate")
            .on(delegate_tasks(&["1"]), [Dispatch("lead/helper.1")])
            .on(FailTransiently("lead/helper.1"), expect_error(&["injected error"]))
            .on(delegate_tasks(&["2"]), [Dispatch("lead/helper.2")])
            .on(FailTransiently("lead/helper.2"), expect_error(&["injected error"]))
            .on(delegate_tasks(&["3"]), [Dispatch("lead/helper.3")])
            .on(FailTransiently("lead/helper.3"), expect_error(&["withdrawn"]))
            .on(delegate_tasks(&["4"]), expect_error(&["withdrawn"]))
            .on(
                Succeed("lead", json!("Done")),
                [Output(json!("Done")).with(json!({"warnings": Contains(&["helper", "withdrawn"])}))],
            ),
        start_supervisor("an unknown outcome fails the run instead")
            .given(delegate_tasks(&["pay"]))
            .on(
                Fail("lead/helper.1", "outcome_unknown"),
                [DeadLetter("lead/helper.1", "outcome_unknown"), Terminated(Status::Failed, "task_failed")],
            )
            .on(Resolve("lead/helper.1", json!("paid")), [Applied(1), Dispatch("lead/helper.1")])
            .on(Succeed("lead/helper.1", json!("ok")), expect_replies(json!([{"result": "ok"}]))),
    ]);
}
