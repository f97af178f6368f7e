//! Reads the values of a document.

use std::borrow::Cow;
use std::sync::Arc;

use super::layout::{Document, HEADER_WORDS, MAX_UNINDEXED_ENTRIES, Slot, Tag};

/// One value in a document.
#[derive(Clone, Copy)]
pub struct DocumentNode<'a> {
    document: &'a Document,
    /// The index of its slot.
    position: usize,
}

#[derive(Clone, Copy)]
pub enum NodeView<'a> {
    Null,
    Bool(bool),
    Number(NumberNode<'a>),
    String(&'a str),
    Array(ArrayNode<'a>),
    Object(ObjectNode<'a>),
}

#[derive(Clone, Copy)]
pub enum NumberNode<'a> {
    SmallInteger(u32),
    Digits(&'a str),
}

#[derive(Clone, Copy)]
pub struct ArrayNode<'a> {
    first_item: DocumentNode<'a>,
    pub length: usize,
}

#[derive(Clone, Copy)]
pub struct ObjectNode<'a> {
    first_key: DocumentNode<'a>,
    pub length: usize,
}

impl Document {
    pub fn get_root(&self) -> DocumentNode<'_> {
        self.get_node(self.words.len() - 1)
    }

    /// `position` must be from [`DocumentNode::get_position`] of a node in this document.
    pub fn get_node(&self, position: usize) -> DocumentNode<'_> {
        DocumentNode { document: self, position }
    }
}

impl<'a> DocumentNode<'a> {
    pub fn get_position(self) -> usize {
        self.position
    }

    /// Unique among the nodes of all live documents.
    pub(crate) fn get_address(self) -> usize {
        std::ptr::from_ref(&self.document.words[self.position]).addr()
    }

    fn get_slot(self) -> Slot {
        Slot(self.document.words[self.position])
    }

    fn get_sibling(self, offset: usize) -> Self {
        Self { position: self.position + offset, ..self }
    }

    pub fn to_view(self) -> NodeView<'a> {
        let (document, slot) = (self.document, self.get_slot());
        let payload = slot.get_payload();
        let first_child = document.get_node(payload + HEADER_WORDS);
        match slot.get_tag() {
            Tag::Literal if payload < 2 => NodeView::Bool(payload == 1),
            Tag::Literal => NodeView::Null,
            Tag::Integer => NodeView::Number(NumberNode::SmallInteger(payload as u32)),
            Tag::ShortNumber | Tag::LongNumber => {
                NodeView::Number(NumberNode::Digits(document.get_text(slot)))
            }
            Tag::ShortString | Tag::LongString => NodeView::String(document.get_text(slot)),
            Tag::Array => NodeView::Array(ArrayNode {
                first_item: first_child,
                length: document.words[payload] as usize,
            }),
            Tag::Object => NodeView::Object(ObjectNode {
                first_key: first_child,
                length: document.words[payload] as usize,
            }),
        }
    }

    /// `Some` for a string that is cheaper to share than to copy.
    pub fn as_shared_string(self) -> Option<&'a Arc<str>> {
        let slot = self.get_slot();
        (slot.get_tag() == Tag::LongString).then(|| &self.document.long_texts[slot.get_payload()])
    }

    pub fn is_container(self) -> bool {
        matches!(self.get_slot().get_tag(), Tag::Array | Tag::Object)
    }

    /// 0 for a scalar or an empty container.
    pub fn get_depth(self) -> usize {
        self.document.get_depth(self.get_slot())
    }

    /// Returns a lower bound on the value's length as JSON.
    pub fn get_min_bytes(self) -> usize {
        self.document.get_min_bytes(self.get_slot())
    }
}

impl<'a> NumberNode<'a> {
    pub fn to_digits(self) -> Cow<'a, str> {
        match self {
            Self::SmallInteger(integer) => integer.to_string().into(),
            Self::Digits(digits) => digits.into(),
        }
    }

    pub(crate) fn to_i64(self) -> Option<i64> {
        match self {
            Self::SmallInteger(integer) => Some(integer.into()),
            Self::Digits(digits) => digits.parse().ok(),
        }
    }

    pub(crate) fn to_number(self) -> serde_json::Number {
        match self {
            Self::SmallInteger(integer) => integer.into(),
            Self::Digits(digits) => digits.parse().expect("a document holds valid numbers"),
        }
    }
}

impl<'a> ArrayNode<'a> {
    pub fn get_item(self, index: usize) -> Option<DocumentNode<'a>> {
        (index < self.length).then(|| self.first_item.get_sibling(index))
    }

    pub fn iter_items(self) -> impl Iterator<Item = DocumentNode<'a>> {
        (0..self.length).map(move |index| self.first_item.get_sibling(index))
    }
}

impl<'a> ObjectNode<'a> {
    /// Returns the nodes of the key and the value. `index` must be less than `length`.
    pub fn get_entry(self, index: usize) -> (DocumentNode<'a>, DocumentNode<'a>) {
        (self.first_key.get_sibling(2 * index), self.first_key.get_sibling(2 * index + 1))
    }

    pub(crate) fn get_key(self, index: usize) -> &'a str {
        self.first_key.document.get_text(self.get_entry(index).0.get_slot())
    }

    pub fn iter_entries(self) -> impl Iterator<Item = (&'a str, DocumentNode<'a>)> {
        (0..self.length).map(move |index| (self.get_key(index), self.get_entry(index).1))
    }

    pub fn find_value(self, key: &str) -> Option<DocumentNode<'a>> {
        let index = if self.length <= MAX_UNINDEXED_ENTRIES {
            (0..self.length).find(|&index| self.get_key(index) == key)?
        } else {
            let DocumentNode { document, position } = self.first_key.get_sibling(2 * self.length);
            let sorted_indexes = &document.words[position..position + self.length];
            let rank =
                sorted_indexes.binary_search_by_key(&key, |&index| self.get_key(index as usize)).ok()?;
            sorted_indexes[rank] as usize
        };
        Some(self.get_entry(index).1)
    }
}
