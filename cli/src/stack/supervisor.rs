//! The parent process of the private `nats-server`: this program, under a hidden subcommand.
//!
//! It stops the server as soon as no command holds the clients lock, even if those commands were killed. It
//! restarts a server that a write error has disabled, once the disk has free space.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Sender},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use hopwise_orchestrator::read_available_bytes;
use rustix::process::{Pid, Signal, kill_process};

use super::{
    directory::StackDirectory,
    lock::{FileLock, LockMode},
};

pub const SUPERVISOR_COMMAND: &str = "keep-server";

/// The server rewrites index and block files when it starts.
const MIN_RESTART_FREE_BYTES: u64 = 64 << 20;

const DISK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

enum SupervisorEvent {
    LogLine(String),
    LogClosed,
    ClientsExited(Result<FileLock>),
}

/// Expects the server lock as stdin. Writes the server's address to stdout and its log to stderr.
pub fn supervise_server(directory: &StackDirectory, program: &Path) -> Result<()> {
    let (event_sender, events) = mpsc::channel();
    let mut server = spawn_server(directory, program, None, event_sender.clone())?;
    let (lock_sender, clients_lock_path) = (event_sender.clone(), directory.get_clients_lock_path());
    std::thread::spawn(move || {
        let lock = FileLock::acquire_blocking(&clients_lock_path, LockMode::Exclusive);
        let _ = lock_sender.send(SupervisorEvent::ClientsExited(lock));
    });

    // Held until this function returns, so that no command joins a stopping server.
    let mut clients_lock = None;
    let (mut address, mut failed_at, mut is_restarting) = (None, None, false);
    loop {
        // Write errors are ignored: the server must outlive a full disk or the command that started it.
        match events.recv_timeout(DISK_CHECK_INTERVAL) {
            Ok(SupervisorEvent::LogLine(line)) => {
                let _ = writeln!(std::io::stderr(), "{line}");
                if let Some((_, listen_address)) = line.split_once("Listening for client connections on ") {
                    address.get_or_insert_with(|| listen_address.to_owned());
                } else if let Some(address) = address.as_ref().filter(|_| line.ends_with("Server is ready")) {
                    let _ = writeln!(std::io::stdout(), "{address}");
                } else if is_write_failure(&line) {
                    failed_at.get_or_insert_with(Instant::now);
                }
            }
            Ok(SupervisorEvent::ClientsExited(lock)) => {
                clients_lock = Some(lock);
                let _ = kill_process(Pid::from_child(&server), Signal::INT);
            }
            Ok(SupervisorEvent::LogClosed) if is_restarting && clients_lock.is_none() => {
                server.wait()?;
                let port = address.as_deref().and_then(|address| address.rsplit(':').next());
                server = spawn_server(directory, program, port, event_sender.clone())?;
                (failed_at, is_restarting) = (None, false);
            }
            Ok(SupervisorEvent::LogClosed) => break,
            Err(_) => {}
        }
        if !is_restarting
            && failed_at.is_some_and(|time| time.elapsed() >= DISK_CHECK_INTERVAL)
            && read_available_bytes(directory.as_path()).is_ok_and(|bytes| bytes >= MIN_RESTART_FREE_BYTES)
        {
            is_restarting = true;
            let _ = kill_process(Pid::from_child(&server), Signal::INT);
        }
    }
    if server.wait()?.code().is_none() {
        bail!("nats-server was killed by a signal");
    }
    Ok(())
}

/// `port` overrides the configuration file. The server's log is sent to `event_sender`.
fn spawn_server(
    directory: &StackDirectory,
    program: &Path,
    port: Option<&str>,
    event_sender: Sender<SupervisorEvent>,
) -> Result<Child> {
    let mut command = Command::new(program);
    command.arg("--config").arg(std::path::absolute(directory.get_config_path())?);
    command.args(port.iter().flat_map(|port| ["--port", port]));
    // `deploy/nats/server.env` explains this value.
    command.env("GOGC", env::var_os("GOGC").unwrap_or("70".into()));
    command.current_dir(directory.as_path()).stdout(Stdio::null()).stderr(Stdio::piped());
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?));
    }
    let mut server = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    let log = BufReader::new(server.stderr.take().context("the server's stderr is not piped")?);
    std::thread::spawn(move || {
        for line in log.split(b'\n').map_while(Result::ok) {
            let _ = event_sender.send(SupervisorEvent::LogLine(String::from_utf8_lossy_owned(line)));
        }
        let _ = event_sender.send(SupervisorEvent::LogClosed);
    });
    Ok(server)
}

/// Whether `line`, of the form `[PID] DATE TIME [LEVEL] MESSAGE`, reports that the server stopped storing
/// writes. A message about a client starts with the client's address, and can contain any text.
fn is_write_failure(line: &str) -> bool {
    let fields: Vec<_> = line.splitn(6, ' ').collect();
    matches!(fields[..], [_, _, _, "[ERR]", "JetStream" | "Filestore", message]
        if message.to_lowercase().contains("critical write error") || message.ends_with("will be DISABLED"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_write_errors_cause_a_restart() {
        for (message, expected) in [
            ("[ERR] Filestore [A] Critical write error: write 1.blk: no space left on device", true),
            ("[ERR] JetStream out of space, will be DISABLED", true),
            ("[ERR] JetStream failed to store a msg on stream '$G > A': maximum bytes exceeded", false),
            (r#"[ERR] 127.0.0.1:5 - cid:7 - "JetStream critical write error" - authentication error"#, false),
        ] {
            assert_eq!(
                is_write_failure(&format!("[7] 2027/01/09 23:52:56.6 {message}")),
                expected,
                "{message}"
            );
        }
    }
}
