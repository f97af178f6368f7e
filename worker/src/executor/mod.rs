//! Runs one dispatch, from its delivery to its outcome.

mod dispatch;
mod playback;
mod reassignment;
mod recording_mismatch;
mod tool_step;

pub use dispatch::{ReceivedTask, execute_dispatch};
