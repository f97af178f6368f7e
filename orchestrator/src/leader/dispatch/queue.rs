//! One queue's open dispatches, and the window that limits how many of them are in flight.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use hopwise_core::namespace::{DispatchKey, NamespaceState, Timer};
use hopwise_protocol::{
    QueueName, RunId, WorkflowName,
    views::QueueView,
    wire::{Admitted, TaskHistory, event},
};
use tokio::{sync::Notify, time::Instant};

use super::{
    event::QueueLoad,
    fair_queue::{FairQueue, ScheduledItem},
    node_timer::fire_timer,
    publisher::DispatchPublisher,
};
use crate::leader::event_writer::EventWriter;

/// The minimum by which the window exceeds the running tasks. A higher value makes a new run wait behind more
/// slow tasks.
const MIN_HEADROOM: usize = 16;

/// The headroom covers at least this much time at the measured completion rate, so that workers with short
/// tasks never find the queue empty.
const HEADROOM_DURATION: Duration = Duration::from_millis(100);

/// A workflow with more waiting runs than this is backlogged: a run admitted now would spend its deadline
/// waiting.
pub const MAX_BACKLOGGED_RUNS: usize = 64;

/// A run that waits longer than this for admission gets an `Admitted` event, which resets its deadline.
const DEADLINE_RESET_THRESHOLD_MILLIS: u64 = 1000;

pub struct DispatchQueue {
    unsent: FairQueue,
    open_dispatches: HashMap<DispatchKey, OpenDispatch>,
    in_flight_count: usize,
    /// Runs whose `Admitted` event is written but not yet applied. Each reserves one slot of the window.
    pending_admissions: HashSet<RunId>,
    window_size: usize,
    running_count: usize,
    /// False if tasks are queued, but none is running and none completed since the previous sample.
    has_workers: bool,
    closed_since_sample_count: usize,
    sampled_at: Instant,
    /// Notified when the window blocks a dispatch, so that the queue monitor samples the load early.
    pub window_full: Arc<Notify>,
}

/// The dispatcher's state that [`DispatchQueue::fill_window`] uses.
pub struct SendContext<'a> {
    pub publisher: &'a mut DispatchPublisher,
    pub event_writer: &'a EventWriter,
    pub backlogged_workflows: &'a [WorkflowName],
    pub admission_timers: &'a mut HashMap<RunId, Timer>,
    /// The circuits that tasks of this queue wait for, and when the last of them began to.
    pub awaited_circuits: BTreeMap<String, u64>,
    pub state: &'a NamespaceState,
}

struct OpenDispatch {
    created_at: u64,
    stage: DispatchStage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum DispatchStage {
    Unsent,
    Sent(Instant),
    /// A previous leader may have published it. The first reconciliation checks that.
    Inherited,
    /// Requeued because it was not in the task stream. A worker may nevertheless have received it.
    Missing,
}

impl DispatchStage {
    fn is_in_flight(self) -> bool {
        matches!(self, Self::Sent(_) | Self::Inherited)
    }
}

impl DispatchQueue {
    pub fn new() -> Self {
        Self {
            unsent: FairQueue::default(),
            open_dispatches: HashMap::new(),
            in_flight_count: 0,
            pending_admissions: HashSet::new(),
            window_size: MIN_HEADROOM,
            running_count: 0,
            has_workers: true,
            closed_since_sample_count: 0,
            sampled_at: Instant::now(),
            window_full: Arc::default(),
        }
    }

    pub fn enqueue_dispatch(&mut self, key: DispatchKey, state: &NamespaceState) {
        let dispatch = OpenDispatch { created_at: state.journal_time, stage: DispatchStage::Unsent };
        self.open_dispatches.insert(key.clone(), dispatch);
        self.push_unsent(key, state);
    }

    fn push_unsent(&mut self, key: DispatchKey, state: &NamespaceState) {
        let run = &state.runs[&key.run_id];
        // A run that holds a lock must not wait behind unadmitted runs, even if another queue admitted it.
        if !run.needs_admission() {
            self.unsent.admit_run(&key.run_id);
        }
        self.unsent.push(key, &run.identity.workflow, run.needs_admission());
    }

    /// Returns false if this queue has already admitted the run.
    pub fn request_admission(&mut self, run_id: &RunId, workflow: &WorkflowName) -> bool {
        self.unsent.push_unadmitted_run(run_id, workflow);
        self.unsent.is_unadmitted(run_id)
    }

    /// Adds a dispatch that was already open when this leader started.
    pub fn inherit_dispatch(&mut self, key: DispatchKey, state: &NamespaceState) {
        let run = &state.runs[&key.run_id];
        let created_at = run[run.in_flight_tasks[&key.task_id]]
            .as_task()
            .dispatches
            .last()
            .map_or(state.journal_time, |dispatch| dispatch.sent_at);
        self.open_dispatches.insert(key, OpenDispatch { created_at, stage: DispatchStage::Inherited });
        self.in_flight_count += 1;
    }

    /// Requeues the in-flight dispatches for which `is_missing` is true, oldest first.
    pub fn requeue_missing(
        &mut self,
        is_missing: impl Fn(&DispatchKey, DispatchStage) -> bool,
        state: &NamespaceState,
    ) {
        let mut missing = Vec::new();
        for (key, dispatch) in &mut self.open_dispatches {
            if dispatch.stage.is_in_flight() && is_missing(key, dispatch.stage) {
                dispatch.stage = DispatchStage::Missing;
                missing.push((dispatch.created_at, key.clone()));
            }
        }
        missing.sort_by_key(|(created_at, _)| *created_at);
        self.in_flight_count -= missing.len();
        missing.into_iter().for_each(|(_, key)| self.push_unsent(key, state));
    }

