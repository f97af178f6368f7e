//! The consumer's event loop. One Tokio task owns all of its state, so the hot path takes no lock.
//!
//! It has its own thread and NATS connection, so no task can delay a heartbeat. It also receives the
//! deliveries, because each needs heartbeats from its arrival.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_nats::{Message, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream::SelectAll};
use hopwise_client::{Error, NatsConnection, Result};
use hopwise_protocol::{
    StreamKind, SubjectToken,
    limits::ACK_WAIT,
    views::WorkerView,
    wire::{Envelope, Lost, Outcome, outcome::End},
};
use hopwise_telemetry::liveness::spawn_dedicated_thread;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    clock::ClockSynchronizer,
    delayed_acks::DelayedAcks,
    delivery::{Delivery, parse_queue_name},
    holder_probe::{HolderProbe, ProbePolicy, get_forwarded_ack_subject},
    pull_scheduler::{PullRequest, PullScheduler},
    queue::Queue,
};
use crate::{
    config::WorkerConfig,
    context::{DispatchMemory, Requirements, WorkerContext},
    executor::{ReceivedTask, execute_dispatch},
    telemetry,
};

/// Two consecutive progress acks may be late or lost before the server redelivers the dispatch.
const PROGRESS_ACK_INTERVAL: Duration = Duration::from_millis(ACK_WAIT.as_millis() as u64 / 3);
/// Long enough for the orchestrator to detect and republish the tasks that a restarted server lost.
const DUPLICATE_CHECK_WINDOW: Duration = Duration::from_secs(5);
/// Long enough for the orchestrator to delete a cancelled dispatch from its queue.
const CANCEL_RETENTION: Duration = Duration::from_secs(30);

const PULL_API_PREFIX: &str = "$JS.API.CONSUMER.MSG.NEXT";
const PROGRESS_ACK_PAYLOAD: Bytes = Bytes::from_static(b"+WPI");
const ACK_PAYLOAD: Bytes = Bytes::new();
const JOIN_PAYLOAD: &str = "+JOIN";

pub enum ConsumerEvent {
    AddQueue(SubjectToken),
    /// The sender is dropped when the worker is draining and no pull is pending.
    WaitForPulls(oneshot::Sender<()>),
    /// Ends the event loop, and drops the sender, when no dispatch is active.
    Shutdown(oneshot::Sender<()>),
    DispatchEnded {
        message_id: String,
        is_outcome_stored: bool,
    },
    /// The dispatch found its checkpoint log claimed under the same dispatch number.
    DuplicateDetected {
        queue_index: usize,
        dispatch_number: u32,
        header: Box<Envelope>,
    },
}

struct ActiveDispatch {
    /// `None` after a reconnect, because a restarted server may have reused the sequence number.
    ack_subject: Option<Subject>,
    cancellation_token: CancellationToken,
    has_slot: bool,
}

pub struct Consumer {
    worker: Arc<WorkerContext>,
    /// Runs the dispatches and writes their outcomes.
    task_runtime: Handle,
    event_sender: mpsc::UnboundedSender<ConsumerEvent>,
    inbox_prefix: String,
    /// Holder probes, cancels and worker discovery requests.
    control_messages: SelectAll<Subscriber>,
    queues: Vec<Arc<Queue>>,
    pull_scheduler: PullScheduler,
    /// Keyed by `message_id`.
    active_dispatches: HashMap<String, ActiveDispatch>,
    /// The arrival time of each cancel whose dispatch may still be delivered, by `message_id`.
    pending_cancels: HashMap<String, Instant>,
    delayed_acks: DelayedAcks,
    /// The number of active dispatches with `has_slot`.
    running_count: usize,
    last_reconnect_time: Option<Instant>,
    /// The start of the first dispatch after the last reconnect.
    duplicate_check_start_time: Option<Instant>,
    pull_waiters: Vec<oneshot::Sender<()>>,
    shutdown_waiters: Vec<oneshot::Sender<()>>,
    start_unix_millis: u64,
    clock: Arc<ClockSynchronizer>,
}

