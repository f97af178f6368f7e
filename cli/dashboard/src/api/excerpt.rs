//! Values truncated for display.

use serde::Serialize;

/// A value may have many megabytes, and a browser takes seconds to lay out one megabyte.
const MAX_EXCERPT_BYTES: usize = 64 << 10;

/// Plain text, or JSON kept as text because JavaScript would round its large numbers and reorder its keys.
#[derive(Debug, PartialEq, Serialize)]
pub struct Excerpt {
    text: String,
    #[serde(rename = "json")]
    is_json: bool,
    #[serde(rename = "left_out")]
    omitted_bytes: usize,
}

impl Excerpt {
    pub fn from_text(text: String) -> Self {
        Self { text, is_json: false, omitted_bytes: 0 }.truncate()
    }

    pub fn from_json(json: &str) -> Self {
        Self::from_json_untruncated(json).truncate()
    }

    /// A JSON string is decoded to plain text.
    pub fn from_json_untruncated(json: &str) -> Self {
        match serde_json::from_str(json) {
            Ok(text) => Self { text, is_json: false, omitted_bytes: 0 },
            Err(_) => Self { text: json.into(), is_json: true, omitted_bytes: 0 },
        }
    }

    fn truncate(mut self) -> Self {
        let end = self.text.floor_char_boundary(MAX_EXCERPT_BYTES);
        self.omitted_bytes = self.text.len() - end;
        self.text.truncate(end);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_json_string_is_decoded_and_other_json_is_kept_verbatim() {
        let expected = Excerpt { text: "a\nb".into(), is_json: false, omitted_bytes: 0 };
        assert_eq!(Excerpt::from_json(r#""a\nb""#), expected);
        let json = r#"{"b":12345678901234567890,"1":1.0}"#;
        assert_eq!(Excerpt::from_json(json), Excerpt { text: json.into(), is_json: true, omitted_bytes: 0 });
    }

    #[test]
    fn a_long_value_is_truncated_at_a_character_boundary() {
        let excerpt = Excerpt::from_text("€".repeat(MAX_EXCERPT_BYTES));
        assert_eq!(excerpt.text, "€".repeat(MAX_EXCERPT_BYTES / 3));
        assert_eq!(excerpt.text.len() + excerpt.omitted_bytes, 3 * MAX_EXCERPT_BYTES);
    }
}
