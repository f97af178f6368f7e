//! The agent loop: model calls and tool calls, until an answer passes validation.

mod answer;
mod approval;
mod budget;
mod citations;
mod decision;
mod fallback;
mod live_text;
mod model_call;
mod model_circuit;
mod model_reply;
mod opening;
mod runner;
mod schema;
#[cfg(test)]
mod tests;
mod tool_routing;

pub use citations::build_evidence_json;
pub use opening::build_opening;
pub use runner::run_agent;
pub use schema::{JsonSchema, SchemaViolations};
