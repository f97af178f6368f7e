//! `limits.hops` and `limits.tasks`.

use super::harness::*;

fn build_handoff_cycle(limits: &str) -> String {
    format!(
        "name: main
limits: {{ {limits} }}
agents:
  ping: {{ instructions: Ping., handoffs: [pong] }}
  pong: {{ instructions: Pong., handoffs: [ping] }}
steps: {{ play: {{ agent: ping, prompt: Go }} }}"
    )
}

#[test]
fn the_hop_limit_bounds_causal_depth() {
    check_rules([
        Rule::new("a handoff cycle stops after 64 hops by default", build_handoff_cycle(""))
            .given(Submit(json!({})))
            .on(
                RunWorker(|path, task| {
                    let tool = if task["agent"] == "ping" { "handoff_to_pong" } else { "handoff_to_ping" };
                    Some(CallTools(path, vec![(tool, json!({"task": "Continue"}))]))
                }),
                [
                    OutcomeCount(64),
                    DeadLetter("play/ping.65", "hop_limit"),
                    Terminated(Status::Stopped, "hop_limit").with(json!({
                        "message": Contains(&["ping -> pong -> ping"]),
                        "partial": "Continue",
                        "usage": {"hops": 64},
                    })),
                ],
            ),
        Rule::new("a replay continues from the task that hit the limit", build_handoff_cycle("hops: 2"))
            .on(Submit(json!({})), [Dispatch("play/ping.1")])
            .on(
                CallTools("play/ping.1", vec![("handoff_to_pong", json!({"task": "one"}))]),
                [Dispatch("play/pong.2")],
            )
            .on(
                CallTools("play/pong.2", vec![("handoff_to_ping", json!({"task": "two"}))]),
                [DeadLetter("play/ping.3", "hop_limit"), Terminated(Status::Stopped, "hop_limit")],
            )
            .on(
                Replay("play/ping.3"),
                [Applied(1), Dispatch("play/ping.3").with(json!({"prompt": "two", "hop_count": 3}))],
            )
            .on(Succeed("play/ping.3", json!("Done")), [Output(json!("Done")).with(json!({"revision": 2}))]),
        Rule::new(
            "parallel tasks share one hop",
            "name: main\nlimits: { hops: 1 }\nsteps: { work: { for_each: range(2), tool: work } }",
        )
        .on(Submit(json!({})), [Dispatch("work[0]"), Dispatch("work[1]")])
        .on(RunWorker(|path, _| Some(Succeed(path, json!(1)))), [OutcomeCount(2), Output(json!([1, 1]))]),
    ]);
}

#[test]
fn the_task_limit_bounds_the_task_count() {
    let workflow = "
        name: main
        limits: { tasks: 5 }
        steps: { work: { for_each: range(50), concurrency: 2, tool: work, on_failure: skip } }";
    let run_worker = || RunWorker(|path, _| Some(Succeed(path, json!(1))));
    let expect_stop =
        |path| [OutcomeCount(5), DeadLetter(path, "task_limit"), Terminated(Status::Stopped, "task_limit")];
    check_rules([Rule::new(
        "`on_failure` does not tolerate the limit, and a replay adds it again",
        workflow,
    )
    .given(Submit(json!({})))
    .on(run_worker(), expect_stop("work[5]"))
    .on(Replay("work[5]"), [Applied(1), Dispatch("work[5]"), Dispatch("work[6]")])
    .on(run_worker(), expect_stop("work[10]"))]);
}
