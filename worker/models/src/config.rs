//! One entry under `models:` in the worker configuration.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use hopwise_http::http::{InvalidHeader, InvalidUrl};
use hopwise_http::{Rate, Secret, Timeout};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::api::Api;
use crate::usage::Price;

/// Overriding these would corrupt the conversation, or let a call exceed its budget reservation.
const RESERVED_PARAMS: &[&str] = &[
    "model",
    "messages",
    "input",
    "system",
    "instructions",
    "tools",
    "stream",
    "n",
    "previous_response_id",
    "conversation",
];

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("`base_url`: {0}")]
    InvalidBaseUrl(InvalidUrl),
    #[error(transparent)]
    InvalidHeader(#[from] InvalidHeader),
    #[error("`model` is empty; set it to the provider's name for the model")]
    EmptyModelName,
    #[error("{host} needs an API key; set `api_key`, or `base_url` for another server")]
    MissingApiKey { host: String },
    #[error("Hopwise sets `{name}` itself; remove it from `params`")]
    ReservedParam { name: &'static str },
    #[error("`params.{name}` must be a positive integer")]
    InvalidTokenLimit { name: &'static str },
    #[error("each `price` must be US dollars per million tokens, from 0 to 1,000,000")]
    InvalidPrice,
    #[error(
        "HOPWISE_MODEL is `{selector}`; write openai/NAME, anthropic/NAME, gemini/NAME, ollama/NAME or local/NAME"
    )]
    InvalidModelSelector { selector: String },
    #[error("HOPWISE_MODEL is `{selector}`, so set {variable}")]
    MissingKeyVariable { selector: String, variable: &'static str },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TokenLimitField {
    MaxTokens,
    MaxCompletionTokens,
}

/// A model and its connection settings.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    pub api: Api,
    /// The provider's name for the model.
    pub model: String,
    /// Default: the OpenAI or Anthropic API, depending on `api`.
    pub base_url: Option<Secret>,
    pub api_key: Option<Secret>,
    /// Fields to add to every request body, such as `temperature`.
    #[serde(default)]
    pub params: Map<String, Value>,
    pub price: Option<Price>,
    pub rate: Option<Rate>,
    /// Other entries of `models` to try, in order, when this one fails.
    #[serde(default)]
    pub fallback: Vec<String>,
    /// The maximum number of tokens in a response, including reasoning.
    #[serde(default = "default_max_output_tokens")]
    pub max_output_tokens: NonZeroU64,
    /// The `openai-chat` request field for `max_output_tokens`. Default: `max_completion_tokens` for OpenAI and Azure, else `max_tokens`.
    pub token_limit_field: Option<TokenLimitField>,
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// Whether to request a streamed response.
    #[serde(default = "default_true")]
    pub stream: bool,
    /// Whether Anthropic caches the system prompt, and conversations that have tools. OpenAI caches automatically.
    #[serde(default = "default_true")]
    pub cache: bool,
    /// The maximum duration of one call. Default: 10m.
    pub timeout: Option<Timeout>,
    /// The maximum time without data in a streamed call. Default: 5m.
    pub idle_timeout: Option<Timeout>,
}

fn default_max_output_tokens() -> NonZeroU64 {
    const { NonZeroU64::new(8192).unwrap() }
}

fn default_true() -> bool {
    true
}

impl ModelConfig {
    /// Sets every other option to its default.
    pub fn new(api: Api, model: &str) -> Self {
        Self::deserialize(json!({"api": api, "model": model})).expect("every other field has a default")
    }

    /// Rejects invalid settings, and applies the defaults that depend on other settings or on `host`.
    pub(crate) fn normalize_settings(&mut self, host: &str) -> Result<(), ConfigError> {
        self.api_key.take_if(|key| key.expose().trim().is_empty());
        if self.model.trim().is_empty() {
            return Err(ConfigError::EmptyModelName);
        }
        if self.base_url.is_none() && self.api_key.is_none() && self.headers.is_empty() {
            return Err(ConfigError::MissingApiKey { host: host.into() });
        }
        if let Some(&name) = RESERVED_PARAMS.iter().find(|name| self.params.contains_key(**name)) {
            return Err(ConfigError::ReservedParam { name });
        }
        // A budget must be able to lower the token limit, so the limit cannot remain in `params`.
        for (name, field) in [
            ("max_tokens", Some(TokenLimitField::MaxTokens)),
            ("max_completion_tokens", Some(TokenLimitField::MaxCompletionTokens)),
            ("max_output_tokens", None),
        ] {
            if let Some(limit) = self.params.shift_remove(name) {
                self.max_output_tokens = limit
                    .as_u64()
                    .and_then(NonZeroU64::new)
                    .ok_or(ConfigError::InvalidTokenLimit { name })?;
                self.token_limit_field = self.token_limit_field.or(field);
            }
        }
        if host.ends_with("api.openai.com") || host.ends_with(".azure.com") {
            self.token_limit_field.get_or_insert(TokenLimitField::MaxCompletionTokens);
        }
        if let Some(price) = &mut self.price {
            if !price.is_valid() {
                return Err(ConfigError::InvalidPrice);
            }
            if self.params.get("cache_control").is_some_and(|control| control["ttl"] == "1h") {
                price.cache_write.get_or_insert(price.input * 2.0);
            }
        }
        Ok(())
    }
}
