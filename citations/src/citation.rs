//! Extracts cited URLs and quotes from a JSON value.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::normalize::{extract_urls, normalize_text};

/// A normalized URL or quote.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Citation {
    #[serde(rename = "url")]
    Url(String),
    #[serde(rename = "quote")]
    Quote(String),
}

impl Citation {
    /// Whether `other` is the same URL, or a non-empty substring of this quote.
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Quote(passage), Self::Quote(quote)) => !quote.is_empty() && passage.contains(quote),
            _ => self == other,
        }
    }
}

pub fn is_quote_field(name: &str) -> bool {
    name.eq_ignore_ascii_case("quote") || name.eq_ignore_ascii_case("quotes")
}

/// Every URL in `value`, and every string under a field named `quote` or `quotes`. `is_quote`
/// specifies whether `value` itself is under such a field.
pub fn list_citations(value: &Value, is_quote: bool) -> Vec<Citation> {
    let list_urls = |text| extract_urls(text).map(Citation::Url);
    match value {
        Value::String(text) if is_quote => {
            vec![Citation::Quote(normalize_text(text).trim_matches(['"', ' ']).into())]
        }
        Value::String(text) => list_urls(text).collect(),
        Value::Array(items) => items.iter().flat_map(|item| list_citations(item, is_quote)).collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, field)| list_urls(name).chain(list_citations(field, is_quote_field(name))))
            .collect(),
        _ => Vec::new(),
    }
}
