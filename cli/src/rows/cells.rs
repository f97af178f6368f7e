//! Converting a CSV cell to the type of its schema property. Ambiguous text is an error.

use jiff::civil::Date;
use serde_json::{Number, Value};

use crate::number::{exceeds_64_bits, round_to_64_bits};

/// Each message completes "`COLUMN` is TEXT: ".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CellError {
    #[error("it needs a value")]
    MissingValue,
    #[error("the schema allows only an empty cell")]
    ExpectedEmpty,
    #[error("write true or false")]
    InvalidBoolean,
    #[error("write a whole number, such as 1234")]
    InvalidInteger,
    #[error("write a number, such as 1234.5")]
    InvalidNumber,
    #[error("write a date, such as 2025-03-31")]
    InvalidDate,
    #[error("write the {type_name} as JSON")]
    InvalidJson { type_name: String },
    #[error("it could be {integer} or a fraction; write {integer} or {decimal}0")]
    AmbiguousNumber { integer: String, decimal: String },
    #[error("it could be {0} or {1}; write the date as one of those")]
    AmbiguousDate(Date, Date),
}

/// `None` omits the property, so that its default applies.
pub fn parse_cell(
    cell: &str,
    schema: &Value,
    is_required: bool,
    separator: u8,
) -> Result<Option<Value>, CellError> {
    let (type_names, text) = (list_type_names(schema), cell.trim());
    if text.is_empty() {
        return match () {
            // A column that is not in the schema is always present, so that templates can refer to it.
            () if schema.is_null() => Ok(Some(cell.into())),
            () if !is_required || schema.get("default").is_some() => Ok(None),
            () if type_names.contains(&"null") => Ok(Some(Value::Null)),
            () => Err(CellError::MissingValue),
        };
    }
    if let Some(value) = find_enum_value(schema, text) {
        return Ok(Some(value.clone()));
    }
    if type_names.is_empty() || type_names.contains(&"string") {
        return Ok(Some(if schema["format"] == "date" {
            parse_date(text)?.to_string().into()
        } else {
            cell.into()
        }));
    }
    let mut last_error = CellError::ExpectedEmpty;
    for type_name in type_names {
        let result = match type_name {
            "integer" | "number" => parse_number(text, type_name == "integer", separator),
            "boolean" => parse_boolean(text),
            "array" | "object" => {
                serde_json::from_str(text).map_err(|_| CellError::InvalidJson { type_name: type_name.into() })
            }
            _ => continue,
        };
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn list_type_names(schema: &Value) -> Vec<&str> {
    let alternatives = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    let listed = schema["type"].as_array().into_iter().flatten().filter_map(Value::as_str);
    schema["type"].as_str().into_iter().chain(listed).chain(alternatives.flat_map(list_type_names)).collect()
}

/// Prefers an exact match to a case-insensitive one.
fn find_enum_value<'a>(schema: &'a Value, text: &str) -> Option<&'a Value> {
    let values = schema["enum"].as_array()?;
    let to_text = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.as_str() != text => shorten_number(number.clone()).to_string(),
        _ => value.to_string(),
    };
    let exact_match = values.iter().find(|value| to_text(value) == text);
    exact_match.or_else(|| values.iter().find(|value| to_text(value).to_lowercase() == text.to_lowercase()))
}

fn parse_boolean(text: &str) -> Result<Value, CellError> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "y" | "1" => Ok(true.into()),
        "false" | "no" | "n" | "0" => Ok(false.into()),
        _ => Err(CellError::InvalidBoolean),
    }
}

fn parse_number(text: &str, requires_integer: bool, separator: u8) -> Result<Value, CellError> {
    let invalid = if requires_integer { CellError::InvalidInteger } else { CellError::InvalidNumber };
    let text = text.replace('−', "-");
    let unsigned = text.trim_prefix(['-', '+']);
    let sign = if text.starts_with('-') { "-" } else { "" };
    // The last `.` or `,` is the decimal separator, unless all of the text parses as groups of thousands.
    let decimal = unsigned.rfind(['.', ',']).and_then(|index| {
        let (integer, decimal_separator) = (&unsigned[..index], &unsigned[index..=index]);
        let digits = remove_grouping(integer).filter(|_| !integer.contains(decimal_separator))?;
        Some(format!("{digits}.{}", &unsigned[index + 1..]))
    });
    let normalized = match (remove_grouping(unsigned), decimal) {
        // In a comma-separated file, `.` is the decimal separator.
        (Some(_), Some(decimal)) if separator == b',' && unsigned.contains('.') => decimal,
        (Some(integer), Some(decimal)) if requires_integer && !decimal.ends_with(".000") => integer,
        (Some(integer), Some(decimal)) => {
            let [integer, decimal] = [integer, decimal].map(|digits| format!("{sign}{digits}"));
            return Err(CellError::AmbiguousNumber { integer, decimal });
        }
        (Some(normalized), None) | (None, Some(normalized)) => normalized,
        (None, None) => unsigned.into(),
    };
    if !normalized.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
        return Err(invalid);
    }
    let normalized = format!("{sign}{normalized}");
    let digits =
        normalized.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    let digits = digits.map_or(normalized.as_str(), |(digits, _)| digits);
    let is_integer =
        digits.ends_with(|last: char| last.is_ascii_digit()) && !digits.contains(['.', 'e', 'E']);
    match (digits.parse::<i64>(), normalized.parse::<f64>()) {
        (Ok(number), _) => Ok(number.into()),
        (_, Ok(_)) if is_integer => parse_decimal(digits).map(Value::Number).ok_or(invalid),
        // An integer that a spreadsheet exported as 1.23E+11 has lost digits, so it is rejected.
        (_, Ok(number)) if !requires_integer && number.is_finite() => {
            parse_decimal(&normalized).map(|number| shorten_number(number).into()).ok_or(invalid)
        }
        _ => Err(invalid),
    }
}

