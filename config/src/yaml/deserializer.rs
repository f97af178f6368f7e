//! A serde `Deserializer` over the YAML tree, whose errors have the offset of the innermost node.

use std::fmt::Display;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, IntoDeserializer, Unexpected, Visitor};
use serde_json::{Number, Value};

use super::node::{Key, Node, NodeKind, Span};
use crate::suggestion::suggest_name;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct DeserializeError {
    message: String,
    pub offset: Option<usize>,
}

impl de::Error for DeserializeError {
    fn custom<T: Display>(message: T) -> Self {
        Self { message: message.to_string(), offset: None }
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        let help = suggest_name(field, expected.iter().copied()).unwrap_or_else(|| "remove it".to_owned());
        Self::custom(format!("unknown key `{field}`; {help}"))
    }

    /// Omits a string's content, which may be a secret under the wrong key.
    fn invalid_type(actual: Unexpected, expected: &dyn de::Expected) -> Self {
        let actual = if matches!(actual, Unexpected::Str(_)) { Unexpected::Other("text") } else { actual };
        Self::custom(format!("expected {expected}, found {actual}"))
    }
}

type Result<T> = std::result::Result<T, DeserializeError>;

fn attach_offset<T>(span: &Span, result: Result<T>) -> Result<T> {
    result.map_err(|error| DeserializeError { offset: error.offset.or(Some(span.start)), ..error })
}

/// Parses a JSON number without rounding, or another YAML notation such as `0x10`, `1_000` or `.5`.
/// `007` is not a number.
fn parse_number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '+' | '-' | '.')) {
        return None;
    }
    text.parse().ok().or_else(|| {
        let options = serde_saphyr::options! { leading_zero_numbers_as_strings: true, with_snippet: false };
        serde_saphyr::from_str_with_options::<Value>(text, options).ok()?.as_number().cloned()
    })
}

#[derive(Clone, Copy)]
pub(super) struct NodeDeserializer<'de>(pub &'de Node);

impl<'de> NodeDeserializer<'de> {
    /// Like `deserialize_any`, but never passes a number such as `0.50` as the map that `serde_json` uses
    /// for arbitrary precision, which only `Value` accepts.
    fn deserialize_typed<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let NodeKind::Scalar { .. } = self.0.kind
            && let Value::Number(number) = self.0.to_json(parse_number)
            && !number.is_u64()
            && !number.is_i64()
        {
            return attach_offset(&self.0.span, visitor.visit_f64(number.as_f64().unwrap_or(f64::INFINITY)));
        }
        self.deserialize_any(visitor)
    }

    fn visit_entries<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let entries = self.0.entries().iter().map(|(key, value)| (KeyDeserializer(key), Self(value)));
        visitor.visit_map(MapDeserializer::new(entries))
    }
}

macro_rules! forward_to_deserialize_typed {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.deserialize_typed(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for NodeDeserializer<'de> {
    type Error = DeserializeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let result = match &self.0.kind {
            NodeKind::Scalar { .. } => match self.0.to_json(parse_number) {
                Value::String(text) => visitor.visit_str(&text),
                value => value.deserialize_any(visitor).map_err(de::Error::custom),
            },
            NodeKind::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(Self))),
            NodeKind::Map(_) => self.visit_entries(visitor),
        };
        attach_offset(&self.0.span, result)
    }

    /// A string field receives `3.10` or `true` as written.
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0.as_text() {
            Some(text) => attach_offset(&self.0.span, visitor.visit_str(text)),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        attach_offset(
            &self.0.span,
            if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) },
        )
    }

    /// Null deserializes like an empty map.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let result = match self.0.kind {
            _ if self.0.is_null() => self.visit_entries(visitor),
            NodeKind::List(_) => Err(de::Error::invalid_type(Unexpected::Seq, &"keys and values")),
            NodeKind::Scalar { .. } | NodeKind::Map(_) => self.deserialize_typed(visitor),
        };
        attach_offset(&self.0.span, result)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match &self.0.kind {
            NodeKind::Scalar { text, .. } => {
                attach_offset(&self.0.span, visitor.visit_enum(text.as_str().into_deserializer()))
            }
            NodeKind::List(_) | NodeKind::Map(_) => self.deserialize_any(visitor),
        }
    }

    forward_to_deserialize_typed! {
        deserialize_bool deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_u8
        deserialize_u16 deserialize_u32 deserialize_u64 deserialize_f32 deserialize_f64 deserialize_seq
    }

    serde::forward_to_deserialize_any! {
        char str bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, DeserializeError> for NodeDeserializer<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct KeyDeserializer<'de>(&'de Key);

impl<'de> Deserializer<'de> for KeyDeserializer<'de> {
    type Error = DeserializeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        attach_offset(&self.0.span, visitor.visit_str(&self.0.name))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, DeserializeError> for KeyDeserializer<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
