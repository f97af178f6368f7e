//! Options and value parsers that several commands share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hopwise_protocol::{SubjectToken, wire::from_usd};
use serde::de::IgnoredAny;

use crate::rows::read_text_file;

#[derive(clap::Args)]
pub struct WorkerOption {
    /// The worker configuration [default: on the local stack, the one that the run was started with]
    #[arg(long = "worker", value_name = "FILE")]
    pub config_file: Option<PathBuf>,
}

/// Accepts a run id, or the `message_id` from which it was derived.
pub fn parse_run_id(text: &str) -> Result<SubjectToken> {
    ensure!(!text.is_empty(), "the run id is empty");
    Ok(SubjectToken::from_message_id(text))
}

/// Rejects an amount that the wire format would round to zero.
pub fn parse_usd(text: &str) -> Result<f64> {
    let amount = text.parse::<f64>().ok().filter(|amount| amount.is_finite() && from_usd(*amount) > 0);
    amount.context("give an amount above zero in US dollars, such as 2.50")
}

/// Returns the JSON text for an `argument` of the form `JSON`, `@FILE` or `@-`.
pub fn read_json_argument(option_name: &str, argument: &str) -> Result<String> {
    let (text, error_message) = match argument.strip_prefix('@') {
        Some(file) => (read_text_file(Path::new(file))?, format!("{file} is not one JSON value")),
        None if Path::new(argument).is_file() => {
            (argument.into(), format!("{option_name} is not JSON; to read that file, write @{argument}"))
        }
        None => (
            argument.into(),
            format!("{option_name} is not JSON, such as '{{\"name\": \"text\"}}' or '\"text\"'"),
        ),
    };
    serde_json::from_str::<IgnoredAny>(&text).context(error_message)?;
    Ok(text.trim().into())
}
