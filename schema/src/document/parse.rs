//! Parses JSON text into a document.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::builder::DocumentBuilder;
use super::layout::Document;

/// Receives the digits of each number that is not a 64-bit integer, and returns those to store.
type NumberConverter = fn(String) -> Result<String, String>;

impl Document {
    /// `text` must be shorter than 256 MiB.
    pub fn parse(text: &str, convert_number: NumberConverter) -> serde_json::Result<Self> {
        let mut builder = DocumentBuilder::default();
        let mut deserializer = serde_json::Deserializer::from_str(text);
        ValueVisitor { builder: &mut builder, convert_number, pending_key: None }
            .deserialize(&mut deserializer)?;
        deserializer.end()?;
        Ok(builder.finish())
    }
}

/// `serde_json` passes any number except a 64-bit integer as a map with one private key. Only the digits
/// under that key arrive as an owned string, which distinguishes it from a real map with the same key.
struct ValueVisitor<'a> {
    builder: &'a mut DocumentBuilder,
    convert_number: NumberConverter,
    /// The key of this value. It is pushed before the value, unless that is the digits of a number.
    pending_key: Option<&'a str>,
}

#[derive(PartialEq)]
enum Visited {
    Value,
    Digits,
}

impl ValueVisitor<'_> {
    fn push_key(&mut self) -> &mut DocumentBuilder {
        if let Some(key) = self.pending_key {
            self.builder.push_string(key);
        }
        self.builder
    }

    fn create_child<'c>(&'c mut self, pending_key: Option<&'c str>) -> ValueVisitor<'c> {
        ValueVisitor { builder: self.builder, convert_number: self.convert_number, pending_key }
    }
}

impl<'de> DeserializeSeed<'de> for ValueVisitor<'_> {
    type Value = Visited;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Visited, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueVisitor<'_> {
    type Value = Visited;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(mut self) -> Result<Visited, E> {
        self.push_key().push_literal(None);
        Ok(Visited::Value)
    }

    fn visit_bool<E>(mut self, value: bool) -> Result<Visited, E> {
        self.push_key().push_literal(Some(value));
        Ok(Visited::Value)
    }

    fn visit_i64<E>(mut self, value: i64) -> Result<Visited, E> {
        self.push_key().push_number(&value.to_string());
        Ok(Visited::Value)
    }

    fn visit_u64<E>(mut self, value: u64) -> Result<Visited, E> {
        self.push_key().push_unsigned(value);
        Ok(Visited::Value)
    }

    fn visit_string<E: de::Error>(self, digits: String) -> Result<Visited, E> {
        self.builder.push_number(&(self.convert_number)(digits).map_err(E::custom)?);
        Ok(Visited::Digits)
    }

    fn visit_str<E>(mut self, value: &str) -> Result<Visited, E> {
        self.push_key().push_string(value);
        Ok(Visited::Value)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Visited, A::Error> {
        let start = self.push_key().open_container();
        while items.next_element_seed(self.create_child(None))?.is_some() {}
        self.builder.close_array(start);
        Ok(Visited::Value)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Visited, A::Error> {
        let start = self.push_key().open_container();
        while let Some(MapKey(key)) = entries.next_key()? {
            if entries.next_value_seed(self.create_child(Some(&key)))? == Visited::Digits {
                return Ok(Visited::Value);
            }
        }
        self.builder.close_object(start);
        Ok(Visited::Value)
    }
}

/// Borrowed if possible, so that a key needs no allocation.
#[derive(serde::Deserialize)]
#[serde(transparent)]
struct MapKey<'a>(#[serde(borrow)] Cow<'a, str>);
