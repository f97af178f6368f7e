//! Generates `docs/workflow.schema.json`, which editors use to complete workflow files.

use serde_json::{Map, Value, json};

use crate::grammar::{FieldType, MapSpec, WORKFLOW};

/// The schema covers keys and their types. Only the compiler checks names and expressions.
pub fn generate_editor_schema() -> Value {
    let mut definitions = Map::new();
    let workflow = define_map(&WORKFLOW, &mut definitions);
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Hopwise workflow",
        "allOf": [workflow],
        "definitions": definitions,
    })
}

/// Adds `spec` to `definitions` if it is absent, and returns a `$ref` to it.
fn define_map(spec: &MapSpec, definitions: &mut Map<String, Value>) -> Value {
    if !definitions.contains_key(spec.name) {
        // The placeholder ends the mutual recursion of `route` and `scene`.
        definitions.insert(spec.name.to_owned(), Value::Null);
        let mut properties = Map::new();
        for field in spec.fields() {
            let mut property = build_type_schema(&field.field_type, definitions);
            property["description"] = field.description.into();
            properties.insert(field.name.to_owned(), property);
        }
        let required: Vec<_> =
            spec.fields().filter(|field| field.is_required).map(|field| field.name).collect();
        definitions[spec.name] = json!({
            "type": if required.is_empty() { json!(["object", "null"]) } else { json!("object") },
            "required": required,
            "additionalProperties": false,
            "properties": properties,
        });
    }
    json!({ "$ref": format!("#/definitions/{}", spec.name) })
}

fn build_type_schema(field_type: &FieldType, definitions: &mut Map<String, Value>) -> Value {
    match field_type {
        FieldType::Any => json!({}),
        FieldType::Text => json!({ "type": "string" }),
        FieldType::NameList => json!({ "type": ["array", "string"], "items": { "type": "string" } }),
        FieldType::Count => json!({ "type": "integer", "minimum": 0 }),
        FieldType::PositiveNumber => json!({ "type": "number", "exclusiveMinimum": 0 }),
        FieldType::Duration => json!({ "type": "string", "examples": ["30s", "10m", "2h", "7d"] }),
        FieldType::Schema => json!({ "type": "object" }),
        FieldType::Enum(choices) => json!({ "enum": choices }),
        FieldType::Map(spec) => define_map(spec, definitions),
        FieldType::NamedMaps(spec) => {
            json!({ "type": "object", "additionalProperties": define_map(spec, definitions) })
        }
        FieldType::Union(first, second) => {
            json!({ "anyOf": [build_type_schema(first, definitions), build_type_schema(second, definitions)] })
        }
    }
}
