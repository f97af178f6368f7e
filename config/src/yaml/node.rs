//! The YAML tree, with aliases and merge keys resolved.

use std::ops::Range;

use serde_json::{Number, Value};

/// Byte offsets in the source text.
pub type Span = Range<usize>;

#[derive(Clone, Debug)]
pub struct Node {
    pub span: Span,
    pub kind: NodeKind,
}

#[derive(Clone, Debug)]
pub enum NodeKind {
    /// `is_string` is set for a quoted, block or `!!str` scalar. Otherwise `text` determines the type.
    Scalar {
        text: String,
        is_string: bool,
    },
    List(Vec<Node>),
    Map(Vec<(Key, Node)>),
}

#[derive(Clone, Debug)]
pub struct Key {
    pub name: String,
    pub span: Span,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(
            &self.kind,
            NodeKind::Scalar { text, is_string: false } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL")
        )
    }

    pub fn is_map(&self) -> bool {
        matches!(self.kind, NodeKind::Map(_))
    }

    /// The text of any scalar except null.
    pub fn as_text(&self) -> Option<&str> {
        match &self.kind {
            NodeKind::Scalar { text, .. } if !self.is_null() => Some(text),
            _ => None,
        }
    }

    /// Empty unless this is a map.
    pub fn entries(&self) -> &[(Key, Node)] {
        match &self.kind {
            NodeKind::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn get_entry(&self, name: &str) -> Option<&(Key, Node)> {
        self.entries().iter().find(|(key, _)| key.name == name)
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.get_entry(name).map(|(_, node)| node)
    }

    /// A plain scalar for which `parse_number` returns `None` is a string, unless it is null or a YAML 1.2
    /// boolean; `no` and `on` are strings.
    pub fn to_json(&self, parse_number: fn(&str) -> Option<Number>) -> Value {
        match &self.kind {
            _ if self.is_null() => Value::Null,
            NodeKind::Scalar { text, is_string: true } => text.as_str().into(),
            NodeKind::Scalar { text, is_string: false } => match text.trim_ascii() {
                "true" | "True" | "TRUE" => true.into(),
                "false" | "False" | "FALSE" => false.into(),
                trimmed => parse_number(trimmed).map_or_else(|| text.as_str().into(), Value::Number),
            },
            NodeKind::List(items) => items.iter().map(|item| item.to_json(parse_number)).collect(),
            NodeKind::Map(entries) => {
                entries.iter().map(|(key, node)| (key.name.clone(), node.to_json(parse_number))).collect()
            }
        }
    }
}
