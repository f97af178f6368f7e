//! Identifies a provider API in the worker configuration and in checkpoints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Api {
    /// OpenAI's Chat Completions API, which Gemini, Ollama, vLLM and llama.cpp also implement.
    #[serde(rename = "openai-chat")]
    OpenaiChat,
    /// OpenAI's Responses API.
    #[serde(rename = "openai")]
    Openai,
    /// Anthropic's Messages API.
    #[serde(rename = "anthropic")]
    Anthropic,
}
