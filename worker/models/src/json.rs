//! Lenient accessors for provider JSON: a missing or mistyped value reads as empty or zero.

use serde_json::Value;

pub(crate) fn as_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn as_slice(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn as_count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

/// Takes the array at `pointer` if it contains only objects. Assigning by key to other values panics.
pub(crate) fn take_objects(value: &mut Value, pointer: &str) -> Option<Vec<Value>> {
    let items = std::mem::take(value.pointer_mut(pointer)?.as_array_mut()?);
    items.iter().all(Value::is_object).then_some(items)
}

/// Appends `delta` to a string, or replaces a value of another type with it.
pub(crate) fn append_text(field: &mut Value, delta: &str) {
    match field {
        Value::String(text) => text.push_str(delta),
        _ => *field = delta.into(),
    }
}
