//! `memory`: memory stores that agents read and write.

use hopwise_tests::prelude::*;

const WORKFLOW: &str = "
    name: notes
    memory:
      notes:
        scope: '{{ input.customer }}'
        schema: { type: string }
        writers: [author]
        readers: [author, reader]
    agents:
      author: { instructions: AUTHOR, memory: [notes] }
      reader: { instructions: READER, memory: [notes] }
    steps:
      write: { for_each: input.writes, agent: author, prompt: '{{ item | tojson }}' }
      read: { agent: reader, prompt: '{{ input.read | tojson }}', needs: [write] }
    output: { writes: '{{ steps.write }}', read: '{{ steps.read }}' }";

/// Each agent makes the call that its prompt gives as `[tool, arguments]`, and outputs the result.
async fn start_environment() -> Result<TestEnvironment> {
    let environment = TestEnvironment::start().await?;
    for marker in ["AUTHOR", "READER"] {
        environment.mock_agent(marker).set_responder(|request| {
            let tool_call: Value = serde_json::from_str(&request.get_prompt()).expect("the prompt is JSON");
            match request.get_turn_index() {
                0 => call_tool(tool_call[0].as_str().unwrap_or_default(), tool_call[1].clone()),
                _ => reply_text(request.get_last_text()),
            }
        });
    }
    environment.start_worker().await?;
    environment.deploy_workflow(WORKFLOW).await?;
    Ok(environment)
}

fn build_write_call(key: &str, value: impl Into<Value>, version: u32) -> Value {
    json!(["notes_write", {"key": key, "value": value.into(), "version": version}])
}

fn build_read_call(key: &str) -> Value {
    json!(["notes_read", {"key": key}])
}

/// Returns the results of the calls in `writes`, and then that of the `read` call.
async fn run_calls(
    environment: &TestEnvironment,
    customer: &str,
    writes: &[Value],
    read: Value,
) -> Result<(Vec<String>, String)> {
    let run = environment
        .submit_run("notes", json!({"customer": customer, "writes": writes, "read": read}))
        .await?;
    let output = run.wait_for_output().await?;
    Ok(serde_json::from_value(json!([output["writes"], output["read"]]))?)
}

#[tokio::test]
async fn a_write_requires_a_writer_and_a_value_that_matches_the_schema() -> Result<()> {
    let environment = start_environment().await?;

    let (write_results, read_result) = run_calls(
        &environment,
        "ada",
        &[build_write_call("plan", 7, 0)],
        build_write_call("plan", "mine", 0),
    )
    .await?;

    assert_contains!(write_results[0], "ERROR", "string");
    assert_contains!(read_result, "ERROR");
    assert_eq!(
        environment.mock_agent("READER").list_calls()[0].list_tool_names(),
        ["notes_read", "notes_search"]
    );
    assert_contains!(
        run_calls(&environment, "ada", &[], build_read_call("plan")).await?.1,
        r#""found":false"#
    );
    Ok(())
}

#[tokio::test]
async fn a_keyed_store_persists_across_runs_and_restarts_and_is_isolated_by_key() -> Result<()> {
    let environment = start_environment().await?;
    let build_search_call = |query: &str| json!(["notes_search", {"query": query}]);
    run_calls(
        &environment,
        "ada",
        &[build_write_call("drink", "Green tea", 0), build_write_call("city", "Oslo", 0)],
        build_read_call("drink"),
    )
    .await?;
    environment.restart_all_processes().await?;

    let (_, search_result) = run_calls(&environment, "ada", &[], build_search_call("TEA")).await?;
    assert!(search_result.contains("Green tea") && !search_result.contains("Oslo"), "{search_result}");
    assert_contains!(
        run_calls(&environment, "ada", &[build_write_call("drink", "Coffee", 1)], build_read_call("drink"))
            .await?
            .1,
        "Coffee",
        r#""version":2"#
    );
    for other_customer in ["bo", "Ada", "ada ", "ada/", "*"] {
        assert_contains!(
            run_calls(&environment, other_customer, &[], build_search_call("")).await?.1,
            r#""entries":[]"#
        );
    }
    assert_contains!(
        run_calls(&environment, "", &[build_write_call("drink", "Water", 0)], build_search_call("")).await?.0
            [0],
        "ERROR"
    );
    Ok(())
}
