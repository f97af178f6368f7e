//! The public handle to a running worker.

use std::sync::Arc;

use hopwise_client::{Error, NatsConnection, Result};
use hopwise_protocol::SubjectToken;
use tokio::sync::{mpsc, oneshot};

use crate::{
    config::WorkerConfig,
    consumer::{Consumer, ConsumerEvent},
    context::WorkerContext,
};

#[derive(Clone)]
pub struct Worker {
    context: Arc<WorkerContext>,
    event_sender: mpsc::UnboundedSender<ConsumerEvent>,
}

impl Worker {
    /// Serves the queues in `config`. Their streams and JetStream consumers need not exist yet. Tasks run
    /// on the current runtime, and heartbeats on a thread and a connection of their own.
    pub async fn start(connection: NatsConnection, config: WorkerConfig) -> Result<Self> {
        let (context, event_sender) = Consumer::spawn(connection, config).await?;
        let worker = Self { context, event_sender };
        worker.context.config.capabilities().queues.iter().for_each(|queue| worker.add_queue(queue.clone()));
        Ok(worker)
    }

    pub fn id(&self) -> &str {
        &self.context.id
    }

    pub fn is_connected(&self) -> bool {
        self.context.is_connected()
    }

    /// Returns when the worker is permanently unable to pull tasks or store their outcomes.
    pub async fn wait_for_fatal_error(&self) -> Error {
        self.context.connection.wait_for_fatal_error().await
    }

    /// Has no effect if `queue` is already served.
    pub fn add_queue(&self, queue: SubjectToken) {
        let _ = self.event_sender.send(ConsumerEvent::AddQueue(queue));
    }

    /// Starts draining, and waits until no pull is pending. A pull cannot be cancelled, and a task that it
    /// delivers after the worker has exited is reported lost.
    pub async fn stop_pulling(&self) {
        self.start_drain_and_wait(ConsumerEvent::WaitForPulls).await;
    }

    /// Stops pulling, lets in-flight calls finish, requeues unfinished agents and stops the MCP servers.
    pub async fn drain(&self) {
        self.start_drain_and_wait(ConsumerEvent::Shutdown).await;
        self.context.rate_limiters.flush_corrections().await;
        self.context.config.toolbox.close().await;
    }

    async fn start_drain_and_wait(&self, build_event: fn(oneshot::Sender<()>) -> ConsumerEvent) {
        self.context.drain_token.cancel();
        let (sender, receiver) = oneshot::channel();
        let _ = self.event_sender.send(build_event(sender));
        let _ = receiver.await;
    }
}
