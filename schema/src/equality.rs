//! JSON equality for `const`, `enum` and `uniqueItems`, in metered linear time.
//!
//! `jsonschema` expands each number to a big fraction to compare it, and hashes it as an `f64`, so
//! that long numbers with a common prefix make `uniqueItems` quadratic.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::Value;

use crate::decimal::Decimal;
use crate::document::{ArrayNode, DocumentNode, NodeView};
use crate::meter::{charge, measure_text};

/// The cost of one allocation, including its amortized hashing or sorting.
const ALLOCATION_UNITS: u64 = 8;

pub(crate) fn are_equal(left: DocumentNode<'_>, right: &Value) -> bool {
    charge(1);
    match (left.to_view(), right) {
        (NodeView::Number(left), Value::Number(right)) => match (left.to_i64(), right.as_i64()) {
            (Some(left), Some(right)) => left == right,
            _ => parse_number(&left.to_digits()) == parse_number(right.as_str()),
        },
        (NodeView::String(left), Value::String(right)) => {
            charge(measure_text(right));
            left == right
        }
        (NodeView::Array(left), Value::Array(right)) => {
            left.length == right.len()
                && left.iter_items().zip(right).all(|(left, right)| are_equal(left, right))
        }
        (NodeView::Object(left), Value::Object(right)) => {
            left.length == right.len()
                && right.iter().all(|(key, right)| {
                    charge(measure_text(key));
                    left.find_value(key).is_some_and(|left| are_equal(left, right))
                })
        }
        (NodeView::Bool(left), Value::Bool(right)) => left == *right,
        (NodeView::Null, Value::Null) => true,
        _ => false,
    }
}

/// Retains only the hash of each item, and compares items whose hash occurs twice.
pub(crate) fn are_unique(array: ArrayNode<'_>) -> bool {
    // Its keys are fixed, which makes the work deterministic.
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let mut hashes = HashSet::new();
    let is_first_occurrence = |(index, item): (usize, DocumentNode<'_>)| {
        let value = CanonicalValue::from(item);
        hashes.insert(hasher.hash_one(&value))
            || array.iter_items().take(index).all(|earlier| CanonicalValue::from(earlier) != value)
    };
    array.length < 2 || array.iter_items().enumerate().all(is_first_occurrence)
}

fn parse_number(digits: &str) -> Decimal {
    charge(ALLOCATION_UNITS + measure_text(digits));
    Decimal::parse(digits)
}

/// A value whose derived `Eq` is JSON equality.
#[derive(PartialEq, Eq, Hash)]
enum CanonicalValue<'a> {
    Null,
    Bool(bool),
    Number(Decimal),
    String(&'a str),
    Array(Vec<Self>),
    /// Sorted by key.
    Object(Vec<(&'a str, Self)>),
}

impl<'a> From<DocumentNode<'a>> for CanonicalValue<'a> {
    fn from(value: DocumentNode<'a>) -> Self {
        charge(ALLOCATION_UNITS);
        let read_text = |text: &'a str| {
            charge(measure_text(text));
            text
        };
        match value.to_view() {
            NodeView::Null => Self::Null,
            NodeView::Bool(value) => Self::Bool(value),
            NodeView::Number(number) => Self::Number(parse_number(&number.to_digits())),
            NodeView::String(text) => Self::String(read_text(text)),
            NodeView::Array(array) => Self::Array(array.iter_items().map(Self::from).collect()),
            NodeView::Object(object) => {
                let mut entries: Vec<_> =
                    object.iter_entries().map(|(key, item)| (read_text(key), Self::from(item))).collect();
                entries.sort_unstable_by_key(|(key, _)| *key);
                Self::Object(entries)
            }
        }
    }
}
