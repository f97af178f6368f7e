//! Decodes a tool's output, and reports output that is too large.

use std::borrow::Cow;

use hopwise_protocol::limits::MAX_VALUE_BYTES;

/// Uses the byte order mark, else the charset in `content_type`, else UTF-8.
pub(crate) fn decode_text<'a>(bytes: &'a [u8], content_type: &str) -> Cow<'a, str> {
    let label = content_type.split(';').find_map(|parameter| parameter.trim().strip_prefix("charset="));
    let encoding =
        label.and_then(|label| encoding_rs::Encoding::for_label(label.trim_matches('"').as_bytes()));
    encoding.unwrap_or(encoding_rs::UTF_8).decode(bytes).0
}

/// Returns `text` as a JSON string, or `None` if that exceeds `MAX_VALUE_BYTES`. Escapes can make it six
/// times as long.
pub(crate) fn quote_text(text: &str) -> Option<String> {
    let count_escape_bytes = |byte| match byte {
        b'"' | b'\\' | b'\x08' | b'\x0c' | b'\n' | b'\r' | b'\t' => 1,
        ..0x20 => 5,
        _ => 0,
    };
    let json_bytes = text.len() + 2 + text.bytes().map(count_escape_bytes).sum::<usize>();
    let mut json = (json_bytes <= MAX_VALUE_BYTES).then(|| Vec::with_capacity(json_bytes))?;
    serde_json::to_writer(&mut json, text).ok()?;
    String::from_utf8(json).ok()
}

pub(crate) fn format_size_error(max_bytes: usize) -> String {
    format!("the result is larger than {} MiB; ask for less", max_bytes >> 20)
}