impl Consumer {
    pub async fn spawn(
        connection: NatsConnection,
        config: WorkerConfig,
    ) -> Result<(Arc<WorkerContext>, mpsc::UnboundedSender<ConsumerEvent>)> {
        let (task_runtime, (result_sender, result)) = (Handle::current(), oneshot::channel());
        let (event_sender, events) = mpsc::unbounded_channel();
        let connect = Self::connect(connection, config, task_runtime, event_sender.clone());
        spawn_dedicated_thread("heartbeats", async move {
            match connect.await {
                Ok((consumer, pull_replies)) => {
                    let _ = result_sender.send(Ok(consumer.worker.clone()));
                    consumer.run_event_loop(pull_replies, events).await;
                }
                Err(error) => _ = result_sender.send(Err(error)),
            }
        })
        .map_err(Error::unavailable)?;
        Ok((result.await.map_err(Error::unavailable)??, event_sender))
    }

    async fn connect(
        connection: NatsConnection,
        config: WorkerConfig,
        task_runtime: Handle,
        event_sender: mpsc::UnboundedSender<ConsumerEvent>,
    ) -> Result<(Self, Subscriber)> {
        let heartbeat_connection = connection.open_additional_connection("hopwise-worker-heartbeats").await?;
        let worker = {
            let _guard = task_runtime.enter();
            Arc::new(WorkerContext::new(connection, heartbeat_connection, config))
        };
        let (connection, client) = (&worker.heartbeat_connection, worker.heartbeat_connection.client());
        let inbox_prefix = client.new_inbox();
        let pull_replies = connection.call_api(client.subscribe(format!("{inbox_prefix}.*"))).await?;
        let discovery_requests = connection
            .call_api(client.subscribe(connection.namespace().format_worker_discovery_subject()))
            .await?;
        let consumer = Self {
            task_runtime,
            event_sender,
            inbox_prefix,
            control_messages: SelectAll::from_iter([discovery_requests]),
            queues: Vec::new(),
            pull_scheduler: PullScheduler::new(worker.config.slot_count, Instant::now()),
            active_dispatches: HashMap::new(),
            pending_cancels: HashMap::new(),
            delayed_acks: DelayedAcks::new(Instant::now()),
            running_count: 0,
            last_reconnect_time: None,
            duplicate_check_start_time: None,
            pull_waiters: Vec::new(),
            shutdown_waiters: Vec::new(),
            start_unix_millis: hopwise_client::get_unix_millis(),
            clock: Arc::default(),
            worker,
        };
        Ok((consumer, pull_replies))
    }

    fn heartbeat_connection(&self) -> &NatsConnection {
        &self.worker.heartbeat_connection
    }

    async fn run_event_loop(
        mut self,
        mut pull_replies: Subscriber,
        mut events: mpsc::UnboundedReceiver<ConsumerEvent>,
    ) {
        let mut reconnects = self.heartbeat_connection().watch_reconnects();
        let mut task_reconnects = self.worker.connection.watch_reconnects();
        let mut progress_timer = tokio::time::interval(PROGRESS_ACK_INTERVAL);
        progress_timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let running_gauge = telemetry::get_running_tasks_gauge();
        while self.shutdown_waiters.is_empty() || !self.active_dispatches.is_empty() {
            let retry_time = self.pull_scheduler.get_next_retry_time(Instant::now());
            tokio::select! {
                biased;
                Ok(()) = reconnects.changed() => {
                    // Buffered deliveries also have stale ack subjects. The server redelivers them.
                    while let Some(Some(_)) = pull_replies.next().now_or_never() {}
                    self.handle_reconnect().await;
                }
                // Pulls resume when both connections are open.
                Ok(()) = task_reconnects.changed() => {}
                _ = progress_timer.tick() => self.handle_progress_tick().await,
                () = sleep_until(self.delayed_acks.next_flush_time()), if !self.delayed_acks.is_empty() => {
                    let ack_subjects = self.delayed_acks.take_due(Instant::now());
                    self.send_acks(ack_subjects).await;
                }
                Some(message) = self.control_messages.next() => self.handle_control_message(message).await,
                Some(event) = events.recv() => self.handle_event(event).await,
                Some(message) = pull_replies.next() => self.handle_pull_reply(message).await,
                () = async { sleep_until(retry_time.unwrap_or_else(Instant::now)).await }, if retry_time.is_some() => {}
            }
            // One group commit frees many slots, and handling all of its events first lets one pull fill them.
            while let Ok(event) = events.try_recv() {
                self.handle_event(event).await;
            }
            running_gauge.set(self.running_count as f64);
            if !self.worker.is_draining() {
                self.send_pulls().await;
            } else if !self.pull_scheduler.has_pending_pull() {
                self.pull_waiters.clear();
            }
        }
        let ack_subjects = self.delayed_acks.take_all();
        self.send_acks(ack_subjects).await;
        if self.worker.can_send_heartbeats() {
            let _ = pull_replies.unsubscribe().await;
            let _ = self.heartbeat_connection().call_api(self.heartbeat_connection().client().flush()).await;
        }
    }

