//! Compiles the JSON Schemas in a workflow file.

use hopwise_config::truncate_for_message;
use hopwise_config::yaml::{Key, Node, NodeKind};
use hopwise_schema::{SchemaError, Validator};
use serde_json::Value as Json;

use super::compiler::Compiler;
use crate::schema::Schema;
use crate::{format_1, number};

/// Keywords whose value is a schema or a list of schemas.
#[rustfmt::skip]
const SUBSCHEMA_KEYWORDS: &[&str] = &[
    "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "additionalProperties",
    "unevaluatedProperties", "propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema",
];
/// Keywords whose value maps names to schemas.
const SUBSCHEMA_MAP_KEYWORDS: &[&str] =
    &["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
#[rustfmt::skip]
const LEAF_KEYWORDS: &[&str] = &[
    "type", "required", "enum", "const", "default", "description", "title", "examples", "format", "pattern",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems",
    "maxItems", "uniqueItems", "minContains", "maxContains", "minProperties", "maxProperties", "dependentRequired",
    "dependencies", "contentEncoding", "contentMediaType", "deprecated", "readOnly", "writeOnly", "$schema", "$id",
    "$ref", "$anchor", "$dynamicRef", "$dynamicAnchor", "$comment",
];
const TYPE_NAMES: [&str; 7] = ["string", "number", "integer", "boolean", "object", "array", "null"];

impl Compiler<'_> {
    pub(super) fn compile_optional_schema(&mut self, map: &Node, key: &str) -> Option<Schema> {
        let node = map.get(key)?;
        if !node.is_map() {
            self.diagnostics.add_error_with_help(
                &node.span,
                "expected a JSON Schema",
                "as in `{ type: string }`",
            );
            return None;
        }
        if !self.check_keywords(node) {
            return None;
        }
        let mut schema = node.to_json(number::parse_yaml_number);
        let format_1_schema = node.to_json(format_1::parse_yaml_number);
        restore_string_literals(&mut schema, &format_1_schema);
        // This strict check cannot be deferred: it prevents a stack overflow in `Schema::from_versions`.
        if self.is_strict
            && let Err(error) = Validator::check_complexity(&schema)
        {
            self.diagnostics.add_error(&node.span, error.message);
            return None;
        }
        Schema::from_versions(schema, format_1_schema)
            .inspect_err(|error| self.report_schema_error(node, error))
            .ok()
    }

    fn report_schema_error(&mut self, schema: &Node, error: &SchemaError) {
        let node =
            error.path.split('/').skip(1).fold(schema, |parent, key| parent.get(key).unwrap_or(parent));
        let message = format!("this is not a valid JSON Schema: {}", error.message);
        if self.is_strict
            && node.to_json(number::parse_yaml_number).is_number()
            && node.to_json(format_1::parse_yaml_number).is_string()
        {
            let help = "append `.0` to a bound that needs more than 64 bits";
            self.diagnostics.add_error_with_help(&node.span, message, help);
        } else {
            self.diagnostics.add_error(&node.span, message);
        }
    }

    /// Returns whether all keywords and type names are known. A validator ignores unknown keywords, so a
    /// typo would disable a constraint.
    fn check_keywords(&mut self, schema: &Node) -> bool {
        let mut is_valid = true;
        if let NodeKind::List(subschemas) = &schema.kind {
            subschemas.iter().for_each(|subschema| is_valid &= self.check_keywords(subschema));
        }
        for (key, value) in schema.entries() {
            let keyword = key.name.as_str();
            if SUBSCHEMA_KEYWORDS.contains(&keyword) {
                is_valid &= self.check_keywords(value);
            } else if SUBSCHEMA_MAP_KEYWORDS.contains(&keyword) {
                value.entries().iter().for_each(|(_, subschema)| is_valid &= self.check_keywords(subschema));
            } else if keyword == "type" {
                is_valid &= self.check_type_names(value);
            } else if !LEAF_KEYWORDS.contains(&keyword) && !keyword.starts_with("x-") {
                self.report_unknown_keyword(key, value);
                is_valid = false;
            }
        }
        is_valid
    }

    fn check_type_names(&mut self, value: &Node) -> bool {
        let nodes = if let NodeKind::List(items) = &value.kind { items } else { std::slice::from_ref(value) };
        for node in nodes.iter().filter(|node| !is_type_name(node)) {
            match node.as_text() {
                Some(name) => self.diagnostics.add_unknown_name(&node.span, "type", name, TYPE_NAMES),
                None => self.diagnostics.add_error_with_help(
                    &node.span,
                    "expected a type name",
                    "write \"null\" in quotes",
                ),
            }
        }
        nodes.iter().all(is_type_name)
    }

    fn report_unknown_keyword(&mut self, key: &Key, value: &Node) {
        if value.get("type").is_some() || is_type_name(value) {
            let name = truncate_for_message(&key.name);
            self.diagnostics.add_error_with_help(
                &key.span,
                format!("unknown JSON Schema keyword `{name}`"),
                format!(
                    "declare a field under `properties`: {{ type: object, properties: {{ {name}: ... }} }}"
                ),
            );
        } else {
            let keywords = LEAF_KEYWORDS.iter().chain(SUBSCHEMA_KEYWORDS).chain(SUBSCHEMA_MAP_KEYWORDS);
            self.diagnostics.add_unknown_name(&key.span, "JSON Schema keyword", &key.name, keywords.copied());
        }
    }
}

fn is_type_name(node: &Node) -> bool {
    node.as_text().is_some_and(|text| TYPE_NAMES.contains(&text))
}

/// Under `type: string`, a long integer in `default`, `const` or `enum` is a string, as in format 1.
fn restore_string_literals(schema: &mut Json, format_1_schema: &Json) {
    match schema {
        _ if format_1_schema["type"] == "string" => schema.clone_from(format_1_schema),
        Json::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                restore_string_literals(item, &format_1_schema[index]);
            }
        }
        Json::Object(map) => {
            for (key, item) in map {
                restore_string_literals(item, &format_1_schema[key]);
            }
        }
        _ => {}
    }
}
