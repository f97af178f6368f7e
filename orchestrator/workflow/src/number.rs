//! Arbitrary-precision JSON numbers as MiniJinja values.
//!
//! MiniJinja represents integers of up to 128 bits and `f64`s. Any other number is an [`ExactNumber`]. A
//! long number is one that could lose digits as an `f64`.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use hopwise_schema::Decimal;
use minijinja::Value;
use minijinja::value::{DynObject, Object, ObjectRepr};
use serde_json::Number;

/// An `f64` represents every integer up to this magnitude.
pub(crate) const MAX_SAFE_INTEGER: u64 = 1 << 53;
/// An `f64` represents every decimal with this many significant digits.
pub(crate) const MAX_SAFE_DIGITS: usize = 15;

pub(crate) struct ExactNumber {
    pub json: Number,
    decimal: Decimal,
}

impl fmt::Debug for ExactNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.json.as_str())
    }
}

impl Object for ExactNumber {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        Some(self.decimal.cmp(&other.downcast_ref::<Self>()?.decimal))
    }
}

/// `text` must be a JSON number.
pub(crate) fn parse_number(text: &str) -> Value {
    let native = if has_integer_syntax(text) && text != "-0" {
        let as_64_bits =
            text.parse::<u64>().map(Value::from).or_else(|_| text.parse::<i64>().map(Value::from));
        let as_128_bits =
            || text.parse::<i128>().map(Value::from).or_else(|_| text.parse::<u128>().map(Value::from));
        as_64_bits.or_else(|_| as_128_bits()).ok()
    } else {
        parse_lossless_float(text).map(Value::from)
    };
    native.unwrap_or_else(|| {
        let json = text.parse().expect("`text` is a JSON number");
        Value::from_object(ExactNumber { json, decimal: Decimal::parse(text) })
    })
}

/// The `f64` that prints as the same number as `text`, if there is one.
pub(crate) fn parse_lossless_float(text: &str) -> Option<f64> {
    let float = text.parse().ok()?;
    if text.len() <= MAX_SAFE_DIGITS && !text.contains(['e', 'E']) {
        return Some(float);
    }
    let printed = Number::from_f64(float)?;
    (printed.as_str() == text || Decimal::parse(printed.as_str()) == Decimal::parse(text)).then_some(float)
}

/// `text` as a JSON number, if it is a decimal. Also accepts `+7`, `007`, `.5` and `5.`.
pub(crate) fn normalize_decimal(text: &str) -> Option<String> {
    text.parse::<f64>().ok().filter(|_| text.contains(|character: char| character.is_ascii_digit()))?;
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.trim_start_matches(['+', '-']).trim_start_matches('0');
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let leading_zero = if mantissa.is_empty() || mantissa.starts_with('.') { "0" } else { "" };
    let trailing_zero = if mantissa.ends_with('.') { "0" } else { "" };
    Some([sign, leading_zero, mantissa, trailing_zero, exponent].concat())
}

/// Parses a plain YAML scalar. Only JSON number syntax counts, so `007` is a string.
pub(crate) fn parse_yaml_number(text: &str) -> Option<Number> {
    let exact: Number = text.parse().ok()?;
    if has_integer_syntax(text) {
        return (text != "-0").then_some(exact);
    }
    // Outside the range of `f64`, a scalar such as `1234e567` is more likely a hash than a number.
    exact.is_f64().then(|| parse_lossless_float(text).and_then(Number::from_f64).unwrap_or(exact))
}

pub(crate) fn has_integer_syntax(text: &str) -> bool {
    !text.contains(['.', 'e', 'E'])
}

pub(crate) fn as_exact(value: &Value) -> Option<&ExactNumber> {
    value.downcast_object_ref()
}

pub(crate) fn is_number(value: &Value) -> bool {
    value.is_number() || as_exact(value).is_some()
}

pub(crate) fn is_integer(value: &Value) -> bool {
    value.is_integer() || as_exact(value).is_some_and(|number| has_integer_syntax(number.json.as_str()))
}

/// Whether `value` is a number that could lose digits as an `f64`.
pub(crate) fn is_long(value: &Value) -> bool {
    if value.is_integer() {
        value.as_i64().is_none_or(|integer| integer.unsigned_abs() > MAX_SAFE_INTEGER)
    } else {
        as_exact(value).is_some()
    }
}

/// The JSON text of a finite number.
pub(crate) fn format_number(value: &Value) -> Option<Cow<'_, str>> {
    match as_exact(value) {
        Some(number) => Some(number.json.as_str().into()),
        None if value.is_integer() => Some(value.to_string().into()),
        None if value.is_number() => {
            Some(Number::from_f64(f64::try_from(value.clone()).ok()?)?.to_string().into())
        }
        None => None,
    }
}

/// The `f64` nearest to a number.
pub(crate) fn round_to_float(value: &Value) -> Option<f64> {
    if is_long(value) { format_number(value)?.parse().ok() } else { f64::try_from(value.clone()).ok() }
}

/// Orders two numbers by their decimal representations.
pub(crate) fn compare_numbers(left: &Value, right: &Value) -> Ordering {
    fn get_decimal(value: &Value) -> Option<Cow<'_, Decimal>> {
        let cached = as_exact(value).map(|number| Cow::Borrowed(&number.decimal));
        cached.or_else(|| Some(Cow::Owned(Decimal::parse(&format_number(value)?))))
    }
    if !(is_long(left) || is_long(right)) || (left.is_integer() && right.is_integer()) {
        return left.cmp(right);
    }
    // An infinity or NaN orders against every finite number as it does against 0.
    match (get_decimal(left), get_decimal(right)) {
        (Some(left), Some(right)) => left.cmp(&right),
        (None, _) => left.cmp(&Value::from(0)),
        (_, None) => Value::from(0).cmp(right),
    }
}
