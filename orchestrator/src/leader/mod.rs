//! Executes the state machine's effects while this orchestrator holds the lease.
//!
//! Dropping a [`Leader`] stops all of its tasks. The next leader recovers the pending work from the state.

mod cancellation;
mod dedup_monitor;
mod dispatch;
mod event_writer;
mod eviction;
mod intake;
mod outbox;
mod queries;
mod records;
mod result_publisher;
mod retention;
mod slices;
mod storage_proxy;
mod submission_headers;
mod telemetry;
mod timers;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use async_nats::Subscriber;
use dispatch::{Dispatcher, DispatcherEvent};
use event_writer::EventWriter;
use eviction::Evictor;
use futures_util::{StreamExt, stream::SelectAll};
use hopwise_client::NatsConnection;
use hopwise_core::namespace::{ComputedSlice, Effect, NamespaceState, OutboxMessage};
use hopwise_protocol::{
    RunId, SubjectToken,
    views::Verdict,
    wire::{LeaderElected, Published, event},
};
use outbox::Outbox;
use records::RecordReader;
use slices::SliceScheduler;
use timers::Timers;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, Interval},
};

use crate::{
    journal_reader::serve_prefetch_requests,
    lease::LeaseWatch,
    memory_policy::{MemoryPolicy, is_outbox_backlogged},
    options::Options,
};

/// How long in-flight outbox messages may delay a graceful shutdown.
const OUTBOX_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

const MEMORY_WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Delivers each request to one subscriber, even while two leaders briefly overlap.
const QUEUE_GROUP: &str = "orchestrators";

pub enum LeaderEvent {
    /// A timer is due, or the outbox has capacity for a pending message.
    SendDue,
    Tick,
    SweepDue,
    Query(Box<async_nats::Message>),
    Dispatcher(DispatcherEvent),
    SliceComputed(Box<ComputedSlice>),
}

pub struct Leader {
    connection: NatsConnection,
    options: Options,
    event_writer: EventWriter,
    dispatcher: Dispatcher,
    outbox: Outbox,
    timers: Timers,
    slices: SliceScheduler,
    evictor: Evictor,
    memory_policy: MemoryPolicy,
    memory_warned_at: Option<Instant>,
    queries: SelectAll<Subscriber>,
    record_reader: RecordReader,
    sweep_interval: Interval,
    /// Set by the intake while storage is nearly full.
    is_sweep_requested: Arc<AtomicBool>,
    /// Returns the evicted runs whose records block the trim.
    sweep_task: JoinSet<Vec<RunId>>,
    /// Whether the state is within `options.max_open_runs` and the memory limit. The intake pauses otherwise.
    has_run_capacity: watch::Sender<bool>,
    /// The intake, the deduplication monitor, the storage proxy, and in-flight replies and verdicts.
    background_tasks: JoinSet<hopwise_client::Result<()>>,
}

