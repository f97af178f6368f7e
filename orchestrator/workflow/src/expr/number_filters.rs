//! Numeric filters and tests, extended to the numbers that MiniJinja would round or reject.

use std::sync::LazyLock;

use bigdecimal::RoundingMode;
use minijinja::value::{Kwargs, Rest, ValueOrKwargs, from_args};
use minijinja::{Environment, Error, State, Value, filters, tests};
use regex::Regex;

use super::arithmetic::{apply_arithmetic, from_decimal, to_decimal};
use super::base_filters::collect_items;
use super::error::create_operation_error;
use super::text_limits::check_length;
use crate::limits::MAX_ARITHMETIC_DIGITS;
use crate::number::{self, MAX_SAFE_DIGITS, MAX_SAFE_INTEGER};

pub(super) fn register_filters(environment: &mut Environment<'static>) {
    environment.add_filter("abs", |state: &State, value: Value| match number::as_exact(&value) {
        Some(exact) => {
            state.consume_fuel(exact.json.as_str().len() as u64)?;
            Ok(number::parse_number(exact.json.as_str().trim_start_matches('-')))
        }
        None => filters::abs(value),
    });
    environment.add_filter("int", convert_to_int);
    environment.add_filter("float", convert_to_float);
    environment.add_filter("round", round_number);
    environment.add_filter("sum", sum_items);
    environment.add_filter("format", format_string);
    environment.add_test("number", |value: &Value| tests::is_number(value) || number::is_number(value));
    environment.add_test("integer", number::is_integer);
    environment.add_test("int", number::is_integer);
    environment.add_test("float", |value: &Value| number::is_number(value) && !number::is_integer(value));
    environment.add_test("divisibleby", is_divisible);
    for (name, remainder, built_in) in
        [("even", 0, tests::is_even as fn(Value) -> bool), ("odd", 1, tests::is_odd)]
    {
        environment.add_test(name, move |state: &State, value: Value| match number::as_exact(&value) {
            Some(_) => Ok::<_, Error>(apply_arithmetic(state, &value, "%", &2.into())? == remainder.into()),
            None => Ok(built_in(value)),
        });
    }
}

/// `value` as a number, if it is one or is decimal text.
fn coerce_to_number(value: &Value) -> Option<Value> {
    match value.as_str() {
        Some(text) => Some(number::parse_number(&number::normalize_decimal(text)?)),
        None => number::is_number(value).then(|| value.clone()),
    }
}

fn convert_to_int(
    state: &State,
    value: &Value,
    default: Option<Value>,
    base: Option<u32>,
    options: Kwargs,
) -> Result<Value, Error> {
    let is_decimal = value.as_str().is_none() || base.or(options.peek("base")?).is_none_or(|base| base == 10);
    let is_lossy = |number: &Value| {
        number::is_long(number)
            || number::round_to_float(number).is_some_and(|float| float.abs() > MAX_SAFE_INTEGER as f64)
    };
    let Some(number) = coerce_to_number(value).filter(|number| is_decimal && is_lossy(number)) else {
        // MiniJinja saturates on overflow.
        return filters::int(state, value, default, base, options).and_then(|integer| {
            match i128::try_from(integer.clone()) {
                Ok(i128::MIN | i128::MAX) => Err(create_operation_error(
                    "`int` would lose digits; pass the number in base 10".to_owned(),
                )),
                _ => Ok(integer),
            }
        });
    };
    if number::is_integer(&number) {
        return Ok(number);
    }
    from_decimal(&to_decimal(state, &number)?.with_scale_round(0, RoundingMode::Down), false)
}

fn convert_to_float(
    state: &State,
    value: &Value,
    default: Option<Value>,
    options: Kwargs,
) -> Result<Value, Error> {
    match coerce_to_number(value).filter(number::is_long) {
        Some(number) if number::is_integer(&number) => Ok(number::parse_number(&format!("{number}.0"))),
        Some(number) => Ok(number),
        None => filters::float(state, value, default, options),
    }
}

