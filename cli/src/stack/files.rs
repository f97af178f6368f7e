//! Reading and writing the local stack's small text files.

use std::{
    fs,
    io::{ErrorKind, Write},
    path::Path,
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

pub fn read_if_exists(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Replaces `path` with a file that only its owner can read.
pub fn write_atomically(path: &Path, text: &str) -> Result<()> {
    let replace_file = || -> Result<()> {
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
        Ok(())
    };
    replace_file().with_context(|| format!("cannot write {}", path.display()))
}
