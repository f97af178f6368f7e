//! The representation of inputs, outputs and other JSON values in run state.

use std::{
    fmt::Display,
    sync::{Arc, OnceLock},
};

use hopwise_citations::SourceText;
use hopwise_protocol::{limits::MAX_VALUE_BYTES, views::RawJson};
use hopwise_workflow::{
    JsonError, Schema, Value, estimate_parsed_bytes, format_1, meter, minijinja, parse_json, to_json,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// The allocations of a [`Json`], without its text.
const JSON_BYTES: usize = 128;

/// These messages are stored in run state and sent to models, so their wording is fixed.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("it is larger than the limit of {} MiB", MAX_VALUE_BYTES >> 20)]
    TooLarge,
    #[error("it is not JSON: {0}")]
    Syntax(serde_json::Error),
    /// The JSON does not have the shape of the requested Rust type.
    #[error(transparent)]
    Decode(serde_json::Error),
    /// The conversion to or from an expression value failed.
    #[error(transparent)]
    Conversion(#[from] JsonError),
    #[error("{0}")]
    SchemaViolation(String),
}

impl ValueError {
    fn from_violation(violation: impl Display) -> Self {
        Self::SchemaViolation(violation.to_string())
    }
}

/// Reference-counted JSON text, parsed only when an expression reads it.
#[derive(Clone, Debug)]
pub struct Json(Arc<CachedJson>);

#[derive(Debug)]
struct CachedJson {
    raw: RawJson,
    value: OnceLock<Value>,
    /// Format 1 parses numbers differently. With one cache, a result would depend on which journal entry
    /// read the value first, and so on whether a replica started from a snapshot.
    format_1_value: OnceLock<Box<Value>>,
    source_text: OnceLock<Box<SourceText>>,
    parsed_bytes: OnceLock<usize>,
}

impl CachedJson {
    fn get_or_parse(&self, parse: impl FnOnce() -> Value) -> &Value {
        if format_1::is_active() {
            self.format_1_value.get_or_init(|| parse().into())
        } else {
            self.value.get_or_init(parse)
        }
    }
}

impl From<RawJson> for Json {
    fn from(raw: RawJson) -> Self {
        let (value, format_1_value, source_text, parsed_bytes) = Default::default();
        Self(Arc::new(CachedJson { raw, value, format_1_value, source_text, parsed_bytes }))
    }
}

impl Json {
    pub fn null() -> Self {
        RawValue::NULL.to_owned().into()
    }

    pub fn parse(text: String) -> Result<Self, ValueError> {
        if text.len() > MAX_VALUE_BYTES {
            return Err(ValueError::TooLarge);
        }
        // Includes the parsing that an expression may cause later.
        meter::charge(meter::measure_json(text.len()));
        RawValue::from_string(text).map(Self::from).map_err(ValueError::Syntax)
    }

    pub fn encode(value: &impl Serialize) -> Self {
        let raw = serde_json::value::to_raw_value(value).expect("the type serializes to JSON");
        meter::charge(meter::measure_json(raw.get().len()));
        raw.into()
    }

    pub fn from_value(value: &Value) -> Result<Self, ValueError> {
        Self::parse(to_json(value)?)
    }

    /// Builds an array in which `None` becomes `null`.
    pub fn from_items<'a>(items: impl IntoIterator<Item = Option<&'a Json>>) -> Result<Self, ValueError> {
        let mut text = String::from("[");
        for item in items {
            if text.len() > MAX_VALUE_BYTES {
                return Err(ValueError::TooLarge);
            }
            text.push_str(if text.len() > 1 { "," } else { "" });
            text.push_str(item.map_or("null", Json::as_str));
        }
        text.push(']');
        Self::parse(text)
    }

    pub fn as_str(&self) -> &str {
        self.0.raw.get()
    }

    pub fn to_raw(&self) -> RawJson {
        self.0.raw.clone()
    }

    /// Returns the memory of a value that no expression reads.
    pub fn get_text_bytes(&self) -> usize {
        JSON_BYTES + self.as_str().len()
    }

    /// Returns the memory of the text and of its parsed form, whether or not it has been parsed.
    pub fn get_size_bytes(&self) -> usize {
        self.get_text_bytes() + self.0.parsed_bytes.get_or_init(|| estimate_parsed_bytes(self.as_str()))
    }

    pub fn is_null(&self) -> bool {
        self.as_str() == "null"
    }

    /// Like [`Self::to_value`], but parses once and retains the result.
    pub fn as_value(&self) -> &Value {
        self.0.get_or_parse(|| self.to_value())
    }

    /// JSON that is nested too deeply becomes an error value, which fails the expression that reads it.
    pub fn to_value(&self) -> Value {
        parse_json(self.as_str()).unwrap_or_else(|error| {
            minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, error.to_string()).into()
        })
    }

    /// Returns the normalized text that citations are searched in.
    pub fn get_source_text(&self) -> &SourceText {
        self.0.source_text.get_or_init(|| SourceText::from_json(self.as_str()).into())
    }

    /// Fills the cache of [`Self::as_value`], so that an unparsable value is rejected before any work starts.
    pub fn parse_eagerly(self) -> Result<Self, ValueError> {
        let value = parse_json(self.as_str())?;
        self.0.get_or_parse(|| value);
        Ok(self)
    }

    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ValueError> {
        meter::charge(meter::measure_json(self.as_str().len()));
        serde_json::from_str(self.as_str()).map_err(ValueError::Decode)
    }

    /// Returns a string without its quotes and escapes, and any other value as JSON.
    pub fn to_plain_text(&self) -> String {
        self.decode().unwrap_or_else(|_| self.as_str().to_owned())
    }

    pub fn validate(&self, schema: Option<&Schema>) -> Result<(), ValueError> {
        let Some(schema) = schema else { return Ok(()) };
        schema.validate_json(self.as_str()).map_err(ValueError::from_violation)
    }

    /// Inserts the defaults of `schema`, and validates the result.
    pub fn apply_schema(self, schema: Option<&Schema>) -> Result<Self, ValueError> {
        let Some(schema) = schema else { return Ok(self) };
        Self::parse(schema.apply_to_json(self.as_str()).map_err(ValueError::from_violation)?)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Wrapped in an array, so that `Some(null)` does not deserialize as `None`.
        [&self.0.raw].serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <[RawJson; 1]>::deserialize(deserializer).map(|[raw]| raw.into())
    }
}
