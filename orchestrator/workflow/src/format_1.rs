//! The semantics under which journal entries of format 1 were first applied.
//!
//! Applying such an entry again must produce the same state. In format 1:
//!
//! - values of different types are ordered by MiniJinja's rules
//! - a number is a 64-bit integer or else the nearest `f64`, and a longer integer in YAML is text
//! - a schema violation names no branch of `anyOf` or `oneOf`

use std::cell::Cell;

use hopwise_schema::WorkLimit;
use minijinja::Value;
use serde_json::{Number, Value as Json};

use crate::number::has_integer_syntax;

/// Format 1 had no limit. This one admits the validations that terminated in format 1, and stops the rest.
pub(crate) const WORK_LIMIT: WorkLimit = WorkLimit(16);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("number out of range")]
pub struct NumberOutOfRange;

thread_local! {
    static IS_ACTIVE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body` with format 1's comparisons and numbers on this thread.
pub fn with_semantics<T>(body: impl FnOnce() -> T) -> T {
    run_with_activation(true, body)
}

pub(crate) fn without_semantics<T>(body: impl FnOnce() -> T) -> T {
    run_with_activation(false, body)
}

/// Whether this thread is inside [`with_semantics`]. A cache of parsed values must be keyed on it.
pub fn is_active() -> bool {
    IS_ACTIVE.get()
}

fn run_with_activation<T>(is_active: bool, body: impl FnOnce() -> T) -> T {
    struct RestoreGuard(bool);
    impl Drop for RestoreGuard {
        fn drop(&mut self) {
            IS_ACTIVE.set(self.0);
        }
    }
    let _guard = RestoreGuard(IS_ACTIVE.replace(is_active));
    body()
}

/// Inside [`with_semantics`], replaces each number in `value` with its value in format 1.
pub(crate) fn round_numbers_if_active(value: &mut Json) -> Result<(), NumberOutOfRange> {
    if is_active() { round_numbers(value) } else { Ok(()) }
}

fn round_numbers(value: &mut Json) -> Result<(), NumberOutOfRange> {
    match value {
        Json::Number(number) if !is_64_bit_integer(number.as_str()) => {
            *number = round_number(number.as_str())?;
        }
        Json::Array(items) => items.iter_mut().try_for_each(round_numbers)?,
        Json::Object(map) => map.values_mut().try_for_each(round_numbers)?,
        _ => {}
    }
    Ok(())
}

fn is_64_bit_integer(text: &str) -> bool {
    text.parse::<u64>().is_ok() || (text != "-0" && text.parse::<i64>().is_ok())
}

/// Parses a JSON number that is not a 64-bit integer.
pub(crate) fn round_number(text: &str) -> Result<Number, NumberOutOfRange> {
    text.parse().ok().and_then(Number::from_f64).ok_or(NumberOutOfRange)
}

/// Parses a plain YAML scalar. `None` if it is a string in format 1.
pub(crate) fn parse_yaml_number(text: &str) -> Option<Number> {
    let number = text.parse().ok()?;
    if has_integer_syntax(text) {
        return is_64_bit_integer(text).then_some(number);
    }
    round_number(text).ok()
}

/// Whether format 1 is active and cannot serialize `integer`.
pub(crate) fn rejects_integer(integer: &Value) -> bool {
    integer.as_i64().is_none() && u64::try_from(integer.clone()).is_err() && is_active()
}
