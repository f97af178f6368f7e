//! Child processes that a test can signal and inspect, and that are killed when it ends.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{Port, wait_until, wait_until_true};

const MAX_PRINTED_LINES: usize = 40;
const MAX_PRINTED_COLUMNS: usize = 600;

/// A shell that runs a script when its stdin closes: when the guard is dropped or the test process is
/// killed.
pub(crate) struct CleanupGuard(Child);

impl CleanupGuard {
    pub fn new(script: &str, arguments: &[&Path]) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _; {script}"), "guard"]).args(arguments).process_group(0);
        Ok(Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        // `wait` closes the shell's stdin.
        let _ = self.0.wait();
    }
}

/// The processes of one test environment.
pub(crate) struct ProcessGroup {
    logs: PathBuf,
    group_leader: Mutex<Option<CleanupGuard>>,
    members: Mutex<Vec<Process>>,
    allocated_kinds: Mutex<Vec<String>>,
}

impl ProcessGroup {
    pub fn new(logs: PathBuf) -> Result<Self> {
        std::fs::create_dir_all(&logs)?;
        let group_leader = Mutex::new(Some(CleanupGuard::new("kill -s KILL 0", &[])?));
        Ok(Self { logs, group_leader, members: Mutex::default(), allocated_kinds: Mutex::default() })
    }

    /// Returns `worker-1`, then `worker-2`, and so on, for the `kind` `worker`.
    pub fn allocate_name(&self, kind: &str) -> String {
        let mut allocated_kinds = self.allocated_kinds.lock().unwrap();
        allocated_kinds.push(kind.into());
        format!("{kind}-{}", allocated_kinds.iter().filter(|other| *other == kind).count())
    }

    pub fn spawn(&self, name: String, command: &mut Command, listen_port: Option<Port>) -> Result<Process> {
        self.spawn_with_stderr(name, command, listen_port, None)
    }

    /// `stderr_target` replaces the log file, which then stays empty.
    pub fn spawn_with_stderr(
        &self,
        name: String,
        command: &mut Command,
        listen_port: Option<Port>,
        stderr_target: Option<Stdio>,
    ) -> Result<Process> {
        let group_leader = self
            .group_leader
            .lock()
            .unwrap()
            .as_ref()
            .context("the process group was already killed")?
            .0
            .id();
        let [stdout, stderr] = ["out", "log"].map(|extension| self.logs.join(format!("{name}.{extension}")));
        command
            .process_group(group_leader as i32)
            .stdout(File::create(&stdout)?)
            .stderr(stderr_target.unwrap_or(File::create(&stderr)?.into()));
        let child = command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let process =
            Process(Arc::new(ProcessState { name, child: Mutex::new(child), stdout, stderr, listen_port }));
        self.members.lock().unwrap().push(process.clone());
        Ok(process)
    }

    pub fn members(&self) -> Vec<Process> {
        self.members.lock().unwrap().clone()
    }

    /// Kills every member and its descendants.
    pub fn kill_all(&self) {
        self.group_leader.lock().unwrap().take();
        for process in self.members() {
            let mut child = process.0.child.lock().unwrap();
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Dropping this handle does not kill the process; dropping its test environment does.
#[derive(Clone)]
pub struct Process(Arc<ProcessState>);

struct ProcessState {
    name: String,
    child: Mutex<Child>,
    stdout: PathBuf,
    stderr: PathBuf,
    listen_port: Option<Port>,
}

impl Process {
    /// For example `worker-2`. The mock model and tools record it as a call's `caller`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn id(&self) -> u32 {
        self.0.child.lock().unwrap().id()
    }

    /// Returns `None` while the process is running.
    pub fn get_exit_status(&self) -> Option<ExitStatus> {
        self.0.child.lock().unwrap().try_wait().expect("`try_wait` succeeds on a child process")
    }

    pub fn is_running(&self) -> bool {
        self.get_exit_status().is_none()
    }

    pub async fn wait_for_exit(&self) -> Result<ExitStatus> {
        wait_until(&format!("{} to exit", self.name()), async || Ok(self.get_exit_status())).await
    }

    /// Sends SIGKILL and waits for the exit.
    pub async fn kill(&self) -> Result<()> {
        self.send_signal(Signal::KILL)?;
        self.wait_for_exit().await.map(drop)
    }

    /// Sends SIGTERM and does not wait for the exit.
    pub fn terminate(&self) -> Result<()> {
        self.send_signal(Signal::TERM)
    }

    /// Sends SIGINT, as Ctrl-C does.
    pub fn interrupt(&self) -> Result<()> {
        self.send_signal(Signal::INT)
    }

    /// Sends SIGSTOP.
    pub fn suspend(&self) -> Result<()> {
        self.send_signal(Signal::STOP)
    }

    /// Sends SIGCONT.
    pub fn resume(&self) -> Result<()> {
        self.send_signal(Signal::CONT)
    }

    pub(crate) fn send_signal(&self, signal: Signal) -> Result<()> {
        let mut child = self.0.child.lock().unwrap();
        // The pid of a reaped process may have been reused.
        if let Some(status) = child.try_wait()? {
            bail!("{} has already exited with {status}", self.name());
        }
        Ok(kill_process(Pid::from_child(&child), signal)?)
    }

    pub fn read_stdout(&self) -> String {
        read_lossy(&self.0.stdout)
    }

    pub fn read_stderr(&self) -> String {
        read_lossy(&self.0.stderr)
    }

    /// Waits for a line of stderr or stdout that contains `text`, and returns it.
    pub async fn wait_for_line(&self, text: &str) -> Result<String> {
        let find_line = |output: String| output.lines().find(|line| line.contains(text)).map(String::from);
        let description = format!("{} to print {text:?}", self.name());
        wait_until(&description, async || {
            Ok(find_line(self.read_stderr()).or_else(|| find_line(self.read_stdout())))
        })
        .await
    }

    /// The address at which a service serves `/healthz`, `/readyz` and `/metrics`.
    pub fn get_listen_address(&self) -> Result<SocketAddr> {
        Ok(self.0.listen_port.as_ref().context("the process is not a service")?.address)
    }

    /// Returns the HTTP status and body of `GET path` on the listen address.
    pub async fn fetch_page(&self, path: &str) -> Result<(u16, String)> {
        let mut stream = TcpStream::connect(self.get_listen_address()?).await?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        let mut response = String::new();
        stream.read_to_string(&mut response).await?;
        let (head, body) = response.split_once("\r\n\r\n").context("the response is not HTTP")?;
        Ok((head.split(' ').nth(1).unwrap_or_default().parse()?, body.into()))
    }

    /// Waits until `/readyz` returns 200. Fails if the process exits first.
    pub async fn wait_until_ready(&self) -> Result<()> {
        let is_ready_or_exited =
            async || Ok(!self.is_running() || self.fetch_page("/readyz").await?.0 == 200);
        wait_until_true(&format!("{} to be ready", self.name()), is_ready_or_exited).await?;
        match self.get_exit_status() {
            Some(status) => bail!("{} exited with {status}:\n{}", self.name(), self.read_stderr()),
            None => Ok(()),
        }
    }

    /// The test runner shows this output only for a failing test.
    pub(crate) fn print_stderr_tail(&self) {
        let log = self.read_stderr();
        let lines: Vec<&str> = log.lines().collect();
        if !lines.is_empty() {
            eprintln!("--- {}", self.name());
        }
        for line in &lines[lines.len().saturating_sub(MAX_PRINTED_LINES)..] {
            eprintln!("{line:.MAX_PRINTED_COLUMNS$}");
        }
    }
}

fn read_lossy(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into()
}
