//! What a dispatch runs with: the shared worker state, its own limits and its checkpoint log.

mod circuit;
mod dispatch;
mod exit;
mod intent_writes;
mod log_reader;
mod memory;
mod rate_limit;
mod requirements;
mod state_cache;
mod task_log;
mod worker;

pub use dispatch::DispatchContext;
pub use exit::DispatchExit;
pub use memory::DispatchMemory;
pub use rate_limit::wait_for_rate_limit;
pub use requirements::Requirements;
pub use task_log::{TaskLog, read_task_state};
pub use worker::WorkerContext;
