//! The types that a JSON Schema allows at a path.

use std::collections::BTreeSet;

use hopwise_schema::resolve_reference;
use serde_json::Value as Json;

use crate::expr::types::ValueType;

/// Subschemas that one lookup may visit. Further subschemas are assumed to allow any type.
const MAX_VISITS: usize = 200;

/// `None` means any type.
pub(super) type TypeSet = Option<BTreeSet<ValueType>>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum PathSegment {
    Property(String),
    /// Any item of an array.
    Item,
}

pub(super) fn find_types(root: &Json, path: &[PathSegment]) -> TypeSet {
    find_subschema_types(root, root, path, &mut 0).filter(|types| !types.is_empty())
}

fn find_subschema_types(
    root: &Json,
    schema: &Json,
    path: &[PathSegment],
    visit_count: &mut usize,
) -> TypeSet {
    *visit_count += 1;
    if *visit_count > MAX_VISITS {
        return None;
    }
    let mut types = match path {
        [] => read_declared_types(schema),
        [segment, rest @ ..] => {
            let (container, child) = match segment {
                PathSegment::Property(name) => (ValueType::Map, schema["properties"].get(name)),
                PathSegment::Item => {
                    (ValueType::List, schema.get("items").filter(|_| schema.get("prefixItems").is_none()))
                }
            };
            // Indexing a string returns a string, which no subschema describes.
            match read_declared_types(schema) {
                Some(types) if !types.contains(&container) && !types.contains(&ValueType::Text) => {
                    Some(BTreeSet::new())
                }
                _ => child.and_then(|child| find_subschema_types(root, child, rest, visit_count)),
            }
        }
    };
    let mut intersect_types = |other: TypeSet| {
        types = match (types.take(), other) {
            (Some(types), Some(other)) => Some(&types & &other),
            (types, other) => types.or(other),
        }
    };
    for included in schema["allOf"].as_array().into_iter().flatten().chain(resolve_reference(root, schema)) {
        intersect_types(find_subschema_types(root, included, path, visit_count));
    }
    for branches in ["anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()) {
        intersect_types(branches.iter().try_fold(BTreeSet::new(), |union, branch| {
            Some(&union | &find_subschema_types(root, branch, path, visit_count)?)
        }));
    }
    types
}

fn read_declared_types(schema: &Json) -> TypeSet {
    let get_type = |value: &Json| match value {
        Json::Null => ValueType::Null,
        Json::Bool(_) => ValueType::Boolean,
        Json::Number(_) => ValueType::Number,
        Json::String(_) => ValueType::Text,
        Json::Array(_) => ValueType::List,
        Json::Object(_) => ValueType::Map,
    };
    let parse_type = |name: &Json| match name.as_str()? {
        "null" => Some(ValueType::Null),
        "boolean" => Some(ValueType::Boolean),
        "number" | "integer" => Some(ValueType::Number),
        "string" => Some(ValueType::Text),
        "array" => Some(ValueType::List),
        _ => Some(ValueType::Map),
    };
    match (schema.get("const"), &schema["enum"], &schema["type"]) {
        (Some(value), ..) => Some([get_type(value)].into()),
        (_, Json::Array(values), _) => Some(values.iter().map(get_type).collect()),
        (.., Json::Array(names)) => names.iter().map(parse_type).collect(),
        (.., name) => Some([parse_type(name)?].into()),
    }
}
