//! The public JSON types. Times are milliseconds since the Unix epoch.

mod admission;
mod dead_letter;
mod deployment;
mod query;
mod question;
mod raw_json;
mod result;
mod role;
mod run;
mod step_graph;
mod usage;
mod verdict;

pub use admission::*;
pub use dead_letter::*;
pub use deployment::*;
pub use query::*;
pub use question::*;
pub use raw_json::RawJson;
pub use result::*;
pub use role::*;
pub use run::*;
pub use step_graph::*;
pub use usage::*;
pub use verdict::*;
