//! Redacts the working and home directories from a recording, which users share. Tracebacks and the
//! results of file tools often contain them.

use std::{path::PathBuf, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

pub static LOCAL_PATH_REDACTOR: LazyLock<PathRedactor> =
    LazyLock::new(|| PathRedactor::new([(std::env::current_dir().ok(), "."), (std::env::home_dir(), "~")]));

pub struct PathRedactor {
    /// Each pattern with its replacement, applied in order.
    rules: Vec<(Regex, String)>,
}

impl PathRedactor {
    fn new(directories: [(Option<PathBuf>, &str); 2]) -> Self {
        let build_rule = |(directory, placeholder): (Option<PathBuf>, &str)| {
            let directory = regex::escape(directory.filter(|path| path.parent().is_some())?.to_str()?);
            let pattern = format!(r"(^|file://|[^A-Za-z0-9_./~-]){directory}($|[^A-Za-z0-9_.-])");
            Some((Regex::new(&pattern).ok()?, format!("${{1}}{placeholder}${{2}}")))
        };
        Self { rules: directories.into_iter().filter_map(build_rule).collect() }
    }

    pub fn redact_text(&self, text: &str) -> String {
        self.rules.iter().fold(text.to_owned(), |text, (pattern, replacement)| {
            pattern.replace_all(&text, replacement).into_owned()
        })
    }

    pub fn redact_value(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.redact_text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.redact_value(item)).collect(),
            Value::Object(fields) => fields
                .into_iter()
                .map(|(name, field)| (self.redact_text(&name), self.redact_value(field)))
                .collect(),
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_complete_directory_paths_are_replaced() {
        let redactor = PathRedactor::new([(Some("/home/a/shop".into()), "."), (Some("/home/a".into()), "~")]);
        assert_eq!(
            redactor.redact_text(
                r#"File "/home/a/shop/t.py", /home/a/shopping, /home/ab, https://x.test/home/a/"#
            ),
            r#"File "./t.py", ~/shopping, /home/ab, https://x.test/home/a/"#
        );
        assert_eq!(PathRedactor::new([(Some("/".into()), "."), (None, "~")]).redact_text("a / b"), "a / b");
    }
}
