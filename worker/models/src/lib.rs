//! Calls language models through three APIs: OpenAI's Chat Completions and Responses, and Anthropic's Messages.
//!
//! One [`Model::call`] is one HTTP request. This crate never retries, backs off, falls back or runs a
//! tool: it classifies the outcome, and the worker decides what to do.

mod api;
mod codec;
mod config;
mod conversation;
mod environment;
mod error;
mod json;
mod model;
mod output;
mod provider;
mod providers;
mod request;
mod sse;
mod stream;
#[cfg(test)]
mod tests;
mod token_estimate;
mod tool_calls;
mod tool_names;
mod usage;

pub use api::Api;
pub use codec::read_stream;
pub use config::{ConfigError, ModelConfig, TokenLimitField};
pub use conversation::{Message, Request, StopReason, ToolCall, ToolResult, ToolSpec, Turn, TurnOrigin};
pub use error::{ModelError, ModelErrorKind};
pub use hopwise_http::{Rate, Secret, Timeout};
pub use model::Model;
pub use output::parse_output;
pub use token_estimate::InputTokenEstimate;
pub use usage::{NANO_USD_PER_USD, Price, Usage};
