//! The filters, tests and functions that replace or extend MiniJinja's built-ins in every journal format.

use std::borrow::Cow;

use minijinja::value::{Kwargs, Rest, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value, filters};

use super::error::create_operation_error;
use super::types::ValueType;
use crate::limits::MAX_CREATED_VALUES;
use crate::value::{JsonError, to_indented_json, to_json, to_text};

type OrderingFilter = fn(&State, Value, Kwargs) -> Result<Value, Error>;
type SelectionFilter =
    fn(&mut State, Value, Cow<str>, Option<Cow<str>>, Rest<ValueOrKwargs>) -> Result<Vec<Value>, Error>;

pub(super) fn register_filters(environment: &mut Environment<'static>) {
    environment.add_function("range", build_range);
    environment.add_test("null", is_null);
    environment.add_test("none", is_null);
    environment.add_filter("string", |value: &Value| Ok::<_, Error>(to_text(value)?));
    environment.add_filter("tojson", serialize_json);
    environment.add_filter("flatten", flatten_lists);
    register_undefined_checks(environment);
    register_attribute_checks(environment);
}

/// Replaces the built-ins that treat an undefined value as empty.
fn register_undefined_checks(environment: &mut Environment<'static>) {
    environment.add_filter("indent", indent_lines);
    for (name, built_in) in [
        ("chain", Value::from_function(filters::chain)),
        ("zip", Value::from_function(filters::zip)),
        ("e", Value::from_function(filters::escape)),
        ("escape", Value::from_function(filters::escape)),
    ] {
        environment.add_filter(
            name,
            move |state: &mut State, arguments: Rest<ValueOrKwargs>| match arguments.into_values() {
                values if values.iter().any(Value::is_undefined) => Err(JsonError::Undefined.into()),
                values => built_in.call(state, &values),
            },
        );
    }
}

/// Replaces the built-ins that ignore a missing attribute, with which a typo would produce an empty list or
/// a wrong sum.
fn register_attribute_checks(environment: &mut Environment<'static>) {
    environment.add_filter("map", map_items);
    environment.add_filter("join", join_items);
    environment.add_filter("sum", sum_items);
    environment.add_filter("groupby", group_items);
    for (name, built_in) in [
        ("sort", filters::sort as OrderingFilter),
        ("min", filters::min),
        ("max", filters::max),
        ("unique", filters::unique),
    ] {
        environment.add_filter(name, move |state: &State, list: Value, options: Kwargs| {
            // `sort` accepts comma-separated attributes.
            for attribute in
                options.peek::<Option<&str>>("attribute")?.into_iter().flat_map(|names| names.split(','))
            {
                collect_items(state, &list, Some(attribute.trim()))?;
            }
            built_in(state, list, options)
        });
    }
    for (name, built_in) in
        [("selectattr", filters::selectattr as SelectionFilter), ("rejectattr", filters::rejectattr)]
    {
        environment.add_filter(
            name,
            move |state: &mut State,
                  list: Value,
                  attribute: String,
                  test_name: Option<String>,
                  arguments: Rest<ValueOrKwargs>| {
                if !matches!(test_name.as_deref(), Some("defined" | "undefined")) {
                    collect_items(state, &list, Some(&attribute))?;
                }
                built_in(state, list, attribute.into(), test_name.map(Cow::from), arguments)
            },
        );
    }
}

/// Fails for an undefined value, which would otherwise satisfy `is not null`.
fn is_null(value: &Value) -> Result<bool, Error> {
    if value.is_undefined() { Err(JsonError::Undefined.into()) } else { Ok(value.is_none()) }
}

/// The built-in `range` is limited to 100,000 items, fewer than `for_each` allows.
fn build_range(start_or_end: i64, end: Option<i64>, step: Option<i64>) -> Result<Value, Error> {
    let (start, end) = end.map_or((0, start_or_end), |end| (start_or_end, end));
    let (start, end, step) = (i128::from(start), i128::from(end), i128::from(step.unwrap_or(1)));
    if step == 0 {
        return Err(create_operation_error("the step of a range cannot be 0".into()));
    }
    let length = ((end - start + step - step.signum()) / step).max(0);
    if length > MAX_CREATED_VALUES as i128 {
        return Err(JsonError::TooManyItems.into());
    }
    Ok(Value::make_iterable(move || {
        (0..length as usize).map(move |index| (start + index as i128 * step) as i64)
    }))
}

