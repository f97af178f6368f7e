//! The `mcp` kind.

use std::process::Stdio;

use CallErrorKind::*;

use super::*;
use crate::LookupError;

const SERVER_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/tests/mcp_server.py");

fn find_venv_program(program: &str) -> PathBuf {
    let venv = std::env::var_os("HOPWISE_TEST_VENV").unwrap_or("target/venv".into());
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(venv).join("bin").join(program);
    assert!(path.exists(), "{} is missing; run scripts/test once, or set HOPWISE_TEST_VENV", path.display());
    path
}

fn create_environment() -> TestEnvironment {
    TestEnvironment::new(
        json!({"server": {"mcp": {"command": [find_venv_program("python"), SERVER_SCRIPT]}}}),
    )
}

async fn get_server_pid(environment: &TestEnvironment) -> String {
    environment.call_tool("server.describe_request", json!({})).await.unwrap()["pid"].as_str().unwrap().into()
}

#[tokio::test]
async fn the_time_server_converts_a_time() {
    let environment =
        TestEnvironment::new(json!({"time": {"mcp": {"command": [find_venv_program("mcp-server-time")]}}}));
    let tools = environment.registry.list_tools(&["time.*".into()]).await.unwrap();
    let actual: Vec<_> = tools.iter().map(|tool| (tool.name.as_str(), tool.is_idempotent)).collect();
    assert_eq!(actual, [("time.get_current_time", true), ("time.convert_time", true)]);

    let arguments = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    let converted = environment.call_tool("time.convert_time", arguments).await.unwrap();
    assert!(converted["target"]["datetime"].as_str().unwrap().ends_with("T21:00:00+09:00"), "{converted}");
    environment
        .assert_call_fails("time.get_current_time", json!({}), Permanent, "\"timezone\" is a required")
        .await;
    environment
        .assert_call_fails("time.get_current_time", json!({"timezone": "Mars/Base"}), TRANSIENT, "Mars/Base")
        .await;
}

#[tokio::test]
async fn the_git_server_commits_a_file() {
    let command = json!([find_venv_program("mcp-server-git"), "-r", "."]);
    let environment =
        TestEnvironment::new(json!({"git": {"mcp": {"command": command}, "approve": ["git_commit"]}}));
    let init_script = "git init -q && git config user.name Test && git config user.email test@example.com && echo a > a.txt";
    assert!(
        Command::new("sh")
            .args(["-c", init_script])
            .current_dir(&environment.directory)
            .status()
            .await
            .unwrap()
            .success()
    );

    let repo = environment.directory.path();
    environment.call_tool("git.git_add", json!({"repo_path": repo, "files": ["a.txt"]})).await.unwrap();
    environment.call_tool("git.git_commit", json!({"repo_path": repo, "message": "Add a"})).await.unwrap();
    assert!(
        environment
            .call_tool("git.git_log", json!({"repo_path": repo}))
            .await
            .unwrap()
            .to_string()
            .contains("Add a")
    );
    let get_flags = async |name| {
        environment
            .registry
            .get_tool(name)
            .await
            .map(|tool| (tool.is_idempotent, tool.requires_approval))
            .unwrap()
    };
    assert_eq!(
        (get_flags("git.git_log").await, get_flags("git.git_commit").await),
        ((true, false), (false, true))
    );
}

