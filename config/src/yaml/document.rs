//! A YAML file that is deserialized with serde after variable expansion.

use std::fmt::{self, Display};

use serde::de::DeserializeOwned;

use super::deserializer::NodeDeserializer;
use super::node::{Node, NodeKind};
use super::{parser, variables};

const INFERRED_TAGS: [&str; 6] = ["bool", "float", "int", "map", "null", "seq"];

pub struct Document<'a> {
    source: &'a str,
    root: Node,
}

/// `Display` omits `position`, so that the caller can prefix the file name.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct DocumentError {
    pub message: String,
    pub position: Position,
}

/// A 1-based line and column, displayed as `LINE:COLUMN`. The column counts characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.line, self.column)
    }
}

impl DocumentError {
    fn new(source: &str, offset: usize, message: impl Display) -> Self {
        let preceding_text = &source[..source.floor_char_boundary(offset)];
        let position = Position {
            line: preceding_text.matches('\n').count() + 1,
            column: preceding_text.chars().rev().take_while(|character| *character != '\n').count() + 1,
        };
        Self { message: message.to_string(), position }
    }
}

impl<'a> Document<'a> {
    /// Skips a byte order mark. An empty `source` deserializes like an empty map.
    pub fn parse(source: &'a str) -> Result<Self, DocumentError> {
        let source = source.trim_start_matches('\u{feff}');
        let root = parser::parse_with_tags(source, &INFERRED_TAGS)
            .map_err(|error| DocumentError::new(source, error.span.start, &error))?;
        Ok(Self { source, root: root.unwrap_or(Node { span: 0..0, kind: NodeKind::Map(Vec::new()) }) })
    }

    /// Replaces each `${NAME}` and `${NAME:-default}` in a value with `lookup(name, default)`, and `$${`
    /// with `${`. `None` is an error. A value that is a single variable can become a number or a boolean.
    pub fn expand_variables(
        &mut self,
        mut lookup: impl FnMut(&str, Option<&str>) -> Option<String>,
    ) -> Result<(), DocumentError> {
        variables::expand_node(&mut self.root, &mut lookup)
            .map_err(|(offset, error)| DocumentError::new(self.source, offset, error))
    }

    /// The error can quote an expanded variable, so the caller must redact secrets in it.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, DocumentError> {
        T::deserialize(NodeDeserializer(&self.root)).map_err(|error| {
            DocumentError::new(self.source, error.offset.unwrap_or(self.root.span.start), error)
        })
    }

    /// Returns an error positioned at the last existing key of `key_path`.
    pub fn create_error(&self, key_path: &[&str], message: impl Display) -> DocumentError {
        DocumentError::new(self.source, self.find_node(key_path).1, message)
    }

    /// Whether a value under the last existing key of `key_path` contains `substring`.
    pub fn contains_text(&self, key_path: &[&str], substring: &str) -> bool {
        contains_text(self.find_node(key_path).0, substring)
    }

    /// Returns the value and the byte offset of the last existing key of `key_path`.
    fn find_node(&self, key_path: &[&str]) -> (&Node, usize) {
        let (mut node, mut offset) = (&self.root, self.root.span.start);
        for name in key_path {
            let Some((key, value)) = node.get_entry(name) else { break };
            (node, offset) = (value, key.span.start);
        }
        (node, offset)
    }
}

fn contains_text(node: &Node, substring: &str) -> bool {
    match &node.kind {
        NodeKind::Scalar { text, .. } => text.contains(substring),
        NodeKind::List(items) => items.iter().any(|item| contains_text(item, substring)),
        NodeKind::Map(entries) => entries.iter().any(|(_, value)| contains_text(value, substring)),
    }
}
