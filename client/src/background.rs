//! Threads for work on large values, which would otherwise block the caller's runtime.

use std::{panic::resume_unwind, sync::LazyLock};

use tokio::{runtime::Runtime, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;

const WORKER_THREAD_COUNT: usize = 2;

/// Starts on first use, and is never shut down, so it cannot delay the process's exit.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKER_THREAD_COUNT)
        .thread_name("hopwise-blobs")
        .enable_all()
        .build()
        .expect("the background threads start")
});

/// Polls `future` on a background thread. Dropping the returned future cancels it.
pub async fn run_in_background<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    join_task(RUNTIME.spawn(future)).await
}

/// Calls `operation` on a thread of its own.
pub async fn run_blocking<T: Send + 'static>(operation: impl FnOnce() -> T + Send + 'static) -> T {
    join_task(RUNTIME.spawn_blocking(operation)).await
}

async fn join_task<T>(task: JoinHandle<T>) -> T {
    AbortOnDropHandle::new(task).await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
