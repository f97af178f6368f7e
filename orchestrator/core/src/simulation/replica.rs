//! An orchestrator's I/O layer, reduced to the messages that it sends.

use hopwise_protocol::wire::{
    Admitted, Body, Envelope, Event, Expired, LeaderElected, Published, Submission, Submitted, TimerFired,
    event,
};

use super::{
    journal::get_namespace,
    simulator::{Packet, Simulator},
    snapshot::Snapshot,
};
use crate::{
    namespace::{DispatchKey, Effect, NamespaceState, build_submission_envelope},
    run::LeaderWait,
};

const MAX_RETENTION_MILLIS: u64 = 5000;

#[derive(Default)]
pub struct Replica {
    pub state: NamespaceState,
    /// The index of the next submission to copy. A restart resets it.
    next_submission_index: usize,
}

impl Simulator {
    /// Applies a random number of journal messages, and executes their effects.
    pub fn read_journal(&mut self, replica: usize) {
        for _ in 0..self.rng.usize(1..20) {
            let Some(effects) = self.apply_next_message(replica) else { return };
            for effect in effects {
                match effect {
                    Effect::Dispatch(key) => self.send_dispatch(replica, key),
                    Effect::OutboxEnqueued(outbox_id) => self.publish_outbox_message(replica, outbox_id),
                    Effect::WaitForLeader(wait) => self.end_leader_wait(replica, &wait),
                    effect => self.execute_deferred_work(replica, &effect),
                }
            }
        }
    }

    fn apply_next_message(&mut self, replica: usize) -> Option<Vec<Effect>> {
        let state = &mut self.replicas[replica].state;
        let effects = self.journal.get(state.journal_sequence as usize)?.apply_to(state);
        self.checker.check_replica_effects(state, &effects);
        Some(effects)
    }

    pub fn save_snapshot(&mut self, replica: usize) {
        let snapshot = Snapshot::from_state(&self.replicas[replica].state);
        if let Some(previous) = &self.snapshot {
            snapshot.assert_page_ids_identify_content(previous);
        }
        self.snapshot = Some(snapshot);
    }

    pub fn restart_replica(&mut self, replica: usize) {
        self.network.retain(
            |packet| !matches!(packet, Packet::JournalWrite { sender_replica, .. } if *sender_replica == Some(replica)),
        );
        let snapshot = self.snapshot.as_ref().filter(|_| self.rng.u8(..4) > 0);
        let mut state = snapshot.map_or_default(Snapshot::to_state);
        state.work_budget.limits = self.checker.reference.work_budget.limits;
        self.replicas[replica] = Replica { state, next_submission_index: 0 };
        // Effects are discarded during recovery, so `reconcile_replica` must derive them from the state.
        while self.apply_next_message(replica).is_some() {}
        if self.checker.is_constrained() {
            self.send_event(replica, "", event::Kind::LeaderElected(LeaderElected {}));
        }
    }

    /// Resends every outstanding dispatch and outbox message.
    pub fn reconcile_replica(&mut self, replica: usize) {
        if self.injects_faults || self.network.is_empty() {
            let state = &self.replicas[replica].state;
            let (keys, outbox_ids) =
                (state.list_in_flight_dispatches(), Vec::from_iter(state.shared.outbox.keys().copied()));
            let deferred_work = state.list_deferred_work();
            state.list_leader_waits().iter().for_each(|wait| self.end_leader_wait(replica, wait));
            deferred_work.iter().for_each(|effect| self.execute_deferred_work(replica, effect));
            keys.into_iter().for_each(|key| self.send_dispatch(replica, key));
            outbox_ids.into_iter().for_each(|outbox_id| self.publish_outbox_message(replica, outbox_id));
        }
    }

    fn end_leader_wait(&mut self, replica: usize, wait: &LeaderWait) {
        let fired = TimerFired { node: Some(wait.node as u32), due: wait.due };
        self.send_event(replica, &wait.run_id, event::Kind::TimerFired(fired));
    }

