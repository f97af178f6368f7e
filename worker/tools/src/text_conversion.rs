//! Decides whether a tool's text is a string or serialized JSON.

use hopwise_http::{LARGE_VALUE_BYTES, json_text::compact_json};
use jsonschema::json::cmp;
use serde_json::{Number, Value, json};

use crate::output::quote_text;

/// Bounds the traversal of a recursive output schema.
const MAX_VISITED_SCHEMAS: usize = 256;
const NUMBER_KEYWORDS: [&str; 5] =
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
const STRING_KEYWORDS: [&str; 3] = ["pattern", "minLength", "maxLength"];

/// The format that the transport declares for a text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TextFormat {
    /// An HTTP body with a JSON media type.
    Json,
    /// A command's stdout or any other HTTP body. Many services label their JSON `text/plain`.
    Undeclared,
    /// MCP text content, into which servers often serialize an object or an array.
    Text,
}

/// Converts `text` to the JSON of a tool's result, or returns `None` if it is too large for a JSON string.
/// `output_schema_json` is empty if the caller has no schema.
pub(crate) fn convert_text(text: &str, format: TextFormat, output_schema_json: &str) -> Option<String> {
    let string = match format {
        TextFormat::Text => text,
        TextFormat::Json | TextFormat::Undeclared => text.trim_end_matches(['\r', '\n']),
    };
    let json = compact_json(text).ok();
    json.filter(|json| !is_string_result(text, json, string, format, output_schema_json))
        .or_else(|| quote_text(string))
}

/// Whether the result of `text` is `string` instead of `json`.
fn is_string_result(
    text: &str,
    json: &str,
    string: &str,
    format: TextFormat,
    output_schema_json: &str,
) -> bool {
    // A large array or object is represented by an empty one, so a `const` or an `enum` does not match it.
    let parsed = match json.as_bytes()[0] {
        b'"' => return format == TextFormat::Text,
        b'[' | b'{' if output_schema_json.is_empty() => return false,
        b'[' if json.len() > LARGE_VALUE_BYTES => json!([]),
        b'{' if json.len() > LARGE_VALUE_BYTES => json!({}),
        _ => serde_json::from_str(json).unwrap_or_default(),
    };
    let prefers_string = match (&parsed, format) {
        (Value::Array(_) | Value::Object(_), _) | (_, TextFormat::Json) => false,
        (_, TextFormat::Text) => true,
        (Value::Number(number), TextFormat::Undeclared) => !is_round_trip(number, text.trim()),
        (_, TextFormat::Undeclared) => false,
    };
    let Ok(schema) = serde_json::from_str::<Value>(output_schema_json) else { return prefers_string };
    let is_allowed = |value: &Value| allows_type(&schema, &schema, value, &mut 0);
    (prefers_string || !is_allowed(&parsed)) && is_allowed(&string.into())
}

/// Whether a 64-bit integer or an `f64` prints `number` as `text`.
fn is_round_trip(number: &Number, text: &str) -> bool {
    let integer = number.as_u64().map(Number::from).or_else(|| number.as_i64().map(Number::from));
    integer.or_else(|| Number::from_f64(number.as_f64()?)).is_some_and(|printed| printed.as_str() == text)
}

