//! Publishes dispatches to their queues, with backpressure and fair scheduling.
//!
//! The task stream holds only slightly more dispatches than the workers can start. The rest wait in a
//! `FairQueue`, where they can still be reordered. Publishes are not acknowledged: the reconciler detects
//! lost ones.

mod circuit_waits;
mod event;
mod fair_queue;
mod node_timer;
mod publisher;
mod queue;
mod queue_monitor;
mod reconciler;
mod throttled_runs;

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::Result;
use circuit_waits::CircuitWaits;
pub use event::DispatcherEvent;
use hopwise_client::NatsConnection;
use hopwise_core::{
    namespace::{DispatchKey, NamespaceState, Timer},
    run::{LeaderWait, WaitCause},
};
use hopwise_protocol::{QueueName, RunId, WorkflowName, views::QueueView};
use hopwise_workflow::defaults;
use publisher::DispatchPublisher;
pub use publisher::format_dispatch_subject;
use queue::{DispatchQueue, SendContext};
use reconciler::Reconciler;
use throttled_runs::ThrottledRuns;
use tokio::{sync::mpsc, task::JoinSet};

use super::event_writer::EventWriter;
use crate::{lease::LeaseWatch, timing::Timing};

pub struct Dispatcher {
    connection: NatsConnection,
    event_writer: EventWriter,
    queues: BTreeMap<QueueName, DispatchQueue>,
    throttled_runs: ThrottledRuns,
    circuit_waits: CircuitWaits,
    /// The timer to fire when each run that waits to take a lock is admitted.
    admission_timers: HashMap<RunId, Timer>,
    publisher: DispatchPublisher,
    reconciler: Reconciler,
    event_sender: mpsc::UnboundedSender<DispatcherEvent>,
    event_receiver: mpsc::UnboundedReceiver<DispatcherEvent>,
    /// The reconciler's listing task, and one monitor per queue.
    background_tasks: JoinSet<hopwise_client::Result<()>>,
}

impl Dispatcher {
    pub fn new(
        connection: NatsConnection,
        event_writer: EventWriter,
        lease: LeaseWatch,
        timing: Timing,
        state: &NamespaceState,
    ) -> Self {
        let (event_sender, event_receiver) = mpsc::unbounded_channel();
        let mut background_tasks = JoinSet::new();
        background_tasks.spawn(reconciler::poll_task_stream(
            connection.clone(),
            timing.reconciliation_interval,
            event_sender.clone(),
        ));
        let mut dispatcher = Self {
            publisher: DispatchPublisher::new(connection.clone(), lease),
            reconciler: Reconciler::new(connection.clone(), timing.dispatch_grace_period),
            connection,
            event_writer,
            queues: BTreeMap::new(),
            throttled_runs: ThrottledRuns::default(),
            circuit_waits: CircuitWaits::default(),
            admission_timers: HashMap::new(),
            event_sender,
            event_receiver,
            background_tasks,
        };
        dispatcher.create_queues(state);
        for key in state.list_in_flight_dispatches() {
            dispatcher.get_or_create_queue(&key.queue).inherit_dispatch(key, state);
        }
        state.list_leader_waits().into_iter().for_each(|wait| dispatcher.add_wait(wait));
        dispatcher
    }

    /// Creates the queues of every live workflow, so that workers are pulling before the first dispatch.
    pub fn create_queues(&mut self, state: &NamespaceState) {
        let names = state.shared.catalog.list_live().flat_map(|live| live.workflow.list_queues());
        for name in names.chain([defaults::QUEUE]).filter_map(|name| name.parse().ok()) {
            self.get_or_create_queue(&name);
        }
    }

    fn get_or_create_queue(&mut self, name: &QueueName) -> &mut DispatchQueue {
        self.queues.entry(name.clone()).or_insert_with(|| {
            let queue = DispatchQueue::new();
            self.background_tasks.spawn(queue_monitor::monitor_queue(
                self.connection.clone(),
                name.clone(),
                queue.window_full.clone(),
                self.event_sender.clone(),
            ));
            queue
        })
    }

    pub fn enqueue_dispatch(&mut self, key: DispatchKey, state: &NamespaceState) {
        self.get_or_create_queue(&key.queue).enqueue_dispatch(key, state);
    }

    pub fn close_dispatch(&mut self, key: &DispatchKey) {
        self.get_or_create_queue(&key.queue).close_dispatch(key);
        self.publisher.close_dispatch(key);
    }

