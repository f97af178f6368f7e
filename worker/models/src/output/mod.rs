//! Output schemas. Providers enforce only a subset of JSON Schema, so a request contains the schema lowered
//! to that subset, and the response is restored to match the original schema.

mod lower;
mod restore;
mod schema;

pub(crate) use self::lower::{LoweredSchema, SchemaDialect, lower_schema};
pub use self::restore::parse_output;

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::schema::WRAPPER_KEY;
    use super::*;

    fn create_person_schema() -> Value {
        json!({
            "type": "object",
            "required": ["name"],
            "properties": {
                "name": {"type": "string", "minLength": 1},
                "age": {"$ref": "#/$defs/age"},
                "boss": {"type": ["string", "null"]},
            },
            "$defs": {"age": {"type": "integer", "minimum": 0}},
        })
    }

    #[test]
    fn optional_fields_are_lowered_to_nullable_for_openai() {
        let lowered = lower_schema(&create_person_schema(), SchemaDialect::Openai).unwrap();
        assert!(lowered.is_strict);
        assert_eq!(lowered.schema["required"], json!(["name", "age", "boss"]));
        assert_eq!(lowered.schema["additionalProperties"], false);
        let age = json!({"anyOf": [{"type": "integer", "minimum": 0}, {"type": "null"}]});
        assert_eq!(lowered.schema["properties"]["age"], age);
    }

    #[test]
    fn bounds_are_lowered_to_descriptions_for_anthropic() {
        let lowered = lower_schema(&create_person_schema(), SchemaDialect::Anthropic).unwrap().schema;
        assert_eq!(lowered["required"], json!(["name"]));
        assert_eq!(lowered["properties"]["age"], json!({"type": "integer", "description": "(minimum: 0)"}));
    }

    #[test]
    fn a_schema_outside_the_strict_subset_is_not_lowered() {
        let with_field = |field| json!({"type": "object", "properties": {"field": field}});
        for schema in [
            json!({"type": "object"}),
            with_field(json!({})),
            with_field(json!({"type": "array"})),
            with_field(json!({"type": "object", "additionalProperties": {"type": "string"}})),
            with_field(json!({"allOf": [{"type": "string"}]})),
            with_field(json!({"$ref": "#"})),
            with_field(json!({"$ref": "https://example.com/schema"})),
            json!({"type": "object", "required": ["other"], "properties": {"field": {"type": "string"}}}),
        ] {
            let lowered = lower_schema(&schema, SchemaDialect::Openai).unwrap();
            assert_eq!((lowered.is_strict, &lowered.schema), (false, &schema));
            assert!(lower_schema(&schema, SchemaDialect::Anthropic).is_none(), "{schema}");
        }
    }

    #[test]
    fn output_valid_for_the_lowered_schema_is_restored_to_the_original() {
        let array_schema = json!({"type": "array", "items": create_person_schema(), "$defs": create_person_schema()["$defs"]});
        let union_schema = json!({"oneOf": [{"enum": ["none"]}, create_person_schema()], "$defs": create_person_schema()["$defs"]});
        let (generated, original) =
            (json!({"name": "A", "age": null, "boss": null}), json!({"name": "A", "boss": null}));
        for (schema, response, expected) in [
            (create_person_schema(), generated.clone(), original.clone()),
            (array_schema, json!({WRAPPER_KEY: [generated]}), json!([original])),
            (union_schema, json!({WRAPPER_KEY: generated}), original.clone()),
            (json!({"enum": ["a", "b"]}), json!({WRAPPER_KEY: "a"}), json!("a")),
        ] {
            assert!(
                jsonschema::is_valid(
                    &lower_schema(&schema, SchemaDialect::Openai).unwrap().schema,
                    &response
                ),
                "{schema}"
            );
            assert_eq!(parse_output(&schema, &response.to_string()).unwrap(), expected);
            assert!(jsonschema::is_valid(&schema, &expected));
        }
    }

    #[test]
    fn numbers_keep_their_precision_and_match_a_constant_by_value() {
        let schema = json!({"properties": {"rate": {"const": 1.5}, "id": {}, "note": {"type": "string"}}});
        let output = parse_output(&schema, r#"{"rate":1.50,"id":12345678901234567890123456,"note":null}"#);
        assert_eq!(output.unwrap().to_string(), r#"{"rate":1.50,"id":12345678901234567890123456}"#);
    }

    #[test]
    fn unwrapped_and_fenced_output_is_parsed() {
        let schema = json!({"type": "array"});
        for text in ["[1]", " [1]\n", "```json\n[1]\n```", "Here it is:\r\n```\r\n[1]\r\n```\r\nDone."] {
            assert_eq!(parse_output(&schema, text).unwrap(), json!([1]), "{text}");
        }
        for text in ["", "one", "[1", "```json\n[1]\n```\nor\n```json\n[2]\n```"] {
            assert!(parse_output(&schema, text).is_err(), "{text}");
        }
    }

    #[test]
    fn traversal_of_a_recursive_schema_terminates() {
        let schema = json!({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]});
        assert!(lower_schema(&schema, SchemaDialect::Openai).is_none());
        assert_eq!(parse_output(&schema, r#"{"a": null}"#).unwrap(), json!({"a": null}));
    }
}
