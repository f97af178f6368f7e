//! All of the worker's secrets. Each tool redacts its own, but its result may contain another tool's or a
//! model's, for example from a file that it read.

use hopwise_http::{Redactor, Secret};
use hopwise_models::ModelConfig;
use hopwise_tools::ToolConfig;
use serde_json::Value;

#[derive(Default)]
pub struct SecretRegistry(Redactor);

impl SecretRegistry {
    pub fn register_settings<'a>(
        &mut self,
        settings: impl IntoIterator<Item = (impl AsRef<str>, &'a Secret)>,
    ) {
        self.0.register_secrets(settings);
    }

    pub fn register_model_secrets(&mut self, model: &ModelConfig) {
        self.register_settings(model.api_key.iter().map(|key| ("api_key", key)));
        self.register_settings(&model.headers);
        model.base_url.iter().for_each(|url| self.0.register_url_secrets(url.expose()));
    }

    pub fn register_tool_secrets(&mut self, tool: &ToolConfig) {
        tool.register_secrets(&mut self.0);
    }

    /// Keeps settings that are not secret, such as a model's name, because error messages need them.
    pub fn redact_text(&self, text: String) -> String {
        self.0.redact_text(text)
    }

    pub fn redact_value(&self, value: &Value) -> Value {
        serde_json::from_str(&self.redact_json(value.to_string())).unwrap_or_default()
    }

    pub fn redact_json(&self, json: String) -> String {
        self.0.redact_json(json)
    }
}
