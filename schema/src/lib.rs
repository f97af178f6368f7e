//! JSON Schema validation in bounded time and memory.
//!
//! The `jsonschema` crate determines validity, but reads the instance through a representation that
//! counts each access. Work is counted and never timed, so every process computes the same result.

#[cfg(panic = "abort")]
compile_error!("hopwise-schema stops a validation by unwinding; build with `panic = \"unwind\"`");

mod decimal;
mod defaults;
mod document;
mod equality;
mod instance;
mod meter;
mod pattern;
mod pattern_keyword;
mod profile;
mod reference;
#[cfg(test)]
mod tests;
mod validator;
mod violation;

pub use decimal::Decimal;
pub use document::{ArrayNode, Document, DocumentNode, NodeView, NumberNode, ObjectNode};
pub use meter::{WorkLimit, WorkReport, with_work_cap};
pub use reference::resolve_reference;
pub use validator::{SchemaError, Validator};
pub use violation::Violation;
