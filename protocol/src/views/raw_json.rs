//! Fields that hold arbitrary JSON.

/// JSON text that is forwarded without being parsed.
pub type RawJson = Box<serde_json::value::RawValue>;

/// Deserializes `null` as `Some`, to distinguish it from an absent field.
pub(super) fn deserialize_present<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<RawJson>, D::Error> {
    serde::Deserialize::deserialize(deserializer).map(Some)
}
