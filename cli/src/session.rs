//! A connection to a server or to the local stack, and the worker that a command runs in its own process.

use std::{cell::RefCell, collections::HashSet, future::pending, ops::Deref, pin::pin, time::Duration};

use anyhow::Result;
use futures_util::future::join_all;
use hopwise_client::{Client, ConnectArgs, NatsConnection};
use hopwise_protocol::{
    StreamKind, SubjectToken,
    views::{RunFilter, RunSummary, Status},
};
use hopwise_worker::{Worker, WorkerConfig};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::{
    stack::{FileLock, LocalStack, WorkerFingerprint},
    terminal::{format::format_count, print_stderr},
};

/// A drain that takes longer is waiting for a model or tool call, which is then reported.
const DRAIN_MESSAGE_DELAY: Duration = Duration::from_millis(400);

/// Bounds the time to detect that the local server, or the process with the orchestrator, has exited.
const STACK_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Session {
    /// For requests that need no leader. Otherwise use `acquire_leader`.
    pub client: Client,
    pub stack: Option<LocalStack>,
    /// `None` on the local stack.
    connect_args: Option<ConnectArgs>,
    temporary_directory: RefCell<Option<TempDir>>,
    /// On the local stack, with its lock from `WorkerRegistry::register_worker`.
    worker: RefCell<Option<(Worker, Option<FileLock>)>>,
    /// The queues that `worker` serves on the local stack.
    served_queues: RefCell<HashSet<SubjectToken>>,
}

/// A client whose leader cannot exit. Drop it after one request: it blocks other commands from joining or
/// leaving the local stack.
pub struct LeaderGuard<'a> {
    client: &'a Client,
    _membership_lock: Option<FileLock>,
}

impl Deref for LeaderGuard<'_> {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.client
    }
}

impl Session {
    pub async fn connect(connect_args: &ConnectArgs) -> Result<Self> {
        Ok(Self {
            client: Client::new(NatsConnection::connect(connect_args, "hopwise").await?),
            stack: None,
            connect_args: Some(connect_args.clone()),
            temporary_directory: None.into(),
            worker: None.into(),
            served_queues: RefCell::default(),
        })
    }

    pub fn from_stack(stack: LocalStack, temporary_directory: Option<TempDir>) -> Self {
        Self {
            client: Client::new(stack.connection.clone()),
            stack: Some(stack),
            connect_args: None,
            temporary_directory: temporary_directory.into(),
            worker: None.into(),
            served_queues: RefCell::default(),
        }
    }

    /// The local stack, unless another process runs `hopwise dev` on it. Commands then start their own
    /// workers.
    pub fn get_on_demand_stack(&self) -> Option<&LocalStack> {
        self.stack.as_ref().filter(|stack| !stack.uses_external_dev)
    }

    pub fn is_on_demand(&self) -> bool {
        self.get_on_demand_stack().is_some()
    }

    /// Whether an unfinished run can make progress if this command starts no worker.
    pub fn can_runs_progress(&self) -> Result<bool> {
        self.get_on_demand_stack().map_or(Ok(true), |stack| stack.worker_registry.has_workers())
    }

    pub fn has_worker(&self) -> bool {
        self.worker.borrow().is_some()
    }

    pub fn is_temporary(&self) -> bool {
        self.temporary_directory.borrow().is_some()
    }