    pub fn close_dispatch(&mut self, key: &DispatchKey) {
        if self.open_dispatches.remove(key).is_some_and(|dispatch| dispatch.stage.is_in_flight()) {
            self.in_flight_count -= 1;
            self.closed_since_sample_count += 1;
        }
    }

    pub fn admit_run(&mut self, run_id: &RunId) {
        self.pending_admissions.remove(run_id);
        self.unsent.admit_run(run_id);
    }

    pub fn is_admission_pending(&self, run_id: &RunId) -> bool {
        self.pending_admissions.contains(run_id)
    }

    /// The workflows with more than `MAX_BACKLOGGED_RUNS` runs waiting in this queue. A queue without workers
    /// reports none, because a workflow's next run may not use it.
    pub fn list_backlogged_workflows(&self) -> impl Iterator<Item = &WorkflowName> {
        self.unsent.list_backlogged_workflows(MAX_BACKLOGGED_RUNS).filter(|_| self.has_workers)
    }

    pub fn is_unadmitted(&self, run_id: &RunId) -> bool {
        self.unsent.is_unadmitted(run_id)
    }

    pub fn is_unsent(&self, key: &DispatchKey) -> bool {
        self.open_dispatches.get(key).is_some_and(|dispatch| dispatch.stage == DispatchStage::Unsent)
    }

    /// The open dispatches that may be in the task stream.
    pub fn list_possibly_sent(&self) -> impl Iterator<Item = &DispatchKey> {
        let dispatches = self.open_dispatches.iter();
        dispatches.filter(|(_, dispatch)| dispatch.stage != DispatchStage::Unsent).map(|(key, _)| key)
    }

    /// Publishes dispatches until the window is full. Returns the runs that it admitted without an event.
    pub fn fill_window(&mut self, context: SendContext) -> Vec<RunId> {
        let SendContext { publisher, event_writer, backlogged_workflows, state, .. } = context;
        let mut admitted_runs = Vec::new();
        while self.in_flight_count + self.pending_admissions.len() < self.window_size {
            match self.unsent.pop(backlogged_workflows) {
                Some(ScheduledItem::Dispatch(key)) => {
                    let awaited_circuits = context.awaited_circuits.clone();
                    let has_peers = !awaited_circuits.is_empty() || self.has_other_runs(&key, state);
                    let queue_history = TaskHistory { has_peers, awaited_circuits, ..TaskHistory::default() };
                    if let Some(dispatch) = self.open_dispatches.get_mut(&key)
                        && publisher.publish_dispatch(&key, queue_history, state)
                    {
                        dispatch.stage = DispatchStage::Sent(Instant::now());
                        self.in_flight_count += 1;
                    }
                }
                Some(ScheduledItem::UnadmittedRun(run_id)) => {
                    let needs_deadline_reset = state.runs.get(&run_id).is_some_and(|run| {
                        run.is_awaiting_first_outcome()
                            && run.identity.started_at + DEADLINE_RESET_THRESHOLD_MILLIS < state.journal_time
                    });
                    let lock_timer = context.admission_timers.remove(&run_id);
                    if needs_deadline_reset || lock_timer.is_some() {
                        // `Admitted` follows, so that the slot stays reserved until the step has a dispatch.
                        if let Some(timer) = &lock_timer {
                            fire_timer(event_writer, timer);
                        }
                        event_writer.write_event(Some(&run_id), event::Kind::Admitted(Admitted {}));
                        self.pending_admissions.insert(run_id);
                    } else {
                        self.unsent.admit_run(&run_id);
                        admitted_runs.push(run_id);
                    }
                }
                None => return admitted_runs,
            }
        }
        if !self.unsent.is_empty() {
            self.window_full.notify_one();
        }
        admitted_runs
    }

    fn has_other_runs(&self, key: &DispatchKey, state: &NamespaceState) -> bool {
        state.runs.get(&key.run_id).is_some_and(|run| self.open_dispatches.len() > run.in_flight_tasks.len())
    }

    pub fn resize_window(&mut self, &QueueLoad { running_count, queued_count }: &QueueLoad) {
        let elapsed =
            mem::replace(&mut self.sampled_at, Instant::now()).elapsed().max(HEADROOM_DURATION / 10);
        let expected_completions = mem::take(&mut self.closed_since_sample_count) as f64
            * HEADROOM_DURATION.div_duration_f64(elapsed);
        // If `queued_count` is 0, workers may have free slots, so the window grows by `running_count`.
        let growth = if queued_count == 0 { running_count } else { running_count / 4 };
        self.running_count = running_count;
        self.has_workers = running_count > 0 || queued_count == 0 || expected_completions > 0.0;
        self.window_size = running_count + growth.max(expected_completions as usize).max(MIN_HEADROOM);
    }

    pub fn build_view(&self, name: &QueueName) -> QueueView {
        let running_count = self.running_count.min(self.in_flight_count);
        QueueView {
            id: name.clone(),
            backlog: (self.open_dispatches.len() - running_count) as u64,
            running_count: running_count as u64,
            oldest_dispatch_at: self.open_dispatches.values().map(|dispatch| dispatch.created_at).min(),
        }
    }
}
