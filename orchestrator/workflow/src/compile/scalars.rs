//! Reads and validates keys, names, numbers and durations.
//!
//! Each method reports an invalid value as a diagnostic, and returns `None` if there is no usable value.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use hopwise_config::yaml::{Key, Node, NodeKind};
use hopwise_config::{parse_duration, truncate_for_message};

use super::compiler::Compiler;
use crate::defaults;
use crate::diagnostics::Span;
use crate::grammar::{self, MapSpec};
use crate::limits::{MAX_COUNT, MAX_DURATION, MAX_NAME_CHARS, MAX_TOKENS, MAX_WORKER_CONFIG_NAME_BYTES};
use crate::step::{Budget, Retry};

/// The span of the key `name`. Falls back to the first key, and then to `map` itself.
pub(super) fn find_key_span(map: &Node, name: &str) -> Span {
    let entry = map.get_entry(name).or(map.entries().first());
    entry.map_or_else(|| map.span.clone(), |(key, _)| key.span.clone())
}

impl Compiler<'_> {
    /// Reports unknown and missing keys. Null counts as an empty map.
    pub(super) fn check_keys(&mut self, node: &Node, spec: &MapSpec) {
        let list_valid_keys = || spec.fields().map(|field| field.name);
        if !node.is_map() && !node.is_null() {
            let help = format!("its keys are: {}", list_valid_keys().collect::<Vec<_>>().join(", "));
            return self.diagnostics.add_error_with_help(
                &node.span,
                format!("expected a map for this {}", spec.name),
                help,
            );
        }
        let mut has_unknown_key = false;
        for (key, _) in node.entries().iter().filter(|(key, _)| !spec.has_field(&key.name)) {
            self.diagnostics.add_unknown_name(&key.span, "key", &key.name, list_valid_keys());
            has_unknown_key = true;
        }
        // An unknown key is usually a typo for the missing key, so a second error would be redundant.
        if has_unknown_key {
            return;
        }
        for field in spec.fields().filter(|field| field.is_required && node.get(field.name).is_none()) {
            self.diagnostics.add_error_with_help(
                &find_key_span(node, field.name),
                format!("this {} needs `{}`", spec.name, field.name),
                field.description,
            );
        }
    }

    /// Reads a map whose keys are user-defined names.
    pub(super) fn read_named_entries<'n>(&mut self, node: Option<&'n Node>) -> &'n [(Key, Node)] {
        if let Some(node) = node.filter(|node| !node.is_map() && !node.is_null()) {
            self.diagnostics.add_error_with_help(
                &node.span,
                "expected a map of names",
                "write `name:` and indent its keys below, without a dash",
            );
        }
        node.map_or_default(Node::entries)
    }

    pub(super) fn read_text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        if node.is_null() {
            let help = "set a value or remove the key; text that starts with `#` needs quotes";
            self.diagnostics.add_error_with_help(&node.span, "this value is empty", help);
        } else if node.as_text().is_none() {
            let help = "put it in quotes if it starts with `{` or `[`, or contains `: `";
            self.diagnostics.add_error_with_help(&node.span, "expected text", help);
        }
        node.as_text()
    }

    pub(super) fn read_optional_text(&mut self, map: &Node, key: &str) -> Option<String> {
        self.read_text(map.get(key)?).map(str::to_owned)
    }

    /// Reads a list of names or a single name, and removes duplicates.
    pub(super) fn read_name_list<'n>(&mut self, map: &'n Node, key: &str) -> Vec<(&'n str, &'n Node)> {
        let nodes = match map.get(key).filter(|node| !node.is_null()) {
            Some(Node { kind: NodeKind::List(items), .. }) => items.as_slice(),
            node => node.map_or_default(std::slice::from_ref),
        };
        let mut seen_names = HashSet::new();
        nodes
            .iter()
            .filter_map(|node| Some((self.read_text(node)?, node)))
            .filter(|(name, _)| seen_names.insert(*name))
            .collect()
    }

    pub(super) fn read_choice<'n>(&mut self, map: &'n Node, key: &str, choices: &[&str]) -> Option<&'n str> {
        let node = map.get(key)?;
        let choice = self.read_text(node)?;
        if !choices.contains(&choice) {
            self.diagnostics.add_unknown_name(
                &node.span,
                &format!("`{key}` choice"),
                choice,
                choices.iter().copied(),
            );
        }
        Some(choice)
    }

    /// Reads a name that must be a valid NATS subject token. `category` is for the error message.
    pub(super) fn read_subject_token(&mut self, node: &Node, category: &str) -> Option<String> {
        let name = self.read_text(node)?;
        self.check_subject_token(name, &node.span, category, MAX_NAME_CHARS);
        Some(name.to_owned())
    }

    pub(super) fn check_subject_token(&mut self, name: &str, span: &Span, category: &str, max_length: usize) {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        if !(1..=max_length).contains(&name.len()) || name.starts_with('_') || !name.bytes().all(is_allowed) {
            self.diagnostics.add_error_with_help(
                span,
                format!("`{}` is not a valid {category} name", truncate_for_message(name)),
                format!(
                    "use 1 to {max_length} letters, digits, `-` and `_`, with no leading `_` and no template"
                ),
            );
        }
    }

    /// Reads the name of a model or tool that the worker configuration defines.
    pub(super) fn read_worker_config_name(&mut self, node: &Node, category: &str) -> Option<String> {
        let name = self.read_text(node)?;
        if name.is_empty()
            || name.len() > MAX_WORKER_CONFIG_NAME_BYTES
            || name.contains(|character: char| {
                character.is_whitespace() || character.is_control() || character == '{'
            })
        {
            self.diagnostics.add_error_with_help(
                &node.span,
                format!("`{}` is not a valid {category} name", truncate_for_message(name)),
                "use a name from the worker configuration, with no whitespace and no template",
            );
        }
        Some(name.to_owned())
    }

    pub(super) fn read_integer(&mut self, map: &Node, key: &str, range: RangeInclusive<u64>) -> Option<u64> {
        let node = map.get(key)?;
        let integer = node
            .as_text()
            .and_then(|text| text.replace('_', "").parse().ok())
            .filter(|integer| range.contains(integer));
        if integer.is_none() {
            let message = format!("`{key}` must be an integer from {} to {}", range.start(), range.end());
            self.diagnostics.add_error(&node.span, message);
        }
        integer
    }

    pub(super) fn read_count(&mut self, map: &Node, key: &str, min_count: u64) -> Option<u32> {
        self.read_integer(map, key, min_count..=MAX_COUNT).and_then(|count| count.try_into().ok())
    }

    pub(super) fn read_duration(&mut self, map: &Node, key: &str) -> Option<Duration> {
        let node = map.get(key)?;
        let duration = node
            .as_text()
            .and_then(|text| parse_duration(text).ok())
            .filter(|duration| *duration <= MAX_DURATION);
        if duration.is_none() {
            self.diagnostics.add_error_with_help(
                &node.span,
                format!("`{key}` must be a duration of at most {} days", MAX_DURATION.as_secs() / 86_400),
                "write it with a unit, as in 500ms, 30s, 10m, 1h30m or 7d",
            );
        }
        duration
    }

    pub(super) fn read_nonzero_duration(&mut self, map: &Node, key: &str) -> Option<Duration> {
        let duration = self.read_duration(map, key)?;
        if duration.as_millis() == 0 {
            let message = format!("`{key}` must be at least 1ms; omit it to use the default");
            self.diagnostics.add_error(&map.get(key)?.span, message);
        }
        Some(duration)
    }

    pub(super) fn read_budget(&mut self, node: &Node, spec: &MapSpec) -> Budget {
        self.check_keys(node, spec);
        let cost_usd = node.get("cost_usd").and_then(|cost_node| {
            let cost_usd = cost_node
                .as_text()
                .and_then(|text| text.parse().ok())
                .filter(|cost| (1e-9..=1e9).contains(cost));
            if cost_usd.is_none() {
                self.diagnostics
                    .add_error(&cost_node.span, "`cost_usd` must be a number of dollars above 0, as in 2.50");
            }
            cost_usd
        });
        Budget { tokens: self.read_integer(node, "tokens", 1..=MAX_TOKENS), cost_usd }
    }

    pub(super) fn read_retry(&mut self, map: &Node) -> Option<Retry> {
        let node = map.get("retry")?;
        self.check_keys(node, &grammar::RETRY);
        Some(Retry {
            attempts: self.read_count(node, "attempts", 1).unwrap_or(defaults::RETRY.attempts),
            delay: self.read_duration(node, "delay").unwrap_or(defaults::RETRY.delay),
        })
    }

    pub(super) fn read_queue(&mut self, map: &Node) -> Option<String> {
        self.read_subject_token(map.get("queue")?, "queue")
    }
}
