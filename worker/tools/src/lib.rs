//! The tools that a worker can run: commands, HTTP endpoints, MCP servers, directories, `fetch` and `echo`.
//!
//! One [`Tool::call`] is one attempt. This crate never retries, requests approval or enforces a rate
//! limit: it reports each tool's settings and each call's outcome, and the worker decides what to do.

mod config;
mod entry;
mod error;
mod http_response;
mod kind;
mod kinds;
mod output;
mod process;
mod registry;
#[cfg(test)]
mod tests;
mod text_conversion;
mod tool;

pub use config::{DirectoryConfig, FetchConfig, HttpConfig, McpConfig, ToolConfig, ToolSelection};
pub use error::{CallError, CallErrorKind, ConfigError, LookupError};
pub use hopwise_http::{Rate, Secret, Timeout};
pub use registry::ToolRegistry;
pub use tool::{Arguments, Tool};
