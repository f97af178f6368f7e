//! Resolves a local `$ref`.

use serde_json::Value;

/// The subschema of `root` that the JSON Pointer in `schema`'s `$ref` identifies.
pub fn resolve_reference<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(schema.get("$ref")?.as_str()?.strip_prefix('#')?)
}
