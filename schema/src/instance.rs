//! A document as `jsonschema` reads it, with each access charged to the meter.

use std::borrow::Cow;
use std::ops::Range;

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, JsonNumber, Node, NodeIdentity, Object, SerdeJson};
use serde_json::{Map, Number, Value};

use crate::document::{ArrayNode, Document, DocumentNode, NodeView, NumberNode, ObjectNode};
use crate::equality;
use crate::meter::{self, charge, measure_expansion, measure_number, measure_text};
use crate::profile::with_active_profile;

/// The cost of `Node::identity`, which a `$ref` calls before it caches its result.
const IDENTITY_UNITS: u64 = 8;
/// The longest string or number that an error message quotes.
const MAX_QUOTED_BYTES: usize = 80;

pub(crate) struct MeteredJson;

impl Json for MeteredJson {
    type Node<'a> = Metered<DocumentNode<'a>>;
    type PreparedKey = String;
    type StringBuffer = ();

    const KEYS_PER_LOOKUP: usize = SerdeJson::KEYS_PER_LOOKUP;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>(_: &mut (), text: &str, body: impl FnOnce(Self::Node<'_>) -> T) -> T {
        body(Metered::new_root(Document::from_string(text).get_root()))
    }
}

/// A value, or the content of one, with its position in the instance.
#[derive(Clone, Copy)]
pub(crate) struct Metered<T> {
    inner: T,
    depth: usize,
    /// The approximate length of its JSON Pointer, which each error about it copies.
    path_bytes: usize,
}

/// Iterates over the items of an array or the entries of an object.
pub(crate) struct ChildIterator<T> {
    parent: Metered<T>,
    indexes: Range<usize>,
}

impl<T> Metered<T> {
    pub fn new_root(inner: T) -> Self {
        Self { inner, depth: 0, path_bytes: 0 }
    }

    fn with_inner<U>(&self, inner: U) -> Metered<U> {
        Metered { inner, depth: self.depth, path_bytes: self.path_bytes }
    }

    fn enter_child<'a>(
        &self,
        key_bytes: usize,
        child: DocumentNode<'a>,
    ) -> Option<Metered<DocumentNode<'a>>> {
        let (depth, path_bytes) = (self.depth + 1, self.path_bytes + key_bytes + 1);
        meter::enter_value(child, depth).then_some(Metered { inner: child, depth, path_bytes })
    }

    /// Charges one unit.
    fn access_inner(&self) -> &T {
        charge(1);
        &self.inner
    }
}

/// Whether an error's message may quote `error_instance`, which `Node::to_value` returned.
pub(crate) fn is_quotable(error_instance: &Value) -> bool {
    !error_instance.is_array() && !error_instance.is_object()
}

/// Whether `error_instance` marks an error that was created after truncation, and so may be spurious.
pub(crate) fn is_truncation_marker(error_instance: &Value) -> bool {
    error_instance.is_array()
}

impl<'a> Node<'a, MeteredJson> for Metered<DocumentNode<'a>> {
    type Object = Metered<ObjectNode<'a>>;
    type Array = Metered<ArrayNode<'a>>;
    type Number = MeteredNumber<'a>;

    fn as_object(&self) -> Option<Self::Object> {
        let NodeView::Object(object) = self.access_inner().to_view() else { return None };
        Some(self.with_inner(object))
    }

    fn as_array(&self) -> Option<Self::Array> {
        let NodeView::Array(array) = self.access_inner().to_view() else { return None };
        Some(self.with_inner(array))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = if let NodeView::String(text) = self.inner.to_view() { Some(text) } else { None };
        charge(text.map_or(1, measure_text));
        text.map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<Self::Number> {
        let NodeView::Number(number) = self.access_inner().to_view() else { return None };
        charge(measure_number(number) + with_active_profile(|profile| profile.bound_units));
        Some(MeteredNumber(number))
    }

    fn as_boolean(&self) -> Option<bool> {
        if let NodeView::Bool(boolean) = self.access_inner().to_view() { Some(boolean) } else { None }
    }

    fn is_null(&self) -> bool {
        matches!(self.access_inner().to_view(), NodeView::Null)
    }

    fn is_number(&self) -> bool {
        matches!(self.access_inner().to_view(), NodeView::Number(_))
    }

    fn json_type(&self) -> JsonType {
        match self.access_inner().to_view() {
            NodeView::Null => JsonType::Null,
            NodeView::Bool(_) => JsonType::Boolean,
            NodeView::Number(_) => JsonType::Number,
            NodeView::String(_) => JsonType::String,
            NodeView::Array(_) => JsonType::Array,
            NodeView::Object(_) => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        equality::are_equal(self.inner, expected)
    }

    /// Called once for each error. `anyOf` and `oneOf` clone the instance of every error in every
    /// branch, so a value that no message would quote is replaced with an empty object.
    fn to_value(&self) -> Cow<'a, Value> {
        let copied_bytes = self.path_bytes + with_active_profile(|profile| profile.max_copied_bytes);
        Cow::Owned(match self.inner.to_view() {
            _ if !meter::record_error(self.inner, copied_bytes) => Value::Array(Vec::new()),
            NodeView::Null => Value::Null,
            NodeView::Bool(boolean) => boolean.into(),
            NodeView::Number(number) if number.to_digits().len() <= MAX_QUOTED_BYTES => {
                number.to_number().into()
            }
            NodeView::String(text) if text.len() <= MAX_QUOTED_BYTES => text.into(),
            _ => Value::Object(Map::new()),
        })
    }

    fn identity(&self) -> Option<NodeIdentity> {
        charge(IDENTITY_UNITS);
        Some(NodeIdentity::new(self.inner.get_address()))
    }
}

