//! Encoding values as cells that a spreadsheet neither evaluates nor converts.
//!
//! Quotes do not prevent either, so such a cell starts with an apostrophe. So does one whose text starts
//! with an apostrophe, which lets a program get the text back by removing one.

use serde_json::{Number, Value};

use crate::{number, terminal::escape_text};

const TEXT_MARKER: char = '\'';

const FORMULA_PREFIXES: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Excel shows a longer integer as `1.23457E+11`, and saves it in that form.
const MAX_INTEGER_DIGITS: usize = 11;

/// Spreadsheets round a number with more digits.
const MAX_SIGNIFICANT_DIGITS: usize = 15;

const MONTHS: &str = "january february march april may june july august september october november december";

pub fn encode_value(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Bool(value) => value.to_string(),
        Value::Number(number) if is_exact_in_spreadsheet(number) => number.to_string(),
        Value::Number(number) => format!("{TEXT_MARKER}{number}"),
        Value::String(text) => encode_text(text),
        Value::Array(_) | Value::Object(_) => encode_text(&value.to_string()),
    }
}

pub fn encode_text(text: &str) -> String {
    let (cell, trimmed) = (escape_text(text), text.trim());
    let needs_marker = text.starts_with([TEXT_MARKER, '\t', '\r', '\n'])
        || trimmed.starts_with(FORMULA_PREFIXES)
        || is_constant(trimmed)
        || is_number_or_date(trimmed) && !is_displayed_unchanged(text);
    if needs_marker { format!("{TEXT_MARKER}{cell}") } else { cell.into() }
}

pub fn decode_text(cell: &str) -> &str {
    cell.trim_prefix(TEXT_MARKER)
}

fn is_exact_in_spreadsheet(number: &Number) -> bool {
    let magnitude = number.as_f64().map_or(f64::INFINITY, f64::abs);
    let digit_count = number::get_significant_digits(number.as_str()).len();
    let is_in_range = magnitude.is_normal() && magnitude < 10_f64.powi(MAX_INTEGER_DIGITS as i32);
    digit_count == 0 || is_in_range && digit_count <= MAX_SIGNIFICANT_DIGITS
}

/// A boolean, or an error such as `#N/A` or `#REF!`.
fn is_constant(text: &str) -> bool {
    ["true", "false", "#n/a"].iter().any(|constant| text.eq_ignore_ascii_case(constant))
        || text.starts_with('#') && text.ends_with(['!', '?']) && !text.contains(' ')
}

/// Such as `007`, `1e5`, `50%`, `(5)`, `3-4`, `SEPT2`, `9:30 pm` or `3月4日`.
fn is_number_or_date(text: &str) -> bool {
    let starts_with_letter = text.starts_with(char::is_alphabetic);
    let is_date_word = |word: &str| {
        let word = word.to_lowercase();
        word.len() >= 3 && MONTHS.split(' ').any(|month| month.starts_with(&word))
            || !starts_with_letter && "e t a p am pm 年 月 日 时 分 秒".split(' ').any(|unit| unit == word)
    };
    let is_punctuation = |character| " \u{a0}\u{202f}.,/:-+%()$€£¥￥".contains(character);
    let mut words = text.split(|character: char| character.is_numeric() || is_punctuation(character));
    text.contains(char::is_numeric) && words.all(|word| word.is_empty() || is_date_word(word))
}

/// A short integer with no leading zero is displayed identically as text and as a number.
fn is_displayed_unchanged(text: &str) -> bool {
    text.len() <= MAX_INTEGER_DIGITS && text.parse::<u64>().is_ok_and(|number| number.to_string() == text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_a_spreadsheet_would_evaluate_or_convert_is_marked() {
        for text in [
            "=1+1",
            " =A1",
            "+86 21 5555",
            "-2+3",
            "@SUM(A1)",
            "＝1",
            "\t=1",
            "'quoted'",
            "01234",
            "123456789012",
            "3.10",
            "1e5",
            "50%",
            "(5)",
            "$5",
            "1,234",
            "3-4",
            "1/2",
            "2025-03-31",
            "9:30 PM",
            "SEPT2",
            "3月4日",
            "０１２",
            "TRUE",
            "#N/A",
            "#REF!",
        ] {
            let cell = encode_text(text);
            assert_eq!((cell.as_str(), decode_text(&cell)), (format!("'{text}").as_str(), text));
        }
    }

    #[test]
    fn other_text_is_unchanged() {
        for text in
            ["", "42", "0", "A-1001", "2 items", "a=b", "客户发票", "May", "# Title", "[1,2]", "a,\"b\"\nc"]
        {
            assert_eq!(encode_text(text), text);
        }
        assert_eq!(encode_text("a\u{1b}[2J"), "a\\u001b[2J");
    }

    #[test]
    fn a_number_stays_a_number_unless_it_would_lose_digits() {
        for (json, expected) in [
            ("-5", "-5"),
            ("0.00", "0.00"),
            ("19.90", "19.90"),
            ("99999999999", "99999999999"),
            ("100000000000", "'100000000000"),
            ("-12345678901234567890123456", "'-12345678901234567890123456"),
            ("0.30000000000000004", "'0.30000000000000004"),
            ("1e-999", "'1e-999"),
        ] {
            assert_eq!(encode_value(&serde_json::from_str(json).unwrap()), expected);
        }
    }
}
