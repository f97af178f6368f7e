//! Normalizes quotes and URLs for comparison.

use std::sync::LazyLock;

use regex::Regex;

static URL_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u:https?)://[^\s<>"`\\|\[\]{}“”‘’«»，。；）]+"#).expect("the pattern is valid")
});

static LINK_TARGET_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\]\((?:[^()\s]|\([^()\s]*\))*(?: "[^"]*")?\)"#).expect("the pattern is valid")
});

/// Collapses whitespace, converts to lowercase and ASCII quotation marks, and removes Markdown emphasis and
/// link targets.
pub fn normalize_text(text: &str) -> String {
    let text = LINK_TARGET_PATTERN.replace_all(text, "").replace(['\\', '*', '`', '[', ']'], "");
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    text.replace(['“', '”'], "\"").replace(['‘', '’'], "'")
}

/// Each URL without its fragment, trailing slash and trailing punctuation.
pub fn extract_urls(text: &str) -> impl Iterator<Item = String> {
    URL_PATTERN.find_iter(text).map(|url_match| {
        let mut url = url_match.as_str().split('#').next().unwrap_or_default();
        let mut unmatched_paren_count = url.matches(')').count().saturating_sub(url.matches('(').count());
        loop {
            url = url.trim_end_matches(['.', ',', ';', ':', '!', '?', '\'', '*', '_', '/']);
            match url.strip_suffix(')').filter(|_| unmatched_paren_count > 0) {
                Some(stripped_url) => {
                    (url, unmatched_paren_count) = (stripped_url, unmatched_paren_count - 1)
                }
                None => return url.to_owned(),
            }
        }
    })
}
