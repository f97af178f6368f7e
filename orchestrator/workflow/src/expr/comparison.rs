//! Comparison operators and tests. Ordering requires operands of the same type.

use std::cmp::Ordering;

use minijinja::{Environment, Error, State, Value, filters, tests};

use super::error::create_operation_error;
use super::rewrite::{COMPARISON_TEST, SAVED_OPERAND_FILTER};
use super::types::{TypeMismatch, ValueType};
use crate::number;

/// The tests that order their operands, and the operator of each.
#[rustfmt::skip]
pub(crate) const ORDERING_TESTS: [(&str, &str); 10] = [
    ("lt", "<"), ("lessthan", "<"), ("<", "<"), ("le", "<="), ("<=", "<="),
    ("gt", ">"), ("greaterthan", ">"), (">", ">"), ("ge", ">="), (">=", ">="),
];

/// The middle operand of a chained comparison, between its two uses.
struct SavedOperand(Value);

pub(super) fn register_tests(environment: &mut Environment<'static>) {
    environment.add_test(COMPARISON_TEST, apply_comparison);
    environment.add_filter(SAVED_OPERAND_FILTER, |state: &State, _: &Value| {
        state.get_extension::<SavedOperand>().map_or_default(|operand| operand.0.clone())
    });
    for (name, operator) in ORDERING_TESTS {
        environment.add_test(name, move |state: &State, left: &Value, right: &Value| {
            apply_ordering(state, left, operator, right)
        });
    }
    for name in ["eq", "equalto", "=="] {
        environment.add_test(name, are_equal);
    }
    for name in ["ne", "!="] {
        environment.add_test(name, |left: &Value, right: &Value| !are_equal(left, right));
    }
    environment.add_test("in", is_in);
}

/// Returns MiniJinja's error, which names the undefined expression.
pub(super) fn require_defined(state: &State, value: &Value) -> Result<(), Error> {
    if value.is_undefined() { filters::string(state, value).map(drop) } else { Ok(()) }
}

fn apply_comparison(
    state: &mut State,
    left: &Value,
    operator: &str,
    right: &Value,
    is_chained: Option<bool>,
) -> Result<bool, Error> {
    if is_chained.is_some() {
        state.get_or_insert_extension(SavedOperand(Value::UNDEFINED)).0 = right.clone();
    }
    if operator.starts_with(['<', '>']) {
        return apply_ordering(state, left, operator, right);
    }
    require_defined(state, left)?;
    require_defined(state, right)?;
    if matches!(operator, "==" | "!=") {
        consume_comparison_fuel(state, left, right)?;
        return Ok(are_equal(left, right) == (operator == "=="));
    }
    match ValueType::from_value(right) {
        ValueType::Null | ValueType::Boolean | ValueType::Number => Err(create_operation_error(format!(
            "`{operator}` needs text, a list or a map on its right, found {}",
            ValueType::from_value(right)
        ))),
        _ => Ok(is_in(state, left, right)? == (operator == "in")),
    }
}

fn apply_ordering(state: &State, left: &Value, operator: &str, right: &Value) -> Result<bool, Error> {
    let mismatch = TypeMismatch(ValueType::from_value(left), ValueType::from_value(right));
    for operand in [left, right] {
        require_defined(state, operand).map_err(|error| error.with_source(mismatch))?;
    }
    if left.is_none() {
        return Err(mismatch.into());
    }
    consume_comparison_fuel(state, left, right)?;
    let ordering = compare_values(left, right)?;
    Ok(match operator {
        "<" => ordering.is_lt(),
        "<=" => ordering.is_le(),
        ">" => ordering.is_gt(),
        _ => ordering.is_ge(),
    })
}

/// Consumes half a unit of fuel per item of the shorter container, like MiniJinja's built-in operators.
fn consume_comparison_fuel(state: &State, left: &Value, right: &Value) -> Result<(), Error> {
    match (left.as_object(), right.as_object()) {
        (Some(_), Some(_)) if !tests::is_sameas(left, right) => {
            state.consume_fuel(left.len().min(right.len()).unwrap_or(0) as u64 / 2)
        }
        _ => Ok(()),
    }
}

fn are_equal(left: &Value, right: &Value) -> bool {
    let has_long_number = number::is_long(left) || number::is_long(right);
    if has_long_number && number::is_number(left) && number::is_number(right) {
        return number::compare_numbers(left, right).is_eq();
    }
    left == right
}

fn is_in(state: &State, value: &Value, container: &Value) -> Result<bool, Error> {
    if !number::is_number(value) || ValueType::from_value(container) != ValueType::List {
        return tests::is_in(state, value, container);
    }
    for (index, item) in container.try_iter()?.checked().enumerate() {
        state.consume_fuel(index as u64 % 2)?;
        if are_equal(value, &item?) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Lists and maps are ordered by their first pair of items that differ. Two nulls are equal.
pub(super) fn compare_values(left: &Value, right: &Value) -> Result<Ordering, TypeMismatch> {
    match (ValueType::from_value(left), ValueType::from_value(right)) {
        (left, right) if left != right || left == ValueType::Undefined => Err(TypeMismatch(left, right)),
        (ValueType::Number, _) => Ok(number::compare_numbers(left, right)),
        (ValueType::List | ValueType::Map, _) if !tests::is_sameas(left, right) => {
            let (mut left, mut right) = (iterate_members(left), iterate_members(right));
            loop {
                match (left.next(), right.next()) {
                    (Some(left), Some(right)) => match compare_values(&left, &right)? {
                        Ordering::Equal => {}
                        ordering => return Ok(ordering),
                    },
                    (left, right) => return Ok(left.is_some().cmp(&right.is_some())),
                }
            }
        }
        _ => Ok(left.cmp(right)),
    }
}

/// A list's items, or a map's pairs of key and value.
fn iterate_members(container: &Value) -> impl Iterator<Item = Value> + use<> {
    let pairs = (ValueType::from_value(container) == ValueType::Map)
        .then(|| filters::items(container).ok())
        .flatten();
    pairs.as_ref().unwrap_or(container).try_iter().into_iter().flatten()
}
