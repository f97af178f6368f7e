//! `eval`.

use hopwise_tests::prelude::*;

use super::{split_arguments, write_project};

const PAIR_WORKFLOW: &str = "
name: pair
agents:
  solver: { instructions: SOLVER, tools: [sum] }
  checker: { instructions: CHECKER, model: other }
steps:
  solve:
    agent: solver
    prompt: 'Repeat {{ input.n }}'
    review: { agent: checker, prompt: '{{ draft }}' }
";

fn write_cases(environment: &TestEnvironment, cases: impl IntoIterator<Item = Value>) -> Result<()> {
    environment
        .write_file("cases.jsonl", cases.into_iter().map(|case| format!("{case}\n")).collect::<String>())
        .map(drop)
}

#[tokio::test]
async fn a_workflow_is_compared_with_a_baseline_and_a_small_difference_is_not_significant() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.mock_tool("sum");
    environment
        .mock_agent("SOLVER")
        .set_responder(|request| reply_text(request.get_prompt().replace("Repeat ", "")).with_usage(10, 10));
    environment
        .mock_agent("CHECKER")
        .set_default_reply(reply_json(json!({"approved": true, "issues": []})).with_usage(10, 10));
    let baseline_agent = environment
        .mock_agent("Do the whole of this task")
        .set_default_reply(reply_text("0").with_usage(5, 5));
    write_project(&environment, PAIR_WORKFLOW)?;
    let build_number_cases = |count: usize| {
        (0..count).map(|number| json!({"input": {"n": number}, "expect": "output == input.n | string"}))
    };

    write_cases(&environment, build_number_cases(7))?;
    let report = environment
        .prepare_cli(split_arguments("eval cases.jsonl workflow.yaml --baseline --repeats 2"))
        .run_for_json()
        .await?;
    let [pair_report, baseline_report] = [0, 1].map(|index| &report["candidates"][index]);
    assert_eq!(
        (&pair_report["passed"], &pair_report["tokens_per_success"], &pair_report["coordination_share"]),
        (&json!(14), &json!(40.0), &json!(0.5))
    );
    assert_eq!(
        (&baseline_report["passed"], &baseline_report["tokens_per_success"]),
        (&json!(2), &json!(70.0))
    );
    assert_eq!(
        (&report["comparisons"][0]["wins"], &report["comparisons"][0]["significant"]),
        (&json!(6), &json!(true))
    );
    assert_eq!(baseline_agent.list_calls()[0].list_tool_names(), ["sum"]);

    write_cases(&environment, build_number_cases(3))?;
    let table = environment
        .prepare_cli(split_arguments("eval cases.jsonl workflow.yaml --baseline"))
        .run_successfully()
        .await?
        .stdout;
    assert_contains!(
        table,
        "3/3 (100%)",
        "44% to 100%",
        "1/3 (33%)",
        "too small a difference to trust",
        "share of pair is above 30%"
    );
    Ok(())
}

#[tokio::test]
async fn tools_and_judges_grade_cases_and_a_run_with_a_question_fails() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment
        .mock_tool("grade")
        .set_responder(|call| tool::reply_json(json!(call.arguments["output"] == call.arguments["want"])));
    environment.mock_agent("You judge").set_responder(|request| {
        reply_json(json!({"reason": "rude", "passed": request.get_prompt().contains("please")}))
    });
    let workflow = "
        name: same
        steps:
          sure: { when: input.text == 'ask', ask: { question: Well? } }
          say: { needs: [sure], value: '{{ input.text }}' }";
    write_project(&environment, workflow)?;
    let (grade, judge) = (json!({"tool": "grade", "with": {"want": "please"}}), json!({"judge": "Polite"}));
    let build_case = |text, expect| json!({"input": {"text": text}, "expect": expect});
    write_cases(
        &environment,
        [
            build_case("please", json!([grade, judge])),
            build_case("now", grade),
            build_case("now", judge),
            build_case("ask", json!([])),
        ],
    )?;
    let output = environment
        .prepare_cli(split_arguments("eval cases.jsonl workflow.yaml --min-success 0.5 --json"))
        .output()
        .await?;
    assert_eq!(output.exit_code, 1);
    let report = output.parse_json()?;
    let failures = [0, 1, 2, 3].map(|trial| report["candidates"][0]["trials"][trial]["fault"].as_str());
    let expected = [
        None,
        Some("the tool `grade` said: false"),
        Some("the judge said: rude"),
        Some("cancelled: it waited for a person"),
    ];
    assert_eq!(failures, expected);
    assert_eq!(environment.prepare_cli(["questions"]).run_for_json().await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn a_judge_that_gives_no_verdict_fails_the_command() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment
        .mock_agent("You judge")
        .set_responder(|request| reply_text(format!("No verdict {}", request.get_turn_index())));
    write_project(&environment, "name: same\nsteps: { say: { value: please } }")?;
    write_cases(&environment, [json!({"expect": {"judge": "Polite"}})])?;
    let output = environment.prepare_cli(split_arguments("eval cases.jsonl workflow.yaml")).output().await?;
    assert_eq!(output.exit_code, 1);
    assert_contains!(output.stderr, "the judge could not check it", "no verdict on 1 output");
    Ok(())
}

#[tokio::test]
async fn a_single_step_runs_on_the_step_outputs_of_a_case() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let upstream_tool = environment.mock_tool("costly");
    let workflow = "
        name: desk
        steps:
          fetch: { tool: costly }
          triage: { route: { text: '{{ steps.fetch }}', default: other, scenes: { quote: { match: rate }, other: {} } } }
          send: { tool: costly, with: '{{ steps.triage }}' }";
    write_project(&environment, workflow)?;
    let prepare_eval =
        || environment.prepare_cli(split_arguments("eval cases.jsonl workflow.yaml --step triage"));
    write_cases(&environment, [json!({"expect": "true"})])?;
    assert_contains!(prepare_eval().output().await?.stderr, "needs the output of `fetch`");
    write_cases(
        &environment,
        ["a rate", "the rate", "hello"]
            .map(|text| json!({"steps": {"fetch": text}, "expect": "output.scene == 'quote'"})),
    )?;
    let score = &prepare_eval().run_for_json().await?["candidates"][0];
    assert_eq!(
        (&score["passed"], &score["routes"]),
        (&json!(2), &json!({"triage: other": 1, "triage: quote": 2}))
    );
    assert_eq!(upstream_tool.call_count(), 0);
    Ok(())
}

#[tokio::test]
async fn a_trial_never_replaces_the_deployed_version() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.deploy_workflow("name: live\nsteps: { a: { value: 1 } }").await?;
    environment.write_file("new.yaml", "name: live\nsteps: { a: { value: 2 } }")?;
    write_cases(&environment, [json!({"expect": "output == 1"})])?;
    assert_contains!(
        environment
            .prepare_cli(split_arguments("eval cases.jsonl live.yaml"))
            .run_successfully()
            .await?
            .stdout,
        "1/1"
    );
    assert_contains!(
        environment
            .prepare_cli(split_arguments("eval cases.jsonl live.yaml new.yaml"))
            .run_successfully()
            .await?
            .stdout,
        "1/1",
        "0/1"
    );
    assert_eq!(environment.submit_run("live", json!({})).await?.wait_for_output().await?, 1);
    Ok(())
}
