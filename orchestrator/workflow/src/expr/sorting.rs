//! The filters that order items: `sort`, `min`, `max`, `dictsort` and `groupby`.

use std::cmp::Ordering;
use std::sync::Arc;

use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr, ValueKind};
use minijinja::{Environment, Error, State, Value, filters};

use super::base_filters::collect_items;
use super::comparison::{compare_values, require_defined};
use super::error::create_operation_error;
use super::types::ValueType;
use crate::number;

pub(super) fn register_filters(environment: &mut Environment<'static>) {
    environment.add_filter("sort", sort_items);
    environment.add_filter("dictsort", sort_entries);
    environment.add_filter("groupby", group_items);
    for (name, ordering) in [("min", Ordering::Less), ("max", Ordering::Greater)] {
        environment.add_filter(name, move |state: &State, list: Value, options: Kwargs| {
            find_extremum(state, list, &options, ordering)
        });
    }
}

fn sort_items(state: &State, list: Value, options: Kwargs) -> Result<Vec<Value>, Error> {
    let list = filters::list(state, list)?;
    // `attribute` can be a comma-separated list.
    let attributes = options.get::<Option<&str>>("attribute")?.into_iter().flat_map(|names| names.split(','));
    let mut columns = attributes
        .map(|name| extract_sort_keys(state, &list, Some(name.trim()), &options))
        .collect::<Result<Vec<_>, _>>()?;
    let keys = match columns.len() {
        0 => extract_sort_keys(state, &list, None, &options)?,
        1 => columns.remove(0),
        _ => (0..columns[0].len())
            .map(|row| columns.iter().map(|column| column[row].clone()).collect())
            .collect(),
    };
    let order = sort_indexes(state, &keys, get_flag(&options, "reverse")?)?;
    options.assert_all_used()?;
    order.into_iter().map(|index| list.get_item_by_index(index)).collect()
}

fn sort_entries(state: &State, map: &Value, options: Kwargs) -> Result<Value, Error> {
    require_defined(state, map)?;
    if map.kind() != ValueKind::Map {
        return Err(create_operation_error(format!("expected a map, found {}", ValueType::from_value(map))));
    }
    let pairs = filters::list(state, filters::items(map)?)?;
    let column = if options.get::<Option<&str>>("by")? == Some("value") { "1" } else { "0" };
    let keys = extract_sort_keys(state, &pairs, Some(column), &options)?;
    let order = sort_indexes(state, &keys, get_flag(&options, "reverse")?)?;
    options.assert_all_used()?;
    order.into_iter().map(|index| pairs.get_item_by_index(index)).collect()
}

/// The first minimum if `ordering` is `Less`, or the first maximum if it is `Greater`. Undefined for an empty
/// list.
fn find_extremum(state: &State, list: Value, options: &Kwargs, ordering: Ordering) -> Result<Value, Error> {
    let list = filters::list(state, list)?;
    let keys = extract_sort_keys(state, &list, options.get("attribute")?, options)?;
    options.assert_all_used()?;
    let mut extremum_index = 0;
    for (index, key) in keys.iter().enumerate().skip(1) {
        if compare_values(key, &keys[extremum_index])? == ordering {
            extremum_index = index;
        }
    }
    list.get_item_by_index(extremum_index)
}

fn group_items(
    state: &mut State,
    list: &Value,
    attribute: Option<&str>,
    options: Kwargs,
) -> Result<Vec<Value>, Error> {
    let attribute = attribute.map_or_else(|| options.get("attribute"), Ok)?;
    let rows = collect_items(state, list, None)?;
    let group_keys = if options.has("default") {
        let selector = Kwargs::from_iter([
            ("attribute", attribute.into()),
            ("default", options.get::<Value>("default")?),
        ]);
        state.apply_filter("map", &[list.clone(), selector.into()])?
    } else {
        collect_items(state, list, Some(attribute))?.into()
    };
    let keys = extract_sort_keys(state, &group_keys, None, &options)?;
    options.assert_all_used()?;
    let order = sort_indexes(state, &keys, false)?;
    let groups =
        order.chunk_by(|&left, &right| compare_values(&keys[left], &keys[right]).is_ok_and(Ordering::is_eq));
    let build_group = |indexes: &[usize]| {
        let list = indexes.iter().map(|&index| rows[index].clone()).collect();
        Ok(Value::from_object(Group { grouper: group_keys.get_item_by_index(indexes[0])?, list }))
    };
    groups.map(build_group).collect()
}

/// An item of `groupby`'s result. Templates access it by index or by field name.
#[derive(Debug)]
struct Group {
    grouper: Value,
    list: Value,
}

impl Object for Group {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match (key.as_usize(), key.as_str()) {
            (Some(0), _) | (_, Some("grouper")) => Some(self.grouper.clone()),
            (Some(1), _) | (_, Some("list")) => Some(self.list.clone()),
            _ => None,
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(2)
    }
}

fn get_flag(options: &Kwargs, name: &str) -> Result<bool, Error> {
    Ok(options.get::<Option<bool>>(name)? == Some(true))
}

/// Each item or its `attribute`, with text in ASCII lower case unless `case_sensitive` is set.
fn extract_sort_keys(
    state: &State,
    list: &Value,
    attribute: Option<&str>,
    options: &Kwargs,
) -> Result<Vec<Value>, Error> {
    let mut keys = collect_items(state, list, attribute)?;
    if !get_flag(options, "case_sensitive")? {
        for key in &mut keys {
            if let Some(text) = key.as_str().filter(|text| text.bytes().any(|byte| byte.is_ascii_uppercase()))
            {
                state.consume_fuel(text.len() as u64 / 64)?;
                *key = text.to_ascii_lowercase().into();
            }
        }
    }
    Ok(keys)
}

/// The indexes of `keys` in a stable order.
fn sort_indexes(state: &State, keys: &[Value], is_reversed: bool) -> Result<Vec<usize>, Error> {
    state.consume_fuel(keys.len() as u64 * u64::from(keys.len().checked_ilog2().unwrap_or(0)))?;
    let mut order: Vec<_> = (0..keys.len()).collect();
    let has_built_in_order = keys.iter().all(|key| key.is_number() && !number::is_long(key))
        || keys.iter().all(|key| key.kind() == ValueKind::String);
    // `sort_by` needs a total order, so mismatched keys sort by type. The loop below then finds them adjacent.
    order.sort_by(|&left, &right| {
        let (left, right) = (&keys[left], &keys[right]);
        let ordering = match has_built_in_order {
            true => left.cmp(right),
            false => compare_values(left, right).unwrap_or_else(|mismatch| mismatch.0.cmp(&mismatch.1)),
        };
        if is_reversed { ordering.reverse() } else { ordering }
    });
    for &[left, right] in order.array_windows() {
        compare_values(&keys[left], &keys[right])?;
    }
    Ok(order)
}
