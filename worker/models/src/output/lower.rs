//! Rewrites a schema into the subset of JSON Schema that a provider enforces.

use serde_json::{Map, Value, json};

use super::schema::{WRAPPER_KEY, get_alternatives, is_object_schema, is_required, resolve_reference};

// The providers' published limits. References are inlined, so `MAX_DEPTH` also bounds recursive schemas.
const MAX_DEPTH: usize = 10;
const MAX_NODES: usize = 5000;
const MAX_ENUM_VALUES: usize = 1000;
const MAX_ANTHROPIC_OPTIONAL_FIELDS: usize = 24;
const MAX_ANTHROPIC_UNIONS: usize = 16;

/// OpenAI enforces these; Anthropic rejects them.
const BOUND_KEYWORDS: &[&str] =
    &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"];
/// At least one server rejects each of these, so they are moved into `description`.
const DESCRIPTION_KEYWORDS: &[&str] = &["minLength", "maxLength", "pattern", "format", "uniqueItems", "not"];
/// A strict schema cannot express these.
const NON_STRICT_KEYWORDS: &[&str] =
    &["allOf", "if", "patternProperties", "prefixItems", "dependentSchemas", "$dynamicRef"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SchemaDialect {
    Openai,
    Anthropic,
}

pub(crate) struct LoweredSchema {
    pub schema: Value,
    pub is_strict: bool,
}

/// Returns `None` if `dialect` cannot express `schema`, even in non-strict mode.
pub(crate) fn lower_schema(schema: &Value, dialect: SchemaDialect) -> Option<LoweredSchema> {
    let is_anthropic = dialect == SchemaDialect::Anthropic;
    let mut lowerer = SchemaLowerer {
        root: schema,
        is_anthropic,
        node_count: 0,
        enum_value_count: 0,
        optional_field_count: 0,
        union_count: 0,
    };
    let lowered = lowerer.lower_node(schema, 1).filter(|_| lowerer.is_within_limits());
    match (lowered, is_object_schema(schema)) {
        (Some(schema), true) => Some(LoweredSchema { schema, is_strict: true }),
        (Some(inner), false) => {
            let schema = json!({
                "type": "object", "properties": {WRAPPER_KEY: inner}, "required": [WRAPPER_KEY], "additionalProperties": false,
            });
            Some(LoweredSchema { schema, is_strict: true })
        }
        (None, true) if !is_anthropic => {
            let mut schema = schema.clone();
            schema["type"] = "object".into();
            Some(LoweredSchema { schema, is_strict: false })
        }
        (None, _) => None,
    }
}

struct SchemaLowerer<'a> {
    root: &'a Value,
    is_anthropic: bool,
    node_count: usize,
    enum_value_count: usize,
    optional_field_count: usize,
    union_count: usize,
}

impl SchemaLowerer<'_> {
    fn is_within_limits(&self) -> bool {
        if self.is_anthropic {
            return self.optional_field_count <= MAX_ANTHROPIC_OPTIONAL_FIELDS
                && self.union_count <= MAX_ANTHROPIC_UNIONS;
        }
        self.enum_value_count <= MAX_ENUM_VALUES
    }

    /// Returns `None` if a strict schema would reject values that `schema` is meant to allow.
    fn lower_node(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        self.node_count += 1;
        if depth >= MAX_DEPTH
            || self.node_count > MAX_NODES
            || NON_STRICT_KEYWORDS.iter().any(|key| schema.get(key).is_some())
        {
            return None;
        }
        let has_properties = schema.get("properties").is_some();
        let mut lowered = match (schema.get("$ref"), get_alternatives(schema)) {
            (None, None) => self.lower_typed_node(schema, depth)?,
            (Some(reference), None) if !has_properties => {
                self.lower_node(resolve_reference(self.root, reference)?, depth + 1)?
            }
            (None, Some(alternatives)) if !has_properties => {
                self.union_count += 1;
                let alternatives: Option<Vec<_>> =
                    alternatives.iter().map(|alternative| self.lower_node(alternative, depth + 1)).collect();
                json!({"anyOf": alternatives?})
            }
            _ => return None,
        };
        let mut description_parts: Vec<String> =
            schema["description"].as_str().map(str::to_owned).into_iter().collect();
        for (key, value) in schema.as_object()? {
            if BOUND_KEYWORDS.contains(&key.as_str()) && !self.is_anthropic {
                lowered[key] = value.clone();
            } else if BOUND_KEYWORDS.contains(&key.as_str()) || DESCRIPTION_KEYWORDS.contains(&key.as_str()) {
                description_parts.push(format!("({key}: {value})"));
            }
        }
        if !description_parts.is_empty() {
            lowered["description"] = description_parts.join(" ").into();
        }
        Some(lowered)
    }

    fn lower_typed_node(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        if let Some(values) =
            schema.get("const").map(|value| vec![value.clone()]).or(schema["enum"].as_array().cloned())
        {
            return self.lower_enum(values);
        }
        let implied_type =
            schema.get("properties").map(|_| "object").or(schema.get("items").map(|_| "array"));
        let schema_type = schema.get("type").cloned().or(implied_type.map(Value::from))?;
        let allows_type = |name: &str| {
            schema_type == name
                || schema_type.as_array().is_some_and(|type_names| type_names.contains(&name.into()))
        };
        self.union_count += usize::from(schema_type.is_array());
        let mut lowered = json!({"type": schema_type});
        if allows_type("array") {
            lowered["items"] = self.lower_node(schema.get("items")?, depth + 1)?;
        }
        if allows_type("object") {
            self.lower_object(schema, &mut lowered, depth)?;
        }
        Some(lowered)
    }

    /// OpenAI requires `type` even with `enum`.
    fn lower_enum(&mut self, values: Vec<Value>) -> Option<Value> {
        let mut type_names = Vec::new();
        for value in &values {
            type_names.push(match value {
                Value::Null => "null",
                Value::Bool(_) => "boolean",
                Value::Number(_) => "number",
                Value::String(_) => "string",
                Value::Array(_) | Value::Object(_) => return None,
            });
        }
        type_names.sort_unstable();
        type_names.dedup();
        self.enum_value_count += values.len();
        Some(match type_names[..] {
            [type_name] => json!({"type": type_name, "enum": values}),
            _ if self.is_anthropic => json!({"enum": values}),
            _ => json!({"type": type_names, "enum": values}),
        })
    }

    fn lower_object(&mut self, schema: &Value, lowered: &mut Value, depth: usize) -> Option<()> {
        let fields = schema["properties"].as_object().filter(|fields| !fields.is_empty())?;
        let allows_additional_properties =
            schema.get("additionalProperties").is_some_and(|additional| additional != false);
        let is_declared = |name: &Value| name.as_str().is_some_and(|name| fields.contains_key(name));
        if allows_additional_properties
            || !schema["required"].as_array().into_iter().flatten().all(is_declared)
        {
            return None;
        }
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for (name, field) in fields {
            let mut field = self.lower_node(field, depth + 1)?;
            let is_optional = !is_required(schema, name);
            self.optional_field_count += usize::from(is_optional);
            // OpenAI requires every field, so null represents an omitted one.
            if is_optional && !self.is_anthropic {
                field = json!({"anyOf": [field, {"type": "null"}]});
            }
            if !is_optional || !self.is_anthropic {
                required.push(name.as_str());
            }
            properties.insert(name.clone(), field);
        }
        lowered["properties"] = properties.into();
        lowered["required"] = required.into();
        lowered["additionalProperties"] = false.into();
        Some(())
    }
}
