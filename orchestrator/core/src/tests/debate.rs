//! `debate`.

use super::harness::*;

const WORKFLOW: &str = "
    name: main
    agents: { pro: { instructions: For. }, con: { instructions: Against. }, judge: { instructions: Judge. } }
    steps: { argue: { debate: { agents: [pro, con], judge: judge, rounds: 2 }, prompt: 'Move?' } }";

#[test]
fn a_debate_proceeds_in_rounds() {
    let expect_prompt = |path, substrings| Dispatch(path).with(json!({"prompt": Contains(substrings)}));
    check_rules([
        Rule::new("each round sees the positions of the previous round", WORKFLOW)
            .on(
                Submit(json!({})),
                ["argue/pro.1", "argue/con.2"].map(|path| Dispatch(path).with(json!({"prompt": "Move?"}))),
            )
            .on(Succeed("argue/pro.1", json!("yes-1")), [])
            .on(
                Succeed("argue/con.2", json!("no-1")),
                [expect_prompt("argue/pro.3", &["no-1"]), expect_prompt("argue/con.4", &["yes-1"])],
            )
            .given(Succeed("argue/pro.3", json!("yes-2")))
            .given(Succeed("argue/con.4", json!("no-2")))
            .given(Succeed("argue/pro.5", json!("yes-3")))
            .on(
                Succeed("argue/con.6", json!("no-3")),
                [expect_prompt("argue/judge.7", &["Move?", "yes-3", "no-3"])],
            )
            .on(
                Succeed("argue/judge.7", json!("con")),
                [Output(json!("con")).with(json!({"usage": {"hops": 4}}))],
            ),
        Rule::new("a failed agent blocks the judge, and a replay repeats only that agent", WORKFLOW)
            .given(Submit(json!({})))
            .on(Fail("argue/con.2", "bad_key"), [DeadLetter("argue/con.2", "bad_key")])
            .on(Succeed("argue/pro.1", json!("yes")), [Terminated(Status::Failed, "task_failed")])
            .on(ReplayRun(0), [Applied(1), Dispatch("argue/con.2")])
            .on(
                RunWorker(|path, task| Some(Succeed(path, task["agent"].clone()))),
                [OutcomeCount(1 + 2 + 2 + 1), Output(json!("judge")).with(json!({"revision": 2}))],
            ),
    ]);
}
