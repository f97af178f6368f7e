//! Arithmetic operators: decimal if an operand is a long number, and MiniJinja's built-in ones otherwise.

use std::sync::{Arc, LazyLock};

use bigdecimal::num_bigint::BigInt;
use bigdecimal::num_traits::Pow;
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};
use hopwise_schema::Decimal;
use minijinja::value::{Object, ValueKind};
use minijinja::{Environment, Error, Expression, State, Value};

use super::comparison::require_defined;
use super::environment::ENVIRONMENT;
use super::error::create_operation_error;
use super::rewrite::{ARITHMETIC_FILTER, NEGATION_FILTER};
use super::types::ValueType;
use crate::limits::MAX_ARITHMETIC_DIGITS;
use crate::number;

/// Significant digits that an inexact quotient has in addition to those of its operands.
const QUOTIENT_GUARD_DIGITS: u64 = 17;

/// MiniJinja exposes its operators only through expressions.
static BUILT_IN_OPERATORS: LazyLock<[(&str, Expression<'static, 'static>); 7]> = LazyLock::new(|| {
    ["+", "-", "*", "/", "//", "%", "**"].map(|operator| {
        let expression = ENVIRONMENT.compile_expression_owned(format!("left {operator} right"));
        (operator, expression.expect("each operator is valid"))
    })
});

pub(super) fn register_filters(environment: &mut Environment<'static>) {
    environment.add_filter(ARITHMETIC_FILTER, apply_arithmetic);
    environment.add_filter(NEGATION_FILTER, negate_number);
}

pub(super) fn apply_arithmetic(
    state: &State,
    left: &Value,
    operator: &str,
    right: &Value,
) -> Result<Value, Error> {
    require_defined(state, left)?;
    require_defined(state, right)?;
    let is_numeric = |value: &Value| number::is_number(value) || value.kind() == ValueKind::Bool;
    if (number::is_long(left) || number::is_long(right)) && is_numeric(left) && is_numeric(right) {
        return apply_decimal_arithmetic(state, left, operator, right);
    }
    if let Some(result) = apply_primitive_arithmetic(left, operator, right) {
        return Ok(result);
    }
    let built_in = BUILT_IN_OPERATORS.iter().find(|(name, _)| *name == operator);
    let (_, expression) =
        built_in.ok_or_else(|| create_operation_error(format!("unknown operator `{operator}`")))?;
    let operands = Value::from_object(Operands(left.clone(), right.clone()));
    // Create a new error, so that MiniJinja assigns it the line of the calling expression.
    expression.eval(operands).map_err(|error| match error.detail() {
        Some(detail) => Error::new(error.kind(), detail.replace("plain object", "number")),
        None => error.kind().into(),
    })
}

/// The common cases of the built-in operators, without the cost of a nested evaluation.
fn apply_primitive_arithmetic(left: &Value, operator: &str, right: &Value) -> Option<Value> {
    if left.is_integer() && right.is_integer() && operator != "/" {
        let (left, right) = (left.as_i64()?, right.as_i64()?);
        let result = match operator {
            "+" => left.checked_add(right),
            "-" => left.checked_sub(right),
            "*" => left.checked_mul(right),
            _ => None,
        };
        return result.map(Value::from);
    }
    let to_float = |value: &Value| value.is_number().then(|| number::round_to_float(value)).flatten();
    let (left, right) = (to_float(left)?, to_float(right)?);
    let result = match operator {
        "+" => left + right,
        "-" => left - right,
        "*" => left * right,
        "/" if right != 0.0 => left / right,
        _ => return None,
    };
    Some(result.into())
}

#[derive(Debug)]
struct Operands(Value, Value);

impl Object for Operands {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        Some(if name.as_str()? == "left" { &self.0 } else { &self.1 }.clone())
    }
}

fn negate_number(state: &State, value: &Value) -> Result<Value, Error> {
    require_defined(state, value)?;
    if let Some(text) = number::is_long(value).then(|| number::format_number(value)).flatten() {
        state.consume_fuel(text.len() as u64)?;
        return Ok(number::parse_number(
            &text.strip_prefix('-').map_or_else(|| format!("-{text}"), str::to_owned),
        ));
    }
    match value.as_i64().filter(|_| value.is_integer()) {
        Some(integer) => Ok((-integer).into()),
        None if value.is_number() => Ok((-f64::try_from(value.clone())?).into()),
        None => {
            Err(create_operation_error(format!("`-` needs a number, found {}", ValueType::from_value(value))))
        }
    }
}

