//! The typed API for operators and submitters. Its callers build no subject and no protobuf command.
//!
//! Each topic's module adds its methods to [`Client`].

mod client;
mod dead_letters;
mod json;
mod questions;
mod results;
mod runs;
mod submissions;
mod transcripts;
mod workers;
mod workflows;

pub use client::Client;
pub use dead_letters::{BudgetIncrease, DeadLetterSelector, OriginalMessage};
pub use results::ResultSubscription;
pub use transcripts::{ToolOutput, TranscriptCall, TranscriptEntry, TranscriptEvent, build_transcript};
