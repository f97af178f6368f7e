//! Moves CPU-bound work on large values off the runtime's threads.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Mutex;

/// Processing a smaller value takes a few milliseconds at most.
pub const LARGE_VALUE_BYTES: usize = 128 << 10;

/// Calls run one at a time, so that their temporary memory, such as a JSON tree, does not add up.
static BLOCKING_LOCK: Mutex<()> = Mutex::const_new(());

/// Runs `work`, which processes about `byte_count` bytes. If that is large, the runtime's other tasks
/// continue on another thread.
pub async fn run_blocking<T>(byte_count: usize, work: impl FnOnce() -> T) -> T {
    if byte_count < LARGE_VALUE_BYTES || Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
        return work();
    }
    let _guard = Box::pin(BLOCKING_LOCK.lock()).await;
    tokio::task::block_in_place(work)
}
