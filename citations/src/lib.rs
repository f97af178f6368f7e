//! Finds the URLs and quotes that an output cites in its source texts.
//!
//! A worker checks citations against its task's tool results, and the orchestrator against the rest of
//! the run. Both use this crate, so they normalize text identically. It does no I/O.

mod citation;
mod normalize;
mod passages;
mod source_text;

pub use citation::{Citation, is_quote_field, list_citations};
pub use source_text::SourceText;
