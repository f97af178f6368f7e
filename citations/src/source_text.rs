//! An index of normalized texts and URLs for verifying citations.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use crate::{
    citation::{Citation, list_citations},
    normalize::{extract_urls, normalize_text},
    passages::find_shared_passages,
};

#[derive(Debug, Default)]
pub struct SourceText {
    texts: Vec<String>,
    urls: HashSet<String>,
}

impl SourceText {
    /// Indexes the decoded keys and scalars of `json`. Invalid JSON adds nothing.
    pub fn from_json(json: &str) -> Self {
        let mut source = Self::default();
        source.add_text(&serde_json::from_str(json).map_or_default(|value| join_scalars(&value)));
        source
    }

    pub fn add_text(&mut self, text: &str) {
        self.add_exact_text(text);
        // JSON or Markdown text can contain escape sequences that a quote omits.
        if text.contains('\\') {
            self.add_exact_text(
                &text.replace("\\n", " ").replace("\\r", " ").replace("\\t", " ").replace('\\', ""),
            );
        }
    }

    fn add_exact_text(&mut self, text: &str) {
        self.texts.push(normalize_text(text));
        self.add_urls(text);
    }

    pub fn add_urls(&mut self, text: &str) {
        self.urls.extend(extract_urls(text));
    }

    pub fn contains(&self, citation: &Citation) -> bool {
        match citation {
            Citation::Url(url) => self.urls.contains(url),
            Citation::Quote(quote) => !quote.is_empty() && self.texts.iter().any(|text| text.contains(quote)),
        }
    }

    /// Returns the citations in `output` that this source contains, and the passages that `output` shares
    /// with it. A later step that cites `output` is verified against these.
    pub fn find_evidence(&self, output: &Value) -> BTreeSet<Citation> {
        let citations = list_citations(output, false).into_iter().filter(|citation| self.contains(citation));
        let text = normalize_text(&join_scalars(output));
        let passages = find_shared_passages(&text, &self.texts).into_iter();
        citations.chain(passages.map(|passage| Citation::Quote(passage.into()))).collect()
    }
}

/// Each key and scalar on a separate line.
fn join_scalars(value: &Value) -> String {
    fn append_scalars(value: &Value, text: &mut String) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| append_scalars(item, text)),
            Value::Object(fields) => fields.iter().for_each(|(name, field)| {
                text.extend([name, "\n"]);
                append_scalars(field, text);
            }),
            Value::String(string) => text.extend([string, "\n"]),
            scalar => text.extend([&scalar.to_string(), "\n"]),
        }
    }
    let mut text = String::new();
    append_scalars(value, &mut text);
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn evidence_includes_only_text_that_occurs_in_the_source() {
        let page = r#"{"text": "The tide rises sixteen metres at https://a.test/bay. \u6f6e水每天两次涨到十六米。"}"#;
        let output = json!({
            "summary": "I read that the tide rises sixteen metres and falls sixty, see https://a.test/bay/2 \
                        and https://a.test/bay. 据说潮水每天两次涨到六十米。",
            "quote": "at https",
        });
        let evidence = SourceText::from_json(page).find_evidence(&output);
        for (value, expected) in [
            (json!("https://a.test/bay"), true),
            (json!("https://a.test/bay/2"), false),
            (json!({"quote": "rises sixteen"}), true),
            (json!({"quote": "sixteen metres and falls"}), false),
            (json!({"quote": "at https"}), true),
            (json!({"quote": "潮水每天两次"}), true),
            (json!({"quote": "涨到六十米"}), false),
            (json!({"quote": " "}), false),
        ] {
            let [citation] = &list_citations(&value, false)[..] else {
                panic!("expected exactly one citation in {value}")
            };
            assert_eq!(evidence.iter().any(|item| item.includes(citation)), expected, "{value}");
        }
    }
}
