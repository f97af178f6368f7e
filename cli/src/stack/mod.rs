//! The local stack: one private NATS server for all the commands that run in a directory.
//!
//! The first command starts the server, which stops when the last command exits. One command runs the
//! orchestrator in its process, and another takes over when that command exits.

mod directory;
mod files;
mod fingerprint;
mod lock;
mod origin;
mod server;
mod supervisor;
mod worker_registry;

use anyhow::{Context, Result, bail};
pub use directory::StackDirectory;
pub use fingerprint::WorkerFingerprint;
use hopwise_client::{ConnectArgs, NatsConnection};
use hopwise_orchestrator::{Options, Orchestrator};
use hopwise_protocol::Namespace;
pub use lock::FileLock;
use lock::LockMode::{Exclusive, Shared};
pub use origin::Origin;
use origin::OriginStore;
pub use supervisor::{SUPERVISOR_COMMAND, supervise_server};
use tokio::sync::Mutex;
use worker_registry::WorkerRegistry;

/// Passed only by `hopwise dev`.
#[derive(Clone, Copy)]
pub struct DevOptions {
    pub port: Option<u16>,
}

/// One command's membership of the local stack.
pub struct LocalStack {
    pub directory: StackDirectory,
    pub url: String,
    pub connection: NatsConnection,
    pub worker_registry: WorkerRegistry,
    pub origins: OriginStore,
    /// Whether `hopwise dev` was running in another process when this command joined.
    pub uses_external_dev: bool,
    /// Set if this command is `hopwise dev`.
    dev_lock: Option<FileLock>,
    clients_lock: Mutex<Option<FileLock>>,
    /// Set if the orchestrator runs in this process.
    orchestrator: Mutex<Option<(Orchestrator, FileLock)>>,
}

impl LocalStack {
    /// Connects to the stack in `directory`, and starts its server and orchestrator if they are not running.
    pub async fn join(
        directory: StackDirectory,
        namespace: &Namespace,
        dev_options: Option<DevOptions>,
    ) -> Result<Self> {
        directory.create_for_namespace(namespace)?;
        let _membership_lock = FileLock::acquire(&directory.get_membership_lock_path(), Exclusive).await?;
        let uses_external_dev = directory.is_dev_running(namespace)?;
        if uses_external_dev && dev_options.is_some() {
            bail!("`hopwise dev` already runs in this directory; use that one, or stop it first");
        }
        let clients_lock = FileLock::acquire(&directory.get_clients_lock_path(), Shared).await?;
        let token = directory.read_or_create_token()?;
        let port = dev_options.and_then(|options| options.port).filter(|port| *port != 0);
        let url = if FileLock::is_held_exclusively(&directory.get_server_lock_path())? {
            let url_path = directory.get_url_path();
            files::read_if_exists(&url_path)?.with_context(|| {
                format!("the local server is running, but {} is missing", url_path.display())
            })?
        } else {
            server::start_server(&directory, &token, port).await?
        };
        if port.is_some_and(|port| !url.ends_with(&format!(":{port}"))) {
            bail!(
                "another command runs this directory's server at {url}; wait for it to exit, or omit --port"
            );
        }
        let connect_args = ConnectArgs { token: Some(token), ..ConnectArgs::new(&url, namespace.clone()) };
        let connection = NatsConnection::connect(&connect_args, "hopwise").await?;
        let dev_lock = match dev_options {
            Some(_) => Some(FileLock::acquire(&directory.get_dev_lock_path(namespace), Exclusive).await?),
            None => None,
        };
        let stack = Self {
            worker_registry: WorkerRegistry::new(&directory, namespace),
            origins: OriginStore::new(directory.get_origins_path(namespace)),
            directory,
            url,
            connection,
            uses_external_dev,
            dev_lock,
            clients_lock: Mutex::new(Some(clients_lock)),
            orchestrator: Mutex::new(None),
        };
        stack.start_orchestrator_if_absent().await?;
        Ok(stack)
    }

    pub fn is_dev_running(&self) -> Result<bool> {
        self.directory.is_dev_running(self.connection.namespace())
    }

    pub fn is_server_running(&self) -> bool {
        FileLock::is_held_exclusively(&self.directory.get_server_lock_path()).unwrap_or(false)
    }

    /// Ensures that a leader exists. If it runs in another process, the returned lock keeps that process
    /// from leaving, because a request during a failover would get no reply.
    pub async fn acquire_leader(&self) -> Result<Option<FileLock>> {
        loop {
            if self.orchestrator.lock().await.is_some() {
                return Ok(None);
            }
            let membership_path = self.directory.get_membership_lock_path();
            let membership_lock = FileLock::acquire(&membership_path, Shared).await?;
            if FileLock::is_held_exclusively(
                &self.directory.get_orchestrator_lock_path(self.connection.namespace()),
            )? {
                return Ok(Some(membership_lock));
            }
            drop(membership_lock);
            let _membership_lock = FileLock::acquire(&membership_path, Exclusive).await?;
            self.start_orchestrator_if_absent().await?;
        }
    }

    /// The caller must hold the membership lock exclusively, so that other commands see the orchestrator
    /// lock only once its holder is the leader.
    async fn start_orchestrator_if_absent(&self) -> Result<()> {
        let lock_path = self.directory.get_orchestrator_lock_path(self.connection.namespace());
        if let Some(lock) = FileLock::try_acquire(&lock_path, Exclusive)? {
            // Only `dev` runs schedules: another command must not start runs that the user did not request.
            let options = Options {
                schedules_enabled: self.dev_lock.is_some(),
                store_directory: Some(self.directory.as_path().into()),
                ..Options::default()
            };
            let orchestrator = Orchestrator::start(self.connection.clone(), options).await?;
            orchestrator.wait_until_leader().await;
            *self.orchestrator.lock().await = Some((orchestrator, lock));
        }
        Ok(())
    }

    /// Fails if the server or the external `dev` has exited. Starts an orchestrator if none is running.
    pub async fn check_health(&self) -> Result<()> {
        if !self.is_server_running() {
            bail!("the local nats-server exited; its log is {}", self.directory.get_log_path().display());
        }
        if self.uses_external_dev && !self.is_dev_running()? {
            bail!("the `hopwise dev` that ran the tasks has stopped");
        }
        self.acquire_leader().await.map(drop)
    }

    /// Stops this process's orchestrator. If no other command uses the server, waits for the server to exit.
    pub async fn leave(&self) -> Result<()> {
        let _membership_lock =
            FileLock::acquire(&self.directory.get_membership_lock_path(), Exclusive).await?;
        let stop_result = match self.orchestrator.lock().await.take().filter(|_| self.is_server_running()) {
            Some((orchestrator, _lock)) => orchestrator.stop().await,
            None => Ok(()),
        };
        self.clients_lock.lock().await.take();
        // With no client left, either this command or the waiting supervisor gets the exclusive lock.
        let clients_path = self.directory.get_clients_lock_path();
        if FileLock::try_acquire(&clients_path, Exclusive)?.is_some()
            || FileLock::is_held_exclusively(&clients_path)?
        {
            FileLock::acquire(&self.directory.get_server_lock_path(), Shared).await?;
        }
        stop_result
    }
}