    pub fn fire_timers(&mut self, replica: usize) {
        let timers = self.replicas[replica].state.shared.timers.iter();
        for timer in timers.take_while(|timer| timer.due <= self.now).cloned().collect::<Vec<_>>() {
            let fired = TimerFired { node: timer.node.map(|node| node as u32), due: timer.due };
            self.send_event(replica, &timer.run_id, event::Kind::TimerFired(fired));
        }
    }

    /// One writer's entries are stored in order, but an entry may be stored twice.
    pub fn copy_submissions(&mut self, replica: usize) {
        for _ in 0..self.rng.usize(1..4) {
            let index = self.replicas[replica].next_submission_index;
            let Some((message_id, submitted)) = self.submissions.get(index).cloned() else { return };
            self.replicas[replica].next_submission_index += usize::from(!self.should_inject_fault(10));
            let entry = build_submission_envelope(message_id, String::new(), submitted);
            self.append_to_journal(get_namespace().format_core_journal_subject(), entry.to_bytes());
        }
    }

    /// Sends the latest tick that is due according to the replica's state, which may be stale.
    pub fn send_schedule_tick(&mut self, replica: usize) {
        let Some(deployed) = self.replicas[replica].state.shared.catalog.get_entry("report") else { return };
        let workflow = &deployed.get_live().unwrap().workflow;
        let get_next_tick = |&time: &u64| workflow.schedule.as_ref().unwrap().find_next_tick(time);
        let ticks = std::iter::successors(get_next_tick(&deployed.scheduled_through), get_next_tick);
        let Some(tick) = ticks.take_while(|&tick| tick <= self.now).last() else { return };
        let submission =
            Submission { version: workflow.version.clone(), time: Some(tick), ..Submission::default() };
        let submitted = Submitted {
            workflow: "report".into(),
            submission: Some(submission),
            tick,
            ..Submitted::default()
        };
        self.send_entry(
            replica,
            build_submission_envelope(format!("report-{tick}"), String::new(), submitted),
        );
    }

    /// Reports that a run with an outstanding dispatch has stopped waiting for queue capacity.
    pub fn admit_run(&mut self, replica: usize) {
        if let Some(key) = self.rng.choice(self.replicas[replica].state.list_in_flight_dispatches()) {
            self.send_event(replica, &key.run_id, event::Kind::Admitted(Admitted {}));
        }
    }

    pub fn expire_runs(&mut self, replica: usize) {
        let before = self.now - self.rng.u64(..MAX_RETENTION_MILLIS);
        self.send_event(replica, "", event::Kind::Expired(Expired { before }));
    }

    fn send_dispatch(&mut self, replica: usize, key: DispatchKey) {
        if let Some(envelope) = self.replicas[replica].state.build_task_envelope(&key) {
            self.network.push(Packet::Dispatch(key, Box::new(envelope)));
        }
    }

    fn publish_outbox_message(&mut self, replica: usize, outbox_id: u64) {
        if let Some(message) = self.replicas[replica].state.shared.outbox.get(&outbox_id) {
            self.checker.check_published_message(outbox_id, message);
            let open_calls = self.checkpoints.close_log(message);
            let published = Published { notice: outbox_id, record: 1, open_calls, ..Published::default() };
            self.send_event(replica, "", event::Kind::Published(published));
        }
    }

    pub fn send_event(&mut self, replica: usize, run_id: &str, kind: event::Kind) {
        let body = Body::Event(Event { kind: Some(kind) });
        self.send_entry(replica, Envelope { run_id: run_id.into(), ..Envelope::new("", body) });
    }

    fn send_entry(&mut self, replica: usize, entry: Envelope) {
        self.network.push(Packet::JournalWrite {
            subject: get_namespace().format_core_journal_subject(),
            payload: entry.to_bytes(),
            sender_replica: Some(replica),
        });
    }
}