#[tokio::test]
async fn numbers_keep_their_precision_in_arguments_and_results() {
    let arguments = r#"{"number":12345678901234567890123456,"scale":0.25}"#;
    let result =
        create_environment().call_tool("server.double_number", arguments.parse().unwrap()).await.unwrap();
    assert_eq!(result.to_string(), r#"{"doubled":24691357802469135780246912,"scale":0.25}"#);
}

#[tokio::test]
async fn input_required_resends_only_an_idempotent_call() {
    let command = json!([
        find_venv_program("python"),
        concat!(env!("CARGO_MANIFEST_DIR"), "/src/tests/input_required_server.py")
    ]);
    let create_payment_environment = |idempotent| {
        TestEnvironment::new(json!({"server": {"mcp": {"command": command}, "idempotent": idempotent}}))
    };
    let count_calls = |environment: &TestEnvironment| {
        std::fs::read_to_string(environment.directory.path().join("calls")).unwrap().lines().count()
    };
    let environment = create_payment_environment(false);
    environment.assert_call_fails("server.pay", json!({}), Permanent, "`input_required`").await;
    assert_eq!(count_calls(&environment), 1);
    let environment = create_payment_environment(true);
    assert_eq!(environment.call_tool("server.pay", json!({})).await.unwrap(), "paid");
    assert_eq!(count_calls(&environment), 2);
}

#[tokio::test]
async fn a_crashed_server_is_restarted() {
    let environment = create_environment();
    let first_pid = get_server_pid(&environment).await;
    assert_eq!(get_server_pid(&environment).await, first_pid);
    environment.assert_call_fails("server.crash", json!({}), Unknown, "out of memory").await;
    let second_pid = get_server_pid(&environment).await;
    assert_ne!(second_pid, first_pid);
    environment.registry.close().await;
    assert!(!is_any_process_running(&second_pid));
}

#[tokio::test]
async fn a_stalled_server_is_restarted() {
    let environment = create_environment();
    let first_pid = get_server_pid(&environment).await;
    let tool = environment.registry.get_tool("server.wait_for_file").await.unwrap();
    let arguments = json!({"file": "never"});
    let arguments = tool.check_arguments(&arguments.to_string()).await.unwrap();
    let error = tool
        .call_with_timeout(&arguments, "key-1", "", &Reservation::for_response(), Duration::from_millis(50))
        .await
        .unwrap_err();
    assert!(error.kind == Unknown && error.message.contains("timed out"), "{error:?}");
    wait_for_exit(&first_pid).await;
    assert_ne!(get_server_pid(&environment).await, first_pid);
}

#[tokio::test]
async fn cancelling_a_call_does_not_fail_concurrent_calls() {
    let environment = create_environment();
    let (first_pid, directory) = (get_server_pid(&environment).await, environment.directory.path());
    let cancel_other_call = async {
        wait_for_line(directory.join("waiting-for-go")).await;
        tokio::select! {
            result = environment.call_tool("server.wait_for_file", json!({"file": "never"})) => panic!("{result:?}"),
            _ = wait_for_line(directory.join("waiting-for-never")) => std::fs::write(directory.join("go"), "").unwrap(),
        }
    };
    let (result, ()) =
        tokio::join!(environment.call_tool("server.wait_for_file", json!({"file": "go"})), cancel_other_call);
    assert_eq!(result.unwrap(), json!({"result": "found"}));
    wait_for_exit(&first_pid).await;
}

#[tokio::test]
async fn a_startup_error_includes_the_redacted_stderr() {
    let mcp = json!({"command": ["sh", "-c", "echo bad token $TOKEN >&2"], "env": {"TOKEN": "sk-secret"}});
    let error = TestEnvironment::new(json!({"server": {"mcp": mcp}}))
        .registry
        .get_tool("server.any")
        .await
        .unwrap_err();
    assert!(
        matches!(&error, LookupError::Unavailable { cause, .. } if cause.ends_with("bad token [redacted TOKEN]")),
        "{error}"
    );
}

#[tokio::test]
async fn a_server_that_rejects_initialize_is_connected_through_discovery() {
    let reject_first_handshake = r#"[ -e refused ] && exec "$0"
        touch refused; read -r _; echo '{"jsonrpc":"2.0","id":0,"error":{"code":-32601,"message":"no"}}'; read -r _"#;
    let environment = TestEnvironment::new(
        json!({"time": {"mcp": {"command": ["sh", "-c", reject_first_handshake, find_venv_program("mcp-server-time")]}}}),
    );
    assert_eq!(
        environment.call_tool("time.get_current_time", json!({"timezone": "UTC"})).await.unwrap()["timezone"],
        "UTC"
    );
}

#[tokio::test]
async fn an_http_server_receives_the_headers_and_the_idempotency_key() {
    let directory = TempDir::new().unwrap();
    let mut server = Command::new(find_venv_program("python"));
    server.args([SERVER_SCRIPT, "http"]).current_dir(&directory).stdout(Stdio::null()).stderr(Stdio::null());
    let mut server_process = server.kill_on_drop(true).spawn().unwrap();
    let url =
        format!("http://127.0.0.1:{}/mcp?key=sk-secret", wait_for_line(directory.path().join("port")).await);
    let headers = json!({"X-Team": "blue", "Authorization": "Bearer sk-other"});
    let environment = TestEnvironment::with_directory(
        directory,
        json!({"server": {"mcp": {"url": url, "headers": headers}}}),
    );

    let actual = environment.call_tool("server.describe_request", json!({})).await.unwrap();
    assert_eq!((&actual["key"], &actual["team"]), (&json!("key-1"), &json!("blue")));
    let tool = environment.registry.get_tool("server.describe_request").await.unwrap();
    environment.assert_call_fails("server.crash", json!({}), Unknown, "").await;
    server_process.wait().await.unwrap();
    let error = call_tool(&tool, &json!({}), "key-2").await.unwrap_err();
    assert!(error.kind == NotSent && !error.message.contains("sk-secret"), "{error:?}");
}
