//! The lists and maps of parsed JSON. They refer to one compact document, and create a value when it is read.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use hopwise_schema::{Document, DocumentNode, NodeView, NumberNode};
use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};

use crate::number;

/// Reading a value costs one instruction, so a longer number is converted only once.
const MAX_UNCACHED_DIGITS: usize = 256;

struct SharedDocument {
    document: Document,
    /// By position.
    long_numbers: Mutex<HashMap<usize, Value>>,
}

pub(super) struct ParsedContainer {
    shared: Arc<SharedDocument>,
    position: usize,
}

pub(super) fn convert_document(document: Document) -> Value {
    let shared = Arc::new(SharedDocument { document, long_numbers: Mutex::default() });
    convert_node(&shared, shared.document.get_root())
}

fn convert_node(shared: &Arc<SharedDocument>, node: DocumentNode<'_>) -> Value {
    match node.to_view() {
        NodeView::Null => Value::from(()),
        NodeView::Bool(boolean) => boolean.into(),
        NodeView::Number(NumberNode::SmallInteger(integer)) => u64::from(integer).into(),
        NodeView::Number(NumberNode::Digits(digits)) if digits.len() <= MAX_UNCACHED_DIGITS => {
            number::parse_number(digits)
        }
        NodeView::Number(NumberNode::Digits(digits)) => {
            let mut long_numbers = shared.long_numbers.lock().unwrap_or_else(PoisonError::into_inner);
            long_numbers.entry(node.get_position()).or_insert_with(|| number::parse_number(digits)).clone()
        }
        NodeView::String(text) => {
            node.as_shared_string().map_or_else(|| text.into(), |text| Arc::clone(text).into())
        }
        NodeView::Array(_) | NodeView::Object(_) => {
            Value::from_object(ParsedContainer { shared: Arc::clone(shared), position: node.get_position() })
        }
    }
}

impl ParsedContainer {
    pub fn get_node(&self) -> DocumentNode<'_> {
        self.shared.document.get_node(self.position)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.get_node().to_view(), NodeView::Object(_))
    }

    fn count_children(&self) -> usize {
        match self.get_node().to_view() {
            NodeView::Array(array) => array.length,
            NodeView::Object(object) => object.length,
            _ => 0,
        }
    }

    fn get_item(&self, index: usize) -> Option<Value> {
        let NodeView::Array(array) = self.get_node().to_view() else { return None };
        Some(convert_node(&self.shared, array.get_item(index)?))
    }

    fn get_entry(&self, index: usize) -> Option<(Value, Value)> {
        let NodeView::Object(object) = self.get_node().to_view() else { return None };
        let (key, value) = object.get_entry(index);
        Some((convert_node(&self.shared, key), convert_node(&self.shared, value)))
    }

    pub fn iter_items(&self) -> impl Iterator<Item = Value> {
        (0..self.count_children()).map_while(|index| self.get_item(index))
    }

    pub fn iter_entries(&self) -> impl Iterator<Item = (Value, Value)> {
        (0..self.count_children()).map_while(|index| self.get_entry(index))
    }
}

impl fmt::Debug for ParsedContainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_map() {
            f.debug_map().entries(self.iter_entries()).finish()
        } else {
            f.debug_list().entries(self.iter_items()).finish()
        }
    }
}

impl Object for ParsedContainer {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.is_map() { ObjectRepr::Map } else { ObjectRepr::Seq }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str() {
            Some(key) => self.get_value_by_str(key),
            None => self.get_item(key.as_usize()?),
        }
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        let NodeView::Object(object) = self.get_node().to_view() else { return None };
        Some(convert_node(&self.shared, object.find_value(key)?))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        if !self.is_map() {
            return Enumerator::Seq(self.count_children());
        }
        let map = Arc::clone(self);
        let entries = (0..self.count_children()).map(move |index| map.get_entry(index).unwrap_or_default());
        Enumerator::RevKeyValueIter(Box::new(entries))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.count_children())
    }
}
