//! Parsing and error reporting that workflow files and worker configuration files share.
//!
//! This crate does no I/O and knows the keys of neither file.

mod duration;
mod suggestion;
pub mod yaml;

pub use duration::{InvalidDuration, parse_duration};
pub use suggestion::{compute_edit_distance, find_nearest_tool_name, suggest_name, truncate_for_message};
