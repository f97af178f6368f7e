//! The simulated system: its virtual clock, network and scheduler.

use bytes::Bytes;
use fastrand::Rng;
use hopwise_protocol::{
    subjects::Author,
    wire::{Body, Envelope, Event, Submitted, event},
};

use super::{
    deferred_work::Records,
    invariants::InvariantChecker,
    journal::{JournalMessage, get_namespace},
    replica::Replica,
    snapshot::Snapshot,
    worker::CheckpointStore,
};
use crate::namespace::{DispatchKey, WorkLimits};

/// Faults are injected for this many steps. After them, every run must end.
const FAULT_STEP_COUNT: usize = 500;
const MAX_STEP_COUNT: usize = 100_000;

pub const REPLICA_COUNT: usize = 2;

#[derive(Clone)]
pub enum Packet {
    JournalWrite {
        subject: String,
        payload: Bytes,
        /// The write is dropped if this replica crashes before it is delivered.
        sender_replica: Option<usize>,
    },
    Dispatch(DispatchKey, Box<Envelope>),
}

pub struct Simulator {
    pub rng: Rng,
    pub now: u64,
    pub injects_faults: bool,
    /// The submission stream, as `(message_id, submission)`.
    pub submissions: Vec<(String, Submitted)>,
    pub journal: Vec<JournalMessage>,
    pub network: Vec<Packet>,
    pub replicas: [Replica; REPLICA_COUNT],
    pub snapshot: Option<Snapshot>,
    pub checkpoints: CheckpointStore,
    pub records: Records,
    pub checker: InvariantChecker,
}

impl Simulator {
    /// Simulates until the system is quiescent. Panics if an invariant is violated.
    pub fn run_seed(seed: u64) -> Self {
        Self::run_with_limits(seed, WorkLimits::default())
    }

    pub fn run_constrained_seed(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (entry_units, slice_units) = (rng.u64(1..900), rng.u64(1..900));
        Self::run_with_limits(seed, WorkLimits { entry_units, slice_units, ..WorkLimits::default() })
    }

    fn run_with_limits(seed: u64, limits: WorkLimits) -> Self {
        let mut simulator = Self {
            rng: Rng::with_seed(seed),
            now: 1_800_000_000_000,
            injects_faults: true,
            submissions: Vec::new(),
            journal: Vec::new(),
            network: Vec::new(),
            replicas: Default::default(),
            snapshot: None,
            checkpoints: CheckpointStore::default(),
            records: Records::new(),
            checker: InvariantChecker::default(),
        };
        simulator.checker.reference.work_budget.limits = limits;
        simulator.replicas.iter_mut().for_each(|replica| replica.state.work_budget.limits = limits);
        simulator.start_workload();
        // Continuations take most of a constrained simulation's steps.
        let step_count = FAULT_STEP_COUNT * if simulator.checker.is_constrained() { 3 } else { 1 };
        (0..step_count).for_each(|_| simulator.run_step());
        simulator.injects_faults = false;
        for _ in 0..MAX_STEP_COUNT {
            if simulator.checker.is_quiescent(simulator.submissions.len())
                && simulator.checker.reference.list_deferred_work().is_empty()
            {
                simulator.check_final_state();
                return simulator;
            }
            simulator.run_step();
        }
        let runs = simulator.checker.reference.list_runs(&Default::default());
        panic!("guarantee 5: a run is still open after {MAX_STEP_COUNT} steps: {runs:?}");
    }

    fn run_step(&mut self) {
        self.now += self.rng.u64(..20);
        let replica = self.rng.usize(..REPLICA_COUNT);
        match self.rng.u8(..106) {
            0..4 if self.checker.is_constrained() => self.evict_runs(replica),
            0..40 => self.deliver_packet(),
            40..75 => self.read_journal(replica),
            75..82 => self.fire_timers(replica),
            82..86 => self.copy_submissions(replica),
            86..88 => self.reconcile_replica(replica),
            88..90 if self.injects_faults => self.restart_replica(replica),
            90..92 if self.injects_faults => self.save_snapshot(replica),
            92..99 => self.perform_operator_action(),
            100..102 if self.injects_faults => self.send_schedule_tick(replica),
            102..104 if self.injects_faults => self.admit_run(replica),
            104..106 if self.injects_faults => self.expire_runs(replica),
            99 if self.network.is_empty() || self.injects_faults => self.now += self.rng.u64(..20_000),
            _ => {}
        }
    }

    /// True with a probability of `percent` while faults are injected, and false afterwards.
    pub fn should_inject_fault(&mut self, percent: u8) -> bool {
        self.injects_faults && self.rng.u8(..100) < percent
    }

    fn deliver_packet(&mut self) {
        if self.network.is_empty() {
            return;
        }
        let packet = self.network.swap_remove(self.rng.usize(..self.network.len()));
        if self.should_inject_fault(10) {
            self.network.push(packet.clone());
        }
        match packet {
            Packet::JournalWrite { subject, payload, .. } => self.append_to_journal(subject, payload),
            Packet::Dispatch(..) if self.should_inject_fault(10) => {}
            Packet::Dispatch(key, envelope) => self.handle_dispatch(&key, *envelope),
        }
    }

    /// Sends a journal write from a worker or an operator.
    pub fn send_journal_write(&mut self, subject: String, payload: Bytes) {
        self.network.push(Packet::JournalWrite { subject, payload, sender_replica: None });
    }

    pub fn append_to_journal(&mut self, subject: String, payload: Bytes) {
        // Clock skew between the stream's leaders makes timestamps non-monotonic.
        let mut message =
            JournalMessage { subject, time: self.now - self.rng.u64(..5), payload, is_quarantined: false };
        if self.checker.is_constrained() {
            let is_outcome = matches!(get_namespace().parse_author(&message.subject), Author::Worker { .. });
            let body = Envelope::from_bytes(message.payload.clone()).unwrap_or_default().body;
            let is_restore =
                matches!(body, Some(Body::Event(Event { kind: Some(event::Kind::Restored(_)) })));
            message.is_quarantined = (is_outcome || is_restore) && self.should_inject_fault(1);
            return self.append_constrained(message);
        }
        self.checker.apply_message(&message);
        self.journal.push(message);
    }

    fn check_final_state(&mut self) {
        self.checker.check_quiescent_state();
        let expected = Snapshot::from_state(&self.checker.reference);
        assert_eq!(
            expected.decode_head()["pending_commands"]["commands"],
            serde_json::json!({}),
            "a command has no verdict"
        );
        assert_eq!(self.checker.reference.count_pending_items(None).question_count, 0);
        for replica in 0..REPLICA_COUNT {
            while self.replicas[replica].state.journal_sequence < self.checker.reference.journal_sequence {
                self.read_journal(replica);
            }
            let actual = Snapshot::from_state(&self.replicas[replica].state);
            assert!(actual == expected, "guarantee 7: replica {replica} differs from the reference state");
        }
    }
}