impl Leader {
    pub async fn start(
        connection: &NatsConnection,
        options: &Options,
        lease: LeaseWatch,
        state: &NamespaceState,
    ) -> Result<Self> {
        let (client, namespace) = (connection.client(), connection.namespace());
        let event_writer = EventWriter::new(connection);
        event_writer.write_event(None, event::Kind::LeaderElected(LeaderElected {}));
        let mut queries = SelectAll::new();
        for subject in [namespace.format_query_subject(), namespace.format_admission_subject()] {
            queries.push(client.queue_subscribe(subject, QUEUE_GROUP.into()).await?);
        }

        let is_sweep_requested = Arc::<AtomicBool>::default();
        let has_run_capacity = watch::Sender::new(false);
        let mut background_tasks = JoinSet::new();
        background_tasks.spawn(intake::run(
            connection.clone(),
            event_writer.clone(),
            options.clone(),
            has_run_capacity.subscribe(),
            is_sweep_requested.clone(),
        ));
        let submissions = client.subscribe(format!("{namespace}.submit.>")).await?;
        background_tasks.spawn(dedup_monitor::restore_dropped_submissions(connection.clone(), submissions));
        let proxy_subject = format!("{}.>", namespace.format_storage_proxy_prefix());
        let storage_requests = client.queue_subscribe(proxy_subject, QUEUE_GROUP.into()).await?;
        background_tasks.spawn(storage_proxy::serve_requests(connection.clone(), storage_requests));

        background_tasks.spawn(serve_prefetch_requests(connection.clone()));
        background_tasks.spawn(event_writer.clone().enable_chunks(connection.clone()));

        let memory_policy = MemoryPolicy::new(options.memory.get_limit_bytes());
        let record_reader = RecordReader::new(connection.clone());
        let mut leader = Self {
            slices: SliceScheduler::new(event_writer.clone()),
            evictor: Evictor::new(connection, event_writer.clone(), record_reader.clone(), memory_policy),
            memory_policy,
            memory_warned_at: None,
            dispatcher: Dispatcher::new(
                connection.clone(),
                event_writer.clone(),
                lease,
                options.timing,
                state,
            ),
            outbox: Outbox::new(connection.clone(), event_writer.clone()),
            timers: Timers::new(event_writer.clone(), options.schedules_enabled, state),
            connection: connection.clone(),
            options: options.clone(),
            event_writer,
            queries,
            record_reader,
            sweep_interval: retention::create_sweep_interval(options),
            sweep_task: JoinSet::new(),
            is_sweep_requested,
            has_run_capacity,
            background_tasks,
        };
        state.shared.outbox.keys().for_each(|&outbox_id| leader.outbox.enqueue_message(outbox_id, state));
        for effect in state.list_deferred_work() {
            match effect {
                Effect::ContinuationDue(run_id, number) => leader.slices.inherit_continuation(run_id, number),
                effect => leader.handle_effect(effect, state),
            }
        }
        telemetry::record_leadership(true);
        Ok(leader)
    }

    /// Dispatches and outbox messages are only queued here. [`Self::send_pending`] publishes them.
    pub fn handle_effect(&mut self, effect: Effect, state: &NamespaceState) {
        match effect {
            Effect::Dispatch(key) => self.dispatcher.enqueue_dispatch(key, state),
            Effect::DispatchClosed(key) => self.dispatcher.close_dispatch(&key),
            Effect::Admitted(run_id) => self.dispatcher.confirm_admission(&run_id),
            Effect::Throttled(run_id, delay_millis) => {
                self.dispatcher.record_throttling(run_id, Duration::from_millis(delay_millis), state);
            }
            Effect::WaitForLeader(wait) => self.dispatcher.add_wait(*wait),
            Effect::RetryScheduled(key) => telemetry::record_retry(&key, state),
            Effect::OutboxEnqueued(outbox_id) => self.enqueue_outbox_message(outbox_id, state),
            Effect::ContinuationDue(run_id, number) => {
                self.slices.enqueue_continuation(run_id, number, state)
            }
            Effect::CommandsDue => self.slices.write_continuation(None, 0),
            Effect::RestoreDue(run_id) => self.evictor.enqueue_restore(run_id),
            Effect::EvictionEnded(run_id) => self.evictor.end_eviction(&run_id),
            Effect::RestoreEnded(run_id) => self.evictor.end_restore(&run_id),
            Effect::Deployed(workflow) => {
                self.dispatcher.create_queues(state);
                self.timers.update_schedule(&workflow, state);
            }
            Effect::Verdict(id, verdict) => self.publish_verdict(id, &verdict),
        }
    }

    fn enqueue_outbox_message(&mut self, outbox_id: u64, state: &NamespaceState) {
        telemetry::record_outbox_message(outbox_id, state);
        match state.shared.outbox.get(&outbox_id) {
            // An unsent first dispatch has nothing to cancel. For a later dispatch, the checkpoint log must be
            // read, because it may have an open call of an earlier one.
            Some(OutboxMessage::CancelDispatch(key))
                if key.dispatch_number == 1 && self.dispatcher.is_unsent(key) =>
            {
                let confirmation = Published { notice: outbox_id, ..Published::default() };
                self.event_writer.write_event(None, event::Kind::Published(confirmation));
            }
            _ => self.outbox.enqueue_message(outbox_id, state),
        }
    }

    fn publish_verdict(&mut self, id: SubjectToken, verdict: &Verdict) {
        let connection = self.connection.clone();
        let json = hopwise_core::run::Json::encode(verdict).as_str().to_owned();
        self.background_tasks.spawn(async move {
            // A client that receives no verdict reports that its command is stored but unconfirmed.
            let _ = connection
                .client()
                .publish(connection.namespace().format_verdict_subject(&id), json.into())
                .await;
            Ok(())
        });
    }

