//! Converts any MiniJinja value to JSON data within the size limits.

use std::fmt::Display;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::containers::{JsonList, JsonMap, ValueSize};
use super::error::JsonError;
use crate::limits::{MAX_CREATED_VALUES, MAX_VALUE_DEPTH};
use crate::{format_1, meter, number};

/// Builds a list that later evaluations pass through without traversing it.
pub fn build_list(items: Vec<Value>) -> Result<Value, JsonError> {
    normalize_value(&Value::from(items))
}

/// Returns `value` with every container as a [`JsonList`] or [`JsonMap`].
pub(crate) fn normalize_value(value: &Value) -> Result<Value, JsonError> {
    let normalized = normalize_nested_value(value, 0, &mut 0)?;
    ValueSize::from_value(&normalized).check_limits()?;
    Ok(normalized)
}

fn normalize_nested_value(
    value: &Value,
    depth: usize,
    created_count: &mut usize,
) -> Result<Value, JsonError> {
    *created_count += 1;
    if *created_count > MAX_CREATED_VALUES {
        return Err(JsonError::TooManyItems);
    }
    if !meter::admit_work(1) {
        return Err(JsonError::SoftLimitExceeded);
    }
    meter::charge(1);
    if depth > MAX_VALUE_DEPTH {
        return Err(JsonError::TooDeep);
    }
    let reject_value = |description: &dyn Display| JsonError::NotJson(description.to_string());
    match value.kind() {
        ValueKind::Undefined => Err(JsonError::Undefined),
        ValueKind::None | ValueKind::Bool | ValueKind::String => Ok(value.clone()),
        ValueKind::Number if value.is_integer() && format_1::rejects_integer(value) => {
            Err(reject_value(&"an integer beyond 64 bits"))
        }
        ValueKind::Number if value.is_integer() => Ok(value.clone()),
        ValueKind::Number => match f64::try_from(value.clone()) {
            Ok(float) if float.is_finite() => Ok(value.clone()),
            _ => Err(reject_value(&format_args!("the number {value}"))),
        },
        _ if ValueSize::get_cached(value).is_some() => Ok(value.clone()),
        ValueKind::Seq | ValueKind::Iterable => {
            let mut json_list = JsonList::default();
            for item in value.try_iter().map_err(|error| reject_value(&error))? {
                json_list.push(normalize_nested_value(&item, depth + 1, created_count)?)?;
            }
            Ok(json_list.into_value())
        }
        ValueKind::Map => {
            let mut json_map = JsonMap::default();
            let entries = value.as_object().and_then(|object| object.try_iter_pairs());
            for (key, item) in entries.into_iter().flatten() {
                let key = match key.kind() {
                    ValueKind::String => key,
                    ValueKind::Undefined => return Err(JsonError::Undefined),
                    _ if number::is_number(&key) => Value::from(key.to_string()),
                    kind => return Err(reject_value(&format_args!("a key of type {kind}"))),
                };
                json_map.insert(key, normalize_nested_value(&item, depth + 1, created_count)?)?;
            }
            Ok(json_map.into_value())
        }
        ValueKind::Invalid => Err(reject_value(value)),
        _ => Err(reject_value(&"a function or a sequence of bytes")),
    }
}
