//! When a circuit opens and closes. Times are Unix milliseconds.
//!
//! Calls are ordered by when they started. At the start of an outage, slow successes arrive after fast
//! failures, and must not close the circuit.

/// How many different tasks must fail consecutively.
const FAILURE_THRESHOLD: usize = 5;

/// The interval between probes is a quarter of the time since the circuit opened, within these bounds.
const MIN_PROBE_INTERVAL_MILLIS: u64 = 1000;
const MAX_PROBE_INTERVAL_MILLIS: u64 = 30_000;

/// A probe without a result blocks the next one for this long.
const PROBE_TIMEOUT_MILLIS: u64 = 60_000;

/// Failures are forgotten, and the circuit closes, when none has followed for this long.
const STREAK_TIMEOUT_MILLIS: u64 = 10 * 60_000;

/// How long a worker's decision to suspend a task may take to reach the journal.
const JOURNAL_DELAY_MILLIS: u64 = 2000;

/// A failure that may be the provider's and not the request's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutageKind {
    /// A 5xx status, a connection error or a timeout.
    Unavailable,
    /// The key was rejected, or its quota is exhausted.
    Unauthorized,
}

/// The task that makes a call. See `wire::TaskHistory`.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub run_id: String,
    pub task_id: String,
    pub has_peers: bool,
    pub has_failed: bool,
    pub is_last_attempt: bool,
    /// When this task or another one waited for this circuit, on any worker.
    pub awaited_since: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct StartedCall {
    pub started_at: u64,
    pub is_probe: bool,
}

#[derive(Default)]
pub struct CircuitState {
    /// The latest start and the latest end of any call that showed the provider to be available.
    success_started_at: u64,
    success_ended_at: u64,
    streak: Option<FailureStreak>,
}

pub struct FailureStreak {
    /// When its first call started.
    started_at: u64,
    pub last_failure_at: u64,
    kind: OutageKind,
    pub error: String,
    task_ids: Vec<String>,
    /// Set while all failures belong to one run. Its input may be their cause, so no other run waits.
    only_run_id: Option<String>,
    pub opened_at: Option<u64>,
    next_probe_at: u64,
    probe_started_at: Option<u64>,
}

impl FailureStreak {
    /// The time until a task that waits should be dispatched again.
    pub fn get_probe_delay_millis(&self, now: u64) -> u64 {
        let until_probe = || self.next_probe_at.saturating_sub(now);
        let delay =
            self.probe_started_at.map_or_else(until_probe, |started_at| now.saturating_sub(started_at));
        delay.clamp(1, MAX_PROBE_INTERVAL_MILLIS)
    }

    pub fn is_probe_due(&self, now: u64) -> bool {
        match self.probe_started_at {
            Some(started_at) => now >= started_at + PROBE_TIMEOUT_MILLIS,
            None => now >= self.next_probe_at,
        }
    }

    fn is_current(&self, now: u64) -> bool {
        now < self.last_failure_at + STREAK_TIMEOUT_MILLIS
    }
}

impl CircuitState {
    /// Returns `None` while the circuit is closed.
    pub fn get_outage(&self, now: u64) -> Option<&FailureStreak> {
        self.streak.as_ref().filter(|streak| streak.opened_at.is_some() && streak.is_current(now))
    }

    /// Returns `None` unless the circuit is open for `caller`. A run without peers fails on a rejected key.
    pub fn get_outage_for(&self, caller: &Caller, now: u64) -> Option<&FailureStreak> {
        self.get_outage(now).filter(|streak| {
            streak.only_run_id.as_ref().is_none_or(|run_id| *run_id == caller.run_id)
                && (caller.has_peers || streak.kind != OutageKind::Unauthorized)
        })
    }

    /// The call is a probe if the circuit is open for `caller`, which must have checked that one is due.
    pub fn start_call(&mut self, caller: &Caller, now: u64) -> StartedCall {
        let is_probe = self.get_outage_for(caller, now).is_some();
        if is_probe && let Some(streak) = &mut self.streak {
            streak.probe_started_at = Some(now);
        }
        StartedCall { started_at: now, is_probe }
    }

    /// Allows the next probe, whether or not `call` has a result.
    pub fn end_call(&mut self, call: StartedCall) {
        if call.is_probe
            && let Some(streak) = &mut self.streak
        {
            streak.probe_started_at.take_if(|started_at| *started_at == call.started_at);
        }
    }

    /// Records any response that shows the provider to be available, including the rejection of a request.
    pub fn record_success(&mut self, call: StartedCall, now: u64) {
        if self.streak.as_ref().is_none_or(|streak| call.started_at > streak.started_at) {
            self.streak = None;
            (self.success_started_at, self.success_ended_at) =
                (self.success_started_at.max(call.started_at), now);
        }
    }

