//! JSON Schema validation, defaults and the editor schema.

use serde_json::json;

use super::helpers::ALL_KEYS_YAML;
use crate::number::parse_yaml_number;
use crate::{Schema, Source, generate_editor_schema};

#[test]
fn a_violation_includes_its_path_and_omits_long_values() {
    let schema = Schema::new(json!({"properties": {"rows": {"items": {"type": "integer"}}}})).unwrap();
    assert_eq!(schema.validate(&json!({"rows": [1]})), Ok(()));
    let validate_row = |row| schema.validate(&json!({"rows": [1, row]})).unwrap_err().to_string();
    assert_eq!(validate_row("x".to_owned()), r#"at /rows/1: "x" is not of type "integer""#);
    assert_eq!(validate_row("x".repeat(9999)), r#"at /rows/1: the value is not of type "integer""#);
}

#[test]
fn an_external_reference_is_rejected() {
    assert!(Schema::new(json!({"$ref": "other.json"})).is_err());
}

#[test]
fn defaults_are_inserted_at_any_depth() {
    let schema = Schema::new(json!({
        "$defs": {"row": {"properties": {"unit": {"default": "kg"}, "next": {"$ref": "#/$defs/row", "default": {}}}}},
        "properties": {
            "given": {"default": 1},
            "style": {"default": {}, "properties": {"tone": {"default": "plain"}}},
            "absent": {"properties": {"tone": {"default": "plain"}}},
            "rows": {"items": {"$ref": "#/$defs/row"}},
        },
    }));
    let mut value = json!({"given": null, "rows": [{}]});
    schema.unwrap().apply_defaults_and_validate(&mut value).unwrap();
    assert_eq!(
        value,
        json!({"given": null, "rows": [{"unit": "kg", "next": {}}], "style": {"tone": "plain"}})
    );
}

#[test]
fn the_editor_schema_accepts_every_key_and_rejects_unknown_keys() {
    let schema = Schema::new(generate_editor_schema()).unwrap();
    let parse_yaml = |yaml: &str| Source::from_yaml(yaml).parse_yaml().unwrap().to_json(parse_yaml_number);
    let valid_yaml = ALL_KEYS_YAML.replace("200_000", "200000");
    assert_eq!(schema.validate(&parse_yaml(&valid_yaml)), Ok(()));
    assert!(schema.validate(&parse_yaml(&valid_yaml.replace("max_turns", "turns"))).is_err());
}

#[test]
fn the_published_editor_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/workflow.schema.json");
    let current = format!("{:#}\n", generate_editor_schema());
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(path, &current).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == current, "run this test with UPDATE_SCHEMAS=1");
}
