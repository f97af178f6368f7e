//! The release of a finished task's large input.

use super::harness::*;

fn build_document() -> String {
    "d".repeat(2000)
}

/// Expects the inputs of the tasks that are the children of the run's first step.
fn expect_inputs(inputs: impl IntoIterator<Item = Value>) -> [Effect; 1] {
    let children = Vec::from_iter(inputs.into_iter().map(|input| json!({"task": {"input": input}})));
    [View(json!({"steps": [{"children": children}]}))]
}

#[test]
fn a_view_has_the_input_that_a_finished_task_received() {
    let document = build_document();
    let submit = || Submit(json!({"document": document}));
    let succeed_all = || RunWorker(|path, _| Some(Succeed(path, json!("done"))));
    check_rules([
        Rule::new(
            "a prompt is rendered again",
            "
            name: main
            agents: { reader: { instructions: Read. } }
            steps: { work: { for_each: range(2), agent: reader, prompt: '{{ item }}{{ input.document }}' } }",
        )
        .given(submit())
        .given(succeed_all())
        .on(QueryRun, expect_inputs([0, 1].map(|item| json!(format!("{item}{document}"))))),
        Rule::new(
            "a replay of the preceding item does not change `previous`",
            "
            name: main
            steps:
              work:
                for_each: range(3)
                concurrency: 1
                tool: work
                with: { all: '{{ [input.document, previous] }}' }",
        )
        .given(submit())
        .given(Fail("work[0]", "tool_failed"))
        .given(succeed_all())
        .given(ReplayAll)
        .given(succeed_all())
        .on(
            QueryRun,
            expect_inputs([None, None, Some("done")].map(|previous| json!({"all": [document, previous]}))),
        ),
        Rule::new(
            "a child workflow's input is rendered again with its defaults",
            "
            name: child
            input: { type: object, properties: { text: { type: string }, mode: { default: fast } } }
            steps: { work: { tool: work, with: '{{ input }}' } }
            ---
            name: main
            steps: { call: { workflow: child, with: { text: '{{ input.document }}' } } }",
        )
        .given(submit())
        .given(succeed_all())
        .on(QueryRun, expect_inputs([json!({"text": document, "mode": "fast"})])),
    ]);
}

#[test]
fn a_large_prompt_remains_while_another_task_needs_it() {
    let document = build_document();
    let delegate = || CallTools("work", vec![("delegate_to_helper", json!({"task": document}))]);
    check_rules([
        Rule::new(
            "a debate repeats its question",
            "
            name: main
            agents: { a: { instructions: A. }, b: { instructions: B. } }
            steps:
              work: { debate: { agents: [a, b], judge: a, rounds: 1 }, prompt: 'Q{{ input.document }}' }",
        )
        .given(Submit(json!({"document": document})))
        .given(Succeed("work/a.1", json!("yes")).with_side_effect())
        .on(
            Succeed("work/b.2", json!("no")).with_side_effect(),
            ["work/a.3", "work/b.4"].map(|path| Dispatch(path).with(json!({"prompt": Contains(&["Qddd"])}))),
        ),
        Rule::new(
            "a repeated delegation is answered from the first",
            "
            name: main
            agents: { lead: { instructions: Lead., delegates: [helper] }, helper: { instructions: Help. } }
            steps: { work: { agent: lead, prompt: Go } }",
        )
        .given(Submit(json!({})))
        .on(delegate(), [Dispatch("work/helper.1")])
        .given(Succeed("work/helper.1", json!("answer")).with_side_effect())
        .on(delegate(), [Dispatch("work").with(json!({"replies": [{"result": "answer"}]}))]),
    ]);
}