/// Also accepts what JSON forbids: leading zeros, and a point with no digit on one side.
fn parse_decimal(text: &str) -> Option<Number> {
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{sign}{:0>1}{point}{fraction}{exponent}", integer.trim_start_matches('0')).parse().ok()
}

/// The shortest literal that preserves every significant digit.
fn shorten_number(number: Number) -> Number {
    if exceeds_64_bits(&number) { number } else { round_to_64_bits(&number) }
}

/// The digits of `1234`, or of `1,234` with any one thousands separator.
fn remove_grouping(text: &str) -> Option<String> {
    let Some(separator) = text.chars().find(|character| !character.is_ascii_digit()) else {
        return Some(text.into());
    };
    let groups: Vec<_> = text.split(separator).collect();
    let is_grouped = ",. '’\u{a0}\u{202f}".contains(separator)
        && (1..=3).contains(&groups[0].len())
        && !text.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    Some(groups.concat()).filter(|digits| is_grouped && digits.bytes().all(|digit| digit.is_ascii_digit()))
}

fn parse_date(text: &str) -> Result<Date, CellError> {
    const DATE_FORMATS: [&str; 14] = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%d.%m.%Y",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d-%m-%Y",
        "%m-%d-%Y",
        "%d %b %Y",
        "%d %B %Y",
        "%d-%b-%Y",
        "%b %d, %Y",
        "%B %d, %Y",
        "%Y-%m-%d 00:00:00",
    ];
    // A two-digit year makes both the century and the field order ambiguous.
    let candidates = DATE_FORMATS.iter().filter_map(|format| Date::strptime(format, text).ok());
    let mut candidates: Vec<_> = candidates.filter(|date| date.year() >= 1000).collect();
    candidates.dedup();
    match candidates[..] {
        [date] => Ok(date),
        [first, second, ..] => Err(CellError::AmbiguousDate(first, second)),
        [] => Err(CellError::InvalidDate),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_are_parsed_and_ambiguous_ones_are_rejected() {
        for (text, separator, expected) in [
            ("42", b',', Some(json!(42))),
            ("-0.5", b',', Some(json!(-0.5))),
            ("−3", b',', Some(json!(-3))),
            ("1.234", b',', Some(json!(1.234))),
            ("0,125", b';', Some(json!(0.125))),
            ("12,5", b';', Some(json!(12.5))),
            ("1.234,5", b';', Some(json!(1234.5))),
            ("1,234.5", b',', Some(json!(1234.5))),
            ("1 234 567", b';', Some(json!(1_234_567))),
            ("1,234,567", b',', Some(json!(1_234_567))),
            ("1.5e3", b',', Some(json!(1500.0))),
            ("9007199254740993.0", b',', Some(json!(9_007_199_254_740_993_u64))),
            ("1.234", b';', None),
            ("1,234", b',', None),
            ("1,2,3", b',', None),
            ("1.234.5", b',', None),
            ("--1", b',', None),
            ("NaN", b',', None),
            ("1e999", b',', None),
            ("12%", b',', None),
            ("-", b',', None),
        ] {
            assert_eq!(parse_number(text, false, separator).ok(), expected, "{text}");
        }
        assert_eq!(parse_number("3.0", true, b','), Ok(json!(3)));
        assert_eq!(parse_number("1.200", true, b';'), Ok(json!(1200)));
        assert!(parse_number("1.000", true, b';').is_err());
        assert!(parse_number("3.5", true, b',').is_err());
        assert!(parse_number("1.23E+11", true, b',').is_err());
    }

    #[test]
    fn long_numbers_keep_every_digit() {
        for (text, requires_integer, expected) in [
            ("12345678901234567890123456", true, "12345678901234567890123456"),
            ("-0012345678901234567890123456.00", false, "-12345678901234567890123456"),
            ("18446744073709551615", true, "18446744073709551615"),
            ("1 234 567 890 123 456 789,25", false, "1234567890123456789.25"),
            (".12345678901234567890123456", false, "0.12345678901234567890123456"),
            ("19.90", false, "19.9"),
        ] {
            assert_eq!(parse_number(text, requires_integer, b';').unwrap().to_string(), expected);
        }
    }

    #[test]
    fn a_numeric_enum_value_matches_its_original_and_its_shortest_literal() {
        let schema = serde_json::from_str(r#"{"enum": [1.50, 2]}"#).unwrap();
        for cell in ["1.5", "1.50"] {
            assert_eq!(parse_cell(cell, &schema, true, b',').unwrap().unwrap().to_string(), "1.50");
        }
    }

    #[test]
    fn dates_are_parsed_and_ambiguous_ones_are_rejected() {
        for text in [
            "2025-03-31",
            "2025/3/31",
            "31.03.2025",
            "31/03/2025",
            "3/31/2025",
            "31 Mar 2025",
            "March 31, 2025",
        ] {
            assert_eq!(parse_date(text).unwrap().to_string(), "2025-03-31", "{text}");
        }
        assert!(parse_date("01/02/2024").unwrap_err().to_string().contains("2024-02-01 or 2024-01-02"));
        assert!(parse_date("31/03/25").is_err());
    }
}
