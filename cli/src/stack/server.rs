//! Finding and starting the private `nats-server`.

use std::{
    env,
    fs::File,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, anyhow};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::{
    directory::StackDirectory,
    files::{read_if_exists, write_atomically},
    lock::{FileLock, LockMode},
    supervisor::SUPERVISOR_COMMAND,
};

const INSTALL_INSTRUCTIONS: &str = "\
Install nats-server 2.10 or later in one of these ways:
  brew install nats-server                                  macOS
  apt-get install nats-server                               Debian 13 or later (Debian 12 has 2.9)
  go install github.com/nats-io/nats-server/v2@latest       anywhere with Go
  scripts/get-nats-server                                   in a checkout of Hopwise
Then put it on PATH or name it in HOPWISE_NATS_SERVER. Or use a running server, with --server.";

/// Starts the server under a supervisor and returns its URL once it listens.
pub async fn start_server(directory: &StackDirectory, token: &str, port: Option<u16>) -> Result<String> {
    let program = find_server_program()?;
    // -1 makes nats-server select a free port.
    let port = port.filter(|port| *port != 0).map_or(-1, i32::from);
    let config = format!(
        "listen: \"127.0.0.1:{port}\"\nauthorization {{ token: \"{token}\" }}\n\
         jetstream {{ store_dir: \".\", sync_interval: always }}\n"
    );
    write_atomically(&directory.get_config_path(), &config)?;
    let mut supervisor = Command::new(env::current_exe()?)
        .arg(SUPERVISOR_COMMAND)
        .args([directory.as_path(), &program])
        .stdin(FileLock::acquire(&directory.get_server_lock_path(), LockMode::Exclusive).await?.into_file())
        .stdout(Stdio::piped())
        .stderr(File::create(directory.get_log_path())?)
        // Ctrl-C must not reach the server, which the worker needs while it drains.
        .process_group(0)
        .spawn()
        .context("cannot start the local server's supervisor")?;
    let stdout = supervisor.stdout.take().context("the supervisor's stdout is not piped")?;
    let Some(address) = BufReader::new(stdout).lines().next_line().await? else {
        supervisor.wait().await?;
        return Err(diagnose_startup_failure(&program, directory).await);
    };
    let url = format!("nats://{address}");
    write_atomically(&directory.get_url_path(), &url)?;
    Ok(url)
}

fn find_server_program() -> Result<PathBuf> {
    let get_variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let find_on_path = |name: &Path| {
        env::split_paths(&env::var_os("PATH")?)
            .map(|directory| directory.join(name))
            .find(|path| path.is_file())
    };
    let program = match get_variable("HOPWISE_NATS_SERVER") {
        Some(configured) if configured.is_file() => configured,
        Some(configured) => find_on_path(&configured).with_context(|| {
            format!(
                "HOPWISE_NATS_SERVER names {}, which does not exist.\n{INSTALL_INSTRUCTIONS}",
                configured.display()
            )
        })?,
        None => get_variable("XDG_CACHE_HOME")
            .or_else(|| Some(get_variable("HOME")?.join(".cache")))
            .map(|cache| cache.join("hopwise/bin/nats-server"))
            .filter(|path| path.is_file())
            .or_else(|| find_on_path(Path::new("nats-server")))
            .with_context(|| {
                format!("the local stack needs nats-server, which is missing.\n{INSTALL_INSTRUCTIONS}")
            })?,
    };
    Ok(std::path::absolute(program)?)
}

/// Checks the version only after a failure, which saves a process on every start. Versions before 2.10
/// always fail, because they reject `sync_interval`.
async fn diagnose_startup_failure(program: &Path, directory: &StackDirectory) -> anyhow::Error {
    let output = Command::new(program).arg("--version").output().await;
    let version = output.map_or_default(|output| String::from_utf8_lossy_owned(output.stdout));
    if let Some(version) = get_unsupported_version(&version) {
        return anyhow!(
            "{} is version {version}, which cannot fsync each write and loses acknowledgements in a crash.\n\
             {INSTALL_INSTRUCTIONS}",
            program.display()
        );
    }
    let log = read_if_exists(&directory.get_log_path()).ok().flatten().unwrap_or_default();
    let cause = log.lines().rfind(|line| !line.contains("[INF]")).unwrap_or("it logged no error");
    anyhow!("{} did not start: {cause}\nIts log is {}", program.display(), directory.get_log_path().display())
}

fn get_unsupported_version(version_line: &str) -> Option<&str> {
    let version = version_line.split_whitespace().last()?.trim_start_matches('v');
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    ((numbers.next()??, numbers.next()??) < (2, 10)).then_some(version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_versions_before_2_10_are_unsupported() {
        assert_eq!(get_unsupported_version("nats-server: v2.9.10\n"), Some("2.9.10"));
        for line in ["nats-server: v2.10.27", "nats-server: v3.0.0-beta", "", "usage"] {
            assert_eq!(get_unsupported_version(line), None, "{line}");
        }
    }
}