impl<'a> Object<'a, MeteredJson> for Metered<ObjectNode<'a>> {
    type Node = Metered<DocumentNode<'a>>;
    type MemberName = &'a str;
    type MembersIter = ChildIterator<ObjectNode<'a>>;

    fn len(&self) -> usize {
        self.inner.length
    }

    fn get(&self, key: &String) -> Option<Self::Node> {
        charge(measure_text(key));
        self.enter_child(key.len(), self.inner.find_value(key)?)
    }

    fn members(&self) -> Self::MembersIter {
        ChildIterator { parent: *self, indexes: 0..self.inner.length }
    }
}

impl<'a> Iterator for ChildIterator<ObjectNode<'a>> {
    type Item = (&'a str, Metered<DocumentNode<'a>>);

    fn next(&mut self) -> Option<Self::Item> {
        let (object, index) = (self.parent.inner, self.indexes.next()?);
        let key = object.get_key(index);
        let child = self.parent.enter_child(key.len(), object.get_entry(index).1)?;
        charge(measure_text(key));
        with_active_profile(|profile| profile.charge_key_patterns(key));
        Some((key, child))
    }
}

impl<'a> Array<'a, MeteredJson> for Metered<ArrayNode<'a>> {
    type Node = Metered<DocumentNode<'a>>;
    type ElementsIter = ChildIterator<ArrayNode<'a>>;

    fn len(&self) -> usize {
        self.inner.length
    }

    fn elements(&self) -> Self::ElementsIter {
        ChildIterator { parent: *self, indexes: 0..self.inner.length }
    }

    fn is_unique(&self) -> bool {
        equality::are_unique(self.inner)
    }
}

impl<'a> Iterator for ChildIterator<ArrayNode<'a>> {
    type Item = Metered<DocumentNode<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        const INDEX_BYTES: usize = 8;
        let item = self.parent.inner.get_item(self.indexes.next()?)?;
        self.parent.enter_child(INDEX_BYTES, item)
    }
}

pub(crate) struct MeteredNumber<'a>(NumberNode<'a>);

impl<'a> MeteredNumber<'a> {
    /// `jsonschema` reads the digits only to do big-number arithmetic on them.
    fn read_digits(&self) -> NumberNode<'a> {
        if self.0.to_i64().is_none() {
            charge(measure_expansion(&self.0.to_digits()));
        }
        self.0
    }
}

impl JsonNumber for MeteredNumber<'_> {
    fn as_u64(&self) -> Option<u64> {
        match self.0 {
            NumberNode::SmallInteger(integer) => Some(integer.into()),
            NumberNode::Digits(digits) => digits.parse().ok(),
        }
    }

    fn as_i64(&self) -> Option<i64> {
        self.0.to_i64()
    }

    fn as_f64(&self) -> Option<f64> {
        match self.0 {
            NumberNode::SmallInteger(integer) => Some(integer.into()),
            NumberNode::Digits(digits) => digits.parse().ok().filter(|float: &f64| float.is_finite()),
        }
    }

    fn as_str(&self) -> Cow<'_, str> {
        self.read_digits().to_digits()
    }

    fn to_number(&self) -> Cow<'_, Number> {
        Cow::Owned(self.read_digits().to_number())
    }
}