/// The built-in `tojson` escapes HTML and writes an undefined value as `null`.
fn serialize_json(state: &State, value: &Value, options: Kwargs) -> Result<String, Error> {
    let is_indented = options.get::<Option<usize>>("indent")?.is_some();
    options.assert_all_used()?;
    let json = if is_indented { to_indented_json(value)? } else { to_json(value)? };
    state.consume_fuel(json.len() as u64 / 8)?;
    Ok(json)
}

/// Skips blank lines, and the first line unless the option `first` is true.
fn indent_lines(state: &State, text: &Value, width: Option<u16>, options: Kwargs) -> Result<String, Error> {
    let indentation = " ".repeat(width.or(options.get("width")?).unwrap_or(4).into());
    let indents_first_line = options.get::<Option<bool>>("first")? == Some(true);
    options.assert_all_used()?;
    let mut output = String::new();
    for (index, line) in to_text(text)?.split_inclusive('\n').enumerate() {
        state.consume_fuel(1 + indentation.len() as u64 / 8)?;
        output.extend([
            if (indents_first_line || index > 0) && line != "\n" { &indentation } else { "" },
            line,
        ]);
    }
    Ok(output)
}

/// Concatenates a list of lists, such as the output of a `for_each` step. Skips null items.
fn flatten_lists(state: &State, lists: &Value) -> Result<Vec<Value>, Error> {
    let mut items = Vec::new();
    for list in collect_items(state, lists, None)?.iter().filter(|list| !list.is_none()) {
        items.extend(collect_items(state, list, None)?);
    }
    Ok(items)
}

fn map_items(state: &mut State, list: Value, arguments: Rest<ValueOrKwargs>) -> Result<Vec<Value>, Error> {
    let mapped_items = filters::map(state, list, arguments)?;
    match mapped_items.iter().position(Value::is_undefined) {
        Some(index) => Err(create_operation_error(format!(
            "item {index} lacks the attribute that `map` asks for; add `default=` if it may"
        ))),
        None => Ok(mapped_items),
    }
}

fn join_items(
    state: &State,
    list: &Value,
    separator: Option<&str>,
    options: Kwargs,
) -> Result<String, Error> {
    let mut output = String::new();
    for (index, item) in collect_items(state, list, options.get("attribute")?)?.iter().enumerate() {
        for text in [if index == 0 { "" } else { separator.unwrap_or_default() }, &to_text(item)?] {
            state.consume_fuel(text.len() as u64 / 8)?;
            output.push_str(text);
        }
    }
    options.assert_all_used()?;
    Ok(output)
}

fn sum_items(state: &State, list: &Value, attribute: Option<&str>, options: Kwargs) -> Result<Value, Error> {
    let terms = collect_items(state, list, attribute.or(options.get("attribute")?))?;
    let start = options.get("start")?;
    options.assert_all_used()?;
    filters::sum(state, terms.into(), None, start, Kwargs::from_iter(None::<(&str, Value)>))
}

fn group_items(state: &State, list: Value, attribute: Option<&str>, options: Kwargs) -> Result<Value, Error> {
    let required_attribute = attribute.or(options.peek("attribute")?).filter(|_| !options.has("default"));
    collect_items(state, &list, required_attribute)?;
    filters::groupby(list, attribute, options)
}

/// Returns the items of `list`, or the dotted path `attribute` of each. Fails if any is undefined.
pub(super) fn collect_items(
    state: &State,
    list: &Value,
    attribute: Option<&str>,
) -> Result<Vec<Value>, Error> {
    if list.is_undefined() {
        return Err(JsonError::Undefined.into());
    }
    if list.is_none() || list.as_str().is_some() {
        return Err(create_operation_error(format!(
            "expected a list, found {}",
            ValueType::from_value(list)
        )));
    }
    let resolve_attribute = |(index, mut item): (usize, Result<Value, Error>)| {
        state.consume_fuel(1)?;
        for key in attribute.into_iter().flat_map(|path| path.split('.')) {
            item = item?.get_item(&key.parse::<usize>().map_or_else(|_| key.into(), Value::from));
        }
        match (item?, attribute) {
            (item, _) if !item.is_undefined() => Ok(item),
            (_, Some(attribute)) => Err(create_operation_error(format!("item {index} has no `{attribute}`"))),
            (_, None) => Err(JsonError::Undefined.into()),
        }
    };
    list.try_iter()?.checked().enumerate().map(resolve_attribute).collect()
}
