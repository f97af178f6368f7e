//! Escaping the characters that a terminal would interpret.

use std::{borrow::Cow, fmt::Write};

/// Control characters other than newline and tab, and bidirectional overrides and isolates.
fn needs_escape(character: char) -> bool {
    (character.is_control() && !matches!(character, '\n' | '\t'))
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escape_text(text: &str) -> Cow<'_, str> {
    if text.contains(needs_escape) {
        escape_characters(&text.replace("\r\n", "\n")).into()
    } else {
        text.into()
    }
}

/// Preserves the JSON value. An unescaped carriage return can only be whitespace between tokens.
pub fn escape_json(json: &str) -> Cow<'_, str> {
    if json.contains(needs_escape) { escape_characters(&json.replace('\r', "")).into() } else { json.into() }
}

fn escape_characters(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut escaped, character| {
        if needs_escape(character) {
            let _ = write!(escaped, "\\u{:04x}", character as u32);
        } else {
            escaped.push(character);
        }
        escaped
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTROL_TEXT: &str = "a\u{1b}]0;title\u{7}\u{9b}2J\rb\u{202e}c\u{7f}\r\n\té";

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(escape_text(CONTROL_TEXT), "a\\u001b]0;title\\u0007\\u009b2J\\u000db\\u202ec\\u007f\n\té");
    }

    #[test]
    fn escaping_json_preserves_its_value() {
        let json = format!("[\r\n{}]", serde_json::to_string(CONTROL_TEXT).unwrap());
        let escaped = escape_json(&json);
        assert!(!escaped.contains(needs_escape));
        assert_eq!(serde_json::from_str::<[String; 1]>(&escaped).unwrap(), [CONTROL_TEXT]);
    }
}
