//! Advisory file locks. The OS releases them when their process exits, so none can become stale.

use std::{
    fs::{File, TryLockError},
    path::Path,
};

use anyhow::{Context, Result};

#[derive(Clone, Copy)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// Released on drop.
pub struct FileLock(File);

impl FileLock {
    pub fn try_acquire(path: &Path, mode: LockMode) -> Result<Option<Self>> {
        let file = open_lock_file(path)?;
        let result = match mode {
            LockMode::Shared => file.try_lock_shared(),
            LockMode::Exclusive => file.try_lock(),
        };
        match result {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format_lock_error(path)),
        }
    }

    pub fn acquire_blocking(path: &Path, mode: LockMode) -> Result<Self> {
        let file = open_lock_file(path)?;
        match mode {
            LockMode::Shared => file.lock_shared(),
            LockMode::Exclusive => file.lock(),
        }
        .with_context(|| format_lock_error(path))?;
        Ok(Self(file))
    }

    pub async fn acquire(path: &Path, mode: LockMode) -> Result<Self> {
        if let Some(lock) = Self::try_acquire(path, mode)? {
            return Ok(lock);
        }
        let path = path.to_owned();
        tokio::task::spawn_blocking(move || Self::acquire_blocking(&path, mode)).await?
    }

    pub fn is_held_exclusively(path: &Path) -> Result<bool> {
        Ok(Self::try_acquire(path, LockMode::Shared)?.is_none())
    }

    /// The returned file holds the lock, also in a child process that inherits it.
    pub fn into_file(self) -> File {
        self.0
    }
}

fn open_lock_file(path: &Path) -> Result<File> {
    File::options().create(true).append(true).read(true).open(path).with_context(|| format_lock_error(path))
}

fn format_lock_error(path: &Path) -> String {
    format!("cannot lock {}", path.display())
}
