//! A circuit breaker for each model and HTTP tool.
//!
//! Circuits belong to one worker, because its keys, URLs and network do. A task that meets an open circuit is
//! suspended, and the leader holds it until a probe is due.

mod state;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hopwise_client::get_unix_millis;
use hopwise_protocol::{
    views::CircuitView,
    wire::{OpenCircuit, Suspension},
};
use metrics::gauge;
pub use state::{Caller, OutageKind};
use state::{CircuitState, FailureStreak, StartedCall};
use tokio::{sync::Notify, time::timeout};

/// How long a failure that would end its task waits for other tasks' failures to open the circuit.
const OPENING_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// How often an open circuit checks whether it has expired.
const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct CircuitRegistry(Mutex<BTreeMap<String, Arc<Circuit>>>);

impl CircuitRegistry {
    /// `name` is such as `model default`.
    pub fn get_handle(&self, name: String, caller: Caller) -> CircuitHandle {
        let mut circuits = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let circuit = circuits.entry(name).or_insert_with_key(|name| {
            let circuit =
                Arc::new(Circuit { name: name.clone(), state: Mutex::default(), changed: Notify::new() });
            tokio::spawn(circuit.clone().report_transitions());
            circuit
        });
        CircuitHandle { circuit: circuit.clone(), caller }
    }

    pub fn list_open_circuits(&self) -> Vec<CircuitView> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .values()
            .filter_map(|circuit| circuit.build_view())
            .collect()
    }
}

struct Circuit {
    name: String,
    state: Mutex<CircuitState>,
    /// Notified when the circuit opens or closes.
    changed: Notify,
}

impl Circuit {
    fn lock_state(&self) -> MutexGuard<'_, CircuitState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update_state(&self, update: impl FnOnce(&mut CircuitState, u64)) {
        let (mut state, now) = (self.lock_state(), get_unix_millis());
        let was_open = state.get_outage(now).is_some();
        update(&mut state, now);
        if state.get_outage(now).is_some() != was_open {
            self.changed.notify_waiters();
        }
    }

    /// Returns `None` while the circuit is closed.
    fn build_view(&self) -> Option<CircuitView> {
        let state = self.lock_state();
        let outage = state.get_outage(get_unix_millis())?;
        Some(CircuitView {
            name: self.name.clone(),
            error: outage.error.clone(),
            opened_at: outage.opened_at?,
            last_failure_at: outage.last_failure_at,
        })
    }

    /// Keeps the gauge current, and logs each transition.
    async fn report_transitions(self: Arc<Self>) {
        let (gauge, mut was_open) = (gauge!("hopwise_circuit_open", "circuit" => self.name.clone()), false);
        loop {
            let changed = self.changed.notified();
            let view = self.build_view();
            match &view {
                Some(view) if !was_open => {
                    tracing::warn!("the circuit of {} is open: {}", self.name, view.error)
                }
                None if was_open => tracing::info!("the circuit of {} is closed", self.name),
                _ => {}
            }
            was_open = view.is_some();
            gauge.set(u8::from(was_open));
            let _ = timeout(EXPIRY_CHECK_INTERVAL, changed).await;
        }
    }
}

/// Why a task must wait instead of calling.
#[derive(Debug)]
pub struct CircuitWait {
    pub circuit: OpenCircuit,
    probe_delay_millis: u64,
}

impl From<CircuitWait> for Suspension {
    fn from(wait: CircuitWait) -> Self {
        Self { pause: Some(wait.probe_delay_millis), circuit: Some(wait.circuit.into()), ..Self::default() }
    }
}

/// One task's access to a circuit.
pub struct CircuitHandle {
    circuit: Arc<Circuit>,
    caller: Caller,
}

impl CircuitHandle {
    /// Fails if the circuit is open and no probe is due.
    pub fn check_circuit(&self) -> Result<(), CircuitWait> {
        self.check_state(&self.circuit.lock_state(), get_unix_millis())
    }

    /// Like `check_circuit`, but makes this call the probe if one is due.
    pub fn start_call(self) -> Result<CallPermit, CircuitWait> {
        let (mut state, now) = (self.circuit.lock_state(), get_unix_millis());
        self.check_state(&state, now)?;
        let call = state.start_call(&self.caller, now);
        drop(state);
        Ok(CallPermit { handle: self, call })
    }

    fn check_state(&self, state: &CircuitState, now: u64) -> Result<(), CircuitWait> {
        let outage = state.get_outage_for(&self.caller, now).filter(|outage| !outage.is_probe_due(now));
        outage.map_or(Ok(()), |outage| Err(self.build_wait(outage, false, now)))
    }

    fn build_wait(&self, outage: &FailureStreak, is_own_failure: bool, now: u64) -> CircuitWait {
        let circuit =
            OpenCircuit { name: self.circuit.name.clone(), error: outage.error.clone(), is_own_failure };
        CircuitWait { circuit, probe_delay_millis: outage.get_probe_delay_millis(now) }
    }

    fn find_wait_after_failure(&self) -> Option<CircuitWait> {
        let now = get_unix_millis();
        self.circuit
            .lock_state()
            .get_outage_for(&self.caller, now)
            .map(|outage| self.build_wait(outage, true, now))
    }
}

/// A call that the circuit allowed. Dropping it records no result.
pub struct CallPermit {
    handle: CircuitHandle,
    call: StartedCall,
}

impl CallPermit {
    /// Records any response that shows the provider to be available.
    pub fn record_success(self) {
        self.handle.circuit.update_state(|state, now| state.record_success(self.call, now));
    }

    /// Returns a wait if the circuit is open, in which case the failure is not the task's own fault. Other runs
    /// are shown `error`, so it must not include the response's body.
    ///
    /// With `may_delay`, a failure that would end its task first waits for the circuit to open.
    pub async fn record_failure(
        self,
        kind: OutageKind,
        error: String,
        may_delay: bool,
    ) -> Option<CircuitWait> {
        let CircuitHandle { circuit, caller } = &self.handle;
        circuit.update_state(|state, now| {
            state.record_failure(caller, self.call, kind, error, now);
            state.end_call(self.call);
        });
        let wait_until_open = async {
            loop {
                let changed = circuit.changed.notified();
                match self.handle.find_wait_after_failure() {
                    Some(wait) => return wait,
                    None => changed.await,
                }
            }
        };
        let ends_task = kind == OutageKind::Unauthorized || caller.is_last_attempt;
        if may_delay
            && ends_task
            && caller.has_peers
            && let Ok(wait) = timeout(OPENING_GRACE_PERIOD, wait_until_open).await
        {
            return Some(wait);
        }
        self.handle.find_wait_after_failure()
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        if self.call.is_probe {
            self.handle.circuit.lock_state().end_call(self.call);
        }
    }
}
