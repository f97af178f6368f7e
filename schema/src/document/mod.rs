//! Immutable JSON in a few flat buffers. It takes about twice the memory of its text, where a
//! `serde_json::Value` of small objects takes 30 times as much.

mod builder;
mod layout;
mod node;
mod parse;
mod write;

pub use layout::Document;
pub use node::{ArrayNode, DocumentNode, NodeView, NumberNode, ObjectNode};
pub(crate) use write::{write_array, write_node, write_object};
