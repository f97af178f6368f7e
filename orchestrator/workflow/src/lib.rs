//! Hopwise's workflow language: compiles a file to a [`Workflow`] and evaluates its expressions.
//!
//! This crate executes no step. Only [`Source::read`] and [`read_with_children`] do I/O. Everything else
//! is deterministic, so every orchestrator computes the same result.

mod capabilities;
mod child_workflows;
mod compile;
pub mod defaults;
mod diagnostics;
mod editor_schema;
mod expr;
pub mod format_1;
mod grammar;
mod limits;
pub mod meter;
mod model;
mod number;
mod schedule;
mod schema;
mod source;
mod step;
#[cfg(test)]
mod tests;
mod value;

pub use capabilities::WorkerCapabilities;
pub use child_workflows::read_with_children;
pub use diagnostics::{Diagnostic, Diagnostics, Severity};
pub use editor_schema::generate_editor_schema;
pub use expr::{EvalError, Expr, Template};
pub use hopwise_schema::{SchemaError, Violation};
pub use minijinja::{self, Value};
pub use model::{Agent, Limits, Scope, Store, Workflow};
pub use schedule::Schedule;
pub use schema::Schema;
pub use source::Source;
pub use step::{
    Body, Budget, Debate, ForEach, Lock, OnFailure, Otherwise, Retry, Review, Reviewer, Route, Scene, Step,
};
pub use value::{JsonError, build_list, estimate_parsed_bytes, parse_json, to_json};
