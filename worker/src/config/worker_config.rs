//! Builds a worker's models, tools and secrets from its configuration file and the environment.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use hopwise_client::ConnectArgs;
use hopwise_config::yaml::{Document, DocumentError};
use hopwise_http::Secret;
use hopwise_models::{Model, ModelConfig};
use hopwise_telemetry::memory::MemoryArgs;
use hopwise_tools::{LookupError, ToolRegistry};

use super::{
    WorkerCapabilities,
    file::ConfigFile,
    models::{ModelRegistry, WILDCARD_MODEL_NAME},
    secrets::SecretRegistry,
};
use crate::recording::Recording;

/// Replaces an unset variable when a file is only validated. It is a valid name and number, but not a valid
/// URL or path, so a model or tool that contains it is not built.
const UNSET_VARIABLE_PLACEHOLDER: &str = "271828182";

const DEFAULT_HOLDER_REPLY_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum WorkerConfigError {
    #[error("cannot read the worker configuration {path}: {error}")]
    Unreadable { path: PathBuf, error: std::io::Error },
    /// Does not quote the source line, which may contain an API key.
    #[error("{path}:{}: {error}", error.position)]
    InvalidDocument { path: PathBuf, error: DocumentError },
    #[error("{path}: {error}")]
    InvalidToolPattern { path: PathBuf, error: LookupError },
    #[error("{0}")]
    InvalidEnvironmentModel(hopwise_models::ConfigError),
}

/// How to expand a `${NAME}` that is not set and has no default.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UnsetVariablePolicy {
    Fail,
    UsePlaceholder,
}

pub struct WorkerConfig {
    pub(super) capabilities: WorkerCapabilities,
    pub(crate) slot_count: usize,
    pub(crate) page_bytes: usize,
    pub(crate) models: ModelRegistry,
    pub(crate) toolbox: ToolRegistry,
    pub(crate) secrets: SecretRegistry,
    pub(crate) recording: Option<Recording>,
    /// How long a holder probe waits for a reply to each of its requests.
    pub holder_reply_timeout: Duration,
    /// The memory that the worker stays within. The default is the system's limit.
    pub memory_limit_bytes: u64,
}

impl WorkerConfig {
    /// Reads the file at `path`, or uses the defaults. It starts no process and opens no connection.
    pub fn load(path: Option<&Path>) -> Result<Self, WorkerConfigError> {
        Self::load_with_policy(path, UnsetVariablePolicy::Fail)
    }

    /// The configuration of a worker that plays `recording`, and calls no model or tool.
    pub fn from_recording(recording: Recording) -> Self {
        let defaults = Self::parse("", Path::new("."), UnsetVariablePolicy::Fail, |_| None)
            .expect("the default configuration is valid");
        Self { recording: Some(recording), ..defaults }
    }

    /// Registers credentials from command-line options. `load` registers those from the environment.
    pub fn register_connection_secrets(&mut self, arguments: &ConnectArgs) {
        let ConnectArgs { password, token, server, .. } = arguments;
        for (name, value) in [("NATS_PASSWORD", password), ("NATS_TOKEN", token), ("NATS_URL", server)] {
            self.secrets
                .register_settings(value.as_ref().map(Secret::from).iter().map(|value| (name, value)));
        }
    }

    pub fn capabilities(&self) -> &WorkerCapabilities {
        &self.capabilities
    }

    pub(super) fn load_with_policy(
        file_path: Option<&Path>,
        policy: UnsetVariablePolicy,
    ) -> Result<Self, WorkerConfigError> {
        let path = file_path.unwrap_or(Path::new("worker.yaml"));
        let to_read_error = |error| WorkerConfigError::Unreadable { path: path.into(), error };
        let source =
            file_path.map(std::fs::read_to_string).transpose().map_err(to_read_error)?.unwrap_or_default();
        let absolute_path = std::path::absolute(path).map_err(to_read_error)?;
        let base_directory = absolute_path.parent().unwrap_or(&absolute_path);
        let mut config = Self::parse(&source, base_directory, policy, |name| std::env::var(name).ok())
            .map_err(|error| WorkerConfigError::InvalidDocument { path: path.into(), error })?;
        if config.capabilities.models.is_empty() {
            match config.add_model_from_environment() {
                Err(_) if policy == UnsetVariablePolicy::UsePlaceholder => {
                    config.capabilities.models.push(WILDCARD_MODEL_NAME.into());
                }
                result => result.map_err(WorkerConfigError::InvalidEnvironmentModel)?,
            }
        }
        Ok(config)
    }

