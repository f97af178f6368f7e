//! Rejects a text over the size limit before a filter allocates it. Fuel alone would allow more than 1 GB.

use hopwise_protocol::limits::MAX_VALUE_BYTES;
use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value, filters};

use crate::value::JsonError;

pub(super) fn register_filters(environment: &mut Environment<'static>) {
    let built_in = Value::from_function(filters::replace);
    environment.add_filter("replace", move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
        let arguments = arguments.into_values();
        check_replacement(state, &arguments)?;
        built_in.call(state, &arguments)
    });
}

pub(super) fn check_length(byte_count: usize) -> Result<(), Error> {
    if byte_count > MAX_VALUE_BYTES { Err(JsonError::TooLarge.into()) } else { Ok(()) }
}

fn check_replacement(state: &State, arguments: &[Value]) -> Result<(), Error> {
    let [Some(text), Some(pattern), Some(replacement)] =
        [0, 1, 2].map(|index| arguments.get(index)?.as_str())
    else {
        return Ok(());
    };
    let Some(growth) = replacement.len().checked_sub(pattern.len()).filter(|&growth| growth > 0) else {
        return Ok(());
    };
    let max_count = arguments.get(3).and_then(Value::as_usize).unwrap_or(usize::MAX);
    let added_bytes = text.matches(pattern).take(max_count).count().saturating_mul(growth);
    check_length(text.len().saturating_add(added_bytes))?;
    // As for `join`, so that the results for all items of a list are bounded too.
    state.consume_fuel(added_bytes as u64 / 8)
}
