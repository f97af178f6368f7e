//! Inserts the `default` of each missing property.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::document::{Document, DocumentNode, NodeView, ObjectNode, write_array, write_node, write_object};
use crate::meter::{charge, measure_size, measure_text};
use crate::reference::resolve_reference;

/// Deeper values get no defaults.
const MAX_DEPTH: usize = 100;
/// Applying a subschema again can add defaults inside a default that it inserted, so repeats are kept up to
/// this count. Beyond it they are dropped, or a recursive `allOf` would double them at each level.
const MAX_REPEATED_SCHEMAS: usize = 64;
/// The cost per copied value, so that the work limit also bounds memory.
const COPY_UNITS: u64 = 32;

/// A subschema that applies to a value.
#[derive(Clone, Copy)]
struct ApplicableSchema<'a> {
    schema: &'a Value,
    /// Whether it was reached through `$ref` or `allOf`.
    is_included: bool,
}

/// What the `properties` of some schemas add to one object.
#[derive(Default)]
struct ObjectDefaults<'a> {
    /// The missing properties, in the order of their first subschema.
    inserted_values: Vec<(&'a str, Document)>,
    /// The subschemas of each property that is a container, by name.
    nested_schemas: HashMap<&'a str, Vec<&'a Value>>,
}

/// Writes `instance` as JSON, with the defaults of the schema `root`.
pub(crate) fn write_with_defaults(output: &mut Vec<u8>, root: &Value, instance: DocumentNode<'_>) {
    write_nested_value(output, root, &expand_schemas(root, &[root]), instance, 0);
}

fn write_nested_value<'a>(
    output: &mut Vec<u8>,
    root: &'a Value,
    schemas: &[ApplicableSchema<'a>],
    value: DocumentNode<'_>,
    depth: usize,
) {
    if depth > MAX_DEPTH || schemas.is_empty() {
        return write_node(output, value);
    }
    charge(1 + schemas.len() as u64);
    match value.to_view() {
        NodeView::Object(object) => {
            let ObjectDefaults { inserted_values, nested_schemas } =
                find_object_defaults(root, schemas, object);
            let inserted_entries = inserted_values.iter().map(|(name, default)| (*name, default.get_root()));
            write_object(output, object.iter_entries().chain(inserted_entries), |output, name, value| {
                let schemas =
                    nested_schemas.get(name).map_or_default(|schemas| expand_schemas(root, schemas));
                write_nested_value(output, root, &schemas, value, depth + 1);
            });
        }
        NodeView::Array(array) => {
            let item_schemas = schemas.iter().map(|applicable| &applicable.schema["items"]);
            let item_schemas =
                expand_schemas(root, &Vec::from_iter(item_schemas.filter(|schema| schema.is_object())));
            write_array(output, array.iter_items(), |output, item| {
                write_nested_value(output, root, &item_schemas, item, depth + 1)
            });
        }
        _ => write_node(output, value),
    }
}

fn find_object_defaults<'a>(
    root: &'a Value,
    schemas: &[ApplicableSchema<'a>],
    object: ObjectNode<'_>,
) -> ObjectDefaults<'a> {
    let mut defaults = ObjectDefaults::default();
    // Whether each inserted value is a container, by name.
    let mut inserted_kinds = HashMap::new();
    for applicable in schemas {
        for (name, property) in applicable.schema["properties"].as_object().into_iter().flatten() {
            charge(measure_text(name));
            let existing_kind = object.find_value(name).map(DocumentNode::is_container);
            let has_nested_defaults = match existing_kind.or_else(|| inserted_kinds.get(name).copied()) {
                Some(is_container) => is_container,
                None => {
                    let Some(default) = find_default(root, property).map(Document::from) else { continue };
                    charge(COPY_UNITS * (measure_text(name) + measure_size(default.get_root())));
                    let is_container = default.get_root().is_container();
                    inserted_kinds.insert(name, is_container);
                    defaults.inserted_values.push((name, default));
                    // Through a `$ref` a default could expand infinitely.
                    is_container && !applicable.is_included && property.get("$ref").is_none()
                }
            };
            if has_nested_defaults {
                defaults.nested_schemas.entry(name).or_default().push(property);
            }
        }
    }
    defaults
}

fn find_default<'a>(root: &'a Value, property: &'a Value) -> Option<&'a Value> {
    list_included_schemas(root, property).iter().find_map(|schema| schema.get("default"))
}

/// Each of `schemas`, followed by those that it includes.
fn expand_schemas<'a>(root: &'a Value, schemas: &[&'a Value]) -> Vec<ApplicableSchema<'a>> {
    let mut expanded = Vec::new();
    for schema in schemas {
        let included = list_included_schemas(root, schema).into_iter().enumerate();
        expanded.extend(included.map(|(index, schema)| ApplicableSchema { schema, is_included: index > 0 }));
    }
    if expanded.len() > MAX_REPEATED_SCHEMAS {
        let mut seen = HashSet::new();
        expanded.retain(|applicable| seen.insert(std::ptr::from_ref(applicable.schema)));
    }
    expanded
}

/// `schema` and all that it includes through `$ref` and `allOf`, each once, breadth first.
fn list_included_schemas<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    let mut included = vec![schema];
    let mut seen = HashSet::new();
    let mut next_index = 0;
    while let Some(&current) = included.get(next_index) {
        charge(current["$ref"].as_str().map_or(1, |reference| reference.len() as u64));
        for other in current["allOf"].as_array().into_iter().flatten().chain(resolve_reference(root, current))
        {
            charge(1);
            if !std::ptr::eq(other, schema) && seen.insert(std::ptr::from_ref(other)) {
                included.push(other);
            }
        }
        next_index += 1;
    }
    included
}
