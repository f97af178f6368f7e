//! Collects the tool calls of a response, and repairs them so that later requests can include them.

use std::collections::HashSet;

use serde_json::{Map, Value};
use uuid::Uuid;

use crate::conversation::ToolCall;
use crate::json::as_text;

#[derive(Default)]
pub(crate) struct ToolCallCollector {
    calls: Vec<ToolCall>,
    used_ids: HashSet<String>,
}

impl ToolCallCollector {
    /// Returns the repaired id and arguments, which replace the originals in the raw turn.
    pub fn add_call(&mut self, id: &Value, name: &Value, arguments: &Value) -> (String, String) {
        let mut id = as_text(id).to_owned();
        if id.is_empty() || !self.used_ids.insert(id.clone()) {
            id = format!("call_{}", Uuid::new_v4().simple());
        }
        let arguments = match arguments {
            Value::String(text) if !text.trim().is_empty() => text.clone(),
            Value::String(_) | Value::Null => "{}".into(),
            parsed => parsed.to_string(),
        };
        let repaired_arguments = repair_arguments(&arguments).to_owned();
        self.calls.push(ToolCall { id: id.clone(), name: as_text(name).into(), arguments });
        (id, repaired_arguments)
    }

    pub fn into_calls(self) -> Vec<ToolCall> {
        self.calls
    }
}

/// Servers reject a history in which `arguments` is not a JSON object, even if their model generated it.
pub(crate) fn repair_arguments(arguments: &str) -> &str {
    if serde_json::from_str::<Map<String, Value>>(arguments).is_ok() { arguments } else { "{}" }
}
