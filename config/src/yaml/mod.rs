//! YAML as a tree whose nodes have source spans.
//!
//! The workflow compiler traverses the [`Node`] from [`parse`]. The worker deserializes a [`Document`].

mod deserializer;
mod document;
mod node;
mod parser;
#[cfg(test)]
mod tests;
mod variables;

pub use document::{Document, DocumentError, Position};
pub use node::{Key, Node, NodeKind, Span};
pub use parser::{MAX_ALIAS_BYTES, MAX_ALIAS_NODES, MAX_DEPTH, ParseError, ParseErrorKind, parse};
