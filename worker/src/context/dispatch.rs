//! One dispatch's task and limits: cancellation, the run's deadline, the step's timeout and the hop count.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use hopwise_client::get_unix_millis;
use hopwise_protocol::{
    SubjectToken,
    failure_reason::FailureReason,
    wire::{Envelope, Task},
};
use hopwise_tools::Tool;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{DispatchExit, DispatchMemory, WorkerContext};
use crate::telemetry::TraceSpan;

/// A longer wait suspends the task and frees its slot. A lower value costs more dispatches; a higher one
/// blocks other tasks.
const MAX_INLINE_WAIT: Duration = Duration::from_secs(2);
/// The limit on the sum of one dispatch's inline waits.
const MAX_TOTAL_INLINE_WAIT: Duration = Duration::from_secs(10);
/// Represents no limit, and is small enough not to overflow an `Instant`.
const UNLIMITED_DURATION: Duration = Duration::from_hours(10 * 365 * 24);

pub struct DispatchContext<'a> {
    pub worker: &'a WorkerContext,
    pub queue: &'a SubjectToken,
    /// The envelope without its body.
    pub header: &'a Envelope,
    pub task_id: SubjectToken,
    /// The task without its `work`.
    pub task: Task,
    pub memory: &'a DispatchMemory,
    pub span: TraceSpan,
    pub cancellation_token: CancellationToken,
    pub start_time: Instant,
    /// The time spent in `exclude_from_timeout`.
    pub excluded_millis: AtomicU64,
    /// The value of `Outcome::passed_rates`.
    pub passed_rates: Mutex<Vec<String>>,
}

impl DispatchContext<'_> {
    pub fn check_hop_limit(&self) -> Result<(), DispatchExit> {
        let (hop_count, max_hops) = (self.header.hop_count, self.task.max_hops);
        if max_hops > 0 && hop_count > max_hops {
            let message = format!("this is hop {hop_count} of at most {max_hops}; raise `limits.hops`");
            return Err(DispatchExit::permanent_failure(FailureReason::HopLimit, message));
        }
        Ok(())
    }

    /// Like `check_active`, but also fails while the worker drains.
    pub fn check_can_start_call(&self) -> Result<(), DispatchExit> {
        self.check_active()?;
        if self.worker.is_draining() { Err(DispatchExit::requeue_task()) } else { Ok(()) }
    }

    /// Fails after a cancel, the deadline or the timeout. Until then, a call with a logged intent may be sent.
    pub fn check_active(&self) -> Result<(), DispatchExit> {
        if self.cancellation_token.is_cancelled() {
            Err(DispatchExit::cancelled())
        } else if self.get_time_until_deadline().is_zero() {
            Err(build_deadline_failure())
        } else if Instant::now() >= self.get_timeout_instant() {
            Err(self.build_timeout_failure())
        } else {
            Ok(())
        }
    }

    pub async fn wait_for_cancel_or_deadline(&self) -> DispatchExit {
        tokio::select! {
            () = self.cancellation_token.cancelled() => DispatchExit::cancelled(),
            () = sleep(self.get_time_until_deadline()) => build_deadline_failure(),
        }
    }

    pub async fn wait_for_timeout(&self) -> DispatchExit {
        sleep_until(self.get_timeout_instant()).await;
        self.build_timeout_failure()
    }

    /// Awaits `future`, or drops it at a cancel, the deadline or the timeout.
    pub async fn run_while_active<T>(&self, future: impl Future<Output = T>) -> Result<T, DispatchExit> {
        tokio::select! {
            biased;
            value = future => Ok(value),
            exit = self.wait_for_cancel_or_deadline() => Err(exit),
            exit = self.wait_for_timeout() => Err(exit),
        }
    }

    /// Awaits `future` with the timeout paused, or drops it at a cancel, the deadline or a drain.
    pub async fn exclude_from_timeout<T>(&self, future: impl Future<Output = T>) -> Result<T, DispatchExit> {
        let start_time = Instant::now();
        let result = tokio::select! {
            biased;
            value = future => Ok(value),
            exit = self.wait_for_cancel_or_deadline() => Err(exit),
            () = self.worker.drain_token.cancelled() => Err(DispatchExit::requeue_task()),
        };
        self.excluded_millis.fetch_add(start_time.elapsed().as_millis() as u64, Relaxed);
        result
    }

    /// May wait for an MCP server to start.
    pub async fn find_tool(&self, name: &str) -> Result<Arc<Tool>, DispatchExit> {
        Ok(self.run_while_active(self.worker.config.toolbox.get_tool(name)).await??)
    }

    /// The longest wait for which the dispatch still keeps its slot.
    pub fn get_max_inline_wait(&self) -> Duration {
        MAX_TOTAL_INLINE_WAIT.saturating_sub(self.get_excluded_time()).min(MAX_INLINE_WAIT)
    }

    pub async fn sleep_or_suspend(&self, duration: Duration) -> Result<(), DispatchExit> {
        if duration > self.get_max_inline_wait() {
            return Err(DispatchExit::suspend_for(duration));
        }
        self.exclude_from_timeout(sleep(duration)).await
    }

    pub fn get_time_until_timeout(&self) -> Duration {
        self.get_timeout_instant().saturating_duration_since(Instant::now())
    }

    fn get_excluded_time(&self) -> Duration {
        Duration::from_millis(self.excluded_millis.load(Relaxed))
    }

    fn get_timeout_instant(&self) -> Instant {
        let timeout = match self.task.timeout {
            0 => UNLIMITED_DURATION,
            timeout_millis => Duration::from_millis(timeout_millis).min(UNLIMITED_DURATION),
        };
        self.start_time + timeout + self.get_excluded_time()
    }

    fn get_time_until_deadline(&self) -> Duration {
        match self.header.deadline {
            0 => UNLIMITED_DURATION,
            deadline => {
                Duration::from_millis(deadline.saturating_sub(get_unix_millis())).min(UNLIMITED_DURATION)
            }
        }
    }

    fn build_timeout_failure(&self) -> DispatchExit {
        let timeout = Duration::from_millis(self.task.timeout);
        let message = format!("the task did not finish within {timeout:?}; raise the step's `timeout`");
        DispatchExit::retryable_failure(FailureReason::Timeout, message)
    }
}

fn build_deadline_failure() -> DispatchExit {
    DispatchExit::permanent_failure(
        FailureReason::Deadline,
        "the run's deadline has passed; raise `limits.deadline`",
    )
}