    pub fn record_failure(
        &mut self,
        caller: &Caller,
        call: StartedCall,
        kind: OutageKind,
        error: String,
        now: u64,
    ) {
        self.streak.take_if(|streak| !streak.is_current(now));
        // This worker has seen no sign of the end of the outage that tasks have waited for.
        let continues_outage =
            caller.awaited_since.is_some_and(|since| self.success_ended_at + JOURNAL_DELAY_MILLIS < since);
        // A later call has succeeded, or the task had already failed before the last success.
        let is_request_fault = call.started_at < self.success_started_at
            || (caller.has_failed && self.streak.is_none() && !continues_outage);
        if is_request_fault || (kind == OutageKind::Unauthorized && !caller.has_peers) {
            return;
        }
        let streak = self.streak.get_or_insert_with(|| FailureStreak {
            started_at: call.started_at,
            last_failure_at: now,
            kind,
            error: String::new(),
            task_ids: Vec::new(),
            only_run_id: Some(caller.run_id.clone()),
            opened_at: None,
            next_probe_at: 0,
            probe_started_at: None,
        });
        (streak.last_failure_at, streak.kind, streak.error) = (now, kind, error);
        streak.only_run_id.take_if(|run_id| *run_id != caller.run_id);
        if !caller.has_failed
            && streak.task_ids.len() < FAILURE_THRESHOLD
            && !streak.task_ids.contains(&caller.task_id)
        {
            streak.task_ids.push(caller.task_id.clone());
        }
        let is_lone_bad_key = kind == OutageKind::Unauthorized && streak.only_run_id.is_some();
        let must_open = continues_outage || (streak.task_ids.len() == FAILURE_THRESHOLD && !is_lone_bad_key);
        if call.is_probe || (must_open && streak.opened_at.is_none()) {
            let open_millis = now.saturating_sub(*streak.opened_at.get_or_insert(now));
            streak.next_probe_at =
                now + (open_millis / 4).clamp(MIN_PROBE_INTERVAL_MILLIS, MAX_PROBE_INTERVAL_MILLIS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{OutageKind::*, *};

    const NOW: u64 = 1_000_000;

    fn build_caller(run_index: usize, task_index: usize) -> Caller {
        let (run_id, task_id) = (run_index.to_string(), format!("{run_index}-{task_index}"));
        Caller { run_id, task_id, has_peers: true, ..Caller::default() }
    }

    fn fail_calls(
        state: &mut CircuitState,
        callers: impl IntoIterator<Item = Caller>,
        kind: OutageKind,
        now: u64,
    ) {
        for caller in callers {
            let call = state.start_call(&caller, now);
            state.record_failure(&caller, call, kind, String::new(), now);
            state.end_call(call);
        }
    }

    fn build_open_circuit() -> CircuitState {
        let mut state = CircuitState::default();
        fail_calls(&mut state, (0..5).map(|index| build_caller(index, 0)), Unavailable, NOW);
        state
    }

    #[test]
    fn only_consecutive_failures_of_different_tasks_open_the_circuit() {
        type BuildCaller = fn(usize) -> Caller;
        // The last two values are whether run 0 waits, and whether a run without a failure does.
        let cases: [(&str, BuildCaller, usize, OutageKind, [bool; 2]); 9] = [
            ("five runs", |index| build_caller(index, 0), 5, Unavailable, [true, true]),
            ("four runs", |index| build_caller(index, 0), 4, Unavailable, [false, false]),
            ("one task", |_| build_caller(0, 0), 50, Unavailable, [false, false]),
            ("one run's tasks", |index| build_caller(0, index), 50, Unavailable, [true, false]),
            (
                "retries",
                |index| Caller { has_failed: true, ..build_caller(index, 0) },
                50,
                Unavailable,
                [false, false],
            ),
            ("a key in five runs", |index| build_caller(index, 0), 5, Unauthorized, [true, true]),
            ("a key in one run", |index| build_caller(0, index), 50, Unauthorized, [false, false]),
            (
                "a key in successive lone runs",
                |index| Caller { has_peers: false, ..build_caller(index, 0) },
                50,
                Unauthorized,
                [false, false],
            ),
            (
                "a task that has waited on another worker",
                |_| Caller { has_failed: true, awaited_since: Some(NOW), ..build_caller(0, 0) },
                1,
                Unauthorized,
                [true, false],
            ),
        ];
        for (case, build_failing_caller, failure_count, kind, expected) in cases {
            let mut state = CircuitState::default();
            fail_calls(&mut state, (0..failure_count).map(build_failing_caller), kind, NOW);
            let actual =
                [0, 99].map(|run_index| state.get_outage_for(&build_caller(run_index, 0), NOW).is_some());
            assert_eq!(actual, expected, "{case}");
        }
    }

    #[test]
    fn only_a_success_that_started_after_the_first_failure_closes_the_circuit() {
        let mut state = build_open_circuit();
        state.record_success(StartedCall { started_at: NOW - 1, is_probe: false }, NOW + 10);
        assert!(state.get_outage(NOW + 10).is_some());
        state.record_success(StartedCall { started_at: NOW + 1, is_probe: false }, NOW + 10);
        assert!(state.get_outage(NOW + 10).is_none());

        let build_resumed_caller =
            |index| Caller { has_failed: true, awaited_since: Some(NOW + 20), ..build_caller(index, 0) };
        fail_calls(&mut state, (0..5).map(build_resumed_caller), Unavailable, NOW + 1000);
        assert!(state.get_outage(NOW + 1000).is_none(), "the same requests opened it again");
    }

    #[test]
    fn one_call_probes_at_a_time_and_the_interval_grows() {
        let (mut state, caller) = (build_open_circuit(), build_caller(9, 0));
        let mut probe_count = 0;
        for now in (NOW..NOW + 300_000).step_by(100) {
            if state.get_outage(now).unwrap().is_probe_due(now) {
                probe_count += 1;
                let call = state.start_call(&caller, now);
                assert!(!state.get_outage(now).unwrap().is_probe_due(now + PROBE_TIMEOUT_MILLIS - 1));
                state.record_failure(&caller, call, Unavailable, String::new(), now);
                state.end_call(call);
            }
        }
        assert!((20..30).contains(&probe_count), "{probe_count}");
        assert!(state.get_outage(NOW + 300_000 + STREAK_TIMEOUT_MILLIS).is_none());
    }
}
