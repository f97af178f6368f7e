//! Matches JSON values against patterns.

use serde::Serialize;
use serde_json::Value;

/// A condition that can replace any value in a pattern.
#[derive(Serialize)]
pub enum Matcher {
    /// The value, as a string or as JSON text, contains each substring.
    #[serde(rename = "$contains")]
    Contains(&'static [&'static str]),
    /// The value is equal, and has no additional fields.
    #[serde(rename = "$equals")]
    Equals(Value),
}

/// An object matches if each field that `pattern` lists does; `null` matches an absent field. An array
/// matches element by element.
pub fn is_match(pattern: &Value, actual: &Value) -> bool {
    match (pattern, actual) {
        _ if let Some(expected) = pattern.get("$equals") => expected == actual,
        _ if let Some(Value::Array(substrings)) = pattern.get("$contains") => {
            let text = actual.as_str().map_or_else(|| actual.to_string(), str::to_owned);
            substrings.iter().all(|substring| text.contains(substring.as_str().unwrap()))
        }
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().all(|(name, pattern)| is_match(pattern, &actual[name]))
        }
        (Value::Array(patterns), Value::Array(items)) => {
            patterns.len() == items.len() && patterns.iter().zip(items).all(|(a, b)| is_match(a, b))
        }
        _ => pattern == actual,
    }
}

#[test]
fn patterns_match_only_the_values_that_they_describe() {
    use Matcher::{Contains, Equals};
    use serde_json::json;

    for (rule, pattern, actual, expected) in [
        ("ignores unlisted fields", json!({"a": 1}), json!({"a": 1, "b": 2}), true),
        ("compares listed fields", json!({"a": 1}), json!({"a": 2}), false),
        ("requires listed fields", json!({"a": 1}), json!({}), false),
        ("compares array lengths", json!([1]), json!([1, 2]), false),
        ("compares array elements", json!([1, 2]), json!([2, 1]), false),
        ("requires every substring", json!(Contains(&["a", "z"])), json!("abc"), false),
        ("refuses additional fields", json!(Equals(json!({}))), json!({"a": 1}), false),
    ] {
        assert_eq!(is_match(&pattern, &actual), expected, "{rule}");
    }
}
