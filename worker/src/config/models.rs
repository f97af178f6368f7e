//! The worker's models, by the names that workflows use.

use hopwise_config::suggest_name;
use hopwise_models::Model;
use indexmap::IndexMap;

/// The name of a model that serves every name.
pub const WILDCARD_MODEL_NAME: &str = "*";

#[derive(Debug, thiserror::Error)]
pub enum UnknownModel {
    #[error(
        "this worker has no model `{name}`; set HOPWISE_MODEL, for example to openai/NAME, or add the model under \
         `models:` in the worker configuration"
    )]
    NoModels { name: String },
    #[error("this worker has no model `{name}`; add it to the worker configuration, or {suggestion}")]
    NoMatch { name: String, suggestion: String },
}

#[derive(Default)]
pub struct ModelRegistry(IndexMap<String, Model>);

#[derive(Clone, Copy)]
pub struct NamedModel<'a> {
    pub name: &'a str,
    pub model: &'a Model,
}

impl ModelRegistry {
    pub(super) fn insert(&mut self, name: String, model: Model) {
        self.0.insert(name, model);
    }

    /// The model called `name`, followed by its fallbacks.
    pub fn get_fallback_chain<'a>(&'a self, name: &'a str) -> Result<Vec<NamedModel<'a>>, UnknownModel> {
        let Some(model) = self.0.get(name).or_else(|| self.0.get(WILDCARD_MODEL_NAME)) else {
            return Err(match suggest_name(name, self.0.keys().map(String::as_str)) {
                None => UnknownModel::NoModels { name: name.into() },
                Some(suggestion) => UnknownModel::NoMatch { name: name.into(), suggestion },
            });
        };
        let mut chain = vec![NamedModel { name, model }];
        for (name, model) in model.config().fallback.iter().filter_map(|name| self.0.get_key_value(name)) {
            if chain.iter().all(|existing| existing.name != name) {
                chain.push(NamedModel { name, model });
            }
        }
        Ok(chain)
    }
}
