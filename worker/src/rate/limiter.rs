//! Admits one worker's calls under one rate limit. A background task acquires the capacity.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hopwise_client::Error;
use hopwise_http::Rate;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep_until, timeout},
};

use super::{
    credit::Credit,
    queue::{CallQueue, QueuedCall, RateRequest},
    state::RequestCost,
    store::RateStore,
};

/// At the limit, capacity accumulates for this long between two writes. A token correction waits as long for a
/// write that can include it.
const MIN_WRITE_INTERVAL: Duration = Duration::from_millis(100);
/// At the limit, the stored state is checked at least this often.
const MAX_WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// How often a queued call checks whether it should free its slot.
const WAIT_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// How much capacity the queued first calls of one workflow may need, and how long each stays queued. They hold
/// slots, and their wait counts toward their runs' deadlines.
const MAX_FIRST_CALL_BACKLOG: Duration = Duration::from_millis(500);
const MAX_FIRST_CALL_WAIT: Duration = Duration::from_secs(2);
/// The same two limits for later calls.
const MAX_LATER_CALL_WAIT: Duration = Duration::from_secs(7);

/// A suspended call returns this long before its capacity does, so that it is queued by then.
const RETURN_LEAD_TIME: Duration = Duration::from_secs(1);
/// How far ahead the returns of first calls are scheduled.
const MAX_RETURN_DELAY: Duration = Duration::from_secs(30);

pub struct RateLimiter {
    /// Such as `model-default`.
    pub name: String,
    rate: Rate,
    /// Locked during a write, so that this worker's writes do not conflict.
    store: tokio::sync::Mutex<RateStore>,
    local_state: Mutex<LocalState>,
    has_work: Notify,
}

struct LocalState {
    queue: CallQueue<oneshot::Sender<Result<(), Error>>>,
    credit: Credit,
    /// The actual tokens minus the estimates, of the calls that ended since the last write.
    excess_tokens: i64,
    /// When capacity is next available, if the last write could not acquire enough.
    blocked_until: Option<Instant>,
    /// When the last suspended first call returns.
    last_return_at: Instant,
}

impl LocalState {
    /// `None` unless the rate is at its limit.
    fn get_blocked_time(&self, now: Instant) -> Option<Duration> {
        let blocked_until = self.blocked_until.filter(|&time| now < time + MAX_WRITE_INTERVAL)?;
        Some(blocked_until.saturating_duration_since(now))
    }

    fn list_required_costs(&mut self, now: Instant) -> Vec<RequestCost> {
        self.queue.calls.retain(|call| !call.waiter.is_closed());
        self.queue.calls.iter().map(|call| call.request.cost).chain(self.credit.predict_costs(now)).collect()
    }

    fn admit_queued_calls(&mut self, now: Instant) {
        let Self { queue, credit, .. } = self;
        while let Some(call) = queue
            .calls
            .pop_front_if(|call| call.waiter.is_closed() || credit.deduct_call(call.request.cost, now))
        {
            let _ = call.waiter.send(Ok(()));
        }
    }

    /// Schedules first calls one `interval` apart, so that they do not return faster than they can be admitted.
    fn schedule_return(&mut self, min_delay: Duration, interval: Duration, now: Instant) -> Duration {
        let delay = (self.last_return_at + interval).saturating_duration_since(now).max(min_delay);
        if delay > MAX_RETURN_DELAY {
            return add_jitter(MAX_RETURN_DELAY).max(min_delay);
        }
        self.last_return_at = now + delay;
        delay
    }
}

/// Keeps tasks that were suspended together from resuming together.
fn add_jitter(duration: Duration) -> Duration {
    duration.mul_f64(1.0 + fastrand::f64() / 2.0)
}

impl RateLimiter {
    pub(super) fn start(name: String, rate: Rate, store: RateStore) -> Arc<Self> {
        let local_state = Mutex::new(LocalState {
            queue: CallQueue::new(),
            credit: Credit::default(),
            excess_tokens: 0,
            blocked_until: None,
            last_return_at: Instant::now(),
        });
        let limiter =
            Arc::new(Self { name, rate, store: store.into(), local_state, has_work: Notify::new() });
        tokio::spawn(limiter.clone().run_acquisition_loop());
        limiter
    }

    fn lock_state(&self) -> MutexGuard<'_, LocalState> {
        self.local_state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Admits a call only if no call is queued and the credit covers it.
    pub fn try_admit_call(&self, cost: RequestCost) -> bool {
        let (mut state, now) = (self.lock_state(), Instant::now());
        let is_admitted = state.queue.calls.is_empty() && state.credit.deduct_call(cost, now);
        if is_admitted && state.credit.predict_costs(now).next().is_some() {
            self.has_work.notify_one();
        }
        is_admitted
    }

