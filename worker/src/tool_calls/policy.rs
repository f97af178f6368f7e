//! The differences between an agent's tool calls and a tool step's call.

use hopwise_protocol::wire::{ToolCall, entry::Kind};

use crate::state::TaskState;

pub enum CallRoute {
    /// No tool is called; this entry is the call's result.
    Resolved(Kind),
    /// A delegate, handoff or memory tool, which the orchestrator serves.
    Orchestrator,
    /// A tool from the worker configuration.
    Worker,
}

pub trait CallPolicy: Sync {
    fn route_call(&self, state: &TaskState, call: &ToolCall) -> CallRoute;
    fn needs_approval(&self, tool_name: &str) -> bool;
    /// Whether a model wrote the arguments.
    fn has_model_arguments(&self) -> bool;
    /// Whether a throttled call is resent after its `Retry-After`. Otherwise the error is its result.
    fn resends_throttled_calls(&self) -> bool;
    /// The schema that a call's result must match, or an empty string.
    fn get_output_schema_json(&self) -> &str;
}
