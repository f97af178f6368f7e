//! A tool's text is preserved exactly, and a number keeps all of its digits.

use super::*;

const LONG_ID: &str = "12345678901234567890123456";

/// The output of the run's first step as stored, before any expression has read it.
async fn get_step_output_json(run: &RunHandle) -> Result<String> {
    run.wait_for_output().await?;
    Ok(run.fetch_view().await?.steps.remove(0).output.context("the step has no output")?.get().into())
}

#[tokio::test]
async fn a_tools_text_is_converted_by_the_output_schema_without_losing_digits() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let reply_with_text = |call: &tool::Call| {
        tool::reply_with_header(200, "content-type", "text/plain", call.arguments["text"].as_str().unwrap())
    };
    environment.mock_tool("logged_command").into_command().set_responder(reply_with_text);
    environment.mock_tool("unlogged_command").into_command().idempotent().set_responder(reply_with_text);
    environment.mock_tool("logged_http").set_responder(reply_with_text);
    environment.mock_tool("unlogged_http").idempotent().set_responder(reply_with_text);
    environment.start_worker().await?;

    let quoted_id = format!("\"{LONG_ID}\"");
    let nested_json = format!(r#"{{"id":{LONG_ID},"version":3.10}}"#);
    let cases: [(&str, &[(&str, &str)]); 3] = [
        (
            "output: { type: string }",
            &[("3.10\n", r#""3.10""#), (LONG_ID, &quoted_id), ("42", r#""42""#), ("[1, 2]", r#""[1, 2]""#)],
        ),
        ("output: { type: number }", &[("3.10\n", "3.10"), (LONG_ID, LONG_ID)]),
        ("", &[("3.10\n", r#""3.10""#), (LONG_ID, &quoted_id), ("42", "42"), (&nested_json, &nested_json)]),
    ];
    for tool in ["logged_command", "unlogged_command", "logged_http", "unlogged_http"] {
        for (schema, rows) in cases {
            environment.deploy_workflow(&build_tool_workflow(tool, schema)).await?;
            for (text, expected) in rows {
                let run = environment.submit_run(tool, json!({"text": text})).await?;
                assert_eq!(get_step_output_json(&run).await?, *expected, "{tool} {schema}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_number_declared_as_json_stays_a_number_unless_the_schema_requires_a_string() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.mock_tool("price").set_default_reply(tool::reply_status(200, "19.90"));
    environment.start_worker().await?;
    for (schema, expected) in [("", "19.90"), ("output: { type: string }", r#""19.90""#)] {
        let run = environment.deploy_and_submit(&build_tool_workflow("price", schema), build_input()).await?;
        assert_eq!(get_step_output_json(&run).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn an_agents_arguments_results_output_and_recording_keep_every_digit() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let order = format!(r#"{{"id":{LONG_ID},"version":3.10}}"#);
    let look = environment.mock_tool("look");
    environment.mock_tool("version").into_command().set_default_reply(tool::reply_status(200, "3.10\n"));
    let turns = [model::call_tool_raw("look", &order), call_tool("version", json!({})), reply_text(&order)];
    let agent = environment.mock_agent("SOLO").set_turn_replies(turns);
    environment.start_worker().await?;
    let workflow = build_agent_workflow("tools: [look, version], output: { type: object }", "");
    let run = environment.deploy_and_submit(&workflow, build_input()).await?;

    assert_eq!(get_step_output_json(&run).await?, order);
    assert_eq!(look.wait_for_call(1).await?.arguments.to_string(), order);
    let results = agent.wait_for_call(3).await?.list_tool_results();
    assert_contains!(results[0], order);
    assert_contains!(results[1], "\n3.10\n");

    let recording = environment.prepare_cli(["record", &run.id]).run_successfully().await?.stdout;
    // The call's arguments, its result and the agent's output.
    assert_eq!(recording.matches(&format!("\"id\": {LONG_ID},")).count(), 3, "{recording}");
    environment.write_file("recording.json", recording)?;
    let playback = environment.prepare_cli(["run", "solo.yaml", "--recording", "recording.json"]);
    assert_contains!(playback.without_env("NATS_URL").run_successfully().await?.stdout, LONG_ID);
    Ok(())
}
