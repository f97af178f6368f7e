//! The `command` kind.

use CallErrorKind::*;

use super::*;

/// Starts a child, a grandchild and, on Linux, an orphan in a new session, then writes their PIDs to `pids`.
const SPAWN_PROCESS_TREE: &str = r#"
    sleep 600 & child=$!
    grandchild=$(sh -c 'sleep 600 >/dev/null & echo $!')
    [ "$(uname)" = Linux ] && daemon=$(setsid sh -c 'sleep 600 >/dev/null 2>&1 & echo $!')
    echo $$ $child $grandchild $daemon > pids
"#;

fn build_shell_config(script: &str) -> Value {
    json!({"tool": {"command": ["sh", "-c", script]}})
}

#[tokio::test]
async fn stdout_is_returned_as_json_or_text() {
    let arguments = json!({"text": "$(touch x) 'é'\n", "big": "x".repeat(1 << 20)});
    for (script, expected) in [
        ("cat", arguments.clone()),
        ("echo plain words", json!("plain words")),
        (r"printf '\357\273\277[1]\r\n'", json!([1])),
        ("head -c 300000 /dev/zero >/dev/stderr; echo $HOPWISE_IDEMPOTENCY_KEY", json!("key-1")),
        ("true", json!("")),
    ] {
        assert_eq!(
            TestEnvironment::new(build_shell_config(script))
                .call_tool("tool", arguments.clone())
                .await
                .unwrap(),
            expected,
            "{script}"
        );
    }
}

#[tokio::test]
async fn each_failure_has_the_expected_kind_and_message() {
    for (config, kind, expected_text) in [
        (json!({"command": ["sh", "-c", "echo no stock >&2; exit 3"]}), TRANSIENT, "code 3: no stock"),
        (json!({"command": ["sh", "-c", "kill -9 $$"]}), Unknown, "signal 9"),
        (json!({"command": ["sh", "-c", "kill 0"]}), Unknown, "signal 15"),
        (json!({"command": ["sleep", "600"], "timeout": "50ms"}), Unknown, "timed out after 50ms"),
        (json!({"command": ["no-such-program"]}), NotSent, "not on PATH"),
        (json!({"command": ["./absent.py"]}), NotSent, "no such executable"),
        (json!({"command": ["yes"]}), Unknown, "64 MiB"),
        (json!({"command": ["yes"], "idempotent": true}), Permanent, "64 MiB"),
        (json!({"command": ["true"], "parameters": {"required": ["id"]}}), Permanent, "\"id\" is a required"),
    ] {
        TestEnvironment::new(json!({"tool": config}))
            .assert_call_fails("tool", json!({}), kind, expected_text)
            .await;
    }
}

#[tokio::test]
async fn a_command_gets_only_its_configured_environment_and_its_secrets_are_redacted() {
    let directory = TempDir::new().unwrap();
    let tools =
        json!({"tool": {"command": ["env"], "env": {"SHOP_KEY": "sk-shop-1", "REGION": "eu-west-1"}}});
    let mut worker = build_worker_command(directory.path(), tools, "tool", json!({}));
    let output = run_worker(worker.env("OPENAI_API_KEY", "sk-model").env("HOME", "/h"), directory.path())
        .await
        .unwrap();
    // Some shells add `_` and `SHLVL`.
    let is_relevant = |line: &&str| !["PATH=", "_=", "SHLVL="].iter().any(|prefix| line.starts_with(prefix));
    let mut lines: Vec<_> = output.as_str().unwrap().lines().filter(is_relevant).collect();
    lines.sort_unstable();
    assert_eq!(
        lines,
        ["HOME=/h", "HOPWISE_IDEMPOTENCY_KEY=key-1", "REGION=eu-west-1", "SHOP_KEY=[redacted SHOP_KEY]"]
    );
}

#[tokio::test]
async fn the_process_tree_is_killed_when_the_call_completes() {
    let environment = TestEnvironment::new(build_shell_config(&format!("{SPAWN_PROCESS_TREE} echo done")));
    assert_eq!(environment.call_tool("tool", json!({})).await.unwrap(), "done");
    wait_for_exit(&wait_for_line(environment.directory.path().join("pids")).await).await;
}

#[tokio::test]
async fn the_process_tree_is_killed_when_the_call_is_dropped() {
    let environment =
        TestEnvironment::new(build_shell_config(&format!("{SPAWN_PROCESS_TREE} trap '' TERM; wait")));
    let pids = tokio::select! {
        result = environment.call_tool("tool", json!({})) => panic!("{result:?}"),
        pids = wait_for_line(environment.directory.path().join("pids")) => pids,
    };
    wait_for_exit(&pids).await;
}

#[tokio::test]
async fn the_process_tree_is_killed_when_the_worker_is_killed() {
    let script = format!("{SPAWN_PROCESS_TREE} wait");
    for (tools, name) in [
        (build_shell_config(&script), "tool"),
        (json!({"tool": {"mcp": {"command": ["sh", "-c", script]}}}), "tool.any"),
    ] {
        let directory = TempDir::new().unwrap();
        let mut worker = build_worker_command(directory.path(), tools, name, json!({})).spawn().unwrap();
        let pids = wait_for_line(directory.path().join("pids")).await;
        assert!(is_any_process_running(&pids));
        worker.kill().await.unwrap();
        wait_for_exit(&pids).await;
    }
}
