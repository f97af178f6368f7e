//! Locates the programs under test and the programs that the tests use.

use std::env::{home_dir, var_os};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};

use crate::process::CleanupGuard;

const PROGRAMS: [&str; 3] = ["hopwise", "hopwise-orchestrator", "hopwise-worker"];

/// Temporary directories that are removed when the test process exits.
struct TemporaryDirectories {
    /// Hard links to the programs, so that a rebuild does not change them under a running test.
    programs: PathBuf,
    environments: PathBuf,
    _cleanup_guard: CleanupGuard,
}

static TEMPORARY_DIRECTORIES: LazyLock<Result<TemporaryDirectories>> = LazyLock::new(|| {
    let profile = if cfg!(debug_assertions) { "debug" } else { "release" };
    let build_directory =
        var_os("HOPWISE_BIN_DIR").map_or_else(|| get_target_directory().join(profile), PathBuf::from);
    let create_directory_in = |parent: &Path| tempfile::TempDir::with_prefix_in("hopwise-test-", parent);
    let programs = create_directory_in(&build_directory)
        .with_context(|| format!("cannot write in {}", build_directory.display()))?
        .keep();
    let environments = create_directory_in(&std::env::temp_dir())?.keep();
    // The delay lets each environment's own guard kill the processes that still write there.
    let _cleanup_guard = CleanupGuard::new(r#"sleep 1; rm -rf "$@""#, &[&programs, &environments])?;
    for name in PROGRAMS.into_iter().filter(|name| build_directory.join(name).exists()) {
        std::fs::hard_link(build_directory.join(name), programs.join(name))?;
    }
    Ok(TemporaryDirectories { programs: programs.canonicalize()?, environments, _cleanup_guard })
});

fn get_temporary_directories() -> Result<&'static TemporaryDirectories> {
    TEMPORARY_DIRECTORIES.as_ref().map_err(|error| anyhow!("{error:#}"))
}

/// Matches `scripts/common.sh`. The test binary's own path does not identify the target directory.
fn get_target_directory() -> PathBuf {
    get_workspace_root().join(var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

fn require_existing(path: PathBuf, remedy: &str) -> Result<PathBuf> {
    ensure!(path.exists(), "{} is missing; {remedy}", path.display());
    Ok(path)
}

pub fn get_workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is inside the workspace")
}

/// `name` is `hopwise`, `hopwise-orchestrator` or `hopwise-worker`.
pub fn get_program(name: &str) -> Result<PathBuf> {
    require_existing(get_temporary_directories()?.programs.join(name), "run `cargo build --workspace` first")
}

/// Returns the released build of the program `name`, from `HOPWISE_RELEASED_BIN_DIR`.
pub fn get_released_program(name: &str) -> Result<PathBuf> {
    let remedy = "run scripts/test, or set HOPWISE_RELEASED_BIN_DIR to the output of scripts/build-commit";
    let directory = var_os("HOPWISE_RELEASED_BIN_DIR");
    let directory = directory.with_context(|| format!("HOPWISE_RELEASED_BIN_DIR is not set; {remedy}"))?;
    require_existing(get_workspace_root().join(directory).join(name), remedy)
}

pub fn get_nats_server() -> Result<PathBuf> {
    let get_cached_path = || Some(home_dir()?.join(".cache/hopwise/bin/nats-server"));
    let path = var_os("HOPWISE_NATS_SERVER").map(PathBuf::from).or_else(get_cached_path).unwrap_or_default();
    require_existing(path, "run scripts/get-nats-server, or set HOPWISE_NATS_SERVER")
}

/// Returns a program of the tests' Python virtual environment, such as `python`.
pub fn get_venv_program(program: &str) -> Result<PathBuf> {
    let directory =
        var_os("HOPWISE_TEST_VENV").map_or_else(|| get_target_directory().join("venv"), PathBuf::from);
    require_existing(directory.join("bin").join(program), "run scripts/test once, or set HOPWISE_TEST_VENV")
}

/// With `HOPWISE_TEST_KEEP`, the directory is created under that path and is not removed.
pub(crate) fn create_environment_directory() -> Result<tempfile::TempDir> {
    let keep_directory = var_os("HOPWISE_TEST_KEEP").map(std::path::absolute).transpose()?;
    let parent = keep_directory.as_ref().unwrap_or(&get_temporary_directories()?.environments);
    std::fs::create_dir_all(parent)?;
    Ok(tempfile::Builder::new()
        .prefix("environment-")
        .disable_cleanup(keep_directory.is_some())
        .tempdir_in(parent)?)
}
