//! A conversation that belongs to no provider. Checkpoints store these types, so their serde form is a format.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Api, ModelConfig, Usage};

/// Everything that one call sends. Keep `system` and `tools` the same for a whole conversation:
/// prompt caches and reasoning signatures depend on them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub messages: &'a [Message],
    /// A JSON Schema for the reply; read the reply with [`crate::parse_output`].
    /// Some servers ignore it, so say it in the prompt too. Others then call no tool,
    /// so send it only with `forbid_tools` or without tools.
    pub output: Option<&'a Value>,
    /// The model sees the tools but may call none this turn.
    pub forbid_tools: bool,
    /// Lowers the model's own `max_output_tokens` for this call.
    pub max_output_tokens: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    /// Any name; one that a provider would refuse is mapped on the way out and back.
    #[serde(rename = "name")]
    pub name: String,
    #[serde(rename = "description")]
    pub description: String,
    #[serde(rename = "parameters")]
    pub parameters: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    #[serde(rename = "user")]
    User(String),
    #[serde(rename = "assistant")]
    Assistant(Turn),
    /// One result for each call of the turn before, in the calls' order.
    #[serde(rename = "tool_results")]
    ToolResults(Vec<ToolResult>),
}

/// One whole reply of a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// What it said, without its reasoning. For a refusal, the reason if one was given.
    #[serde(rename = "text", default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// Empty unless `stop` is [`Stop::Tools`].
    #[serde(rename = "tool_calls", default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(rename = "stop")]
    pub stop: Stop,
    /// `None` when the provider did not say, which is not the same as zero.
    #[serde(rename = "usage", default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// `None` for a turn that was cut off, refused, or not made by a provider.
    #[serde(rename = "origin", default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

impl Turn {
    /// The turn's raw form, if this is the model that made it.
    pub(crate) fn raw_for(&self, config: &ModelConfig) -> Option<&str> {
        let origin = self.origin.as_ref()?;
        (origin.api == config.api && origin.model == config.model).then_some(&origin.raw)
    }
}

/// A turn in its provider's own form, with reasoning state and signatures.
/// The model that made it gets this back; any other gets the turn's text and calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    #[serde(rename = "api")]
    pub api: Api,
    #[serde(rename = "model")]
    pub model: String,
    /// JSON, kept as text because that is several times smaller in memory.
    #[serde(rename = "raw")]
    pub raw: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stop {
    #[default]
    #[serde(rename = "done")]
    Done,
    #[serde(rename = "tools")]
    Tools,
    /// It reached a token limit. The text is not an answer.
    #[serde(rename = "cut_off")]
    CutOff,
    #[serde(rename = "refused")]
    Refused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// Never empty, and unique in its turn.
    #[serde(rename = "id")]
    pub id: String,
    /// The [`ToolSpec`]'s name, or whatever the model made up.
    #[serde(rename = "name")]
    pub name: String,
    /// As the model wrote them, so possibly not valid JSON.
    #[serde(rename = "arguments")]
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    #[serde(rename = "call_id")]
    pub call_id: String,
    #[serde(rename = "content")]
    pub content: String,
    #[serde(rename = "is_error", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
}
