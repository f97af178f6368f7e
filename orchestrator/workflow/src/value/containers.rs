//! Lists and maps that contain only JSON data and cache their size.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use hopwise_protocol::limits::MAX_VALUE_BYTES;
use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};

use super::error::JsonError;
use super::parsed::ParsedContainer;
use crate::limits::MAX_VALUE_DEPTH;
use crate::number;

/// Up to this many entries, a linear search is faster than a hash lookup.
const MAX_UNINDEXED_ENTRIES: usize = 16;

#[derive(Clone, Copy, Default)]
pub(super) struct ValueSize {
    /// A lower bound on the length as JSON.
    pub min_bytes: usize,
    depth: usize,
}

impl ValueSize {
    /// `Some` for a [`JsonList`], a [`JsonMap`], a [`ParsedContainer`] or an exact number.
    pub fn get_cached(value: &Value) -> Option<Self> {
        value
            .downcast_object_ref::<JsonList>()
            .map(|list| list.size)
            .or_else(|| value.downcast_object_ref::<JsonMap>().map(|map| map.size))
            .or_else(|| {
                let node = value.downcast_object_ref::<ParsedContainer>()?.get_node();
                Some(Self { min_bytes: node.get_min_bytes(), depth: node.get_depth() })
            })
            .or_else(|| {
                number::as_exact(value).map(|number| Self { min_bytes: number.json.as_str().len(), depth: 0 })
            })
    }

    pub fn from_value(value: &Value) -> Self {
        Self::get_cached(value)
            .unwrap_or_else(|| Self { min_bytes: value.as_str().map_or(1, str::len), depth: 0 })
    }

    pub fn check_limits(self) -> Result<(), JsonError> {
        if self.min_bytes > MAX_VALUE_BYTES {
            Err(JsonError::TooLarge)
        } else if self.depth > MAX_VALUE_DEPTH {
            Err(JsonError::TooDeep)
        } else {
            Ok(())
        }
    }

    fn add_child(&mut self, child: &Value) -> Result<(), JsonError> {
        let child_size = Self::from_value(child);
        self.min_bytes += child_size.min_bytes + 1;
        self.depth = self.depth.max(child_size.depth + 1);
        self.check_limits()
    }
}

#[derive(Default)]
pub(crate) struct JsonList {
    items: Vec<Value>,
    size: ValueSize,
}

impl JsonList {
    /// `item` must be normalized.
    pub fn push(&mut self, item: Value) -> Result<(), JsonError> {
        self.size.add_child(&item)?;
        self.items.push(item);
        Ok(())
    }

    pub fn items(&self) -> &[Value] {
        &self.items
    }

    pub fn into_value(mut self) -> Value {
        self.items.shrink_to_fit();
        Value::from_object(self)
    }
}

impl fmt::Debug for JsonList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.items.fmt(f)
    }
}

impl Object for JsonList {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.items.get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.items.len())
    }
}

/// Preserves insertion order.
#[derive(Default)]
pub(crate) struct JsonMap {
    entries: Vec<(Value, Value)>,
    /// Empty until there are more than [`MAX_UNINDEXED_ENTRIES`].
    indexes_by_key: HashMap<Box<str>, usize>,
    size: ValueSize,
}

impl JsonMap {
    /// `key` must be a string, and `item` must be normalized.
    pub fn insert(&mut self, key: Value, item: Value) -> Result<(), JsonError> {
        self.size.add_child(&key)?;
        self.size.add_child(&item)?;
        match key.as_str().and_then(|key| self.find_index(key)) {
            Some(index) => self.entries[index].1 = item,
            None => self.entries.push((key, item)),
        }
        if self.entries.len() > MAX_UNINDEXED_ENTRIES {
            for index in self.indexes_by_key.len()..self.entries.len() {
                self.indexes_by_key.insert(self.entries[index].0.as_str().unwrap_or_default().into(), index);
            }
        }
        Ok(())
    }

    pub fn entries(&self) -> &[(Value, Value)] {
        &self.entries
    }

    pub fn into_value(mut self) -> Value {
        self.entries.shrink_to_fit();
        Value::from_object(self)
    }

    fn find_index(&self, key: &str) -> Option<usize> {
        if self.indexes_by_key.is_empty() {
            self.entries.iter().position(|(entry_key, _)| entry_key.as_str() == Some(key))
        } else {
            self.indexes_by_key.get(key).copied()
        }
    }
}

impl fmt::Debug for JsonMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.entries.iter().map(|(key, item)| (key, item))).finish()
    }
}

impl Object for JsonMap {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        self.find_index(key).map(|index| self.entries[index].1.clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let map = Arc::clone(self);
        let entries = (0..map.entries.len()).map(move |index| map.entries[index].clone());
        Enumerator::RevKeyValueIter(Box::new(entries))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.entries.len())
    }
}