    pub async fn acquire_leader(&self) -> Result<LeaderGuard<'_>> {
        let lock = match &self.stack {
            Some(stack) => stack.acquire_leader().await?,
            None => None,
        };
        Ok(LeaderGuard { client: &self.client, _membership_lock: lock })
    }

    /// Replaces this command's worker, if it has one. `target_runs` are the runs that the command acts on;
    /// any other running run must have been started with the same worker configuration file.
    pub async fn start_worker(
        &self,
        mut config: WorkerConfig,
        fingerprint: WorkerFingerprint,
        target_runs: &[SubjectToken],
    ) -> Result<()> {
        if let Some(connect_args) = &self.connect_args {
            config.register_connection_secrets(connect_args);
        }
        self.drain_worker().await;
        let mut registration = None;
        if let Some(stack) = &self.stack {
            // This process may also run the orchestrator.
            config.memory_limit_bytes /= 2;
            registration = Some(stack.worker_registry.register_worker(&fingerprint).await?);
            let mut other_runs = self.list_running_runs(usize::MAX).await?;
            let target_runs: HashSet<_> = target_runs.iter().collect();
            other_runs.retain(|run| !target_runs.contains(&run.id));
            stack.origins.require_same_config_file(&fingerprint, &other_runs)?;
            if !other_runs.is_empty() {
                let runs = format_count(other_runs.len(), "unfinished run");
                print_stderr(format!("{runs} in this directory will also continue."));
            }
        }
        let worker = Worker::start(self.client.connection().clone(), config).await?;
        self.worker.replace(Some((worker, registration)));
        self.serve_all_queues().await
    }

    async fn list_running_runs(&self, limit: usize) -> Result<Vec<RunSummary>> {
        let filter = RunFilter { status: Some(Status::Running), limit: Some(limit), ..RunFilter::default() };
        Ok(self.acquire_leader().await?.list_runs(filter).await?)
    }

    async fn serve_all_queues(&self) -> Result<()> {
        if self.stack.is_some() && self.has_worker() {
            let queues = self.acquire_leader().await?.list_queues().await?;
            self.serve_queues(queues.into_iter().map(|queue| queue.id));
        }
        Ok(())
    }

    /// Adds `queues` to this command's worker on the local stack, where a worker serves every queue.
    pub fn serve_queues(&self, queues: impl Iterator<Item = SubjectToken>) {
        if let (Some(_), Some((worker, _))) = (&self.stack, &*self.worker.borrow()) {
            self.served_queues.borrow_mut().extend(queues.inspect(|queue| worker.add_queue(queue.clone())));
        }
    }

    /// Keeps a leader running on the local stack, and its new queues served. Returns only if the stack fails.
    pub async fn monitor_stack(&self) -> Result<!> {
        let Some(stack) = &self.stack else { return pending().await };
        loop {
            sleep(STACK_CHECK_INTERVAL).await;
            stack.check_health().await?;
            // A persistent error also fails the command's own requests, which report it.
            let _ = self.serve_all_queues().await;
        }
    }

    async fn drain_worker(&self) {
        // `self.worker` stays set until the drain completes, so that `close` resumes an interrupted drain.
        let Some(worker) = self.worker.borrow().as_ref().map(|(worker, _)| worker.clone()) else { return };
        // Pull requests take up to a second to expire, so wait for them only if a task can arrive.
        let is_idle =
            self.stack.is_some() && self.list_running_runs(1).await.is_ok_and(|runs| runs.is_empty());
        let mut drain = pin!(async {
            if !is_idle {
                worker.stop_pulling().await;
            }
            worker.drain().await;
        });
        if timeout(DRAIN_MESSAGE_DELAY, &mut drain).await.is_err() {
            if !is_idle {
                print_stderr("Letting any open model and tool calls finish. Ctrl-C exits without waiting.");
            }
            drain.await;
        }
        self.worker.take();
    }

    /// nats-server delays its shutdown by 50 ms if a pull request is pending. A consumer info request makes
    /// it discard the pull requests that have no subscriber.
    async fn expire_pull_requests(&self) {
        let Ok(tasks) = self.client.connection().get_stream(StreamKind::Tasks).await else { return };
        join_all(self.served_queues.take().iter().map(|queue| tasks.consumer_info(&**queue))).await;
    }

    pub async fn close(&self) -> Result<()> {
        // Without its server, a draining worker would retry its writes indefinitely.
        if self.stack.as_ref().is_none_or(LocalStack::is_server_running) {
            self.drain_worker().await;
            self.expire_pull_requests().await;
        }
        if let Some(stack) = &self.stack {
            stack.leave().await?;
        }
        self.temporary_directory.take();
        Ok(())
    }
}
