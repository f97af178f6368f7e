//! The layout of a local stack's directory.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use hopwise_protocol::{Namespace, SubjectToken};

use super::{
    files::{read_if_exists, write_atomically},
    lock::FileLock,
};
use crate::permissions;

pub struct StackDirectory(PathBuf);

impl Default for StackDirectory {
    fn default() -> Self {
        Self::new(".hopwise")
    }
}

impl StackDirectory {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// Whether a stack has ever run in this directory.
    pub fn is_initialized(&self) -> bool {
        self.get_token_path().exists()
    }

    pub fn is_dev_running(&self, namespace: &Namespace) -> Result<bool> {
        let lock_path = self.get_dev_lock_path(namespace);
        Ok(lock_path.exists() && FileLock::is_held_exclusively(&lock_path)?)
    }

    pub fn create_for_namespace(&self, namespace: &Namespace) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.get_origins_path(namespace)).with_context(
            || format!("cannot create {}; run this command in a writable directory", self.0.display()),
        )?;
        // The directory may have been copied, unpacked or mounted with a more permissive mode.
        permissions::restrict_directory(&self.0)
    }

    /// The server's authentication token.
    pub fn read_or_create_token(&self) -> Result<String> {
        if let Some(token) = read_if_exists(&self.get_token_path())? {
            return Ok(token.trim().into());
        }
        write_atomically(&self.0.join(".gitignore"), "*\n")?;
        // nats-server does not parse a token that starts with a digit or `$` as a literal string.
        let token = format!("t{}", SubjectToken::random());
        write_atomically(&self.get_token_path(), &token)?;
        Ok(token)
    }

    pub fn get_token_path(&self) -> PathBuf {
        self.0.join("token")
    }

    pub fn get_url_path(&self) -> PathBuf {
        self.0.join("url")
    }

    pub fn get_config_path(&self) -> PathBuf {
        self.0.join("nats-server.conf")
    }

    pub fn get_log_path(&self) -> PathBuf {
        self.0.join("nats-server.log")
    }

    /// Exclusive to join, leave, start an orchestrator or register a worker; shared during a request to the
    /// leader.
    pub fn get_membership_lock_path(&self) -> PathBuf {
        self.0.join("gate.lock")
    }

    /// Shared by every command that uses the server.
    pub fn get_clients_lock_path(&self) -> PathBuf {
        self.0.join("users.lock")
    }

    /// Held by the server process and its supervisor.
    pub fn get_server_lock_path(&self) -> PathBuf {
        self.0.join("server.lock")
    }

    /// Held by the command that runs the orchestrator.
    pub fn get_orchestrator_lock_path(&self, namespace: &Namespace) -> PathBuf {
        self.get_namespace_path(namespace).join("orchestrator.lock")
    }

    /// Held by `hopwise dev`.
    pub fn get_dev_lock_path(&self, namespace: &Namespace) -> PathBuf {
        self.get_namespace_path(namespace).join("dev.lock")
    }

    /// Shared by the commands that run a worker.
    pub fn get_workers_lock_path(&self, namespace: &Namespace) -> PathBuf {
        self.get_namespace_path(namespace).join("workers.lock")
    }

    pub fn get_fingerprint_path(&self, namespace: &Namespace) -> PathBuf {
        self.get_namespace_path(namespace).join("workers.json")
    }

    pub fn get_origins_path(&self, namespace: &Namespace) -> PathBuf {
        self.get_namespace_path(namespace).join("origins")
    }

    fn get_namespace_path(&self, namespace: &Namespace) -> PathBuf {
        self.0.join("namespaces").join(namespace.to_string())
    }
}
