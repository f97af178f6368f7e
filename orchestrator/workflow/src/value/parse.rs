//! Parses JSON text.

use hopwise_protocol::limits::MAX_VALUE_BYTES;
use hopwise_schema::Document;
use minijinja::Value;

use super::error::JsonError;
use super::parsed::convert_document;
use crate::format_1;
use crate::limits::MAX_VALUE_DEPTH;

/// Preserves key order and the exact value of every number.
pub fn parse_json(text: &str) -> Result<Value, JsonError> {
    let document = parse_document(text)?;
    if document.get_root().get_depth() > MAX_VALUE_DEPTH {
        return Err(JsonError::TooDeep);
    }
    Ok(convert_document(document))
}

/// Parses `text` with the numbers of the active journal format.
pub(crate) fn parse_document(text: &str) -> Result<Document, JsonError> {
    if text.len() > MAX_VALUE_BYTES {
        return Err(JsonError::TooLarge);
    }
    let convert_number = |digits: String| {
        if format_1::is_active() {
            format_1::round_number(&digits)
                .map(|number| number.to_string())
                .map_err(|error| error.to_string())
        } else {
            Ok(digits)
        }
    };
    Ok(Document::parse(text, convert_number)?)
}

/// Estimates the memory of `parse_json(text)` without parsing `text`.
pub fn estimate_parsed_bytes(text: &str) -> usize {
    Document::estimate_bytes(text)
}
