//! The orchestrator's command-line options.

use std::{path::PathBuf, time::Duration};

use clap::Parser;
use hopwise_config::{InvalidDuration, parse_duration};
use hopwise_telemetry::memory::MemoryArgs;

use crate::timing::Timing;

const MIN_RETENTION: Duration = Duration::from_secs(1);

/// All orchestrators of a namespace must use the same options.
#[derive(Clone, Debug, Parser)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// How long a finished run keeps its result, its history and its id
    #[arg(long, env = "HOPWISE_RETENTION", default_value = "30d", value_parser = parse_retention, value_name = "DURATION")]
    pub retention: Duration,

    /// JetStream storage to stay within, in MiB; submissions wait once 80% is used [default: the account's limit]
    #[arg(long, env = "HOPWISE_MAX_STORAGE_MIB", value_name = "MIB")]
    pub max_storage_mib: Option<u64>,

    /// A directory on the server's disk; its free space then also limits storage
    #[arg(long, env = "HOPWISE_STORE_DIRECTORY", value_name = "DIRECTORY")]
    pub store_directory: Option<PathBuf>,

    /// Submissions wait while this many runs are in memory
    #[arg(long, env = "HOPWISE_MAX_OPEN_RUNS", default_value_t = 1_000_000, value_name = "N")]
    pub max_open_runs: usize,

    #[command(flatten)]
    pub memory: MemoryArgs,

    /// Whether workflows' schedules start runs.
    #[arg(skip = true)]
    pub schedules_enabled: bool,

    #[command(flatten)]
    pub timing: Timing,
}

impl Default for Options {
    fn default() -> Self {
        Self::parse_from([""])
    }
}

#[derive(Debug, thiserror::Error)]
enum InvalidRetention {
    #[error(transparent)]
    Syntax(#[from] InvalidDuration),
    #[error("expected at least 1s, such as 12h or 30d")]
    TooShort,
}

fn parse_retention(text: &str) -> Result<Duration, InvalidRetention> {
    Some(parse_duration(text)?)
        .filter(|retention| *retention >= MIN_RETENTION)
        .ok_or(InvalidRetention::TooShort)
}