fn round_number(
    state: &State,
    value: Value,
    precision: Option<i32>,
    method: Option<&str>,
    options: Kwargs,
) -> Result<Value, Error> {
    if !number::is_long(&value) {
        return filters::round(value, precision, method, options);
    }
    let precision = i64::from(precision.or(options.get("precision")?).unwrap_or(0));
    let mode = match method.or(options.get("method")?) {
        None | Some("common") => RoundingMode::HalfEven,
        Some("ceil") => RoundingMode::Ceiling,
        Some("floor") => RoundingMode::Floor,
        Some(_) => return Err(create_operation_error("method must be common, ceil or floor".to_owned())),
    };
    options.assert_all_used()?;
    // Operands and results have no digits outside this range.
    let scale = precision.clamp(-2 * MAX_ARITHMETIC_DIGITS as i64, MAX_ARITHMETIC_DIGITS as i64);
    from_decimal(&to_decimal(state, &value)?.with_scale_round(scale, mode), !number::is_integer(&value))
}

fn sum_items(state: &State, list: &Value, attribute: Option<&str>, options: Kwargs) -> Result<Value, Error> {
    let terms = collect_items(state, list, attribute.or(options.get("attribute")?))?;
    let start = options.get::<Option<Value>>("start")?.unwrap_or(0.into());
    options.assert_all_used()?;
    if number::is_long(&start) || terms.iter().any(number::is_long) {
        return terms.iter().try_fold(start, |total, term| apply_arithmetic(state, &total, "+", term));
    }
    filters::sum(state, terms.into(), None, Some(start), Kwargs::from_iter(None::<(&str, Value)>))
}

fn is_divisible(state: &State, value: &Value, divisor: &Value) -> Result<bool, Error> {
    let is_numeric = |value: &Value| tests::is_number(value) || number::is_number(value);
    Ok(is_numeric(value) && is_numeric(divisor) && !apply_arithmetic(state, value, "%", divisor)?.is_true())
}

/// `%f`, `%e` and `%g` print an `f64`, so for a long number they are limited to `MAX_SAFE_DIGITS`.
fn format_string(
    state: &mut State,
    template: &Value,
    arguments: Rest<ValueOrKwargs>,
) -> Result<Value, Error> {
    static CONVERSION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"%(?:\((?<key>[^)]*)\))?[-+ #0]*(?<width>[0-9]*)(?:\.(?<precision>[0-9]*))?[hlL]?(?<type>[a-zA-Z%])")
            .expect("the pattern is valid")
    });
    let mut arguments = arguments.into_values();
    let conversions = CONVERSION.captures_iter(template.as_str().unwrap_or_default());
    let mut min_length = 0_usize;
    for (index, conversion) in conversions.filter(|conversion| &conversion["type"] != "%").enumerate() {
        let key = conversion.name("key").map(|key| key.as_str());
        let Some(argument) = arguments.get_mut(if key.is_some() { 0 } else { index }) else { break };
        let value = key.map_or_else(|| argument.clone(), |key| argument.get_attr(key).unwrap_or_default());
        let width = conversion["width"].parse().unwrap_or(0);
        let text_length =
            value.as_str().filter(|_| conversion.name("precision").is_none()).map_or(0, str::len);
        min_length = min_length.saturating_add(text_length.max(width));
        check_length(min_length)?;
        let is_float_conversion = "eEfFgG".contains(&conversion["type"]);
        if &conversion["type"] == "s"
            || !number::is_long(&value)
            || (value.is_integer() && !is_float_conversion)
        {
            continue;
        }
        let float = number::round_to_float(&value).unwrap_or(f64::INFINITY);
        let precision =
            conversion.name("precision").map_or(6, |digits| digits.as_str().parse().unwrap_or(0usize));
        let integer_digits =
            if "fF".contains(&conversion["type"]) { format!("{:.0}", float.abs()).len() } else { 1 };
        if !is_float_conversion
            || !float.is_finite()
            || precision.saturating_add(integer_digits) > MAX_SAFE_DIGITS
        {
            return Err(create_operation_error(format!(
                "`{}` would lose digits of a long number; use `%s`, after `round` if needed",
                &conversion[0]
            )));
        }
        *argument = match key {
            Some(key) => minijinja::value::merge_maps([argument.clone(), Value::from_pairs([(key, float)])]),
            None => float.into(),
        };
    }
    let (arguments,) = from_args(&arguments)?;
    filters::format(state, template, arguments)
}
