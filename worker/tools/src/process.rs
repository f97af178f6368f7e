//! Child processes that inherit no secrets, and are killed when their call ends or the worker exits.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use hopwise_http::Secret;
use rustix::fs::Access;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

const SUPERVISOR_SCRIPT: &str = include_str!("supervise.sh");
/// The descriptor of the control pipe in the supervisor, which kills the process tree at end of file.
const CONTROL_PIPE_FD: RawFd = 3;
const INHERITED_VARIABLES: [&str; 2] = ["PATH", "HOME"];
const MAX_STDERR_BYTES: usize = 16 << 10;
/// A kill takes milliseconds, unless a process is in uninterruptible sleep or belongs to another user.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidProgram {
    #[error("`command` is empty; write it like [python3, tool.py]")]
    EmptyCommand,
    #[error("`{0}` is not a valid name in `env`; use letters, digits and `_`")]
    VariableName(String),
    #[error("cannot resolve the working directory: {0}")]
    WorkingDirectory(io::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot start `{program_name}`: {source}")]
pub(crate) struct SpawnError {
    program_name: String,
    source: io::Error,
}

#[derive(Debug)]
pub(crate) struct Program {
    name: String,
    arguments: Vec<Secret>,
    env: BTreeMap<String, Secret>,
    working_directory: PathBuf,
}

pub(crate) struct Process {
    supervisor: Child,
    /// Closing it kills the process tree. The kernel closes it if the worker is killed.
    control_pipe: Option<PipeWriter>,
    stderr_reader: Option<JoinHandle<Vec<u8>>>,
}

pub(crate) enum ExitStatus {
    Code(i32),
    Signal(i32),
}

impl Program {
    pub fn new(
        command: &[Secret],
        env: &BTreeMap<String, Secret>,
        base_directory: &Path,
    ) -> Result<Self, InvalidProgram> {
        let (name, arguments) = command.split_first().ok_or(InvalidProgram::EmptyCommand)?;
        let is_valid_name = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if let Some(name) = env.keys().find(|name| !is_valid_name(name)) {
            return Err(InvalidProgram::VariableName(name.clone()));
        }
        let working_directory =
            std::path::absolute(base_directory).map_err(InvalidProgram::WorkingDirectory)?;
        Ok(Self {
            name: name.expose().into(),
            arguments: arguments.to_vec(),
            env: env.clone(),
            working_directory,
        })
    }

    pub fn spawn(
        &self,
        extra_env: Option<(&str, &str)>,
    ) -> Result<(Process, ChildStdin, ChildStdout), SpawnError> {
        self.spawn_supervisor(extra_env)
            .map_err(|source| SpawnError { program_name: self.name.clone(), source })
    }

    fn spawn_supervisor(
        &self,
        extra_env: Option<(&str, &str)>,
    ) -> io::Result<(Process, ChildStdin, ChildStdout)> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SUPERVISOR_SCRIPT, "hopwise-tool"]).arg(self.find_executable()?);
        command.args(self.arguments.iter().map(Secret::expose)).current_dir(&self.working_directory);
        command
            .env_clear()
            .envs(INHERITED_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(self.env.iter().map(|(name, value)| (name, value.expose()))).envs(extra_env);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);

        let (control_reader, control_pipe) = io::pipe()?;
        // Moved above `CONTROL_PIPE_FD`, because `dup2` onto the same descriptor would not clear close-on-exec.
        let control_reader = rustix::io::fcntl_dupfd_cloexec(control_reader, CONTROL_PIPE_FD + 1)?;
        // SAFETY: between fork and exec this makes only system calls, without allocating or locking.
        unsafe {
            command.pre_exec(move || {
                #[cfg(target_os = "linux")]
                rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
                if libc::dup2(control_reader.as_raw_fd(), CONTROL_PIPE_FD) < 0 {
                    Err(io::Error::last_os_error())
                } else {
                    Ok(())
                }
            });
        }
        let mut supervisor = command.spawn()?;
        let (stdin, stdout) =
            supervisor.stdin.take().zip(supervisor.stdout.take()).expect("stdin and stdout are piped");
        let stderr_reader = supervisor.stderr.take().map(|stderr| tokio::spawn(read_stderr_tail(stderr)));
        Ok((Process { supervisor, control_pipe: Some(control_pipe), stderr_reader }, stdin, stdout))
    }

    /// Runs before spawning, so that a missing program is reported as `NotSent` and not as a shell exit code.
    fn find_executable(&self) -> io::Result<PathBuf> {
        let search_path = self
            .env
            .get("PATH")
            .map(|path| OsString::from(path.expose()))
            .or_else(|| std::env::var_os("PATH"));
        let (search_directories, not_found_message) = if self.name.contains('/') {
            (vec![PathBuf::new()], "no such executable file; paths start at the worker's file")
        } else {
            (
                std::env::split_paths(&search_path.unwrap_or_default()).collect(),
                "it is not on PATH; install it or give its path",
            )
        };
        let mut candidates = search_directories
            .into_iter()
            .map(|directory| self.working_directory.join(directory).join(&self.name));
        let executable =
            candidates.find(|file| file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok());
        executable.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, not_found_message))
    }
}

impl Process {
    /// Waits until the program and all of its descendants have exited.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.supervisor.wait().await?;
        self.control_pipe = None;
        Ok(match status.code() {
            // The shell reports a child killed by signal N as exit code 128 + N.
            Some(code @ 129..=192) => ExitStatus::Signal(code - 128),
            Some(code) => ExitStatus::Code(code),
            None => ExitStatus::Signal(status.signal().unwrap_or_default()),
        })
    }

    /// Kills the remaining processes, and returns the last `MAX_STDERR_BYTES` of stderr.
    pub async fn kill_and_read_stderr(&mut self) -> String {
        self.control_pipe = None;
        let shutdown = async {
            self.supervisor.wait().await.ok()?;
            self.stderr_reader.take()?.await.ok()
        };
        String::from_utf8_lossy(&timeout(KILL_TIMEOUT, shutdown).await.ok().flatten().unwrap_or_default())
            .into()
    }
}

/// Reads until end of file, because a full pipe would block the program.
async fn read_stderr_tail(mut stderr: ChildStderr) -> Vec<u8> {
    let (mut tail, mut buffer) = (VecDeque::new(), [0; 2048]);
    while let Ok(byte_count @ 1..) = stderr.read(&mut buffer).await {
        tail.extend(&buffer[..byte_count]);
        tail.drain(..tail.len().saturating_sub(MAX_STDERR_BYTES));
    }
    tail.into()
}
