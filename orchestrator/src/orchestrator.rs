//! The handle through which a program starts and stops an orchestrator.

use std::time::Duration;

use anyhow::{Context, Result};
use hopwise_client::{NatsConnection, provision_streams, retry_transient};
use hopwise_telemetry::Service;
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    integrity,
    options::Options,
    replica::{Replica, Role},
    storage_gate, write_check,
};

/// An orchestrator that runs in the background until it is stopped or dropped.
pub struct Orchestrator {
    connection: NatsConnection,
    write_check_interval: Duration,
    role: watch::Receiver<Role>,
    shutdown_guard: DropGuard,
    task: JoinHandle<Result<()>>,
}

impl Orchestrator {
    /// Returns once the namespace's streams exist.
    pub async fn start(connection: NatsConnection, options: Options) -> Result<Self> {
        if let Some(directory) = &options.store_directory {
            storage_gate::read_available_bytes(directory).with_context(|| {
                format!("cannot read the free space of --store-directory {}", directory.display())
            })?;
        }
        integrity::check_before_start(&connection, options.timing.integrity_check_interval).await?;
        retry_transient("create the streams", || provision_streams(&connection, options.retention)).await?;
        retry_transient("read the server's time", || connection.synchronize_clock(None)).await?;
        let (role_sender, role) = watch::channel(Role::NotReady);
        let shutdown = CancellationToken::new();
        let write_check_interval = options.timing.integrity_check_interval;
        let task = tokio::spawn(Replica::run(connection.clone(), options, role_sender, shutdown.clone()));
        Ok(Self { connection, write_check_interval, role, shutdown_guard: shutdown.drop_guard(), task })
    }

    /// Waits until it holds the lease and answers queries, or has failed. [`Self::stop`] returns the error.
    pub async fn wait_until_leader(&self) {
        let _ = self.role.clone().wait_for(|role| *role == Role::Leader).await;
    }

    /// Also releases the lease, so that a standby need not wait for it to expire.
    pub async fn stop(self) -> Result<()> {
        drop(self.shutdown_guard);
        self.task.await.context("the orchestrator panicked")?
    }

    /// Updates `service.ready` until the service shuts down or the orchestrator fails.
    pub async fn serve(mut self, service: &Service) -> Result<()> {
        let report_role = async {
            while self.role.changed().await.is_ok() {
                service.ready.set(*self.role.borrow() != Role::NotReady);
            }
        };
        tokio::select! {
            () = service.shutdown.cancelled() => {}
            () = report_role => {}
            never = write_check::monitor_writes(&self.connection, self.write_check_interval, &service.ready) => never,
        }
        self.stop().await
    }
}
