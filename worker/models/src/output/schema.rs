//! JSON Schema accessors that lowering and restoring share.

use serde_json::Value;

/// Providers require an object at the root, so any other value is wrapped in one under this key.
pub(super) const WRAPPER_KEY: &str = "final_output";

pub(super) fn is_object_schema(schema: &Value) -> bool {
    let is_implicit_object = schema.get("type").is_none() && schema.get("properties").is_some();
    (schema["type"] == "object" || is_implicit_object) && get_alternatives(schema).is_none()
}

pub(super) fn get_alternatives(schema: &Value) -> Option<&Vec<Value>> {
    schema["anyOf"].as_array().or(schema["oneOf"].as_array())
}

/// Returns `None` unless `reference` is a `$ref` to a location in `root`.
pub(super) fn resolve_reference<'a>(root: &'a Value, reference: &Value) -> Option<&'a Value> {
    root.pointer(reference.as_str()?.strip_prefix('#')?)
}

pub(super) fn is_required(schema: &Value, name: &str) -> bool {
    schema["required"].as_array().is_some_and(|names| names.iter().any(|required| required == name))
}
