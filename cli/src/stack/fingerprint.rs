//! The identity of a local worker's configuration.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use hopwise_protocol::ids;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerFingerprint {
    #[serde(rename = "file")]
    pub config_file: Option<PathBuf>,
    /// The value of `HOPWISE_MODEL`.
    #[serde(rename = "model")]
    pub model: Option<String>,
    /// Stored instead of the file's content, which may contain secrets.
    #[serde(rename = "digest")]
    content_digest: String,
}

impl WorkerFingerprint {
    pub fn compute(config_file: Option<&Path>) -> Result<Self> {
        let read_file = |file: &Path| {
            std::fs::read(file)
                .with_context(|| format!("cannot read the worker configuration {}", file.display()))
        };
        let content = config_file.map(read_file).transpose()?.unwrap_or_default();
        Ok(Self {
            config_file: config_file.map(canonicalize_parent).transpose()?,
            model: std::env::var("HOPWISE_MODEL").ok().filter(|model| !model.is_empty()),
            content_digest: ids::derive_uuid(ids::ROOT_UUID, &String::from_utf8_lossy(&content)).to_string(),
        })
    }
}

/// Does not resolve `file` itself: if it is a symlink, its tools' paths are relative to the symlink's
/// directory.
fn canonicalize_parent(file: &Path) -> Result<PathBuf> {
    let file = std::path::absolute(file)?;
    match (file.parent(), file.file_name()) {
        (Some(directory), Some(name)) => Ok(directory.canonicalize()?.join(name)),
        _ => Ok(file),
    }
}

impl fmt::Display for WorkerFingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.config_file {
            Some(file) => write!(formatter, "the worker configuration {}", file.display()),
            None => write!(formatter, "no worker configuration"),
        }
    }
}