    fn add_model_from_environment(&mut self) -> Result<(), hopwise_models::ConfigError> {
        if let Some(model_config) = ModelConfig::from_env()? {
            self.secrets.register_model_secrets(&model_config);
            self.models.insert(WILDCARD_MODEL_NAME.into(), Model::new(model_config)?);
            self.capabilities.models.push(WILDCARD_MODEL_NAME.into());
            self.capabilities.unpriced_models.push(WILDCARD_MODEL_NAME.into());
        }
        Ok(())
    }

    pub(super) fn parse(
        source: &str,
        base_directory: &Path,
        policy: UnsetVariablePolicy,
        get_variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, DocumentError> {
        let mut document = Document::parse(source)?;
        let (mut secrets, mut unset_variables) = (SecretRegistry::default(), Vec::new());
        let mut register_variable = |name: &str| {
            let value = get_variable(name)?;
            secrets.register_settings([(name, &Secret::from(&value))]);
            Some(value)
        };
        for name in ["NATS_PASSWORD", "NATS_TOKEN", "NATS_URL"] {
            register_variable(name);
        }
        document.expand_variables(|name, default| match (register_variable(name), default) {
            (value, Some(default)) => Some(value.filter(|value| !value.is_empty()).unwrap_or(default.into())),
            (None, None) if policy == UnsetVariablePolicy::UsePlaceholder => {
                unset_variables.push(name.to_owned());
                Some(UNSET_VARIABLE_PLACEHOLDER.into())
            }
            (value, None) => value,
        })?;
        unset_variables.sort();
        unset_variables.dedup();
        Self::from_document(&document, base_directory, secrets, unset_variables)
    }

    fn from_document(
        document: &Document<'_>,
        base_directory: &Path,
        mut secrets: SecretRegistry,
        unset_variables: Vec<String>,
    ) -> Result<Self, DocumentError> {
        let file: ConfigFile = document
            .deserialize()
            .map_err(|error| DocumentError { message: secrets.redact_text(error.message), ..error })?;
        file.validate_values(document)?;
        file.models.values().for_each(|model| secrets.register_model_secrets(model));
        file.tools.values().for_each(|tool| secrets.register_tool_secrets(tool));
        let mut capabilities = WorkerCapabilities::new(&file, unset_variables);

        let is_fully_expanded = |section, name: &str| {
            capabilities.unset_variables.is_empty()
                || !document.contains_text(&[section, name], UNSET_VARIABLE_PLACEHOLDER)
        };
        let mut models = ModelRegistry::default();
        for (name, config) in file.models.into_iter().filter(|(name, _)| is_fully_expanded("models", name)) {
            let model = Model::new(config).map_err(|error| {
                document
                    .create_error(&["models", &name], secrets.redact_text(format!("model `{name}`: {error}")))
            })?;
            models.insert(name, model);
        }
        let tool_configs = file.tools.into_iter().filter(|(name, _)| is_fully_expanded("tools", name));
        let toolbox = ToolRegistry::new(tool_configs, base_directory).map_err(|error| {
            document.create_error(&["tools", &error.tool], secrets.redact_text(error.to_string()))
        })?;
        toolbox.list_entry_names().for_each(|name| capabilities.add_tool_if_absent(name));
        Ok(Self {
            capabilities,
            slot_count: file.concurrency.get(),
            page_bytes: file.page_bytes,
            models,
            toolbox,
            secrets,
            recording: None,
            holder_reply_timeout: DEFAULT_HOLDER_REPLY_TIMEOUT,
            memory_limit_bytes: MemoryArgs::default().get_limit_bytes(),
        })
    }
}
