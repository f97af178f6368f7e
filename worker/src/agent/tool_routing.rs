//! Routes an agent's tool calls. The log fixes its tool list, so a tool result cannot extend it.

use hopwise_protocol::{
    tool_pattern::any_matches_tool,
    wire::{AgentWork, ServedTool, ToolCall, ToolFault},
};
use serde_json::Value;

use super::schema::{JsonSchema, SchemaViolations};
use crate::{
    state::{
        Conversation, TaskState, entries,
        tool_output::{READ_MORE_TOOL, ReadMoreArguments},
    },
    tool_calls::{CallPolicy, CallRoute, InvalidArgumentsJson, parse_arguments},
};

/// The messages are sent to the model, and stored in recordings.
#[derive(Debug, thiserror::Error)]
enum InvalidCall {
    #[error("there is no such tool; you have: {available_tools}")]
    UnknownTool { available_tools: String },
    #[error(transparent)]
    InvalidJson(#[from] InvalidArgumentsJson),
    #[error(transparent)]
    InvalidSchema(#[from] hopwise_client::Error),
    #[error("the arguments do not match the tool's schema: {0}")]
    SchemaMismatch(#[from] SchemaViolations),
    #[error(transparent)]
    InvalidReadMoreArguments(#[from] serde_json::Error),
    #[error("that result has only {result_bytes} bytes")]
    OffsetOutOfRange { result_bytes: usize },
    #[error("no result has that id; use the id and offset that the cut result gave")]
    UnknownResultId,
}

pub struct AgentCallPolicy<'a>(pub &'a AgentWork);

impl AgentCallPolicy<'_> {
    fn try_route_call(&self, state: &TaskState, call: &ToolCall) -> Result<CallRoute, InvalidCall> {
        let conversation = state.conversation.as_deref();
        let tools = conversation.map_or(&[][..], |conversation| &conversation.tools);
        if tools.iter().all(|tool| tool.name != call.tool) {
            let tool_names: Vec<&str> = tools.iter().map(|tool| &*tool.name).collect();
            return Err(InvalidCall::UnknownTool { available_tools: tool_names.join(", ") });
        }
        if let Some(served_tool) = self.0.served.iter().find(|served| served.name == call.tool) {
            return validate_served_call(served_tool, call).map(|()| CallRoute::Orchestrator);
        }
        match conversation {
            Some(conversation) if call.tool == READ_MORE_TOOL => resolve_read_more(conversation, call),
            _ => Ok(CallRoute::Worker),
        }
    }
}

impl CallPolicy for AgentCallPolicy<'_> {
    fn route_call(&self, state: &TaskState, call: &ToolCall) -> CallRoute {
        self.try_route_call(state, call).unwrap_or_else(|error| {
            CallRoute::Resolved(entries::build_error(
                &call.call_id,
                ToolFault::InvalidArguments,
                error.to_string(),
            ))
        })
    }

    fn needs_approval(&self, tool_name: &str) -> bool {
        any_matches_tool(&self.0.approve, tool_name)
    }

    fn has_model_arguments(&self) -> bool {
        true
    }

    fn resends_throttled_calls(&self) -> bool {
        false
    }

    fn get_output_schema_json(&self) -> &str {
        ""
    }
}

fn validate_served_call(tool: &ServedTool, call: &ToolCall) -> Result<(), InvalidCall> {
    let arguments = parse_arguments(&call.arguments_json)?;
    if let Some(schema) = JsonSchema::parse(&tool.parameters_json)? {
        schema.validate_value(&arguments)?;
    }
    Ok(())
}

/// Logs only a placeholder; `Conversation` takes the page from the result that the log already contains.
fn resolve_read_more(conversation: &Conversation, call: &ToolCall) -> Result<CallRoute, InvalidCall> {
    let ReadMoreArguments { id, offset } = serde_json::from_str(&call.arguments_json)?;
    let result_bytes = conversation.find_tool_output(&id).ok_or(InvalidCall::UnknownResultId)?.text.len();
    if offset >= result_bytes {
        return Err(InvalidCall::OffsetOutOfRange { result_bytes });
    }
    let placeholder = Value::from(format!("the page of {id} from byte {offset}"));
    Ok(CallRoute::Resolved(entries::build_result(&call.call_id, placeholder.to_string())))
}