    /// Admits a call, or returns the delay for which its task should be suspended. That is so if the queue is too
    /// long, or if no capacity is available within `max_blocked_time`.
    pub async fn admit_call(
        &self,
        mut request: RateRequest,
        max_blocked_time: Duration,
    ) -> Result<Option<Duration>, Error> {
        if self.rate.tokens_per_minute.is_none() {
            request.cost = RequestCost::NO_TOKENS;
        }
        if self.try_admit_call(request.cost) {
            return Ok(None);
        }
        let (max_backlog, max_wait) = match request.is_first_call {
            true => (MAX_FIRST_CALL_BACKLOG, MAX_FIRST_CALL_WAIT),
            false => (MAX_LATER_CALL_WAIT, MAX_LATER_CALL_WAIT),
        };
        let is_backlogged = |backlog| backlog > max_backlog;
        if let Some(delay) = self.find_suspension_delay(&request, max_blocked_time, is_backlogged) {
            return Ok(Some(delay));
        }
        let ((waiter, mut admission), queued_at) = (oneshot::channel(), Instant::now());
        let interval = request.cost.compute_interval(self.rate);
        self.lock_state().queue.insert_call(QueuedCall { request: request.clone(), interval, waiter });
        self.has_work.notify_one();
        loop {
            if let Ok(result) = timeout(WAIT_CHECK_INTERVAL, &mut admission).await {
                return result.map_err(Error::unavailable)?.map(|()| None);
            }
            let is_overdue = |_| queued_at.elapsed() > max_wait;
            if let Some(delay) = self.find_suspension_delay(&request, max_blocked_time, is_overdue) {
                return Ok(Some(delay));
            }
        }
    }

    /// Returns `None` unless the rate is at its limit: a call that only waits for a write keeps its slot.
    /// `must_suspend` receives the capacity that the queued calls of the same priority need.
    fn find_suspension_delay(
        &self,
        request: &RateRequest,
        max_blocked_time: Duration,
        must_suspend: impl FnOnce(Duration) -> bool,
    ) -> Option<Duration> {
        let (mut state, now) = (self.lock_state(), Instant::now());
        let (blocked_time, backlog) = (state.get_blocked_time(now)?, state.queue.sum_peer_intervals(request));
        if blocked_time <= max_blocked_time && !must_suspend(backlog) {
            return None;
        }
        let min_delay = blocked_time.saturating_sub(RETURN_LEAD_TIME).max(WAIT_CHECK_INTERVAL);
        Some(match request.is_first_call {
            true => state.schedule_return(min_delay, request.cost.compute_interval(self.rate), now),
            false => add_jitter(backlog / 2).max(min_delay),
        })
    }

    /// Replaces an admitted call's `expected` tokens with `actual_tokens`, in the next write.
    pub fn correct_tokens(&self, expected: RequestCost, actual_tokens: u64) {
        if self.rate.tokens_per_minute.is_some() {
            let mut state = self.lock_state();
            if state.excess_tokens == 0 {
                self.has_work.notify_one();
            }
            let excess_tokens = actual_tokens.checked_signed_diff(expected.tokens).unwrap_or(i64::MAX);
            state.excess_tokens = state.excess_tokens.saturating_add(excess_tokens);
        }
    }

    async fn run_acquisition_loop(self: Arc<Self>) {
        loop {
            let start_time = Instant::now();
            let (has_demand, has_correction) = {
                let mut state = self.lock_state();
                state.admit_queued_calls(start_time);
                (!state.list_required_costs(start_time).is_empty(), state.excess_tokens != 0)
            };
            if has_demand {
                if let Some(blocked_until) = self.acquire_credit().await {
                    sleep_until(
                        blocked_until.clamp(start_time + MIN_WRITE_INTERVAL, start_time + MAX_WRITE_INTERVAL),
                    )
                    .await;
                }
            } else if !has_correction {
                self.has_work.notified().await;
            } else if timeout(MIN_WRITE_INTERVAL, self.has_work.notified()).await.is_err() {
                self.acquire_credit().await;
            }
        }
    }

    /// Makes at most one successful write. Returns when to try again, if it could not acquire enough.
    pub(super) async fn acquire_credit(&self) -> Option<Instant> {
        let store = self.store.lock().await;
        let (costs, excess_tokens) = {
            let mut state = self.lock_state();
            (state.list_required_costs(Instant::now()), std::mem::take(&mut state.excess_tokens))
        };
        if costs.is_empty() && excess_tokens == 0 {
            return None;
        }
        let result = store.consume_capacity(&costs, excess_tokens).await;
        let (mut state, now) = (self.lock_state(), Instant::now());
        match result {
            Ok(grant) => {
                state.credit.add_calls(&costs[..grant.call_count], now);
                state.blocked_until = grant.blocked_until;
                state.admit_queued_calls(now);
                grant.blocked_until
            }
            Err(error) => {
                for call in state.queue.calls.drain(..) {
                    let _ = call.waiter.send(Err(Error::Rejected(error.to_string())));
                }
                Some(now)
            }
        }
    }
}
