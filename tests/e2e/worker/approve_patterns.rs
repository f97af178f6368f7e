//! An `approve` pattern that matches no tool is an error, in a task and in `hopwise check`.

use super::*;

fn build_worker_config() -> Result<Value> {
    let files = json!({"folder": {"path": "output", "write": true}});
    Ok(json!({"tools": {"files": files, "bank": get_payment_server_entry()?}}))
}

/// An agent's options, the unmatched pattern and the nearest tool.
const UNMATCHED_PATTERNS: [(&str, &str, &str); 4] = [
    ("tools: [files], approve: [files.wrtie]", "`files.wrtie`", "files.write"),
    ("tools: ['*'], approve: [write]", "`write`", "files.write"),
    ("tools: [bank, files], approve: [files.write, bank.pya]", "`bank.pya`", "bank.pay"),
    ("tools: ['files.r*'], approve: ['files.*e']", "`files.*e`", "files.read"),
];

#[tokio::test]
async fn an_unmatched_approve_pattern_fails_the_task_before_any_call() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let write_call = call_tool("files_write", json!({"path": "note.txt", "content": "text"}));
    let agent = environment.mock_agent("SOLO").set_turn_replies([write_call, reply_text("Done")]);
    environment.prepare_worker().with_config(build_worker_config()?).start().await?;
    for (options, pattern, nearest) in UNMATCHED_PATTERNS {
        let (_, message) = wait_for_dead_letter(
            &environment.deploy_and_submit(&build_agent_workflow(options, ""), build_input()).await?,
            "unknown_tool",
        )
        .await?;
        assert_contains!(message, pattern, format!("the nearest is `{nearest}`"));
    }
    assert_eq!(agent.call_count(), 0);

    let run = environment
        .deploy_and_submit(
            &build_agent_workflow("tools: [files, echo], approve: [files, echo]", ""),
            build_input(),
        )
        .await?;
    run.wait_for_question().await?;
    assert!(!environment.working_directory().join("output").exists());
    Ok(())
}

#[tokio::test]
async fn an_unmatched_approve_pattern_fails_check() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    let mut config = build_worker_config()?;
    config["models"] = environment.build_worker_config("check")["models"].take();
    let run_check = async |config: &Value, options: &str| {
        environment.write_file("worker.yaml", config.to_string())?;
        environment.write_file("solo.yaml", build_agent_workflow(options, ""))?;
        environment.prepare_cli(["check", "solo.yaml", "--worker", "worker.yaml"]).output().await
    };
    for (options, pattern, nearest) in UNMATCHED_PATTERNS {
        let output = run_check(&config, options).await?;
        assert_ne!(output.exit_code, 0, "{options}");
        assert_contains!(output.stderr, pattern, nearest);
    }
    let valid_options = "tools: ['*'], approve: [files, echo, '*.write', bank.pay]";
    let output = run_check(&config, valid_options).await?;
    assert_eq!((output.exit_code, output.stderr.as_str()), (0, ""));

    for option in ["approve", "idempotent"] {
        let mut config = config.clone();
        config["tools"]["bank"][option] = json!(["pya"]);
        let output = run_check(&config, "tools: [bank]").await?;
        assert_ne!(output.exit_code, 0, "{option}");
        assert_contains!(output.stderr, format!("`{option}` pattern `pya`"), "`bank.pay`");
    }

    for command in ["./missing", "${BANK_SERVER}"] {
        config["tools"]["bank"]["mcp"]["command"] = json!([command]);
        let output = run_check(&config, valid_options).await?;
        assert_eq!(output.exit_code, 0, "{output:?}");
        assert_contains!(output.stderr, "not checked against the tools of MCP server `bank`");
    }
    Ok(())
}

#[tokio::test]
async fn an_unmatched_pattern_of_an_mcp_server_fails_the_task_without_a_retry() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    let worker = environment.prepare_worker().with_config(build_worker_config()?);
    worker.with_config(json!({"tools": {"bank": {"approve": ["pya"]}}})).start().await?;
    let run =
        environment.deploy_and_submit(&build_agent_workflow("tools: [bank]", ""), build_input()).await?;
    assert_contains!(wait_for_dead_letter(&run, "unknown_tool").await?.1, "`pya`", "`bank.pay`");
    assert_eq!((list_dispatch_outcomes(&run).await?.len(), environment.model().request_count()), (1, 0));
    Ok(())
}
