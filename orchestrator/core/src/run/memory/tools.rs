//! The read, search and write tools of a memory store: their definitions and their arguments.

use hopwise_protocol::{views::RawJson, wire::ServedTool};
use hopwise_workflow::{Scope, Store, Workflow};
use serde::Deserialize;
use serde_json::json;

use super::store::{MemoryEntry, MemoryOperation};
use crate::run::{Json, NodeId, ValueError, executor::Executor, expressions::render_json};

const MAX_SCOPE_KEY_BYTES: usize = 1024;
const MAX_ENTRY_KEY_BYTES: usize = 256;
const MAX_ENTRY_VALUE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum MemoryTool {
    Read,
    Search,
    Write,
}

pub enum StoreLocation {
    /// In `ScopeState::memory_stores` of this node, under the store's name.
    Scope(NodeId),
    Namespace {
        store_key: String,
    },
}

/// The model receives these messages as tool errors, so their wording is fixed.
#[derive(Debug, thiserror::Error)]
pub enum MemoryToolError {
    #[error(transparent)]
    InvalidArguments(ValueError),
    #[error("{0}")]
    ScopeExpression(String),
    #[error("the memory `{store}` is not available: its `scope` is empty for this run")]
    EmptyScopeKey { store: String },
    #[error("the memory `{store}` is not available: its `scope` is longer than {MAX_SCOPE_KEY_BYTES} bytes")]
    ScopeKeyTooLong { store: String },
    #[error("a key has 1 to {MAX_ENTRY_KEY_BYTES} bytes, and a value at most {MAX_ENTRY_VALUE_BYTES}")]
    InvalidEntrySize,
    #[error("the value does not fit: {0}")]
    InvalidValue(ValueError),
}

/// The union of all three tools' arguments. The type's name appears in decoding errors that models receive.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    key: String,
    query: String,
    value: Option<RawJson>,
    version: u64,
}

impl MemoryTool {
    pub fn list_permitted(agent: &str, store: &Store) -> impl Iterator<Item = Self> + use<> {
        let is_listed_in = |agents: &[String]| agents.iter().any(|listed| listed == agent);
        let (may_read, may_write) = (is_listed_in(&store.readers), is_listed_in(&store.writers));
        [(Self::Read, may_read), (Self::Search, may_read), (Self::Write, may_write)]
            .into_iter()
            .filter_map(|(tool, is_permitted)| is_permitted.then_some(tool))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Search => "search",
            Self::Write => "write",
        }
    }

    pub fn build_definition(self, name: String, store_name: &str, workflow: &Workflow) -> ServedTool {
        let store = &workflow.memory[store_name];
        let string_schema = json!({ "type": "string" });
        let (action, required, properties) = match self {
            Self::Read => (
                "Read one entry, with its version and author, from",
                json!(["key"]),
                json!({ "key": string_schema }),
            ),
            Self::Search => (
                "Find entries by their words (an empty query lists the latest) in",
                json!(["query"]),
                json!({ "query": string_schema }),
            ),
            Self::Write => {
                // A `$ref` would not resolve once the schema is nested. `parse_call` validates the value.
                let schema = store.schema.as_ref().filter(|schema| !schema.json.contains("\"$ref\""));
                let value_schema =
                    schema.and_then(|schema| serde_json::from_str(&schema.json).ok()).unwrap_or(json!({}));
                let version_schema = json!({
                    "type": "integer",
                    "description": "The version that you read; 0 for a new entry",
                });
                (
                    "Write one entry to",
                    json!(["key", "value"]),
                    json!({ "key": string_schema, "value": value_schema, "version": version_schema }),
                )
            }
        };
        let description = format!(
            "{action} the memory `{store_name}`. {}",
            store.description.as_deref().unwrap_or_default()
        );
        let parameters = json!({ "type": "object", "required": required, "properties": properties });
        ServedTool {
            name,
            description: description.trim_end().to_owned(),
            parameters_json: parameters.to_string(),
        }
    }
}

/// Validates a call by the task at `node`, and returns the operation and the store that it applies to.
pub fn parse_call(
    executor: &Executor,
    node: NodeId,
    store_name: &str,
    tool: MemoryTool,
    arguments: &Json,
) -> Result<(StoreLocation, MemoryOperation), MemoryToolError> {
    let Arguments { key, query, value, version } =
        arguments.decode().map_err(MemoryToolError::InvalidArguments)?;
    let location = locate_store(executor, node, store_name)?;
    let operation = match tool {
        MemoryTool::Read => MemoryOperation::Read { key },
        MemoryTool::Search => MemoryOperation::Search { query },
        MemoryTool::Write => {
            let value = value.map_or_else(Json::null, Json::from);
            if !(1..=MAX_ENTRY_KEY_BYTES).contains(&key.len()) || value.as_str().len() > MAX_ENTRY_VALUE_BYTES
            {
                return Err(MemoryToolError::InvalidEntrySize);
            }
            let schema = executor.get_workflow(node).memory[store_name].schema.as_ref();
            value.validate(schema).map_err(MemoryToolError::InvalidValue)?;
            let entry = MemoryEntry {
                evidence: executor.run.collect_memory_evidence(node, &value, executor.workflows),
                value,
                version: version.saturating_add(1),
                author: executor.run[node].as_task().get_name().to_owned(),
                run_id: executor.run.identity.id.clone(),
                written_at: executor.now,
            };
            MemoryOperation::Write { key, entry }
        }
    };
    Ok((location, operation))
}

/// The scope key is computed from the run's input, so an agent's arguments cannot select another key's store.
fn locate_store(
    executor: &Executor,
    node: NodeId,
    store_name: &str,
) -> Result<StoreLocation, MemoryToolError> {
    let workflow = executor.get_workflow(node);
    let Scope::Key(template) = &workflow.memory[store_name].scope else {
        return Ok(StoreLocation::Scope(executor.run[node].scope));
    };
    let scope_key = render_json(executor, node, template)
        .map_err(|failure| MemoryToolError::ScopeExpression(failure.message))?;
    // Otherwise all runs without a key would share one store.
    if scope_key.is_null() || scope_key.to_plain_text().trim().is_empty() {
        return Err(MemoryToolError::EmptyScopeKey { store: store_name.into() });
    }
    if scope_key.as_str().len() > MAX_SCOPE_KEY_BYTES {
        return Err(MemoryToolError::ScopeKeyTooLong { store: store_name.into() });
    }
    Ok(StoreLocation::Namespace {
        store_key: format!("{}/{store_name}/{}", workflow.name, scope_key.as_str()),
    })
}
