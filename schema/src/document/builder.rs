//! Builds a document from its values in post-order.

use serde_json::Value;

use super::layout::{Document, MAX_PAYLOAD, MAX_SHORT_TEXT_BYTES, MAX_UNINDEXED_ENTRIES, Slot, Tag};

#[derive(Default)]
pub(super) struct DocumentBuilder {
    document: Document,
    /// The children of the containers that are still open.
    pending_slots: Vec<Slot>,
}

impl DocumentBuilder {
    pub fn push_literal(&mut self, boolean: Option<bool>) {
        self.pending_slots.push(Slot::new(Tag::Literal, boolean.map_or(2, usize::from)));
    }

    pub fn push_unsigned(&mut self, integer: u64) {
        if integer <= MAX_PAYLOAD as u64 {
            self.pending_slots.push(Slot::new(Tag::Integer, integer as usize));
        } else {
            self.push_number(&integer.to_string());
        }
    }

    pub fn push_number(&mut self, digits: &str) {
        self.push_text(digits, Tag::ShortNumber, Tag::LongNumber);
    }

    pub fn push_string(&mut self, text: &str) {
        self.push_text(text, Tag::ShortString, Tag::LongString);
    }

    fn push_text(&mut self, text: &str, short_tag: Tag, long_tag: Tag) {
        let Document { short_texts, long_texts, .. } = &mut self.document;
        if text.len() > MAX_SHORT_TEXT_BYTES {
            self.pending_slots.push(Slot::new(long_tag, long_texts.len()));
            long_texts.push(text.into());
        } else {
            self.pending_slots.push(Slot::new(short_tag, short_texts.len()));
            short_texts.push(char::from(text.len() as u8));
            short_texts.push_str(text);
        }
    }

    /// Returns the argument for [`Self::close_array`] or [`Self::close_object`].
    pub fn open_container(&self) -> usize {
        self.pending_slots.len()
    }

    pub fn close_array(&mut self, start: usize) {
        self.write_container(Tag::Array, start, self.pending_slots.len() - start);
    }

    pub fn close_object(&mut self, start: usize) {
        let sorted_indexes = self.sort_entries(start).unwrap_or_else(|sorted_indexes| {
            self.merge_repeated_keys(start, &sorted_indexes);
            self.sort_entries(start).expect("the keys are distinct")
        });
        self.write_container(Tag::Object, start, sorted_indexes.len());
        if sorted_indexes.len() > MAX_UNINDEXED_ENTRIES {
            self.document.words.extend(sorted_indexes);
        }
    }

    fn get_pending_key(&self, start: usize, index: u32) -> &str {
        self.document.get_text(self.pending_slots[start + 2 * index as usize])
    }

    /// Returns the indexes of the entries in a stable order by key, as `Err` if a key is repeated.
    fn sort_entries(&self, start: usize) -> Result<Vec<u32>, Vec<u32>> {
        let get_key = |index: &u32| self.get_pending_key(start, *index);
        let mut indexes = Vec::from_iter(0..(self.pending_slots.len() - start) as u32 / 2);
        indexes.sort_by_key(get_key);
        let has_repeated_key = indexes.array_windows().any(|[left, right]| get_key(left) == get_key(right));
        if has_repeated_key { Err(indexes) } else { Ok(indexes) }
    }

    fn merge_repeated_keys(&mut self, start: usize, sorted_indexes: &[u32]) {
        let groups = sorted_indexes.chunk_by(|&left, &right| {
            self.get_pending_key(start, left) == self.get_pending_key(start, right)
        });
        let mut entries =
            Vec::from_iter(groups.map(|group| (group[0] as usize, group[group.len() - 1] as usize)));
        entries.sort_unstable();
        let slots = self.pending_slots.split_off(start);
        self.pending_slots
            .extend(entries.into_iter().flat_map(|(first, last)| [slots[2 * first], slots[2 * last + 1]]));
    }

    fn write_container(&mut self, tag: Tag, start: usize, length: usize) {
        let (mut depth, mut min_bytes) = (0, 0);
        for &slot in &self.pending_slots[start..] {
            depth = depth.max(self.document.get_depth(slot) + 1);
            min_bytes += self.document.get_min_bytes(slot) + 1;
        }
        let words = &mut self.document.words;
        let slot = Slot::new(tag, words.len());
        words.extend_from_slice(&[length as u32, depth as u32, min_bytes.try_into().unwrap_or(u32::MAX)]);
        words.extend(self.pending_slots[start..].iter().map(|slot| slot.0));
        self.pending_slots.truncate(start);
        self.pending_slots.push(slot);
    }

    fn push_value(&mut self, value: &Value) {
        let start = self.open_container();
        match value {
            Value::Null | Value::Bool(_) => self.push_literal(value.as_bool()),
            Value::Number(number) => self.push_number(number.as_str()),
            Value::String(text) => self.push_string(text),
            Value::Array(items) => {
                items.iter().for_each(|item| self.push_value(item));
                self.close_array(start);
            }
            Value::Object(map) => {
                for (key, item) in map {
                    self.push_string(key);
                    self.push_value(item);
                }
                self.close_object(start);
            }
        }
    }

    /// Exactly one value must be pending.
    pub fn finish(self) -> Document {
        let mut document = self.document;
        document.words.push(self.pending_slots[0].0);
        document.words.shrink_to_fit();
        document.short_texts.shrink_to_fit();
        document.long_texts.shrink_to_fit();
        document
    }
}

impl From<&Value> for Document {
    fn from(value: &Value) -> Self {
        let mut builder = DocumentBuilder::default();
        builder.push_value(value);
        builder.finish()
    }
}

impl Document {
    pub(crate) fn from_string(text: &str) -> Self {
        let mut builder = DocumentBuilder::default();
        builder.push_string(text);
        builder.finish()
    }
}
