//! Publishes dispatches from background tasks, so that the event loop never blocks on the connection.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, OnceLock},
};

use async_nats::{HeaderMap, header};
use hopwise_client::{ByteBudget, NatsConnection, Result, run_blocking};
use hopwise_core::{
    namespace::{Catalog, DispatchKey, NamespaceState},
    run::{NodeId, Run, Task},
};
use hopwise_protocol::{
    Namespace, StreamKind,
    wire::{Body, Envelope, TaskHistory, reply::Answer},
};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use crate::lease::LeaseWatch;

/// A larger dispatch waits for a reservation of its size, and is then built on another thread.
const MAX_SMALL_DISPATCH_BYTES: usize = 64 << 10;

pub struct DispatchPublisher {
    sender: DispatchSender,
    small_dispatches: mpsc::UnboundedSender<(DispatchKey, Envelope)>,
    _small_dispatch_task: AbortOnDropHandle<()>,
    /// Until each is closed.
    large_dispatches: HashMap<DispatchKey, LargeDispatch>,
    budget: ByteBudget,
    deletion_tasks: JoinSet<()>,
}

#[derive(Default)]
struct LargeDispatch {
    publish_task: Option<AbortOnDropHandle<Result<()>>>,
    /// The published envelope, if it refers to a blob.
    reference: Arc<OnceLock<Envelope>>,
    /// Whether the reconciler has reported the dispatch missing since `publish_task` finished.
    was_missing: bool,
}

impl DispatchPublisher {
    pub fn new(connection: NatsConnection, lease: LeaseWatch) -> Self {
        let sender = DispatchSender { connection, lease_epoch: lease.get_epoch(), lease };
        let (small_dispatches, mut receiver) = mpsc::unbounded_channel::<(DispatchKey, Envelope)>();
        let mut task_sender = sender.clone();
        let task = tokio::spawn(async move {
            while let Some((key, envelope)) = receiver.recv().await {
                task_sender.send_dispatch(&key, envelope).await;
            }
        });
        Self {
            sender,
            small_dispatches,
            _small_dispatch_task: AbortOnDropHandle::new(task),
            large_dispatches: HashMap::new(),
            budget: ByteBudget::default(),
            deletion_tasks: JoinSet::new(),
        }
    }

    /// Returns false if the dispatch was closed, superseded or cancelled.
    pub fn publish_dispatch(
        &mut self,
        key: &DispatchKey,
        queue_history: TaskHistory,
        state: &NamespaceState,
    ) -> bool {
        let Some((run, node)) = state.find_open_dispatch(key) else { return false };
        let mut size_bytes = estimate_size(run[node].as_task());
        if size_bytes <= MAX_SMALL_DISPATCH_BYTES {
            let envelope = build_envelope(run, node, queue_history.clone(), &state.shared.catalog);
            if self.sender.connection.fits_in_message(&envelope) {
                let _ = self.small_dispatches.send((key.clone(), envelope));
                return true;
            }
            size_bytes = self.sender.connection.get_max_message_bytes();
        }
        let dispatch = self.large_dispatches.entry(key.clone()).or_default();
        // The reconciler reports a dispatch missing during its upload, and may do so once more from a listing
        // that began before the upload ended.
        if let Some(task) = &dispatch.publish_task
            && !(task.is_finished() && mem::replace(&mut dispatch.was_missing, true))
        {
            return true;
        }
        if let Some(reference) = dispatch.reference.get() {
            let _ = self.small_dispatches.send((key.clone(), reference.clone()));
            return true;
        }
        dispatch.was_missing = false;
        let (run, catalog, key) = (run.clone(), state.shared.catalog.clone(), key.clone());
        let (mut sender, budget, reference) =
            (self.sender.clone(), self.budget.clone(), dispatch.reference.clone());
        dispatch.publish_task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let _reservation = budget.reserve_bytes(size_bytes).await;
            let envelope = run_blocking(move || build_envelope(&run, node, queue_history, &catalog)).await;
            let subject = format_dispatch_subject(sender.connection.namespace(), &key);
            let envelope = sender.connection.offload_if_oversized(&subject, envelope).await?;
            if let Some(Body::Blob(_)) = envelope.body {
                reference.get_or_init(|| envelope.clone());
            }
            sender.send_dispatch(&key, envelope).await;
            // The connection's own queue is bounded only in count.
            sender.connection.call_api(sender.connection.client().flush()).await
        })));
        true
    }

    /// Stops the dispatch's upload, and deletes its blob. Retention deletes any blob that this misses.
    pub fn close_dispatch(&mut self, key: &DispatchKey) {
        let reference =
            self.large_dispatches.remove(key).and_then(|dispatch| dispatch.reference.get().cloned());
        let Some(Body::Blob(blob)) = reference.and_then(|reference| reference.body) else { return };
        let connection = self.sender.connection.clone();
        // An older server may rewrite the newest file without an fsync, and that file has chunks of open runs.
        if !connection.client().is_server_compatible(2, 15, 1) {
            return;
        }
        while self.deletion_tasks.try_join_next().is_some() {}
        self.deletion_tasks
            .spawn(async move { _ = connection.delete_object(StreamKind::Blobs, &blob.name).await });
    }
}

fn build_envelope(run: &Run, node: NodeId, queue_history: TaskHistory, catalog: &Catalog) -> Envelope {
    let mut envelope = run.build_task_envelope(node, catalog);
    if let Some(Body::Task(task)) = &mut envelope.body {
        task.history = Some(run.build_task_history(node, queue_history));
    }
    envelope
}

/// Omits what the workflow contributes, such as an agent's instructions.
fn estimate_size(task: &Task) -> usize {
    let answers = task.replies.iter().filter_map(|reply| reply.answer.as_ref());
    let answer_sizes =
        answers.map(|(Answer::ResultJson(text) | Answer::Error(text) | Answer::ApprovedBy(text))| text.len());
    task.input.as_str().len() + answer_sizes.sum::<usize>()
}

pub fn format_dispatch_subject(namespace: &Namespace, key: &DispatchKey) -> String {
    namespace.format_task_subject(&key.queue, &key.task_id.into(), key.dispatch_number)
}

#[derive(Clone)]
struct DispatchSender {
    connection: NatsConnection,
    lease: LeaseWatch,
    lease_epoch: Option<u64>,
}

impl DispatchSender {
    /// `envelope` must fit in one message.
    async fn send_dispatch(&mut self, key: &DispatchKey, envelope: Envelope) {
        if tracing::enabled!(tracing::Level::DEBUG) {
            envelope.create_span().in_scope(|| tracing::debug!("dispatched to the queue {}", key.queue));
        }
        let subject = format_dispatch_subject(self.connection.namespace(), key);
        let mut headers = HeaderMap::new();
        headers.insert(header::NATS_MESSAGE_ID, envelope.message_id.as_str());
        // A leader that was frozen here must not publish a dispatch that its successor has completed.
        self.lease.wait_until_valid(self.lease_epoch).await;
        let _ = self.connection.client().publish_with_headers(subject, headers, envelope.to_bytes()).await;
    }
}
