use serde_json::{Value, json};

use crate::{Decimal, Document, Validator, Violation, WorkLimit};

fn validate(schema: Value, instance: &Value) -> Result<(), Violation> {
    Validator::new(schema).unwrap().validate(instance)
}

fn insert_defaults(schema: Value, instance: &Value) -> Result<String, Violation> {
    Validator::new(schema).unwrap().write_with_defaults(&instance.into(), WorkLimit::DEFAULT)
}

fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// `leaf` under `depth` levels of `{"a": ...}`.
fn nest_value(depth: usize, leaf: Value) -> Value {
    (0..depth).fold(leaf, |inner, _| json!({"a": inner}))
}

/// Recursive schemas that reach each nested value through two branches.
fn list_recursive_schemas() -> Vec<Value> {
    let child = json!({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]});
    let tagged = json!({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["b"]});
    let leaf = json!({"type": "integer"});
    vec![
        json!({"oneOf": [leaf, tagged, child]}),
        json!({"anyOf": [tagged, child, leaf]}),
        json!({"type": ["object", "integer"], "allOf": [{"properties": child["properties"]}, {"properties": child["properties"]}]}),
        json!({"if": {"type": "object"}, "then": {"allOf": [child, child]}, "else": leaf}),
        json!({"if": child, "then": child, "else": {"anyOf": [leaf, child]}}),
        json!({"anyOf": [tagged, child, leaf], "unevaluatedProperties": false}),
    ]
}

/// `length` definitions that each apply the next one `branch_count` times under `keyword`.
fn build_reference_chain(length: usize, keyword: &str, branch_count: usize) -> Value {
    let mut definitions = serde_json::Map::new();
    for index in 0..length {
        let reference = json!({"$ref": format!("#/$defs/d{}", index + 1)});
        definitions.insert(format!("d{index}"), json!({keyword: vec![reference; branch_count]}));
    }
    definitions.insert(
        format!("d{length}"),
        json!({"type": ["integer", "object"], "properties": {"a": {"$ref": "#/$defs/d0"}}}),
    );
    json!({"$defs": definitions, "properties": {"a": {"$ref": "#/$defs/d0"}}})
}

#[test]
fn an_invalid_leaf_under_a_recursive_schema_is_rejected_with_its_path() {
    for schema in list_recursive_schemas() {
        let validator = Validator::new(schema.clone()).unwrap();
        for depth in [19, 90] {
            assert_eq!(validator.validate(&nest_value(depth, json!(1))), Ok(()), "{schema}");
            let invalid = nest_value(depth, json!("x"));
            let expected = format!("at {}: \"x\" is not", "/a".repeat(depth));
            let violation = validator.validate(&invalid).unwrap_err();
            assert!(violation.to_string().contains(&expected), "{schema}: {violation}");
            assert_eq!(validator.validate(&invalid), Err(violation));
            let violations = validator.list_violations(&invalid, 10);
            assert!(violations[0].to_string().contains(&expected), "{schema}: {violations:?}");
        }
    }
}

#[test]
fn an_invalid_leaf_takes_precedence_over_tag_mismatches_in_other_branches() {
    let build_branch =
        |tag| json!({"type": "object", "properties": {"op": {"const": tag}, "a": {"$ref": "#"}}});
    let schema = json!({"oneOf": [{"type": "integer"}, build_branch("neg"), build_branch("abs")]});
    for depth in [1, 12, 19, 30] {
        let instance = (0..depth).fold(json!("x"), |inner, _| json!({"op": "abs", "a": inner}));
        assert_eq!(validate(schema.clone(), &instance).unwrap_err().cause.unwrap().path, "/a".repeat(depth));
    }
}

#[test]
fn fan_out_on_one_value_is_bounded() {
    for keyword in ["allOf", "anyOf"] {
        let validator = Validator::new(build_reference_chain(60, keyword, 2)).unwrap();
        assert_eq!(validator.validate(&json!({"a": 1})), Ok(()), "{keyword}");
        assert_eq!(validator.validate(&json!({"a": "x"})).unwrap_err().path, "/a", "{keyword}");
        assert_eq!(validator.list_violations(&json!({"a": "x"}), 3)[0].path, "/a", "{keyword}");
    }
}

