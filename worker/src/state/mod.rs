//! A task's state: a pure fold of its checkpoint log, so every worker computes the same value.

mod call;
mod conversation;
pub mod entries;
mod feedback;
mod json_hash;
mod log_format;
mod loop_detector;
mod side_effects;
mod task_state;
pub mod tool_output;

pub use call::{CallAction, CallState, CallStatus, format_call_id};
pub use conversation::{Conversation, DraftAnswer, ModelFailure};
pub use feedback::FeedbackKind;
pub use log_format::{NewerLogFormat, check_log_format};
pub use task_state::TaskState;
