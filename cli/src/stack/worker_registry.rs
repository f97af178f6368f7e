//! Local workers serve every queue, so concurrent workers must have the same fingerprint. Otherwise a task
//! could use another project's tool or model of the same name.

use std::path::PathBuf;

use anyhow::Result;
use hopwise_protocol::Namespace;

use super::{
    directory::StackDirectory,
    files::{read_if_exists, write_atomically},
    fingerprint::WorkerFingerprint,
    lock::{FileLock, LockMode},
};
use crate::terminal::print_stderr;

pub struct WorkerRegistry {
    membership_lock_path: PathBuf,
    workers_lock_path: PathBuf,
    fingerprint_path: PathBuf,
}

impl WorkerRegistry {
    pub fn new(directory: &StackDirectory, namespace: &Namespace) -> Self {
        Self {
            membership_lock_path: directory.get_membership_lock_path(),
            workers_lock_path: directory.get_workers_lock_path(namespace),
            fingerprint_path: directory.get_fingerprint_path(namespace),
        }
    }

    /// Waits until no worker with another fingerprint is running. The returned lock excludes such workers.
    pub async fn register_worker(&self, fingerprint: &WorkerFingerprint) -> Result<FileLock> {
        loop {
            let membership_lock = FileLock::acquire(&self.membership_lock_path, LockMode::Exclusive).await?;
            if !self.has_workers()? {
                write_atomically(&self.fingerprint_path, &serde_json::to_string(fingerprint)?)?;
            }
            if self.read_fingerprint()?.as_ref() == Some(fingerprint) {
                return FileLock::acquire(&self.workers_lock_path, LockMode::Shared).await;
            }
            drop(membership_lock);
            print_stderr(
                "Waiting for another command in this directory to exit: its worker has other models or tools.",
            );
            FileLock::acquire(&self.workers_lock_path, LockMode::Exclusive).await?;
        }
    }

    pub fn has_workers(&self) -> Result<bool> {
        Ok(FileLock::try_acquire(&self.workers_lock_path, LockMode::Exclusive)?.is_none())
    }

    /// The fingerprint of the running workers, or else of the most recent ones.
    pub fn read_fingerprint(&self) -> Result<Option<WorkerFingerprint>> {
        Ok(read_if_exists(&self.fingerprint_path)?.and_then(|json| serde_json::from_str(&json).ok()))
    }
}
