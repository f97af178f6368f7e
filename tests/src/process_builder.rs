//! Configures and starts a program.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::process::ProcessGroup;
use crate::{Port, Process, Proxy, paths};

/// The only inherited environment variables, so that a developer's server, API keys and proxy do not affect
/// a test.
const INHERITED_VARIABLES: [&str; 4] = ["PATH", "HOME", "TMPDIR", "RUST_BACKTRACE"];

/// Which build of a program to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    /// The working tree's build.
    Current,
    /// The released commit's build, for upgrade tests.
    Released,
}

impl Build {
    pub(crate) fn get_program(self, name: &str) -> Result<PathBuf> {
        match self {
            Self::Current => paths::get_program(name),
            Self::Released => paths::get_released_program(name),
        }
    }
}

#[must_use = "call `start`, `spawn` or `output`"]
pub struct ProcessBuilder {
    group: Arc<ProcessGroup>,
    /// The test environment's working directory.
    base_directory: PathBuf,
    name: String,
    /// A missing program is reported by `spawn`, so that the other methods are infallible.
    program: Result<PathBuf>,
    command: Command,
    stdin: Option<Vec<u8>>,
    stderr: Option<Stdio>,
    worker_config: Option<Value>,
    is_service: bool,
    memory_limit_mib: Option<u64>,
}

impl ProcessBuilder {
    pub(crate) fn new(
        group: Arc<ProcessGroup>,
        base_directory: &Path,
        kind: &str,
        program: Result<PathBuf>,
    ) -> Self {
        let mut command = Command::new(program.as_deref().unwrap_or(Path::new("")));
        command.current_dir(base_directory).env_clear();
        command
            .envs(INHERITED_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(paths::get_nats_server().map(|path| ("HOPWISE_NATS_SERVER", path)));
        Self {
            name: group.allocate_name(kind),
            group,
            base_directory: base_directory.into(),
            program,
            command,
            stdin: None,
            stderr: None,
            worker_config: None,
            is_service: false,
            memory_limit_mib: None,
        }
    }

    /// A service gets a port for health checks and metrics. `worker_config` is passed with `--config`.
    pub(crate) fn into_service(self, worker_config: Option<Value>) -> Self {
        Self { is_service: true, worker_config, ..self }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    pub fn with_login(self, user: &str, password: &str) -> Self {
        self.env("NATS_USER", user).env("NATS_PASSWORD", password)
    }

    /// Connects to NATS through `proxy` only.
    pub fn with_proxy(self, proxy: &Proxy) -> Self {
        self.env("NATS_URL", proxy.url())
    }

    /// A relative `directory` is resolved against the test environment's working directory.
    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.command.current_dir(self.base_directory.join(directory));
        self
    }

    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(bytes.into());
        self
    }

    /// Replaces the process's log file.
    pub fn with_stderr(self, stderr: impl Into<Stdio>) -> Self {
        Self { stderr: Some(stderr.into()), ..self }
    }

    /// Merges `overrides` into the worker configuration; `null` removes a key.
    pub fn with_config(mut self, overrides: Value) -> Self {
        merge_json(self.worker_config.as_mut().expect("only a worker has a worker configuration"), overrides);
        self
    }

    pub fn with_concurrency(self, concurrency: usize) -> Self {
        self.with_config(json!({"concurrency": concurrency}))
    }

    pub fn with_queues(self, queues: &[&str]) -> Self {
        self.with_config(json!({"queues": queues}))
    }

    /// Imitates a container's memory limit. On Linux, the process aborts if it allocates more.
    pub fn with_memory_limit(self, limit_mib: u64) -> Self {
        Self { memory_limit_mib: Some(limit_mib), ..self }
            .env("HOPWISE_MAX_MEMORY_MIB", limit_mib.to_string())
    }

    /// Omits `--config`, so that the test can pass its own or none.
    pub fn without_config(mut self) -> Self {
        self.worker_config = None;
        self
    }

    /// Starts the process without waiting for it.
    pub fn spawn(mut self) -> Result<Process> {
        self.program?;
        let write_file = |extension: &str, contents: Vec<u8>| {
            let path = self.base_directory.join(format!("{}.{extension}", self.name));
            std::fs::write(&path, contents).map(|()| path)
        };
        if let Some(config) = self.worker_config {
            self.command.arg("--config").arg(write_file("yaml", serde_json::to_vec_pretty(&config)?)?);
        }
        let listen_port = self.is_service.then(Port::reserve).transpose()?;
        self.command.envs(listen_port.iter().map(|port| ("HOPWISE_LISTEN", port.address.to_string())));
        self.command.stdin(match self.stdin {
            Some(bytes) => std::fs::File::open(write_file("in", bytes)?)?.into(),
            None => Stdio::null(),
        });
        let process = self.group.spawn_with_stderr(self.name, &mut self.command, listen_port, self.stderr)?;
        #[cfg(target_os = "linux")]
        if let Some(limit_bytes) = self.memory_limit_mib.map(|mib| mib << 20) {
            use rustix::process::{Pid, Resource, Rlimit, prlimit};
            let limit = Rlimit { current: Some(limit_bytes), maximum: Some(limit_bytes) };
            prlimit(Pid::from_raw(process.id() as i32), Resource::Data, limit)?;
        }
        Ok(process)
    }

    /// Starts a service and waits until it is ready.
    pub async fn start(self) -> Result<Process> {
        let process = self.spawn()?;
        process.wait_until_ready().await?;
        Ok(process)
    }

    /// Runs the process to completion, with any exit code.
    pub async fn output(self) -> Result<ProcessOutput> {
        let process = self.spawn()?;
        let status = process.wait_for_exit().await?;
        let code = status.code().with_context(|| format!("{} exited with {status}", process.name()))?;
        Ok(ProcessOutput { exit_code: code, stdout: process.read_stdout(), stderr: process.read_stderr() })
    }

    /// Runs the process to completion. Fails unless the exit code is 0.
    pub async fn run_successfully(self) -> Result<ProcessOutput> {
        let output = self.output().await?;
        ensure!(output.exit_code == 0, "exit code {}:\n{}{}", output.exit_code, output.stdout, output.stderr);
        Ok(output)
    }

    /// Adds `--json`, runs the process successfully, and parses its stdout.
    pub async fn run_for_json(self) -> Result<Value> {
        self.args(["--json"]).run_successfully().await?.parse_json()
    }
}

#[derive(Debug)]
pub struct ProcessOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl ProcessOutput {
    pub fn parse_json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("stdout is not JSON: {self:?}"))
    }
}

fn merge_json(target: &mut Value, overrides: Value) {
    match (target, overrides) {
        (Value::Object(target), Value::Object(overrides)) => {
            for (key, value) in overrides {
                match value {
                    Value::Null => drop(target.remove(&key)),
                    value => merge_json(target.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (target, overrides) => *target = overrides,
    }
}