#[test]
fn reference_chains_cannot_overflow_the_stack() {
    for (length, depth) in [(1, 127), (2, 85), (50, 5), (125, 2), (250, 1)] {
        let validator = Validator::load(build_reference_chain(length, "anyOf", 1)).unwrap();
        assert_eq!(validator.validate(&nest_value(depth, json!(1))), Ok(()), "{length}");
        assert!(validator.validate(&nest_value(depth, json!("x"))).is_err(), "{length}");
    }
    for length in [50, 2_000] {
        let validator = Validator::load(build_reference_chain(length, "anyOf", 1)).unwrap();
        let violation = validator.validate(&nest_value(100, json!(1))).unwrap_err();
        assert!(violation.message.contains("levels of nesting"), "{violation}");
    }
    let compile_chain = |length| {
        let mut schema = build_reference_chain(length, "oneOf", 2);
        schema["properties"]["a"]["unevaluatedProperties"] = false.into();
        Validator::new(schema).map(drop)
    };
    assert_eq!(compile_chain(63), Ok(()));
    assert!(compile_chain(5_000).unwrap_err().message.contains("in a row"));
}

#[test]
fn expensive_instances_exceed_the_work_limit() {
    let backtracking = "^(a|aa)+(?!b)\\1$";
    let near_match = "a".repeat(60) + "c";
    let tiny_numbers = parse_json(&format!("[{}]", ["1e-9990"; 1_000].join(",")));
    for (schema, instance, path) in [
        (json!({"items": {"pattern": backtracking}}), json!(vec![&near_match; 1_000]), "/0"),
        (json!({"patternProperties": {backtracking: false}}), json!({&near_match: 1}), "/aaa"),
        (json!({"pattern": "(?=a).*x"}), json!("a".repeat(200_000)), ""),
        (json!({"pattern": "^((?=.*z).)*$"}), json!("a".repeat(200_000) + "z"), ""),
        (json!({"items": {"not": {"type": "integer"}}}), tiny_numbers, "/"),
        (parse_json(r#"{"items": {"multipleOf": 3e-9990}}"#), json!(vec![3; 1_000]), "/"),
        (json!({"items": {"allOf": vec![json!({"not": false}); 4_000]}}), json!(vec![0; 50_000]), "/"),
    ] {
        let violation = validate(schema, &instance).unwrap_err();
        assert!(
            violation.message.contains("exceeds the work limit") && violation.path.starts_with(path),
            "{violation}"
        );
    }
}

#[test]
fn extreme_numbers_are_validated_exactly() {
    for (schema, instance, is_valid) in [
        (r#"{"type": "integer"}"#, "1e999999999", true),
        (r#"{"type": "integer"}"#, "1e-999999999", false),
        (r#"{"maximum": 10}"#, "1e999999999", false),
        (r#"{"multipleOf": 0.01}"#, "1e999999999", true),
        (r#"{"multipleOf": 7}"#, "1e999999999", false),
        (r#"{"enum": [1, 10e999999998]}"#, "1e999999999", true),
        (r#"{"const": 12345678901234567890123456}"#, "12345678901234567890123457", false),
        (r#"{"maximum": 12345678901234567890123456}"#, "12345678901234567890123457", false),
        (r#"{"uniqueItems": true}"#, "[1e999999999, 1e999999998]", true),
        (r#"{"uniqueItems": true}"#, r#"[{"a": 1, "b": [100]}, {"b": [1e2], "a": 1.0}]"#, false),
    ] {
        assert_eq!(
            validate(parse_json(schema), &parse_json(instance)).is_ok(),
            is_valid,
            "{schema} {instance}"
        );
    }
}

#[test]
fn large_instances_stay_within_the_work_limit() {
    let numbers_with_one_f64: Vec<_> = (0..50_000).map(|index| format!("1{index:040}")).collect();
    assert_eq!(
        validate(json!({"uniqueItems": true}), &parse_json(&format!("[{}]", numbers_with_one_f64.join(",")))),
        Ok(())
    );

    let code = json!({"type": "string", "pattern": "^(?!-)[a-z-]+$"});
    let note = json!({"anyOf": [{"type": "null"}, {"type": "string", "pattern": "^.{0,100000}$"}]});
    let row =
        json!({"properties": {"code": code, "note": note, "price": {"minimum": 0, "multipleOf": 0.01}}});
    let rows = vec![json!({"code": "ab-c", "note": "é", "price": 19.9}); 50_000];
    assert_eq!(validate(json!({"items": row}), &rows.into()), Ok(()));
    assert_eq!(validate(json!({"pattern": "^((?!secret).)*$"}), &json!("a".repeat(100_000))), Ok(()));
}

#[test]
fn many_errors_under_long_keys_are_truncated() {
    let schema =
        json!({"anyOf": [{"type": "null"}, {"additionalProperties": {"items": {"type": "string"}}}]});
    let violation = validate(schema, &json!({"k".repeat(1 << 20): vec![0; 100_000]})).unwrap_err();
    assert_eq!(violation.cause.unwrap().message, "0 is not of type \"string\"");
}

#[test]
fn the_cause_comes_from_the_intended_branch() {
    let build_branch = |kind: &str, field: &str| json!({"type": "object", "properties": {"kind": {"const": kind}, field: {"type": "number"}}, "required": [field]});
    let schema = json!({"oneOf": [{"type": "null"}, build_branch("circle", "radius"), build_branch("square", "side")]});
    for (instance, expected) in [
        (json!({"kind": "square"}), Some("\"side\" is a required property")),
        (json!({"kind": "square", "side": "2"}), Some("at /side: \"2\" is not of type \"number\"")),
        (json!(3), None),
    ] {
        let cause = validate(schema.clone(), &instance).unwrap_err().cause;
        assert_eq!(cause.map(|cause| cause.to_string()).as_deref(), expected);
    }
}

#[test]
fn defaults_under_a_recursive_all_of_are_inserted_once() {
    let branch = json!({"properties": {"a": {"$ref": "#"}, "unit": {"default": "kg"}}});
    let instance =
        parse_json(&insert_defaults(json!({"allOf": [branch, branch]}), &nest_value(90, json!({}))).unwrap());
    assert_eq!(instance.pointer(&"/a".repeat(90)), Some(&json!({"unit": "kg"})));
}

#[test]
fn defaults_cannot_multiply_an_instance_without_limit() {
    let schema = json!({"items": {"properties": {"text": {"default": "x".repeat(1 << 20)}}}});
    let violation = insert_defaults(schema, &json!(vec![json!({}); 10_000])).unwrap_err();
    assert!(violation.message.contains("defaults exceeds the work limit"), "{violation}");
}

/// Keys repeat, and objects are on both sides of the size from which they have an index.
fn generate_json(rng: &mut fastrand::Rng, depth: usize) -> String {
    const SCALARS: [&str; 12] = [
        "null",
        "true",
        "false",
        "0",
        "536870911",
        "536870912",
        "-7",
        "1.50",
        "123456789012345678901234567890",
        r#""""#,
        r#""\u00e9\n""#,
        r#""a text that is longer than a short one""#,
    ];
    let length = if rng.bool() { rng.usize(..4) } else { rng.usize(..40) };
    match rng.u8(..3) {
        0 if depth > 0 => {
            format!("[{}]", Vec::from_iter((0..length).map(|_| generate_json(rng, depth - 1))).join(", "))
        }
        1 if depth > 0 => {
            let generate_entry =
                |_| format!("\"{}\": {}", "k".repeat(rng.usize(..40)), generate_json(rng, depth - 1));
            format!("{{{}}}", Vec::from_iter((0..length).map(generate_entry)).join(", "))
        }
        _ => SCALARS[rng.usize(..SCALARS.len())].to_owned(),
    }
}

#[test]
fn a_document_has_the_same_content_as_a_tree() {
    let (mut rng, any_value) = (fastrand::Rng::with_seed(1), Validator::new(json!({})).unwrap());
    for _ in 0..200 {
        let text = generate_json(&mut rng, 2);
        let (tree, document) = (parse_json(&text), Document::parse(&text, Ok).unwrap());
        assert_eq!(any_value.write_with_defaults(&document, WorkLimit::DEFAULT), Ok(tree.to_string()));
        // `const` looks up every key.
        let validator = Validator::new(json!({"const": tree})).unwrap();
        assert_eq!(validator.validate_document(&document, WorkLimit::DEFAULT), Ok(()), "{text}");
    }
}

#[test]
fn formats_are_asserted_only_on_request() {
    let (schema, instance) = (json!({"format": "date"}), json!("2025-13-01"));
    assert_eq!(validate(schema.clone(), &instance), Ok(()));
    assert!(Validator::with_formats(schema).unwrap().validate(&instance).is_err());
}

#[test]
fn decimals_order_by_value() {
    let ascending = [
        "-1e999999999",
        "-10",
        "-9.5",
        "-1e-400",
        "0",
        "0.05",
        "0.1",
        "0.10000000000000000001",
        "9",
        "10",
        "1e400",
    ];
    assert!(ascending.map(Decimal::parse).is_sorted_by(|left, right| left < right));
    for (left, right) in [("-0.0", "0"), ("100", "1E+2"), ("0.0012", "12.0e-4")] {
        assert_eq!(Decimal::parse(left), Decimal::parse(right));
    }
}

fn generate_instance(rng: &mut fastrand::Rng, depth: usize) -> Value {
    match rng.usize(..if depth == 0 { 4 } else { 8 }) {
        0 => rng.choice([json!(null), json!(true), json!(1.0), json!(2.5)]).unwrap(),
        1 => json!(rng.i8(0..3)),
        2 | 3 => json!(rng.choice(["", "a", "ab"])),
        4 | 5 => (0..rng.usize(..4)).map(|_| generate_instance(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..4)).map(|_| (rng.char('a'..='c'), generate_instance(rng, depth - 1))).collect(),
    }
}

fn generate_schema(rng: &mut fastrand::Rng, depth: usize) -> Value {
    let mut schema = json!({});
    for _ in 0..rng.usize(1..3) {
        let (keyword, argument) = match rng.usize(..if depth == 0 { 6 } else { 12 }) {
            0 => ("type", json!(rng.choice(["string", "integer", "object", "array"]))),
            1 => ("enum", json!([generate_instance(rng, 1), generate_instance(rng, 0)])),
            2 => ("uniqueItems", json!(true)),
            3 => ("required", json!(["a"])),
            4 => (rng.choice(["minimum", "maxLength", "minItems"]).unwrap(), json!(1)),
            5 => ("const", generate_instance(rng, 1)),
            6 | 7 => (
                rng.choice(["allOf", "anyOf", "oneOf"]).unwrap(),
                json!([generate_schema(rng, depth - 1), generate_schema(rng, depth - 1)]),
            ),
            8 => ("properties", json!({"a": generate_schema(rng, depth - 1), "b": {"$ref": "#"}})),
            _ => {
                let keywords = [
                    "items",
                    "not",
                    "contains",
                    "propertyNames",
                    "additionalProperties",
                    "unevaluatedItems",
                    "unevaluatedProperties",
                ];
                (rng.choice(keywords).unwrap(), generate_schema(rng, depth - 1))
            }
        };
        schema[keyword] = argument;
    }
    schema
}

/// Stored results contain these messages, so they must equal those of the unmetered validator.
#[test]
fn results_and_messages_equal_those_of_the_unmetered_validator() {
    let draft_7 = "http://json-schema.org/draft-07/schema#";
    let mut schemas = vec![
        json!({"$schema": draft_7, "items": [true], "additionalItems": false}),
        json!({"items": {"pattern": "^(?!ab)a"}}),
    ];
    schemas.extend((0..400).map(|seed| generate_schema(&mut fastrand::Rng::with_seed(seed), 3)));
    let mut rng = fastrand::Rng::with_seed(0);
    for schema in schemas {
        let reference = jsonschema::validator_for(&schema).unwrap();
        let validator = Validator::new(schema.clone()).unwrap();
        for _ in 0..40 {
            let instance = generate_instance(&mut rng, 3);
            let expected = reference.validate(&instance).map_err(|error| {
                let is_masked = error.instance().is_array() || error.instance().is_object();
                let message =
                    if is_masked { error.masked_with("the value").to_string() } else { error.to_string() };
                (error.instance_path().to_string(), crate::violation::truncate_text(&message).to_owned())
            });
            let actual =
                validator.validate(&instance).map_err(|violation| (violation.path, violation.message));
            assert_eq!(actual, expected, "{schema} {instance}");
        }
    }
}
