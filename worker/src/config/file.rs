//! The schema of the worker configuration file.

use std::num::NonZeroUsize;

use hopwise_config::{
    suggest_name,
    yaml::{Document, DocumentError},
};
use hopwise_models::ModelConfig;
use hopwise_protocol::SubjectToken;
use hopwise_tools::ToolConfig;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

const MIN_PAGE_BYTES: usize = 256;

/// The queues, models and tools of a Hopwise worker.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "keys such as `models:` and `tools:`")]
#[schemars(title = "Hopwise worker")]
pub struct ConfigFile {
    /// The queues to pull tasks from. Default: [default].
    #[schemars(with = "Vec<String>")]
    pub queues: Vec<SubjectToken>,
    /// The maximum number of concurrent tasks. A higher value suits slow models; a lower one leaves tasks for other workers.
    pub concurrency: NonZeroUsize,
    /// The page size of a tool result. A higher value uses more of the model's context; a lower one needs more turns.
    #[schemars(range(min = MIN_PAGE_BYTES))]
    pub page_bytes: usize,
    /// Models by the names that workflows use. If empty, HOPWISE_MODEL serves every name.
    pub models: IndexMap<String, ModelConfig>,
    /// Tools and tool groups, in addition to the built-in `echo` and `fetch`.
    pub tools: IndexMap<String, ToolConfig>,
}

impl Default for ConfigFile {
    fn default() -> Self {
        Self {
            queues: vec!["default".parse().expect("`default` is a valid queue name")],
            concurrency: const { NonZeroUsize::new(64).unwrap() },
            page_bytes: 16_000,
            models: IndexMap::new(),
            tools: IndexMap::new(),
        }
    }
}

impl ConfigFile {
    /// Checks the constraints that the field types do not. `document` provides the error positions.
    pub fn validate_values(&self, document: &Document<'_>) -> Result<(), DocumentError> {
        if self.queues.is_empty() {
            let message = "`queues` must list at least one queue; omit the key to use `default`";
            return Err(document.create_error(&["queues"], message));
        }
        if self.page_bytes < MIN_PAGE_BYTES {
            let message = format!("`page_bytes` must be at least {MIN_PAGE_BYTES}");
            return Err(document.create_error(&["page_bytes"], message));
        }
        for (name, model) in &self.models {
            if let Some(unknown_name) =
                model.fallback.iter().find(|fallback| !self.models.contains_key(*fallback))
            {
                let suggestion =
                    suggest_name(unknown_name, self.models.keys().map(String::as_str)).unwrap_or_default();
                let message = format!("this file has no model `{unknown_name}`; {suggestion}");
                return Err(document.create_error(&["models", name, "fallback"], message));
            }
        }
        Ok(())
    }
}