    pub fn add_wait(&mut self, wait: LeaderWait) {
        let LeaderWait { run_id, workflow, queue, node, due, cause } = wait;
        let timer = Timer { due, run_id: run_id.clone(), node: Some(node) };
        match cause {
            WaitCause::Admission => {
                if self.get_or_create_queue(&queue).request_admission(&run_id, &workflow) {
                    self.admission_timers.insert(run_id, timer);
                } else {
                    node_timer::fire_timer(&self.event_writer, &timer);
                }
            }
            WaitCause::Circuit { name, next_probe_at } => {
                let delay = Duration::from_millis(due.saturating_sub(hopwise_client::get_unix_millis()));
                self.throttled_runs.insert(workflow, run_id, delay);
                self.circuit_waits.insert(queue, name, timer, next_probe_at);
            }
        }
    }

    pub fn record_throttling(&mut self, run_id: RunId, delay: Duration, state: &NamespaceState) {
        if let Some(workflow) = state.runs.get(&run_id).map(|run| run.identity.workflow.clone()) {
            self.throttled_runs.insert(workflow, run_id, delay);
        }
    }

    pub fn expire_throttling(&mut self, state: &NamespaceState) {
        self.admission_timers.retain(|_, timer| state.shared.timers.contains(timer));
        self.throttled_runs.remove_expired(|run_id| match state.runs.get(run_id) {
            Some(run) => run.ended_at.is_none(),
            None => state.index.get(run_id).is_some_and(|entry| !entry.status.has_ended()),
        });
    }

    /// The workflows for which no queue admits another run.
    fn list_backlogged_workflows(&self) -> impl Iterator<Item = &WorkflowName> {
        let by_queues = self.queues.values().flat_map(DispatchQueue::list_backlogged_workflows);
        by_queues.chain(self.throttled_runs.list_backlogged_workflows())
    }

    /// Handles an applied `Admitted` event.
    pub fn confirm_admission(&mut self, run_id: &RunId) {
        // `Timers` also writes `Admitted`, only to reset the deadline of a run that stays unadmitted.
        if self.queues.values().any(|queue| queue.is_admission_pending(run_id)) {
            self.admit_run(run_id);
        }
    }

    fn admit_run(&mut self, run_id: &RunId) {
        // The run may have requested a lock after its admission began.
        if let Some(timer) = self.admission_timers.remove(run_id) {
            node_timer::fire_timer(&self.event_writer, &timer);
        }
        self.queues.values_mut().for_each(|queue| queue.admit_run(run_id));
    }

    pub fn is_unadmitted(&self, run_id: &RunId) -> bool {
        self.queues.values().any(|queue| queue.is_unadmitted(run_id))
    }

    /// Whether it is certain that no worker has received the dispatch.
    pub fn is_unsent(&self, key: &DispatchKey) -> bool {
        self.queues.get(&key.queue).is_some_and(|queue| queue.is_unsent(key))
    }

    pub async fn wait_for_event(&mut self) -> Result<DispatcherEvent> {
        loop {
            tokio::select! {
                Some(event) = self.event_receiver.recv() => return Ok(event),
                Some(result) = self.background_tasks.join_next() => result??,
            }
        }
    }

    pub fn handle_event(&mut self, event: DispatcherEvent) {
        match event {
            DispatcherEvent::QueueLoad(name, load) => self.get_or_create_queue(&name).resize_window(&load),
            DispatcherEvent::TaskListing(listing) => self.reconciler.set_listing(listing),
        }
    }

    /// Fills every queue's window. It loops because one queue can unblock another, by admitting a run or by
    /// clearing a workflow's backlog.
    pub fn send_pending(&mut self, state: &NamespaceState) {
        self.reconciler.reconcile_queues(&mut self.queues, state);
        for timer in self.circuit_waits.take_due_timers(&state.shared.timers) {
            self.throttled_runs.mark_resumed(&timer.run_id);
            node_timer::fire_timer(&self.event_writer, &timer);
        }
        loop {
            let backlogged: Vec<_> = self.list_backlogged_workflows().cloned().collect();
            let mut admitted_runs = Vec::new();
            for (name, queue) in &mut self.queues {
                admitted_runs.extend(queue.fill_window(SendContext {
                    publisher: &mut self.publisher,
                    event_writer: &self.event_writer,
                    backlogged_workflows: &backlogged,
                    admission_timers: &mut self.admission_timers,
                    awaited_circuits: self.circuit_waits.list_awaited_circuits(name),
                    state,
                }));
            }
            if admitted_runs.is_empty() && backlogged.len() == self.list_backlogged_workflows().count() {
                return;
            }
            admitted_runs.iter().for_each(|run_id| self.admit_run(run_id));
        }
    }

    pub fn list_queue_views(&self) -> Vec<QueueView> {
        self.queues.iter().map(|(name, queue)| queue.build_view(name)).collect()
    }
}