    pub async fn wait_for_event(&mut self) -> Result<LeaderEvent> {
        loop {
            tokio::select! {
                Some(query) = self.queries.next() => return Ok(LeaderEvent::Query(Box::new(query))),
                event = self.dispatcher.wait_for_event() => return Ok(LeaderEvent::Dispatcher(event?)),
                () = self.timers.wait_until_due() => return Ok(LeaderEvent::SendDue),
                result = self.outbox.wait_for_delivery() => {
                    result?;
                    if self.outbox.has_pending_messages() {
                        return Ok(LeaderEvent::SendDue);
                    }
                }
                slice = self.slices.wait_for_slice() => return Ok(LeaderEvent::SliceComputed(slice?.into())),
                error = self.evictor.wait_for_error() => return Err(error),
                Some(run_ids) = self.sweep_task.join_next() => self.evictor.set_relocations(run_ids?),
                _ = self.sweep_interval.tick() => return Ok(LeaderEvent::SweepDue),
                Some(result) = self.background_tasks.join_next() => {
                    result?.context("the submission intake failed")?;
                }
            }
        }
    }

    pub fn handle_event(&mut self, event: LeaderEvent, state: &mut NamespaceState) {
        match event {
            LeaderEvent::Query(query) => {
                let (connection, record_reader) = (self.connection.clone(), self.record_reader.clone());
                let reply = queries::serve_query(connection, record_reader, *query, state, &self.dispatcher);
                self.background_tasks.spawn(reply);
            }
            LeaderEvent::Dispatcher(event) => self.dispatcher.handle_event(event),
            LeaderEvent::SliceComputed(slice) => {
                if let Some((run_id, number)) = state.cache_slice(*slice) {
                    self.slices.write_continuation(Some(&run_id), number);
                }
            }
            LeaderEvent::SweepDue => {
                if self.sweep_task.is_empty() {
                    let sweep = retention::start_sweep(
                        &self.connection,
                        &self.event_writer,
                        &self.options,
                        &self.evictor,
                        state,
                    );
                    self.sweep_task.spawn(sweep);
                }
            }
            LeaderEvent::Tick => {
                if self.is_sweep_requested.swap(false, Ordering::Relaxed) {
                    self.sweep_interval.reset_immediately();
                }
                telemetry::update_gauges(state, &self.dispatcher);
                self.dispatcher.expire_throttling(state);
                if !*self.has_run_capacity.borrow() {
                    self.warn_about_memory(state);
                }
            }
            LeaderEvent::SendDue => {}
        }
    }

    /// Publishes queued dispatches and outbox messages, and fires due timers. The lease must be valid.
    pub fn send_pending(&mut self, state: &NamespaceState) {
        self.dispatcher.send_pending(state);
        self.outbox.send_pending(state);
        self.timers.fire_due_timers(state, &self.dispatcher);
        self.slices.start_slices(state);
        self.evictor.send_pending(state);
        let usage = state.get_memory_usage();
        let has_capacity = state.runs.len() < self.options.max_open_runs
            && self.memory_policy.admits_submissions(usage)
            && !is_outbox_backlogged(usage);
        self.has_run_capacity
            .send_if_modified(|current| std::mem::replace(current, has_capacity) != has_capacity);
    }

    fn warn_about_memory(&mut self, state: &NamespaceState) {
        let usage = state.get_memory_usage();
        if !self.memory_policy.admits_submissions(usage)
            && self.memory_warned_at.is_none_or(|time| time.elapsed() > MEMORY_WARNING_INTERVAL)
        {
            self.memory_warned_at = Some(Instant::now());
            tracing::warn!(
                open_runs_mib = usage.resident_bytes >> 20,
                index_mib = usage.index_bytes >> 20,
                "memory is nearly full, so submissions wait; raise the memory limit or --max-memory-mib, or \
                 shorten --retention to shrink the index"
            );
        }
    }

    /// Waits for the confirmations of in-flight outbox messages, so that the next leader does not repeat them.
    pub async fn shut_down(mut self) {
        self.background_tasks.abort_all();
        self.slices.retract_attempt();
        let _ = tokio::time::timeout(OUTBOX_DRAIN_TIMEOUT, self.outbox.drain_in_flight()).await;
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        telemetry::record_leadership(false);
    }
}
