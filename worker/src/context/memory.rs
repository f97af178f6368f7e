//! The memory that one dispatch has reserved.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use hopwise_http::memory::Reservation;
use tokio::time::timeout;

use super::{DispatchExit, WorkerContext};

/// The task, its state, a call's arguments or a model request, and a checkpoint with its encoding.
const INPUT_COPY_COUNT: usize = 6;
/// The state, and a checkpoint that is being read or a model request.
const LOG_COPY_COUNT: usize = 2;
/// After this, the task frees its slot and all of its memory, so waiting tasks cannot block each other.
const MAX_WAIT: Duration = Duration::from_secs(2);
const BACKOFF_STEP: Duration = Duration::from_millis(500);

pub struct DispatchMemory {
    /// For a model's reply or a tool step's result.
    pub response: Reservation,
    /// For the input and the log.
    task: Reservation,
    input_bytes: AtomicUsize,
    dispatch_number: u32,
}

impl DispatchMemory {
    pub fn new(dispatch_number: u32) -> Self {
        Self {
            response: Reservation::for_response(),
            task: Reservation::for_task(),
            input_bytes: AtomicUsize::new(0),
            dispatch_number,
        }
    }

    /// Reserves memory for the copies of a task whose encoded size is `task_bytes`, or suspends it.
    pub async fn reserve_input(&self, worker: &WorkerContext, task_bytes: usize) -> Result<(), DispatchExit> {
        self.reserve_additional(worker, task_bytes.saturating_mul(INPUT_COPY_COUNT)).await
    }

    /// Adds `byte_count` to the memory of the input, or suspends the task.
    pub async fn reserve_additional(
        &self,
        worker: &WorkerContext,
        byte_count: usize,
    ) -> Result<(), DispatchExit> {
        self.input_bytes.fetch_add(byte_count, Relaxed);
        self.reserve_log(worker, 0).await
    }

    /// Reserves memory for a log whose total encoded size is `log_bytes`, or suspends the task.
    pub async fn reserve_log(&self, worker: &WorkerContext, log_bytes: usize) -> Result<(), DispatchExit> {
        if self.try_reserve_log(log_bytes) {
            return Ok(());
        }
        let _permit = worker.memory_wait_permits.try_acquire().map_err(|_| self.suspend_task())?;
        let wait = timeout(MAX_WAIT, self.task.grow_to(self.sum_bytes(log_bytes)));
        Box::pin(wait).await.map_err(|_| self.suspend_task())
    }

    pub fn try_reserve_log(&self, log_bytes: usize) -> bool {
        self.task.try_grow_to(self.sum_bytes(log_bytes))
    }

    /// Suspends the task for lack of memory. Any worker continues it later.
    pub fn suspend_task(&self) -> DispatchExit {
        crate::telemetry::count_memory_suspension();
        DispatchExit::suspend_with_backoff(BACKOFF_STEP, self.dispatch_number)
    }

    fn sum_bytes(&self, log_bytes: usize) -> usize {
        self.input_bytes.load(Relaxed).saturating_add(log_bytes.saturating_mul(LOG_COPY_COUNT))
    }
}
