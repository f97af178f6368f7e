//! Writes a journal event for each due timer and each due schedule. The state machine has no clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use hopwise_client::get_unix_millis;
use hopwise_core::namespace::{NamespaceState, Timer, build_submission_envelope};
use hopwise_protocol::{
    WorkflowName,
    wire::{Admitted, Submission, Submitted, TimerFired, event},
};
use hopwise_workflow::Workflow;

use super::{dispatch::Dispatcher, event_writer::EventWriter};

/// When many timers are due together, this limit keeps their events from delaying all others.
const MAX_IN_FLIGHT: usize = 1024;

/// A later timer needs no sleep yet, because `LeaderEvent::Tick` wakes the event loop before it is due.
const MAX_SLEEP_MILLIS: u64 = 1000;

pub struct Timers {
    event_writer: EventWriter,
    /// The timers whose event is written but not yet applied.
    in_flight: BTreeSet<Timer>,
    /// `None` if schedules are disabled.
    schedules: Option<BTreeMap<WorkflowName, ScheduledWorkflow>>,
    next_due_at: Option<u64>,
}

struct ScheduledWorkflow {
    due_at: u64,
    workflow: Arc<Workflow>,
}

impl Timers {
    pub fn new(event_writer: EventWriter, schedules_enabled: bool, state: &NamespaceState) -> Self {
        let schedules = schedules_enabled.then(BTreeMap::new);
        let mut timers = Self { event_writer, in_flight: BTreeSet::new(), schedules, next_due_at: None };
        for name in state.shared.catalog.list_live().filter_map(|live| live.workflow.name.parse().ok()) {
            timers.update_schedule(&name, state);
        }
        timers
    }

    /// Reads the schedule of the live version of the workflow `name`.
    pub fn update_schedule(&mut self, name: &WorkflowName, state: &NamespaceState) {
        let (Some(schedules), Some(deployed)) = (&mut self.schedules, state.shared.catalog.get_entry(name))
        else {
            return;
        };
        let Some(workflow) = deployed.get_live().map(|live| &live.workflow) else { return };
        match workflow
            .schedule
            .as_ref()
            .and_then(|schedule| schedule.find_next_tick(deployed.scheduled_through))
        {
            Some(due_at) => {
                schedules.insert(name.clone(), ScheduledWorkflow { due_at, workflow: workflow.clone() })
            }
            None => schedules.remove(name),
        };
    }

    pub async fn wait_until_due(&self) {
        match self.next_due_at.map(|due_at| due_at.saturating_sub(get_unix_millis())) {
            Some(millis) if millis < MAX_SLEEP_MILLIS => {
                tokio::time::sleep(Duration::from_millis(millis)).await
            }
            _ => std::future::pending().await,
        }
    }

    pub fn fire_due_timers(&mut self, state: &NamespaceState, dispatcher: &Dispatcher) {
        let now = get_unix_millis();
        self.in_flight.retain(|timer| state.shared.timers.contains(timer));
        self.next_due_at = self.submit_scheduled_runs(now);
        for timer in &state.shared.timers {
            if timer.due > now {
                self.next_due_at = Some(self.next_due_at.map_or(timer.due, |due_at| due_at.min(timer.due)));
                break;
            }
            if self.in_flight.len() >= MAX_IN_FLIGHT {
                break;
            }
            if self.in_flight.insert(timer.clone()) {
                let has_no_outcome =
                    state.runs.get(&timer.run_id).is_some_and(|run| run.is_awaiting_first_outcome());
                // Time before admission does not count toward a run's deadline, so the deadline is reset.
                let event =
                    if timer.node.is_none() && has_no_outcome && dispatcher.is_unadmitted(&timer.run_id) {
                        event::Kind::Admitted(Admitted {})
                    } else {
                        event::Kind::TimerFired(TimerFired {
                            node: timer.node.map(|node| node as u32),
                            due: timer.due,
                        })
                    };
                self.event_writer.write_event(Some(&timer.run_id), event);
            }
        }
    }

    /// Submits a run for each schedule that is due at `now`, and returns the earliest next due time.
    fn submit_scheduled_runs(&mut self, now: u64) -> Option<u64> {
        let schedules = self.schedules.as_mut()?;
        for (name, ScheduledWorkflow { due_at, workflow }) in schedules.iter_mut() {
            let Some(schedule) = workflow.schedule.as_ref().filter(|_| *due_at <= now) else { continue };
            // The ticks that were missed during an outage are coalesced into the latest one.
            let ticks = std::iter::successors(Some(*due_at), |&time| schedule.find_next_tick(time));
            let tick = ticks.take_while(|&time| time <= now).last().unwrap_or(*due_at);
            *due_at = schedule.find_next_tick(tick).unwrap_or(u64::MAX);
            let timestamp =
                jiff::Timestamp::from_millisecond(tick as i64).unwrap_or_default().strftime("%Y%m%dT%H%M%SZ");
            let submission = Submission {
                input_json: schedule.input.to_string(),
                version: workflow.version.clone(),
                time: Some(tick),
                ..Submission::default()
            };
            let submitted = Submitted {
                workflow: name.to_string(),
                submission: Some(submission),
                tick,
                ..Submitted::default()
            };
            let entry = build_submission_envelope(format!("{name}-{timestamp}"), String::new(), submitted);
            let event_writer = self.event_writer.clone();
            tokio::spawn(async move { event_writer.write_submission(entry).await.map(drop) });
        }
        schedules.values().map(|scheduled| scheduled.due_at).min()
    }
}
