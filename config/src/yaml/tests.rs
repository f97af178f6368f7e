use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::*;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    slots: u32,
    price: f64,
    headers: BTreeMap<String, String>,
    params: Value,
}

fn load_config(source: &str) -> Result<Config, DocumentError> {
    let variables = BTreeMap::from([("SLOTS", "8"), ("LINE", "8\n"), ("NULL", "null"), ("YAML", "a: [b\n#")]);
    let mut document = Document::parse(source)?;
    document.expand_variables(|name, default| variables.get(name).copied().or(default).map(Into::into))?;
    document.deserialize()
}

#[test]
fn resolves_aliases_merge_keys_and_string_tags() {
    for (source, expected) in [
        ("{a: &x [1], b: *x}", json!({"a": [1], "b": [1]})),
        ("{a: &x {k: 1, l: 2}, b: {k: 3, <<: *x}}", json!({"a": {"k": 1, "l": 2}, "b": {"k": 3, "l": 2}})),
        ("{'<<': 1}", json!({"<<": 1})),
        ("[!!str 1, '1', 1, no, True, ~]", json!(["1", "1", 1, "no", true, null])),
        ("---\n---\na: 1\n---\n", json!({"a": 1})),
    ] {
        assert_eq!(parse(source).unwrap().unwrap().to_json(|text| text.parse().ok()), expected, "{source}");
    }
    assert!(parse("# comment\n").unwrap().is_none());
}

#[test]
fn rejects_invalid_structure_and_exceeded_limits() {
    let nest = |depth: usize| format!("{}a{}", "[".repeat(depth), "]".repeat(depth));
    let repeat_alias = |anchor: String, count: usize| format!("[&x {anchor}{}]", ", *x".repeat(count));
    assert!(parse(&nest(MAX_DEPTH)).is_ok());
    for (source, expected) in [
        ("a: 1\n---\nb: 2".to_owned(), ParseErrorKind::MultipleDocuments),
        ("&x [*x]".to_owned(), ParseErrorKind::RecursiveAlias),
        ("!!int 1".to_owned(), ParseErrorKind::UnsupportedTag),
        ("a: {{ b }}".to_owned(), ParseErrorKind::NonScalarKey),
        ("<<: 1".to_owned(), ParseErrorKind::InvalidMerge),
        ("{a: 1, a: 2}".to_owned(), ParseErrorKind::DuplicateKey("a".to_owned())),
        (nest(MAX_DEPTH + 1), ParseErrorKind::DepthLimitExceeded),
        (format!("[&x {}, [*x]]", nest(MAX_DEPTH - 1)), ParseErrorKind::DepthLimitExceeded),
        (
            repeat_alias(format!("[{}]", "a,".repeat(1000)), MAX_ALIAS_NODES / 1000),
            ParseErrorKind::AliasLimitExceeded,
        ),
        (repeat_alias("a".repeat(1 << 16), MAX_ALIAS_BYTES >> 16), ParseErrorKind::AliasLimitExceeded),
    ] {
        assert_eq!(parse(&source).unwrap_err().kind, expected);
    }
}

#[test]
fn infers_scalar_types_after_variable_expansion() {
    for (scalar, expected_json) in [
        ("0.90", "0.90"),
        ("12345678901234567890123456", "12345678901234567890123456"),
        ("0x10", "16"),
        ("1_000", "1000"),
        (".5", "0.5"),
        ("007", r#""007""#),
        ("30s", r#""30s""#),
        ("no", r#""no""#),
        ("!!int '5'", "5"),
        ("'${SLOTS}'", "8"),
        ("${LINE}", "8"),
        ("${SLOTS}0", r#""80""#),
        ("${NULL}", r#""null""#),
        ("${YAML}", r#""a: [b\n#""#),
        ("${UNSET:-true}", "true"),
        ("$${SLOTS}", r#""${SLOTS}""#),
    ] {
        assert_eq!(load_config(&format!("params: {scalar}")).unwrap().params.to_string(), expected_json);
    }
}

#[test]
fn field_types_determine_how_scalars_deserialize() {
    let config = load_config("\u{feff}price: 0.50\r\nheaders: {version: 3.10}\r\n").unwrap();
    assert_eq!((config.price, &*config.headers["version"]), (0.5, "3.10"));
    for source in ["", "# comment\n", "headers:\n"] {
        assert_eq!(load_config(source).unwrap(), Config::default(), "{source}");
    }
}

#[test]
fn errors_have_a_position_and_omit_string_values() {
    for (source, expected_position, expected_message) in [
        ("price: 1\nslost: 1", "2:1", "unknown key `slost`; did you mean `slots`?"),
        ("slots: 1.50", "1:8", "expected u32, found floating point `1.5`"),
        ("headers: secret", "1:10", "expected a map, found text"),
        ("headers: [a]", "1:10", "expected keys and values, found sequence"),
        ("params: [é, '${UNSET}']", "1:13", "the variable `UNSET` is not set"),
        ("\nparams: ${SLOTS", "2:9", "`${` is never closed; write `$${`"),
        ("slots: 1\nslots: 2", "2:1", "the key `slots` is given twice"),
    ] {
        let error = load_config(source).unwrap_err();
        assert!(error.message.starts_with(expected_message), "{error}");
        assert_eq!(error.position.to_string(), expected_position, "{error}");
    }
}

#[test]
fn a_key_path_resolves_to_its_last_existing_key() {
    let document = Document::parse("tools:\n  a: {command: [cat]}\n  b: {}").unwrap();
    assert_eq!(document.create_error(&["tools", "b", "url"], "").position, Position { line: 3, column: 3 });
    assert!(document.contains_text(&["tools", "a"], "cat"));
    assert!(!document.contains_text(&["tools", "b"], "cat"));
}
