//! A number that exceeds 64 bits keeps its digits through every command.

use hopwise_tests::prelude::*;

use super::{require_string, split_arguments, write_project};

const LONG_NUMBER: &str = "12345678901234567890123456";

#[tokio::test]
async fn a_long_number_survives_input_value_and_output() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let workflow = "
        name: keep
        steps: { ask: { ask: { question: Which?, schema: { type: integer } } } }
        output: ['{{ input.order }}', '{{ steps.ask }}']";
    write_project(&environment, workflow)?;
    environment
        .prepare_cli(split_arguments(&format!(
            r#"run workflow.yaml --id job --input {{"order":{LONG_NUMBER}}}"#
        )))
        .output()
        .await?;
    let questions = environment.prepare_cli(["questions"]).run_for_json().await?;
    let answered = environment
        .prepare_cli(["answer", require_string(&questions[0]["id"])?, "--value", &format!("-{LONG_NUMBER}")])
        .run_successfully()
        .await?;
    assert_eq!(answered.stdout, format!("[\n  {LONG_NUMBER},\n  -{LONG_NUMBER}\n]\n"));
    for command in ["result job --json", "show job --json"] {
        assert_contains!(
            environment.prepare_cli(split_arguments(command)).run_successfully().await?.stdout,
            format!("[{LONG_NUMBER},-{LONG_NUMBER}]")
        );
    }
    Ok(())
}

#[tokio::test]
async fn rows_that_differ_only_in_their_last_digit_each_run_once_in_any_order() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay");
    environment.start_worker().await?;
    let workflow = "
        name: rows
        input: { type: object, properties: { order: { type: integer }, rush: { type: boolean, default: false } } }
        steps: { pay: { tool: pay, with: { order: '{{ input.order }}' } } }";
    environment.deploy_workflow(workflow).await?;
    for (last_digits, output_file) in
        [("12", "a.jsonl"), ("321", "a.jsonl"), ("4213", "b.csv"), ("51234", "b.csv")]
    {
        let rows: String = last_digits.chars().map(|digit| format!("{LONG_NUMBER}{digit}\n")).collect();
        environment.write_file("rows.csv", format!("order\n{rows}"))?;
        environment
            .prepare_cli(["submit", "rows", "--each", "rows.csv", "--out", output_file])
            .run_successfully()
            .await?;
    }

    let mut paid_orders: Vec<_> =
        pay.list_calls().iter().map(|call| call.arguments["order"].to_string()).collect();
    paid_orders.sort();
    assert_eq!(paid_orders, [1, 2, 3, 4, 5].map(|digit| format!("{LONG_NUMBER}{digit}")));
    let csv = std::fs::read_to_string(environment.working_directory().join("b.csv"))?;
    for order in paid_orders {
        assert_contains!(csv, format!("\"'{order}\",\"'{order}\""));
    }
    Ok(())
}

#[tokio::test]
async fn rows_with_different_notations_of_one_number_are_the_same_row() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let pay = environment.mock_tool("pay");
    environment.start_worker().await?;
    environment.deploy_workflow("name: rows\nsteps: { pay: { tool: pay } }").await?;
    for (price, options) in [("19.90", "--wait"), ("19.9", "--wait"), ("1.99e1", "")] {
        let submit =
            environment.prepare_cli(split_arguments("submit rows --each -")).args(split_arguments(options));
        submit.stdin(format!("{{\"price\": {price}}}")).run_successfully().await?;
    }
    assert_eq!(pay.call_count(), 1);
    Ok(())
}

#[tokio::test]
async fn eval_compares_numbers_by_value_and_passes_long_ones_to_tools() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let expected: Value = serde_json::from_str(LONG_NUMBER)?;
    environment
        .mock_tool("grade")
        .set_responder(move |call| tool::reply_json(json!(call.arguments["expected"] == expected)));
    write_project(&environment, "name: same\nsteps: { a: { value: '{{ input.actual }}' } }")?;
    let comparison = r#""expect": "output == input.expected""#;
    let cases = [
        format!(r#"{{"input": {{"actual": [1.0], "expected": [1.00]}}, {comparison}}}"#),
        format!(r#"{{"input": {{"actual": {LONG_NUMBER}1, "expected": {LONG_NUMBER}2}}, {comparison}}}"#),
        format!(
            r#"{{"input": {{"actual": 1}}, "expect": {{"tool": "grade", "with": {{"expected": {LONG_NUMBER}}}}}}}"#
        ),
    ];
    environment.write_file("cases.jsonl", cases.join("\n"))?;
    let report =
        environment.prepare_cli(split_arguments("eval cases.jsonl workflow.yaml")).run_for_json().await?;
    let trials = &report["candidates"][0]["trials"];
    assert_eq!([0, 1, 2].map(|index| trials[index]["passed"] == true), [true, false, true], "{trials}");
    Ok(())
}
