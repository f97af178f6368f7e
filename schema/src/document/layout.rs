//! The encoding of a document.
//!
//! Each value is one word, its slot: a tag and a payload. A container's payload is the index of its header,
//! which is followed by the slots of its items, or of its keys and values alternately.

use std::sync::Arc;

/// The header of a container: its length, its depth, and a lower bound on its length as JSON.
pub(super) const HEADER_WORDS: usize = 3;
/// A longer text is shared and not copied when it is read. MiniJinja stores a shorter one inline.
pub(super) const MAX_SHORT_TEXT_BYTES: usize = 22;
/// The entries of a larger object are followed by their indexes, sorted by key.
pub(super) const MAX_UNINDEXED_ENTRIES: usize = 16;
const TAG_BITS: u32 = 3;
pub(super) const MAX_PAYLOAD: usize = (u32::MAX >> TAG_BITS) as usize;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tag {
    /// The payload is 0 for `false`, 1 for `true` and 2 for `null`.
    Literal,
    /// The payload is the number.
    Integer,
    ShortNumber,
    LongNumber,
    ShortString,
    LongString,
    Array,
    Object,
}

#[derive(Clone, Copy)]
pub(super) struct Slot(pub u32);

impl Slot {
    pub fn new(tag: Tag, payload: usize) -> Self {
        assert!(payload <= MAX_PAYLOAD, "a document has at most {MAX_PAYLOAD} words and bytes of short text");
        Self((payload as u32) << TAG_BITS | tag as u32)
    }

    pub fn get_tag(self) -> Tag {
        match self.0 % (1 << TAG_BITS) {
            0 => Tag::Literal,
            1 => Tag::Integer,
            2 => Tag::ShortNumber,
            3 => Tag::LongNumber,
            4 => Tag::ShortString,
            5 => Tag::LongString,
            6 => Tag::Array,
            _ => Tag::Object,
        }
    }

    pub fn get_payload(self) -> usize {
        (self.0 >> TAG_BITS) as usize
    }
}

/// Preserves the order of keys and the digits of numbers. A repeated key keeps its first position and its
/// last value.
#[derive(Default)]
pub struct Document {
    /// The last one is the slot of the root.
    pub(super) words: Vec<u32>,
    /// Each text follows one byte that holds its length.
    pub(super) short_texts: String,
    pub(super) long_texts: Vec<Arc<str>>,
}

impl Document {
    /// `slot` must be a string, or a number other than `Tag::Integer`.
    pub(super) fn get_text(&self, slot: Slot) -> &str {
        let index = slot.get_payload();
        match slot.get_tag() {
            Tag::LongNumber | Tag::LongString => &self.long_texts[index],
            _ => &self.short_texts[index + 1..index + 1 + usize::from(self.short_texts.as_bytes()[index])],
        }
    }

    pub(super) fn get_depth(&self, slot: Slot) -> usize {
        match slot.get_tag() {
            Tag::Array | Tag::Object => self.words[slot.get_payload() + 1] as usize,
            _ => 0,
        }
    }

    pub(super) fn get_min_bytes(&self, slot: Slot) -> usize {
        match slot.get_tag() {
            Tag::Array | Tag::Object => self.words[slot.get_payload() + 2] as usize,
            Tag::ShortString | Tag::LongString => self.get_text(slot).len(),
            Tag::Literal | Tag::Integer | Tag::ShortNumber | Tag::LongNumber => 1,
        }
    }

    /// Estimates the memory of the document for `text` without parsing it.
    pub fn estimate_bytes(text: &str) -> usize {
        if !text.starts_with(['[', '{']) {
            return text.len();
        }
        let mut byte_count = 0;
        for byte in text.as_bytes() {
            byte_count += match byte {
                b'[' | b'{' => 4 * (HEADER_WORDS + 1),
                b',' | b':' => 4,
                b']' | b'}' => 0,
                _ => 1,
            };
        }
        byte_count
    }
}
