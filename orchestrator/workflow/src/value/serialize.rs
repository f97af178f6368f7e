//! Serializes values as JSON text of at most [`MAX_VALUE_BYTES`].

use std::borrow::Borrow;
use std::io;

use hopwise_protocol::limits::MAX_VALUE_BYTES;
use minijinja::Value;
use serde::{Serialize, Serializer};

use super::containers::{JsonList, JsonMap, ValueSize};
use super::error::JsonError;
use super::normalize::normalize_value;
use super::parsed::ParsedContainer;
use crate::{meter, number};

/// Compact JSON. A value that JSON cannot represent is an error, not `null`.
pub fn to_json(value: &Value) -> Result<String, JsonError> {
    serialize_value(value, |writer, normalized| serde_json::to_writer(writer, normalized))
}

pub(crate) fn to_indented_json(value: &Value) -> Result<String, JsonError> {
    serialize_value(value, |writer, normalized| serde_json::to_writer_pretty(writer, normalized))
}

/// A string unchanged, and any other value as JSON.
pub(crate) fn to_text(value: &Value) -> Result<String, JsonError> {
    value.as_str().map_or_else(|| to_json(value), |text| Ok(text.to_owned()))
}

fn serialize_value(
    value: &Value,
    write_json: fn(&mut BoundedWriter, &NormalizedValue<&Value>) -> serde_json::Result<()>,
) -> Result<String, JsonError> {
    let normalized = normalize_value(value)?;
    if !meter::admit_work(meter::measure_json(ValueSize::from_value(&normalized).min_bytes)) {
        return Err(JsonError::SoftLimitExceeded);
    }
    let mut writer = BoundedWriter::default();
    let result = write_json(&mut writer, &NormalizedValue(&normalized));
    meter::charge(meter::measure_json(writer.0.len()));
    // After normalization, only the writer's size limit can cause an error.
    result.map_err(|_| JsonError::TooLarge)?;
    Ok(writer.into_text())
}

/// Replaces MiniJinja's `Serialize`, which would write an exact number as a string.
struct NormalizedValue<V>(V);

impl<V: Borrow<Value>> Serialize for NormalizedValue<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value = self.0.borrow();
        if let Some(container) = value.downcast_object_ref::<ParsedContainer>() {
            if container.is_map() {
                serializer
                    .collect_map(container.iter_entries().map(|(key, item)| (key, NormalizedValue(item))))
            } else {
                serializer.collect_seq(container.iter_items().map(NormalizedValue))
            }
        } else if let Some(map) = value.downcast_object_ref::<JsonMap>() {
            serializer.collect_map(map.entries().iter().map(|(key, item)| (key, NormalizedValue(item))))
        } else if let Some(list) = value.downcast_object_ref::<JsonList>() {
            serializer.collect_seq(list.items().iter().map(NormalizedValue))
        } else if let Some(number) = number::as_exact(value) {
            number.json.serialize(serializer)
        } else {
            value.serialize(serializer)
        }
    }
}

/// An in-memory writer that fails instead of exceeding [`MAX_VALUE_BYTES`].
#[derive(Default)]
pub(crate) struct BoundedWriter(Vec<u8>);

impl BoundedWriter {
    pub fn into_text(self) -> String {
        String::from_utf8(self.0).expect("JSON and templates are written as UTF-8")
    }
}

impl io::Write for BoundedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_VALUE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