    async fn handle_reconnect(&mut self) {
        self.active_dispatches.values_mut().for_each(|dispatch| dispatch.ack_subject = None);
        self.delayed_acks.clear();
        self.pull_scheduler.reset_queues();
        (self.last_reconnect_time, self.duplicate_check_start_time) = (Some(Instant::now()), None);
        for queue in &self.queues {
            self.announce_join(&queue.name).await;
        }
    }

    /// Tells the queue's workers that this one may meet requirements that no other worker does.
    async fn announce_join(&self, queue: &SubjectToken) {
        let subject = self.heartbeat_connection().namespace().format_holder_subject(queue);
        self.publish_if_connected(subject.into(), JOIN_PAYLOAD.into()).await;
    }

    async fn handle_progress_tick(&mut self) {
        for ack_subject in self.active_dispatches.values().flat_map(|dispatch| &dispatch.ack_subject) {
            self.publish_if_connected(ack_subject.clone(), PROGRESS_ACK_PAYLOAD).await;
        }
        self.pull_scheduler.remove_timed_out_pulls(Instant::now());
        self.pending_cancels.retain(|_, arrival_time| arrival_time.elapsed() < CANCEL_RETENTION);
    }

    /// For messages whose loss is recoverable. While disconnected, the client would buffer them for the next
    /// connection, where an ack subject could refer to a different message.
    async fn publish_if_connected(&self, subject: Subject, payload: Bytes) {
        if self.worker.can_send_heartbeats() {
            let _ = self.heartbeat_connection().client().publish(subject, payload).await;
        }
    }

    async fn send_acks(&self, ack_subjects: Vec<Subject>) {
        for ack_subject in ack_subjects {
            self.publish_if_connected(ack_subject, ACK_PAYLOAD).await;
        }
    }

