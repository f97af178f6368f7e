//! Builds the tree from parser events, and limits nesting and alias expansion.
//!
//! Stored workflows are parsed again at snapshot load, so no rule here may become stricter.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Marker, Parser, StrInput};

use super::node::{Key, Node, NodeKind, Span};
use crate::suggestion::truncate_for_message;

pub const MAX_DEPTH: usize = 64;
/// Nodes copied for all anchors and aliases of one file.
pub const MAX_ALIAS_NODES: usize = 200_000;
/// Text copied for all anchors and aliases of one file.
pub const MAX_ALIAS_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{kind}")]
pub struct ParseError {
    pub span: Span,
    pub kind: ParseErrorKind,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseErrorKind {
    #[error("this is not valid YAML: {0}")]
    Syntax(String),
    #[error("expected one YAML document per file; move this second document to its own file")]
    MultipleDocuments,
    #[error("an alias cannot appear inside its own anchor")]
    RecursiveAlias,
    /// The tag is not quoted, because it may be a secret that starts with `!`.
    #[error("this YAML tag is not supported; put text that starts with `!` in quotes")]
    UnsupportedTag,
    #[error("a key must be text; if this is a template, put it in quotes: \"{{{{ ... }}}}\"")]
    NonScalarKey,
    #[error("`<<` merges maps, as in `<<: *anchor`")]
    InvalidMerge,
    #[error("the key `{0}` is given twice; remove or rename one")]
    DuplicateKey(String),
    #[error("aliases expand to more than {MAX_ALIAS_NODES} values or {} MiB", MAX_ALIAS_BYTES >> 20)]
    AliasLimitExceeded,
    #[error("this is nested more than {MAX_DEPTH} levels deep")]
    DepthLimitExceeded,
}

impl ParseErrorKind {
    fn with_span(self, span: &Span) -> ParseError {
        ParseError { span: span.clone(), kind: self }
    }
}

/// Returns the only non-null document of `source`, or `None` if there is none. `!!str` is the only
/// supported tag.
pub fn parse(source: &str) -> Result<Option<Node>, ParseError> {
    parse_with_tags(source, &[])
}

/// Like [`parse`], but also accepts the core schema tags in `inferred_tags`, and infers the type of such
/// a node as if it were plain and untagged.
pub(super) fn parse_with_tags(source: &str, inferred_tags: &[&str]) -> Result<Option<Node>, ParseError> {
    let mut builder = TreeBuilder {
        events: Parser::new_from_str(source),
        inferred_tags,
        anchors: HashMap::new(),
        copied: CopiedSize::default(),
    };
    let mut root = None;
    loop {
        match builder.next_event()? {
            (Event::StreamEnd { .. }, _) => return Ok(root),
            (event, span) if event.is_node() => {
                let node = builder.build_node(event, span.clone(), 0)?;
                let span = node.entries().first().map_or(span, |(key, _)| key.span.clone());
                if !node.is_null() && root.replace(node).is_some() {
                    return Err(ParseErrorKind::MultipleDocuments.with_span(&span));
                }
            }
            _ => {}
        }
    }
}

struct TreeBuilder<'a> {
    events: Parser<'a, StrInput<'a>>,
    inferred_tags: &'a [&'a str],
    anchors: HashMap<usize, Node>,
    copied: CopiedSize,
}

impl<'a> TreeBuilder<'a> {
    /// Returns the next event that starts a node, or that ends a collection or the stream.
    fn next_event(&mut self) -> Result<(Event<'a>, Span), ParseError> {
        let to_offset = |marker: &Marker| marker.byte_offset().unwrap_or(marker.index());
        loop {
            match self.events.next() {
                Some(Ok((event, span))) => {
                    let is_end = matches!(
                        event,
                        Event::SequenceEnd { .. } | Event::MappingEnd { .. } | Event::StreamEnd { .. }
                    );
                    if is_end || event.is_node() {
                        return Ok((event, to_offset(&span.start)..to_offset(&span.end)));
                    }
                }
                Some(Err(error)) => {
                    let offset = to_offset(error.marker());
                    return Err(
                        ParseErrorKind::Syntax(error.info().to_string()).with_span(&(offset..offset + 1))
                    );
                }
                None => return Ok((Event::stream_end(), 0..0)),
            }
        }
    }

