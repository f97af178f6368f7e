//! Parses a model's output as JSON, and reverses the structural changes of schema lowering.

use serde_json::{Map, Value};

use super::schema::{WRAPPER_KEY, get_alternatives, is_object_schema, is_required, resolve_reference};

/// Bounds the traversal of a recursive schema.
const MAX_VISITED_SCHEMAS: usize = 256;

/// Parses `text` as a value for `schema`, whether or not the provider enforced the lowered schema.
/// The caller must still validate the value against `schema`.
pub fn parse_output(schema: &Value, text: &str) -> serde_json::Result<Value> {
    let mut value: Value = serde_json::from_str(text)
        .or_else(|error| serde_json::from_str(extract_code_block(text).ok_or(error)?))?;
    let is_wrapped =
        value.as_object().is_some_and(|fields| fields.len() == 1 && fields.contains_key(WRAPPER_KEY));
    if is_wrapped && !is_object_schema(schema) {
        value = value[WRAPPER_KEY].take();
    }
    remove_placeholder_nulls(schema, schema, &mut value);
    Ok(value)
}

/// Returns the text between the first and the last code fence, so that two code blocks fail to parse.
fn extract_code_block(text: &str) -> Option<&str> {
    let (content, _) = text.split_once("```")?.1.rsplit_once("```")?;
    Some(content.strip_prefix("json").or(content.strip_prefix("JSON")).unwrap_or(content))
}

fn remove_placeholder_nulls(root: &Value, schema: &Value, value: &mut Value) {
    match value {
        Value::Array(items) => {
            if let Some(item_schema) = iter_variants(root, schema).find_map(|variant| variant.get("items")) {
                items.iter_mut().for_each(|item| remove_placeholder_nulls(root, item_schema, item));
            }
        }
        Value::Object(fields) => {
            let Some(variant) = iter_variants(root, schema).find(|variant| matches_fields(variant, fields))
            else {
                return;
            };
            fields.retain(|name, field| {
                let field_schema = &variant["properties"][name];
                remove_placeholder_nulls(root, field_schema, field);
                !field.is_null()
                    || is_required(variant, name)
                    || iter_variants(root, field_schema).any(allows_null)
            });
        }
        _ => {}
    }
}

/// Yields the schemas that `schema` expands to through `$ref`, `anyOf` and `oneOf`.
fn iter_variants<'a>(root: &'a Value, schema: &'a Value) -> impl Iterator<Item = &'a Value> {
    let mut pending = vec![schema];
    let visit_next = move || {
        let schema = pending.pop()?;
        match (resolve_reference(root, &schema["$ref"]), get_alternatives(schema)) {
            (Some(target), _) => pending.push(target),
            (None, Some(alternatives)) => pending.extend(alternatives.iter().rev()),
            (None, None) => return Some(Some(schema)),
        }
        Some(None)
    };
    std::iter::from_fn(visit_next).take(MAX_VISITED_SCHEMAS).flatten()
}

/// Whether `variant` declares all of `fields`, and its `const` and `enum` keywords allow their values.
fn matches_fields(variant: &Value, fields: &Map<String, Value>) -> bool {
    fields.iter().all(|(name, value)| {
        variant["properties"].get(name).is_some_and(|field| value.is_null() || allows_value(field, value))
    })
}

fn allows_value(variant: &Value, value: &Value) -> bool {
    // `Value` compares numbers as text, so 1.0 would differ from 1.00.
    let is_equal = |other: &Value| other == value || value.as_f64().is_some_and(|number| other == number);
    variant.get("const").is_none_or(is_equal)
        && variant["enum"].as_array().is_none_or(|values| values.iter().any(is_equal))
}

fn allows_null(variant: &Value) -> bool {
    let is_type_allowed = match &variant["type"] {
        Value::Array(type_names) => type_names.iter().any(|type_name| type_name == "null"),
        type_name => type_name.is_null() || type_name == "null",
    };
    is_type_allowed && allows_value(variant, &Value::Null)
}
