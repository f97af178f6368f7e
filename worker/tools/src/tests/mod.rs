//! Tests tools against real processes, real MCP servers and mock HTTP servers on loopback.

mod command;
mod directory;
mod http;
mod mcp;
mod registry;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hopwise_http::memory::Reservation;
use rustix::process::{Pid, test_kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{CallError, CallErrorKind, ConfigError, Tool, ToolConfig, ToolRegistry};

const TRANSIENT: CallErrorKind = CallErrorKind::Transient { retry_after: None };
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

fn create_registry(tools: Value, base_directory: &Path) -> Result<ToolRegistry, ConfigError> {
    let configs: std::collections::BTreeMap<String, ToolConfig> = serde_json::from_value(tools).unwrap();
    ToolRegistry::new(configs, base_directory)
}

async fn call_tool(tool: &Tool, arguments: &Value, idempotency_key: &str) -> Result<Value, CallError> {
    let arguments = tool.check_arguments(&arguments.to_string()).await?;
    let json = tool.call(&arguments, idempotency_key, "", &Reservation::for_response()).await?;
    Ok(serde_json::from_str(&json).unwrap())
}

/// A tool registry with a temporary base directory.
struct TestEnvironment {
    registry: ToolRegistry,
    directory: TempDir,
}

impl TestEnvironment {
    fn new(tools: Value) -> Self {
        Self::with_directory(TempDir::new().unwrap(), tools)
    }

    fn with_directory(directory: TempDir, tools: Value) -> Self {
        Self { registry: create_registry(tools, directory.path()).unwrap(), directory }
    }

    async fn call_tool(&self, name: &str, arguments: Value) -> Result<Value, CallError> {
        call_tool(&self.registry.get_tool(name).await.unwrap(), &arguments, "key-1").await
    }

    async fn assert_call_fails(
        &self,
        name: &str,
        arguments: Value,
        expected_kind: CallErrorKind,
        expected_text: &str,
    ) {
        let error = self.call_tool(name, arguments.clone()).await.expect_err(&format!("{name} {arguments}"));
        assert!(
            error.kind == expected_kind && error.message.contains(expected_text),
            "{name} {arguments}: {error:?}"
        );
    }
}

async fn wait_until<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {description}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Waits until `file` ends with a newline, and returns its content without it.
async fn wait_for_line(file: PathBuf) -> String {
    wait_until(&format!("a line in {}", file.display()), || {
        Some(std::fs::read_to_string(&file).ok()?.strip_suffix('\n')?.to_owned())
    })
    .await
}

fn is_any_process_running(pids: &str) -> bool {
    pids.split_whitespace().any(|pid| test_kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap()).is_ok())
}

async fn wait_for_exit(pids: &str) {
    wait_until(&format!("processes {pids} to exit"), || (!is_any_process_running(pids)).then_some(())).await;
}

/// Runs one call in a subprocess, so that a test can set its environment variables or kill it.
fn build_worker_command(directory: &Path, tools: Value, name: &str, arguments: Value) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", "tests::run_subprocess_worker", "--ignored"])
        .current_dir(directory)
        .kill_on_drop(true);
    command
        .env("HOPWISE_TEST_CALL", json!([tools, name, arguments]).to_string())
        .stdout(std::process::Stdio::null());
    command
}

/// Returns the call's result or its error message.
async fn run_worker(worker: &mut Command, directory: &Path) -> Result<Value, String> {
    assert!(worker.status().await.unwrap().success());
    serde_json::from_slice(&std::fs::read(directory.join("result.json")).unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "the entry point of the subprocess from `build_worker_command`"]
async fn run_subprocess_worker() {
    let Ok(call) = std::env::var("HOPWISE_TEST_CALL") else { return };
    let (tools, name, arguments): (Value, String, Value) = serde_json::from_str(&call).unwrap();
    let tool = create_registry(tools, Path::new("")).unwrap().get_tool(&name).await.unwrap();
    let result = call_tool(&tool, &arguments, "key-1").await.map_err(|error| error.message);
    std::fs::write("result.json", json!(result).to_string()).unwrap();
}