    fn build_node(&mut self, event: Event<'a>, mut span: Span, depth: usize) -> Result<Node, ParseError> {
        if depth > MAX_DEPTH {
            return Err(ParseErrorKind::DepthLimitExceeded.with_span(&span));
        }
        if let Some(anchor_id) = event.alias_id() {
            let node = self
                .anchors
                .get(&anchor_id)
                .ok_or_else(|| ParseErrorKind::RecursiveAlias.with_span(&span))?;
            self.copied.add_node(node, depth).map_err(|kind| kind.with_span(&span))?;
            return Ok(node.clone());
        }
        let is_string_by_tag = match event.tag() {
            Some(tag) if tag.is_yaml_core_schema_tag("str") => Some(true),
            Some(tag) if self.inferred_tags.iter().any(|name| tag.is_yaml_core_schema_tag(name)) => {
                Some(false)
            }
            Some(_) => return Err(ParseErrorKind::UnsupportedTag.with_span(&span)),
            None => None,
        };
        let kind = if let Some((text, style)) = event.scalar() {
            NodeKind::Scalar {
                text: text.to_owned(),
                is_string: is_string_by_tag.unwrap_or(!style.is_plain()),
            }
        } else {
            let mut children = Vec::new();
            loop {
                let (child_event, child_span) = self.next_event()?;
                if !child_event.is_node() {
                    span.end = child_span.end;
                    break;
                }
                children.push(self.build_node(child_event, child_span, depth + 1)?);
            }
            if matches!(event, Event::MappingStart { .. }) {
                NodeKind::Map(build_entries(children)?)
            } else {
                NodeKind::List(children)
            }
        };
        let node = Node { span, kind };
        if let Some(anchor_id) = event.anchor_id() {
            self.copied.add_node(&node, depth).map_err(|kind| kind.with_span(&node.span))?;
            self.anchors.insert(anchor_id, node.clone());
        }
        Ok(node)
    }
}

/// Pairs alternating keys and values. An explicit key overrides one merged by `<<`.
fn build_entries(nodes: Vec<Node>) -> Result<Vec<(Key, Node)>, ParseError> {
    let (mut explicit_entries, mut merged_entries, mut seen_names) = (Vec::new(), Vec::new(), HashSet::new());
    let mut nodes = nodes.into_iter();
    while let (Some(Node { span, kind }), Some(value)) = (nodes.next(), nodes.next()) {
        let NodeKind::Scalar { text: name, is_string } = kind else {
            return Err(ParseErrorKind::NonScalarKey.with_span(&span));
        };
        if name == "<<" && !is_string {
            let maps = if let NodeKind::List(maps) = value.kind { maps } else { vec![value] };
            for map in maps {
                let NodeKind::Map(entries) = map.kind else {
                    return Err(ParseErrorKind::InvalidMerge.with_span(&span));
                };
                merged_entries.extend(entries);
            }
        } else if seen_names.insert(name.clone()) {
            explicit_entries.push((Key { name, span }, value));
        } else {
            return Err(ParseErrorKind::DuplicateKey(truncate_for_message(&name).to_owned()).with_span(&span));
        }
    }
    merged_entries.retain(|(key, _)| seen_names.insert(key.name.clone()));
    merged_entries.append(&mut explicit_entries);
    Ok(merged_entries)
}

/// The total size of the nodes copied for anchors and aliases.
#[derive(Default)]
struct CopiedSize {
    node_count: usize,
    byte_count: usize,
}

impl CopiedSize {
    /// Counts `node` before it is copied to `depth`.
    fn add_node(&mut self, node: &Node, depth: usize) -> Result<(), ParseErrorKind> {
        self.node_count += 1;
        match &node.kind {
            _ if depth > MAX_DEPTH => return Err(ParseErrorKind::DepthLimitExceeded),
            NodeKind::Scalar { text, .. } => self.byte_count += text.len(),
            NodeKind::List(items) => items.iter().try_for_each(|item| self.add_node(item, depth + 1))?,
            NodeKind::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                self.byte_count += key.name.len();
                self.add_node(value, depth + 1)
            })?,
        }
        if self.node_count > MAX_ALIAS_NODES || self.byte_count > MAX_ALIAS_BYTES {
            return Err(ParseErrorKind::AliasLimitExceeded);
        }
        Ok(())
    }
}
