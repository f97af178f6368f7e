//! Makes untrusted text safe to include in a message.

const MAX_MESSAGE_CHARS: usize = 2000;

/// Removes control characters and keeps at most `MAX_MESSAGE_CHARS` characters of `text`.
/// It truncates the middle, because a traceback ends with its cause.
pub fn sanitize_and_truncate(text: &str) -> String {
    let printable_chars = text.trim().chars().filter(|c| !c.is_control() || matches!(c, '\n' | '\t'));
    let char_count = printable_chars.clone().count();
    if char_count <= MAX_MESSAGE_CHARS {
        return printable_chars.collect();
    }
    let prefix = printable_chars.clone().take(MAX_MESSAGE_CHARS / 2);
    let suffix = printable_chars.skip(char_count - MAX_MESSAGE_CHARS / 2);
    prefix.chain(" [...] ".chars()).chain(suffix).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_keeps_the_prefix_and_the_suffix() {
        let truncated = sanitize_and_truncate(&format!("first{}last", "é".repeat(9000)));
        assert!(truncated.starts_with("first") && truncated.ends_with("last"));
        assert_eq!(truncated.chars().count(), MAX_MESSAGE_CHARS + 7);
    }
}
