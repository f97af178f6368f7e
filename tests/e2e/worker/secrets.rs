//! Secrets never leave the worker, even if a provider or a tool echoes them.

use std::path::Path;

use super::*;

const MODEL_KEY: &str = "sk-model-4f9a2c71e8";
const SHOP_KEY: &str = "shop-7d03b5a6c1";

fn find_files_containing(path: &Path, text: &str) -> Result<Vec<String>> {
    if path.is_dir() {
        let matches = std::fs::read_dir(path)?.map(|entry| find_files_containing(&entry?.path(), text));
        return Ok(matches.collect::<Result<Vec<_>>>()?.concat());
    }
    let contains_text = String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(text);
    Ok(contains_text.then(|| path.display().to_string()).into_iter().collect())
}

#[tokio::test]
async fn no_key_reaches_the_store_the_logs_a_recording_or_a_model() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let leaked_text = format!("leaked {MODEL_KEY} and {SHOP_KEY}");
    let headers = json!({"Authorization": "Bearer ${SHOP}"});
    environment.mock_tool("shop").set_default_reply(tool::reply_status(401, &leaked_text));
    // These two tools have no secret configured, like a tool that happens to read a `.env` file.
    environment
        .mock_tool("read")
        .idempotent()
        .set_default_reply(tool::reply_json(json!({"file": leaked_text, (SHOP_KEY): "as a name"})));
    environment
        .mock_tool("crash")
        .into_command()
        .idempotent()
        .set_default_reply(tool::reply_transient_error(&leaked_text));
    let tool_calls = call_tools(["shop", "read", "crash", "env"].map(|tool| (tool, json!({}))));
    let agent =
        environment.mock_agent("SOLO").set_turn_replies([tool_calls, model::reply_error(401, &leaked_text)]);
    let config = json!({
        "models": {"default": {"api_key": "${PROVIDER}"}},
        "tools": {"shop": {"http": {"headers": headers}}, "env": {"command": ["env"], "env": {"SHOP_TOKEN": "${SHOP}"}}},
    });
    let worker =
        environment.prepare_worker().with_config(config).env("PROVIDER", MODEL_KEY).env("SHOP", SHOP_KEY);
    worker.env("RUST_LOG", "debug").start().await?;
    let workflow = "
        name: leaky
        agents: { solo: { instructions: SOLO, tools: [shop, read, crash, env] } }
        steps:
          talk: { agent: solo, prompt: Go, on_failure: skip }
          read: { tool: read }
          shop: { tool: shop, on_failure: skip }
          crash: { tool: crash, needs: [talk, read, shop], retry: { attempts: 1 } }";
    let run = environment.deploy_and_submit(workflow, json!({})).await?;
    wait_for_dead_letter(&run, "attempts_exhausted").await?;
    environment.write_file(
        "recording.json",
        environment.prepare_cli(["record", &run.id]).run_successfully().await?.stdout,
    )?;

    let request = agent.wait_for_call(2).await?;
    assert_contains!(request.headers["authorization"].to_str()?, MODEL_KEY);
    // The store, each program's log and the recording are all under this directory.
    let root_directory =
        environment.working_directory().parent().context("the test directory has no parent")?;
    let redacted_files = find_files_containing(root_directory, "leaked [redacted")?.join("\n");
    assert_contains!(redacted_files, "hopwise_TURNS", "hopwise_JOURNAL", "worker-1", "recording.json");
    for key in [MODEL_KEY, SHOP_KEY] {
        assert_eq!(find_files_containing(root_directory, key)?, [""; 0], "{key}");
        assert!(!request.join_texts().contains(key), "{}", request.join_texts());
    }
    Ok(())
}

#[tokio::test]
async fn a_nats_password_given_as_an_option_is_redacted_from_a_tool_result() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment
        .mock_tool("processes")
        .set_default_reply(tool::reply_json(json!("hopwise-worker --password 5e1f0c9b7a")));
    environment.prepare_worker().args(["--user", "worker", "--password", "5e1f0c9b7a"]).start().await?;
    let run =
        environment.deploy_and_submit("name: list\nsteps: { list: { tool: processes } }", json!({})).await?;
    assert_eq!(run.wait_for_output().await?, "hopwise-worker --password [redacted NATS_PASSWORD]");
    Ok(())
}
