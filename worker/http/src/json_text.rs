//! Processes JSON as text. A tree of small values needs about 40 times the memory of their text.

use std::borrow::Cow;

use serde::de::{Error, IgnoredAny};
use serde_json::{Number, Value};

use crate::memory;

/// The limit of `serde_json`.
const MAX_DEPTH: usize = 127;
/// An upper bound of the memory of one value in a tree, including its key.
pub const TREE_BYTES_PER_VALUE: usize = 256;

/// Yields each string, number, literal and punctuation mark. Invalid JSON yields arbitrary tokens.
pub fn iter_tokens(json: &str) -> impl Iterator<Item = &str> {
    let (bytes, mut end) = (json.as_bytes(), 0);
    std::iter::from_fn(move || {
        while end < bytes.len() && matches!(bytes[end], b' ' | b'\t' | b'\r' | b'\n') {
            end += 1;
        }
        let start = end;
        match bytes.get(start)? {
            b'{' | b'}' | b'[' | b']' | b',' | b':' => end += 1,
            b'"' => {
                end += 1;
                while end < bytes.len() && bytes[end] != b'"' {
                    end += if bytes[end] == b'\\' { 2 } else { 1 };
                }
                end = bytes.len().min(end + 1);
            }
            _ => {
                while end < bytes.len()
                    && !matches!(
                        bytes[end],
                        b'{' | b'}' | b'[' | b']' | b',' | b':' | b'"' | b' ' | b'\t' | b'\r' | b'\n'
                    )
                {
                    end += 1;
                }
            }
        }
        Some(&json[start..end])
    })
}

/// The content of a string token.
pub fn decode_string(token: &str) -> serde_json::Result<Cow<'_, str>> {
    match token.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if !content.contains('\\') => Ok(content.into()),
        _ => serde_json::from_str(token).map(Cow::Owned),
    }
}

/// Validates `json`, and returns the text that its tree would print, except that duplicate keys remain.
pub fn compact_json(json: &str) -> serde_json::Result<String> {
    serde_json::from_str::<IgnoredAny>(json)?;
    let (mut output, mut depth) = (String::with_capacity(json.len()), 0);
    for token in iter_tokens(json) {
        match token.as_bytes() {
            [b'{' | b'['] if depth == MAX_DEPTH => return Err(Error::custom("recursion limit exceeded")),
            [b'{' | b'['] => depth += 1,
            [b'}' | b']'] => depth -= 1,
            bytes @ [b'"', ..] if bytes.contains(&b'\\') => {
                output += &serde_json::to_string(&decode_string(token)?)?;
                continue;
            }
            bytes @ [b'0'..=b'9' | b'-', ..] if bytes.contains(&b'e') || bytes.contains(&b'E') => {
                output += token.parse::<Number>()?.as_str();
                continue;
            }
            _ => {}
        }
        output += token;
    }
    Ok(output)
}

/// At least the number of values in `json`, and at most twice that.
pub fn count_values(json: &str) -> usize {
    1 + iter_tokens(json).filter(|token| matches!(token.as_bytes(), [b',' | b'[' | b'{'])).count()
}

/// Fails if the tree of `json` could need more than a quarter of the worker's memory.
pub fn check_tree_size(json: &str) -> serde_json::Result<()> {
    let max_count = memory::get_limit_bytes() / 4 / TREE_BYTES_PER_VALUE;
    if json.len() > max_count && count_values(json) > max_count {
        return Err(Error::custom(format!(
            "it has more than the {max_count} values that this worker can parse; use fewer, or raise the \
             worker's `--max-memory-mib`"
        )));
    }
    Ok(())
}

/// Parses `json` if it passes [`check_tree_size`].
pub fn parse_tree(json: &str) -> serde_json::Result<Value> {
    check_tree_size(json).and_then(|()| serde_json::from_str(json))
}

/// Like [`parse_tree`] for valid `json`, but every nested array and object is empty.
pub fn parse_top_level(json: &str) -> serde_json::Result<Value> {
    let mut depth = 0_isize;
    let is_top_level = |token: &&str| {
        depth -= isize::from(matches!(*token, "}" | "]"));
        let is_top_level = depth <= 1;
        depth += isize::from(matches!(*token, "{" | "["));
        is_top_level
    };
    parse_tree(&iter_tokens(json).filter(is_top_level).collect::<String>())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn compacted_text_equals_the_printed_tree() {
        let nest = |depth| "[".repeat(depth) + &"]".repeat(depth);
        for json in [
            " { \"a\" : [1, -0, 3.10, 1E5, 2e-3, 12345678901234567890123456, true, null],\r\n\"\": {} }",
            r#"["M\u00fcller \/ \ud83d\ude42", "\\", "\"[,", "发票\n"]"#,
            r#""\ud83d""#,
            r#""\é"#,
            "[1,]",
            "007",
            "1 2",
            "",
            &nest(MAX_DEPTH),
            &nest(MAX_DEPTH + 1),
        ] {
            let expected = serde_json::from_str::<Value>(json).ok().map(|value| value.to_string());
            assert_eq!(compact_json(json).ok(), expected, "{json}");
            assert!(count_values(json) <= json.len() + 1, "{json}");
        }
    }

    #[test]
    fn only_the_top_level_of_a_value_above_the_limit_is_parsed() {
        let json = format!(r#"{{"rows": [{}{{"a": "]"}}], "id": 7}}"#, "0,".repeat(1 << 20));
        assert!(parse_tree(&json).unwrap_err().to_string().contains("1048576 values"));
        assert_eq!(parse_top_level(&json).unwrap(), json!({"rows": [], "id": 7}));
    }
}
