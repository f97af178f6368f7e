//! A [`Request`] adapted to one model: portable tool names, call ids and output schema.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::config::ModelConfig;
use crate::conversation::{Message, Request, ToolCall, ToolResult, ToolSpec};
use crate::output::{LoweredSchema, SchemaDialect, lower_schema};
use crate::tool_calls::repair_arguments;
use crate::tool_names::ToolNameMap;

pub(crate) struct PreparedRequest<'a> {
    pub config: &'a ModelConfig,
    pub request: &'a Request<'a>,
    pub tool_names: ToolNameMap<'a>,
    schema_dialect: SchemaDialect,
}

pub(crate) enum HistoryEntry<'a> {
    User(&'a str),
    /// A turn of this model in its API's format: a list of messages, items or blocks.
    RawTurn(Vec<Value>),
    /// Any other turn, which the provider must convert to its API's format.
    NeutralTurn {
        text: &'a str,
        calls: Vec<ToolCall>,
    },
    /// Each result, with the id that its call has in this request.
    ToolResults(Vec<(String, &'a ToolResult)>),
}

impl<'a> PreparedRequest<'a> {
    pub fn new(config: &'a ModelConfig, request: &'a Request<'a>, schema_dialect: SchemaDialect) -> Self {
        Self { config, request, tool_names: ToolNameMap::new(request.tools), schema_dialect }
    }

    pub fn get_max_output_tokens(&self) -> u64 {
        self.request.max_output_tokens.unwrap_or(u64::MAX).min(self.config.max_output_tokens.get())
    }

    pub fn lower_output_schema(&self) -> Option<LoweredSchema> {
        lower_schema(self.request.output_schema?, self.schema_dialect)
    }

    /// Returns an object with the tool's name, its description and, under `schema_key`, its parameters.
    pub fn encode_tool(&self, tool: &ToolSpec, schema_key: &str) -> Value {
        // Providers require `type` and `properties`, which are optional in JSON Schema.
        let mut schema = tool.parameters.as_object().cloned().unwrap_or_default();
        schema.insert("type".into(), "object".into());
        schema.entry("properties").or_insert_with(|| json!({}));
        json!({"name": self.tool_names.encode_name(&tool.name), "description": tool.description, schema_key: schema})
    }

    pub fn iter_history(&self) -> impl Iterator<Item = HistoryEntry<'a>> {
        let mut portable_ids = HashMap::<&str, String>::new();
        self.request.messages.iter().enumerate().map(move |(message_index, message)| match message {
            Message::User(text) => HistoryEntry::User(text),
            Message::Assistant(turn) => {
                portable_ids.clear();
                if let Some(items) =
                    turn.get_raw_json(self.config).and_then(|raw| serde_json::from_str(raw).ok())
                {
                    return HistoryEntry::RawTurn(items);
                }
                let calls = turn.tool_calls.iter().enumerate().map(|(call_index, call)| {
                    // Providers reject each other's ids, but all accept nine alphanumeric characters.
                    let id = format!("c{message_index:05}{call_index:03}");
                    portable_ids.insert(&call.id, id.clone());
                    ToolCall {
                        id,
                        name: self.tool_names.encode_name(&call.name),
                        arguments: repair_arguments(&call.arguments).into(),
                    }
                });
                HistoryEntry::NeutralTurn { text: &turn.text, calls: calls.collect() }
            }
            Message::ToolResults(results) => {
                let get_call_id = |result: &ToolResult| {
                    portable_ids.get(&*result.call_id).unwrap_or(&result.call_id).clone()
                };
                HistoryEntry::ToolResults(
                    results.iter().map(|result| (get_call_id(result), result)).collect(),
                )
            }
        })
    }
}
