//! Exposes an agent as a tool of another agent, for delegations and handoffs.

use hopwise_protocol::wire::ServedTool;
use hopwise_workflow::Agent;
use serde::Deserialize;
use serde_json::json;

use crate::run::{Json, ValueError};

#[derive(Debug, thiserror::Error)]
#[error("the arguments are invalid: {0}")]
pub struct ArgumentError(#[from] ValueError);

/// The tool's description is `summary`, the agent's own description, and `usage_notes`.
pub fn build_definition(name: String, summary: &str, usage_notes: &str, agent: &Agent) -> ServedTool {
    let sentences = [Some(summary), agent.description.as_deref(), Some(usage_notes)];
    let parameters_json = match &agent.input {
        Some(schema) => schema.json.to_string(),
        None => {
            let task =
                json!({ "type": "string", "description": "What to do, with the facts needed to do it" });
            json!({ "type": "object", "required": ["task"], "properties": { "task": task } }).to_string()
        }
    };
    let description = Vec::from_iter(sentences.into_iter().flatten()).join(" ");
    ServedTool { name, description, parameters_json }
}

/// Converts a call's `arguments` to the prompt of the called `agent`.
pub fn build_prompt(agent: &Agent, arguments: &Json) -> Result<Json, ArgumentError> {
    /// The type's name appears in decoding errors that models receive.
    #[derive(Deserialize)]
    struct Plain {
        task: String,
    }
    Ok(match &agent.input {
        Some(schema) => Json::encode(&arguments.clone().apply_schema(Some(schema))?.as_str()),
        None => Json::encode(&arguments.decode::<Plain>()?.task),
    })
}