    async fn send_pulls(&mut self) {
        if !self.worker.is_connected() {
            return;
        }
        let connection = &self.worker.heartbeat_connection;
        for PullRequest { queue_index, id, batch_size, expiry } in
            self.pull_scheduler.plan_pulls(self.running_count, Instant::now())
        {
            let stream = connection.namespace().format_stream_name(StreamKind::Tasks);
            let subject = format!("{PULL_API_PREFIX}.{stream}.{}", self.queues[queue_index].name);
            let payload = format!(r#"{{"batch":{batch_size},"expires":{}}}"#, expiry.as_nanos());
            let reply_subject = format!("{}.{id}", self.inbox_prefix);
            let _ = connection.client().publish_with_reply(subject, reply_subject, payload.into()).await;
        }
    }

    async fn handle_event(&mut self, event: ConsumerEvent) {
        match event {
            ConsumerEvent::AddQueue(name) => {
                if let Err(error) = self.add_queue(name.clone()).await {
                    tracing::error!("cannot serve the queue `{name}`: {error}");
                }
            }
            ConsumerEvent::WaitForPulls(waiter) => self.pull_waiters.push(waiter),
            ConsumerEvent::Shutdown(waiter) => self.shutdown_waiters.push(waiter),
            ConsumerEvent::DispatchEnded { message_id, is_outcome_stored } => {
                if let Some(ack_subject) = self.remove_dispatch(&message_id)
                    && is_outcome_stored
                {
                    self.delayed_acks.push(ack_subject, Instant::now());
                }
            }
            ConsumerEvent::DuplicateDetected { queue_index, dispatch_number, header } => {
                if let Some(ack_subject) = self.remove_dispatch(&header.message_id) {
                    self.report_lost_unless_held(queue_index, dispatch_number, *header, ack_subject);
                }
            }
        }
    }

    async fn add_queue(&mut self, name: SubjectToken) -> Result<(), async_nats::SubscribeError> {
        if self.queues.iter().all(|queue| queue.name != name) {
            let connection = &self.worker.heartbeat_connection;
            for subject in [
                connection.namespace().format_holder_subject(&name),
                connection.namespace().format_cancellation_subject(&name),
            ] {
                self.control_messages.push(connection.client().subscribe(subject).await?);
            }
            self.announce_join(&name).await;
            let _guard = self.task_runtime.enter();
            self.queues.push(Arc::new(Queue::new(&self.worker.connection, name)));
            self.pull_scheduler.add_queue();
        }
        Ok(())
    }

    /// Frees the dispatch's slot, and returns its ack subject.
    fn remove_dispatch(&mut self, message_id: &str) -> Option<Subject> {
        let dispatch = self.active_dispatches.remove(message_id)?;
        self.running_count -= usize::from(dispatch.has_slot);
        dispatch.ack_subject
    }

    async fn handle_pull_reply(&mut self, message: Message) {
        if let Some(status) = message.status {
            if let Some(pull_id) = message.subject.rsplit('.').next().and_then(|id| id.parse().ok()) {
                self.pull_scheduler.record_pull_end(pull_id, status != StatusCode::TIMEOUT, Instant::now());
            }
            return;
        }
        let subject = message.subject.clone();
        let queue_index = self.queues.iter().position(|queue| *queue.name == *parse_queue_name(&subject));
        let Some((queue_index, delivery)) = queue_index.zip(Delivery::from_message(message)) else { return };
        let Delivery { ack_subject, is_redelivery, backlog, task } = delivery;
        let has_slot = self.pull_scheduler.record_delivery(queue_index, backlog, Instant::now());
        let Some(task) = task else {
            tracing::error!(
                "dropped the message on {:?}: its subject has no task id and dispatch number",
                &*subject
            );
            return self.publish_if_connected(ack_subject, ACK_PAYLOAD).await;
        };
        if let Some(dispatch) = self.active_dispatches.get_mut(&task.envelope.message_id) {
            dispatch.ack_subject = Some(ack_subject);
        } else if self.pending_cancels.contains_key(&task.envelope.message_id) {
            self.publish_if_connected(ack_subject, ACK_PAYLOAD).await;
        } else if is_redelivery {
            let header = Envelope { body: None, ..task.envelope };
            self.report_lost_unless_held(queue_index, task.dispatch_number, header, ack_subject);
        } else {
            self.spawn_dispatch(queue_index, task, ack_subject, has_slot);
        }
    }

    fn spawn_dispatch(
        &mut self,
        queue_index: usize,
        task: ReceivedTask,
        ack_subject: Subject,
        has_slot: bool,
    ) {
        let (message_id, cancellation_token) = (task.envelope.message_id.clone(), CancellationToken::new());
        let probe = self
            .needs_duplicate_check()
            .then(|| Box::new(self.create_probe(&message_id, &ack_subject, ProbePolicy::BEFORE_EXECUTING)));
        let dispatch = ActiveDispatch {
            ack_subject: Some(ack_subject),
            cancellation_token: cancellation_token.clone(),
            has_slot,
        };
        self.active_dispatches.insert(message_id.clone(), dispatch);
        self.running_count += usize::from(has_slot);
        let (worker, queue) = (self.worker.clone(), self.queues[queue_index].clone());
        let (event_sender, clock) = (self.event_sender.clone(), self.clock.clone());
        // Boxed, because `spawn` copies its future several times, and this one is large.
        self.task_runtime.spawn(Box::pin(async move {
            let is_duplicate = match probe {
                Some(probe) => Box::pin(probe.may_have_holder(&worker, &queue.name)).await,
                None => false,
            };
            // Synchronization fails only if permission is denied, and the worker then exits.
            if is_duplicate || clock.wait_until_synchronized(&worker.connection, &queue.name).await.is_err() {
                let _ =
                    event_sender.send(ConsumerEvent::DispatchEnded { message_id, is_outcome_stored: false });
                return;
            }
            let dispatch_number = task.dispatch_number;
            let memory = DispatchMemory::new(dispatch_number);
            let (header, outcome) = execute_dispatch(
                &worker,
                &queue.name,
                &queue.duration_metrics,
                task,
                cancellation_token,
                has_slot,
                &memory,
            )
            .await;
            let _ = event_sender.send(match outcome {
                Some(outcome) => {
                    // Store first: a crash after an early ack would lose the outcome.
                    let is_outcome_stored = queue.store_outcome(&worker.id, header, outcome).await;
                    ConsumerEvent::DispatchEnded { message_id, is_outcome_stored }
                }
                None => ConsumerEvent::DuplicateDetected {
                    queue_index,
                    dispatch_number,
                    header: Box::new(header),
                },
            });
        }));
    }

    /// A crashed server may have lost its last delivery records, or tasks that the orchestrator then
    /// republishes. Both arrive as first deliveries, before any other task after the reconnect.
    fn needs_duplicate_check(&mut self) -> bool {
        self.last_reconnect_time.is_some()
            && self.duplicate_check_start_time.get_or_insert_with(Instant::now).elapsed()
                < DUPLICATE_CHECK_WINDOW
    }

    fn create_probe(&self, message_id: &str, ack_subject: &Subject, policy: ProbePolicy) -> HolderProbe {
        HolderProbe {
            message_id: message_id.into(),
            ack_subject: ack_subject.clone(),
            policy,
            last_reconnect_time: self.last_reconnect_time,
        }
    }

    /// Never executes the dispatch, because that could repeat a call of its previous holder.
    fn report_lost_unless_held(
        &self,
        queue_index: usize,
        dispatch_number: u32,
        header: Envelope,
        ack_subject: Subject,
    ) {
        let (worker, queue) = (self.worker.clone(), self.queues[queue_index].clone());
        let probe = self.create_probe(&header.message_id, &ack_subject, ProbePolicy::BEFORE_REPORTING_LOST);
        tokio::spawn(async move {
            let reconnects = worker.heartbeat_connection.watch_reconnects();
            if probe.may_have_holder(&worker, &queue.name).await {
                return;
            }
            header
                .create_span()
                .in_scope(|| tracing::warn!("no worker holds this dispatch, so it is reported lost"));
            let outcome =
                Outcome { dispatch: dispatch_number, end: Some(End::Lost(Lost {})), ..Outcome::default() };
            if queue.store_outcome(&worker.id, header, outcome).await
                && reconnects.has_changed().is_ok_and(|has_reconnected| !has_reconnected)
            {
                let _ = worker.heartbeat_connection.client().publish(ack_subject, ACK_PAYLOAD).await;
            }
        });
    }

    async fn handle_control_message(&mut self, message: Message) {
        let payload = str::from_utf8(&message.payload).unwrap_or_default();
        let reply = match (message.subject.split('.').nth(1), self.active_dispatches.get_mut(payload)) {
            (Some("workers"), _) => serde_json::to_vec(&self.build_worker_view()).unwrap_or_default(),
            (Some("holder"), Some(dispatch)) => {
                dispatch.ack_subject = get_forwarded_ack_subject(&message).or(dispatch.ack_subject.take());
                self.worker.id.clone().into_bytes()
            }
            (Some("holder"), None) if payload == JOIN_PAYLOAD => {
                return self.worker.peer_finder.record_join();
            }
            (Some("holder"), None) if meets_requirements(&self.worker, payload) => {
                self.worker.id.clone().into_bytes()
            }
            (Some("withdraw"), _) => {
                return payload.lines().for_each(|message_id| self.cancel_dispatch(message_id));
            }
            _ => return,
        };
        if let Some(subject) =
            message.reply.filter(|subject| !self.worker.connection.namespace().is_reserved(subject))
        {
            self.publish_if_connected(subject, reply.into()).await;
        }
    }

    fn cancel_dispatch(&mut self, message_id: &str) {
        match self.active_dispatches.get(message_id) {
            Some(dispatch) => dispatch.cancellation_token.cancel(),
            None => _ = self.pending_cancels.insert(message_id.into(), Instant::now()),
        }
    }

    fn build_worker_view(&self) -> WorkerView {
        let capabilities = self.worker.config.capabilities();
        WorkerView {
            id: self.worker.id.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            queues: self.queues.iter().map(|queue| queue.name.clone()).collect(),
            models: capabilities.models.clone(),
            tools: capabilities.tools.clone(),
            slot_count: self.worker.config.slot_count,
            running_count: self.running_count,
            is_draining: self.worker.is_draining(),
            started_at: self.start_unix_millis,
            open_circuits: self.worker.circuits.list_open_circuits(),
        }
    }
}

/// Whether `payload` holds `Requirements` of a task that `worker` can take.
fn meets_requirements(worker: &WorkerContext, payload: &str) -> bool {
    !worker.is_draining()
        && worker.config.recording.is_none()
        && serde_json::from_str::<Requirements>(payload)
            .is_ok_and(|requirements| requirements.are_met_by(&worker.config))
}
