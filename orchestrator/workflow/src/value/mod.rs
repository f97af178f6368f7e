//! JSON data as MiniJinja values.
//!
//! The lists and maps created here contain only JSON data and cache their size, so a large value passes
//! between steps without being copied or validated again.

mod containers;
mod error;
mod normalize;
mod parse;
mod parsed;
mod serialize;

pub(crate) use containers::{JsonList, JsonMap};
pub use error::JsonError;
pub use normalize::build_list;
pub(crate) use normalize::normalize_value;
pub(crate) use parse::parse_document;
pub use parse::{estimate_parsed_bytes, parse_json};
pub use serialize::to_json;
pub(crate) use serialize::{BoundedWriter, to_indented_json, to_text};