/// Whether `schema` allows the type of `value`. The orchestrator validates the rest.
fn allows_type(root: &Value, schema: &Value, value: &Value, visited_count: &mut usize) -> bool {
    *visited_count += 1;
    if *visited_count > MAX_VISITED_SCHEMAS {
        return true;
    }
    let has_any_keyword = |keywords: &[&str]| keywords.iter().any(|keyword| schema.get(keyword).is_some());
    let is_type_allowed = match &schema["type"] {
        Value::String(name) => has_type(value, name),
        Value::Array(names) => names.iter().filter_map(Value::as_str).any(|name| has_type(value, name)),
        _ => match (has_any_keyword(&NUMBER_KEYWORDS), has_any_keyword(&STRING_KEYWORDS)) {
            (true, false) => value.is_number(),
            (false, true) => value.is_string(),
            _ => schema != false,
        },
    };
    let is_equal = |other: &Value| cmp::equal(other, value);
    let target = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    let mut is_allowed = |subschema: &Value| allows_type(root, subschema, value, visited_count);
    is_type_allowed
        && schema.get("const").is_none_or(is_equal)
        && schema["enum"].as_array().is_none_or(|values| values.iter().any(is_equal))
        && schema["allOf"].as_array().into_iter().flatten().chain(target).all(&mut is_allowed)
        && ["anyOf", "oneOf"].iter().all(|keyword| {
            schema[keyword].as_array().is_none_or(|alternatives| alternatives.iter().any(&mut is_allowed))
        })
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => {
            name == "number" || name == "integer" && !number.as_str().contains(['.', 'e'])
        }
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

#[cfg(test)]
mod tests {
    use super::{TextFormat::*, *};

    const LONG_ID: &str = "12345678901234567890123456";

    #[test]
    fn without_a_schema_the_format_determines_the_type() {
        for (text, format, expected) in [
            ("42\n", Undeclared, "42"),
            ("   -42\n", Undeclared, "-42"),
            ("3.5", Undeclared, "3.5"),
            ("1.0", Undeclared, "1.0"),
            ("18446744073709551615", Undeclared, "18446744073709551615"),
            ("18446744073709551616", Undeclared, r#""18446744073709551616""#),
            ("3.10\r\n", Undeclared, r#""3.10""#),
            ("1e5", Undeclared, r#""1e5""#),
            ("1e999", Undeclared, r#""1e999""#),
            ("007", Undeclared, r#""007""#),
            ("-0", Undeclared, r#""-0""#),
            ("0.12345678901234567890", Undeclared, r#""0.12345678901234567890""#),
            ("true", Undeclared, "true"),
            (r#""a""#, Undeclared, r#""a""#),
            (
                r#"{"a": [3.10, 12345678901234567890123456]}"#,
                Undeclared,
                r#"{"a":[3.10,12345678901234567890123456]}"#,
            ),
            ("3.10", Json, "3.10"),
            ("not JSON\n", Json, r#""not JSON""#),
            ("42\n", Text, r#""42\n""#),
            (r#""a""#, Text, r#""\"a\"""#),
            ("[3.10]", Text, "[3.10]"),
        ] {
            assert_eq!(convert_text(text, format, "").unwrap(), expected, "{text} {format:?}");
        }
    }

    #[test]
    fn a_schema_determines_the_type_in_every_format() {
        for (schema, text, expected_string) in [
            (r#"{"type": "string"}"#, "3.10", true),
            (r#"{"type": "string"}"#, "42", true),
            (r#"{"type": "string"}"#, "true", true),
            (r#"{"type": "string"}"#, "null", true),
            (r#"{"type": "string"}"#, r#"{"a": 1}"#, true),
            (r#"{"type": ["string", "null"]}"#, "42", true),
            (r#"{"type": ["integer", "string"]}"#, "3.5", true),
            (r#"{"type": ["object", "string"]}"#, "{}", false),
            (r#"{"enum": ["1", 2]}"#, "1", true),
            (r#"{"enum": ["auto", 3.1]}"#, "3.10", false),
            (r#"{"pattern": "^4"}"#, "42", true),
            (r#"{"anyOf": [{"type": "string"}, {"type": "null"}]}"#, "42", true),
            (r##"{"allOf": [{"$ref": "#/$defs/id"}], "$defs": {"id": {"type": "string"}}}"##, "42", true),
            (r##"{"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}"##, "[]", false),
            (r#"{"type": "number"}"#, "3.10", false),
            (r#"{"type": "integer"}"#, LONG_ID, false),
            (r#"{"type": "integer"}"#, "3.00", false),
            (r#"{"maximum": 3}"#, "3.10", false),
            (r#"{"type": "boolean"}"#, "true", false),
        ] {
            let expected = if expected_string { Value::from(text).to_string() } else { text.into() };
            for format in [Json, Undeclared, Text] {
                assert_eq!(
                    convert_text(text, format, schema).unwrap(),
                    expected,
                    "{schema} {text} {format:?}"
                );
            }
        }
        assert_eq!(convert_text(r#""42""#, Undeclared, r#"{"type": "string"}"#).unwrap(), r#""42""#);
    }
}
