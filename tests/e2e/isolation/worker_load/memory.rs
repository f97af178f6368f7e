//! Large tool results, inputs and model replies, under a memory limit.

use hopwise_tests::paths;

use super::*;
use crate::isolation::{WORKER_MEMORY_MIB, prepare_limited_worker, start_limited_environment};

const MIB: usize = 1 << 20;

/// An eighth of the real limit, for tests whose values are about an eighth of the real maximum.
const SCALED_MEMORY_MIB: u64 = 128;

/// Each item is the list of tools that one agent calls in its first turn.
const AGENT_WORKFLOW: &str = "
    name: read
    agents: { reader: { instructions: READER, tools: ['*'] } }
    steps: { read: { for_each: input.turns, agent: reader, prompt: '{{ item | tojson }}' } }";

const PAYMENT_WORKFLOW: &str = "
    name: pay
    steps: { pay: { for_each: 'range(10) | list', tool: pay, with: { order: '{{ item }}' } } }";

/// Compact JSON of about `byte_count` bytes, whose tree needs over 20 times that.
fn build_rows_json(byte_count: usize) -> String {
    let row = r#"{"id":1234567,"name":"Ada","tags":["new"],"total":19.5}"#;
    format!(r#"{{"rows":[{}{row}]}}"#, format!("{row},").repeat(byte_count / (row.len() + 1)))
}

/// Calls the tools in its prompt. After `gate` opens, it answers with the last line of each result.
fn mock_reader(environment: &TestEnvironment, gate: &Gate) -> model::Agent {
    let gate = gate.clone();
    environment.mock_agent("READER").set_responder(move |request| {
        if request.get_turn_index() == 0 {
            let tools: Vec<String> =
                serde_json::from_str(&request.get_prompt()).expect("the prompt is a list");
            return call_tools(tools.iter().map(|tool| (tool.as_str(), json!({"path": "rows.json"}))));
        }
        let results = request.list_tool_results();
        reply_text(Vec::from_iter(results.iter().flat_map(|result| result.lines().last())).join("\n"))
            .with_gate(&gate)
    })
}

fn create_open_gate() -> Gate {
    let gate = Gate::new();
    gate.open();
    gate
}

/// The number of results in `output` that the model saw with the whole length of `rows_json`.
fn count_complete_results(output: &Value, rows_json: &str) -> usize {
    output.to_string().matches(&format!(" of {}. To read on", rows_json.len())).count()
}

#[tokio::test]
async fn a_result_of_40_mib_kills_no_worker_and_loses_no_other_task() -> Result<()> {
    assert_results_lose_no_task(1, 40 * MIB, WORKER_MEMORY_MIB).await
}

/// Scaled from 16 results of 6 MiB.
#[tokio::test]
async fn sixteen_concurrent_results_kill_no_worker_and_lose_no_other_task() -> Result<()> {
    assert_results_lose_no_task(16, 6 * MIB / 8, SCALED_MEMORY_MIB).await
}

/// One agent reads `call_count` results in one turn, while ten payments are in flight on its worker.
async fn assert_results_lose_no_task(call_count: usize, result_bytes: usize, memory_mib: u64) -> Result<()> {
    let environment = start_limited_environment().await?;
    let (rows_json, payment_gate) = (build_rows_json(result_bytes), Gate::new());
    let read = environment.mock_tool("read").set_default_reply(tool::reply_status(200, &rows_json));
    let pay = environment.mock_tool("pay").with_option("timeout", "10m").echo_after_gate(&payment_gate);
    mock_reader(&environment, &create_open_gate());
    let worker = prepare_limited_worker(&environment).with_memory_limit(memory_mib).start().await?;
    let payments = environment.deploy_and_submit(PAYMENT_WORKFLOW, json!({})).await?;
    pay.wait_for_call(10).await?;

    let run =
        environment.deploy_and_submit(AGENT_WORKFLOW, json!({"turns": [vec!["read"; call_count]]})).await?;
    let output = run.with_timeout_factor(4).wait_for_output().await?;
    payment_gate.open();
    payments.wait_for_output().await?;

    assert_eq!(count_complete_results(&output, &rows_json), call_count);
    assert_eq!((read.call_count(), pay.call_count()), (call_count, 10));
    assert_no_dispatch_failed(&run).await?;
    assert_no_dispatch_failed(&payments).await?;
    assert!(worker.is_running());
    Ok(())
}

#[tokio::test]
async fn every_tool_kind_returns_a_result_whose_tree_exceeds_the_scaled_limit() -> Result<()> {
    let environment = start_limited_environment().await?;
    let rows_json = build_rows_json(6 * MIB);
    environment.write_file("rows.json", &rows_json)?;
    let python = paths::get_venv_program("python")?;
    let script = paths::get_workspace_root().join("tests/e2e/isolation/worker_load/rows_server.py");
    let server = environment.prepare_program(&python).args([&script]).args(["http"]).spawn()?;
    let port: u16 =
        wait_until("the MCP server's port", async || Ok(server.read_stdout().trim().parse().ok())).await?;
    let tools = json!({
        "command": {"command": ["cat", "rows.json"], "env": {"TOKEN": "a-secret-to-redact"}},
        "files": {"folder": {"path": "."}},
        "stdio": {"mcp": {"command": [python, script]}},
        "json": {"mcp": {"url": format!("http://127.0.0.1:{port}/json")}},
        "sse": {"mcp": {"url": format!("http://127.0.0.1:{port}/sse")}},
    });
    mock_reader(&environment, &create_open_gate());
    environment
        .prepare_worker()
        .with_config(json!({"tools": tools}))
        .with_memory_limit(SCALED_MEMORY_MIB)
        .start()
        .await?;

    let turns = json!([["command"], ["files_read"], ["stdio_read"], ["json_read"], ["sse_read"]]);
    let run = environment.deploy_and_submit(AGENT_WORKFLOW, json!({"turns": turns})).await?;
    let output = run.with_timeout_factor(4).wait_for_output().await?;
    assert_eq!(count_complete_results(&output, &rows_json), 5, "{output}");
    assert_no_dispatch_failed(&run).await
}

#[tokio::test]
async fn agents_that_do_not_fit_in_memory_wait_while_small_tasks_run() -> Result<()> {
    const AGENT_COUNT: usize = 16;
    let environment = start_limited_environment().await?;
    let (text, answer_gate) = ("x".repeat(3 * MIB), Gate::new());
    let read = environment.mock_tool("read").set_default_reply(tool::reply_status(200, &text));
    environment.mock_tool("pay");
    let reader = mock_reader(&environment, &answer_gate);
    let worker = environment.prepare_worker().with_memory_limit(SCALED_MEMORY_MIB).start().await?;
    let run =
        environment.deploy_and_submit(AGENT_WORKFLOW, json!({"turns": vec![["read"]; AGENT_COUNT]})).await?;

    wait_until_true("a task to be suspended for memory", async || {
        Ok(worker.fetch_page("/metrics").await?.1.contains("hopwise_memory_suspensions_total"))
    })
    .await?;
    read.wait_for_call(AGENT_COUNT).await?;
    environment.deploy_and_submit(PAYMENT_WORKFLOW, json!({})).await?.wait_for_output().await?;
    assert!(reader.open_call_count() < AGENT_COUNT / 2, "{} agents are in memory", reader.open_call_count());
    answer_gate.open();

    assert_eq!(
        count_complete_results(&run.with_timeout_factor(3).wait_for_output().await?, &text),
        AGENT_COUNT
    );
    assert_eq!((read.call_count(), reader.call_count()), (AGENT_COUNT, 2 * AGENT_COUNT));
    assert_no_dispatch_failed(&run).await
}

#[tokio::test]
async fn a_result_past_the_conversation_limit_is_truncated_and_the_model_is_told() -> Result<()> {
    let environment = start_limited_environment().await?;
    let text = "x".repeat(6 * MIB);
    environment.mock_tool("read").set_default_reply(tool::reply_status(200, &text));
    let reader = mock_reader(&environment, &create_open_gate());
    environment.prepare_worker().with_memory_limit(SCALED_MEMORY_MIB).start().await?;

    let run = environment.deploy_and_submit(AGENT_WORKFLOW, json!({"turns": [vec!["read"; 4]]})).await?;
    assert_eq!(count_complete_results(&run.wait_for_output().await?, &text), 2);
    let results = reader.wait_for_call(2).await?.list_tool_results();
    let is_truncated =
        |result: &&String| result.contains("The call succeeded") && result.contains("at most 16 MiB");
    assert_eq!(results.iter().filter(is_truncated).count(), 2);
    Ok(())
}

#[tokio::test]
async fn large_arguments_are_sent_as_text_unless_a_schema_needs_their_tree() -> Result<()> {
    let environment = start_limited_environment().await?;
    let count = environment.mock_tool("count").set_default_reply(tool::reply_json(json!("received")));
    let tools = json!({
        "copy": {"command": ["cat"]},
        "checked": {"command": ["cat"], "parameters": {"type": "object"}},
    });
    environment
        .prepare_worker()
        .with_config(json!({"tools": tools}))
        .with_memory_limit(SCALED_MEMORY_MIB)
        .start()
        .await?;
    let workflow = "
        name: copy
        steps:
          copy: { tool: copy, with: '{{ input }}' }
          count: { tool: count, with: '{{ steps.copy }}' }
          checked: { tool: checked, with: '{{ input }}', needs: [count] }";
    let input = json!({"rows": vec![[0]; 70_000]});
    let run = environment.deploy_and_submit(workflow, input.clone()).await?.with_timeout_factor(2);

    let result = run.wait_for_status(Status::Failed, "task_failed").await?;
    assert_contains!(result, "`checked` failed with invalid_arguments", "131072 values", "--max-memory-mib");
    assert!(count.wait_for_call(1).await?.arguments == input);
    Ok(())
}

#[tokio::test]
async fn an_answer_with_too_many_values_is_repaired_without_being_parsed() -> Result<()> {
    let environment = start_limited_environment().await?;
    let replies =
        [reply_text(format!("[{}[0]]", "[0],".repeat(70_000))).with_output_tokens(1), reply_text("[]")];
    let agent = environment.mock_agent("LISTER").queue_replies(replies);
    environment.prepare_worker().with_memory_limit(SCALED_MEMORY_MIB).start().await?;
    let workflow = "
        name: list
        agents: { lister: { instructions: LISTER, output: { type: array } } }
        steps: { list: { agent: lister, prompt: Go } }";

    assert_eq!(environment.deploy_and_submit(workflow, json!({})).await?.wait_for_output().await?, json!([]));
    assert_contains!(agent.wait_for_call(2).await?.get_last_text(), "131072 values");
    Ok(())
}