fn apply_decimal_arithmetic(
    state: &State,
    left: &Value,
    operator: &str,
    right: &Value,
) -> Result<Value, Error> {
    let (left_decimal, right_decimal) = (to_decimal(state, left)?, to_decimal(state, right)?);
    let is_float = |value: &Value| number::is_number(value) && !number::is_integer(value);
    let result = match operator {
        "+" => left_decimal + right_decimal,
        "-" => left_decimal - right_decimal,
        "*" => left_decimal * right_decimal,
        "**" => match right_decimal.to_u32().filter(|_| right_decimal.is_integer()) {
            Some(exponent)
                if (left_decimal.digits() + left_decimal.fractional_digit_count().unsigned_abs())
                    * u64::from(exponent)
                    <= MAX_ARITHMETIC_DIGITS =>
            {
                let (digits, scale) = left_decimal.into_bigint_and_scale();
                BigDecimal::new(Pow::pow(digits, exponent), scale * i64::from(exponent))
            }
            _ => return approximate_power(state, left, right),
        },
        _ if right_decimal.is_zero() => {
            return Err(create_operation_error(format!("the right operand of `{operator}` is 0")));
        }
        "/" => divide_decimals(&left_decimal, &right_decimal),
        "//" => floor_divide(&left_decimal, &right_decimal).into(),
        _ => &left_decimal - BigDecimal::from(floor_divide(&left_decimal, &right_decimal)) * &right_decimal,
    };
    from_decimal(&result, operator == "/" || is_float(left) || is_float(right))
}

/// Scales both operands to integers by the same power of 10, which preserves their quotient.
fn align_scales(dividend: &BigDecimal, divisor: &BigDecimal) -> (BigInt, BigInt) {
    let scale = dividend.fractional_digit_count().max(divisor.fractional_digit_count());
    (
        dividend.with_scale(scale).into_bigint_and_scale().0,
        divisor.with_scale(scale).into_bigint_and_scale().0,
    )
}

fn floor_divide(dividend: &BigDecimal, divisor: &BigDecimal) -> BigInt {
    let (dividend, divisor) = align_scales(dividend, divisor);
    let is_rounded_up = dividend.is_negative() != divisor.is_negative() && !(&dividend % &divisor).is_zero();
    dividend / divisor - u8::from(is_rounded_up)
}

/// `BigDecimal`'s division has a fixed precision that depends on the build environment.
fn divide_decimals(dividend: &BigDecimal, divisor: &BigDecimal) -> BigDecimal {
    let (dividend, divisor) = align_scales(dividend, divisor);
    let scale = BigDecimal::from(divisor.clone()).digits() + QUOTIENT_GUARD_DIGITS;
    let quotient =
        BigDecimal::new(dividend * Pow::pow(BigInt::from(10), scale + 1) / divisor, scale as i64 + 1);
    quotient.with_scale_round(scale as i64, RoundingMode::HalfUp)
}

/// Computes a power without an exact result in `f64`, if `f64` can represent the operands' integer parts.
fn approximate_power(state: &State, base: &Value, exponent: &Value) -> Result<Value, Error> {
    let to_float =
        |value| number::round_to_float(value).filter(|float| float.abs() < number::MAX_SAFE_INTEGER as f64);
    match to_float(base).zip(to_float(exponent)) {
        Some((base, exponent)) => apply_arithmetic(state, &base.into(), "**", &exponent.into()),
        None => Err(create_operation_error(format!(
            "`**` would lose digits of a long number; use a whole exponent that gives at most {MAX_ARITHMETIC_DIGITS} digits, or a tool"
        ))),
    }
}

/// `value` is a number or a boolean.
pub(super) fn to_decimal(state: &State, value: &Value) -> Result<BigDecimal, Error> {
    if !number::is_number(value) {
        return Ok(u8::from(value.is_true()).into());
    }
    let text = number::format_number(value)
        .ok_or_else(|| create_operation_error(format!("{value} is not a finite number")))?;
    let digit_count = Decimal::parse(&text).count_expanded_digits().max(text.len() as u64);
    check_digit_count(digit_count)?;
    state.consume_fuel(digit_count)?;
    text.parse().map_err(|error| create_operation_error(format!("{text} is not a decimal: {error}")))
}

/// `decimal` must be an integer unless `is_float`.
pub(super) fn from_decimal(decimal: &BigDecimal, is_float: bool) -> Result<Value, Error> {
    let text = decimal.normalized().to_plain_string();
    check_digit_count(text.len() as u64)?;
    let suffix = if is_float && number::has_integer_syntax(&text) { ".0" } else { "" };
    Ok(number::parse_number(&(text + suffix)))
}

fn check_digit_count(digit_count: u64) -> Result<(), Error> {
    if digit_count > MAX_ARITHMETIC_DIGITS {
        return Err(create_operation_error(format!(
            "arithmetic keeps at most {MAX_ARITHMETIC_DIGITS} digits, and this number has {digit_count}; `round` earlier results, or use a tool"
        )));
    }
    Ok(())
}
