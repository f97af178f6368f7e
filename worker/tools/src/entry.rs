//! One validated entry under `tools:`, and the tools that it provides.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hopwise_config::find_nearest_tool_name;
use hopwise_http::Redactor;
use hopwise_protocol::tool_pattern::matches_group_member;

use crate::config::ToolConfig;
use crate::error::{BoxError, ConfigError, LookupError};
use crate::kind::{ToolDefinition, ToolKind};
use crate::kinds::create_kind;
use crate::tool::Tool;

pub(crate) type ToolList = Arc<[Arc<Tool>]>;

#[derive(Debug, thiserror::Error)]
enum InvalidEntry {
    #[error("the name must not be empty or contain `.` or `*`, which patterns use; rename it")]
    Name,
    #[error("`env` requires `command`; for an MCP server, set it inside `mcp`")]
    EnvWithoutCommand,
    #[error("each tool of a group has its own parameters; remove `parameters`")]
    ParametersOnGroup,
    #[error("`parameters` is not a valid JSON Schema: {reason}")]
    ParametersSchema { reason: String },
    #[error("a tool uses no tokens; set `rate.requests_per_minute` instead")]
    TokenRate,
    #[error(
        "the `{option}` pattern `{pattern}` matches none of its tools; the nearest is `{nearest}`; correct the \
         pattern in the worker configuration"
    )]
    UnmatchedPattern { option: &'static str, pattern: String, nearest: String },
}

pub(crate) struct Entry {
    name: String,
    config: ToolConfig,
    kind: Arc<dyn ToolKind>,
    redactor: Arc<Redactor>,
    /// `None` if the kind discovers its tools at run time.
    static_tools: Option<ToolList>,
    discovery_cache: Mutex<Option<DiscoveryCache>>,
}

struct DiscoveryCache {
    definitions: Arc<[ToolDefinition]>,
    tools: ToolList,
}

impl Entry {
    pub fn new(name: &str, config: ToolConfig, base_directory: &Path) -> Result<Self, BoxError> {
        if name.is_empty() || name.contains(['.', '*']) {
            return Err(InvalidEntry::Name.into());
        }
        let mut redactor = Redactor::default();
        config.register_secrets(&mut redactor);
        let redactor = Arc::new(redactor);
        let kind = create_kind(name, &config, base_directory, &redactor)?;
        let definitions = kind.list_static_tools();
        let is_single_tool =
            matches!(definitions.as_deref(), Some([ToolDefinition { member_name: None, .. }]));
        validate_options(&config, is_single_tool)?;

        let mut entry = Self {
            name: name.into(),
            config,
            kind,
            redactor,
            static_tools: None,
            discovery_cache: Mutex::default(),
        };
        entry.static_tools = definitions.map(|definitions| entry.build_tools(&definitions)).transpose()?;
        Ok(entry)
    }

    pub fn kind(&self) -> &Arc<dyn ToolKind> {
        &self.kind
    }

    /// Whether `approve` or `idempotent` has patterns that only discovery can validate.
    pub fn has_deferred_patterns(&self) -> bool {
        self.static_tools.is_none() && self.config.list_selection_patterns().next().is_some()
    }

    /// Discovers the tools if they are not static, which may start an MCP server.
    pub async fn load_tools(&self) -> Result<ToolList, LookupError> {
        if let Some(tools) = &self.static_tools {
            return Ok(tools.clone());
        }
        let definitions = self
            .kind
            .discover_tools()
            .await
            .map_err(|error| LookupError::Unavailable { server: self.name.clone(), cause: error.cause })?;
        let mut cache = self.lock_discovery_cache();
        if let Some(cache) = cache.as_ref().filter(|cache| Arc::ptr_eq(&cache.definitions, &definitions)) {
            return Ok(cache.tools.clone());
        }
        let tools = self
            .build_tools(&definitions)
            .map_err(|error| LookupError::InvalidConfig(ConfigError::new(&self.name, &error)))?;
        *cache = Some(DiscoveryCache { definitions, tools: tools.clone() });
        Ok(tools)
    }

    /// Whether the tools are static or have been discovered.
    pub fn has_known_tools(&self) -> bool {
        self.static_tools.is_some() || self.lock_discovery_cache().is_some()
    }

    /// Returns the static or most recently discovered tools, without I/O.
    pub fn get_known_tools(&self) -> ToolList {
        let get_cached_tools =
            || self.lock_discovery_cache().as_ref().map_or_default(|cache| cache.tools.clone());
        self.static_tools.clone().unwrap_or_else(get_cached_tools)
    }

    fn lock_discovery_cache(&self) -> MutexGuard<'_, Option<DiscoveryCache>> {
        self.discovery_cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn build_tools(&self, definitions: &[ToolDefinition]) -> Result<ToolList, InvalidEntry> {
        let build_tool = |definition| {
            Tool::new(&self.name, &self.config, definition, self.kind.clone(), self.redactor.clone())
        };
        let tools: ToolList = definitions.iter().map(build_tool).map(Arc::new).collect();
        // A pattern that matches nothing would leave the intended tool without its setting, such as approval.
        let tool_names = tools.iter().map(|tool| tool.name.as_str());
        for (option, pattern) in self.config.list_selection_patterns() {
            if !tool_names.clone().any(|name| matches_group_member(pattern, name)) {
                let nearest = find_nearest_tool_name(pattern, tool_names).unwrap_or_default().into();
                return Err(InvalidEntry::UnmatchedPattern { option, pattern: pattern.clone(), nearest });
            }
        }
        if self.config.parameters.is_some()
            && let Some(error) = tools.iter().find_map(|tool| tool.get_validator().err())
        {
            return Err(InvalidEntry::ParametersSchema { reason: error.to_string() });
        }
        Ok(tools)
    }
}

fn validate_options(config: &ToolConfig, is_single_tool: bool) -> Result<(), InvalidEntry> {
    if !config.env.is_empty() && config.command.is_none() {
        Err(InvalidEntry::EnvWithoutCommand)
    } else if config.parameters.is_some() && !is_single_tool {
        Err(InvalidEntry::ParametersOnGroup)
    } else if config.rate.is_some_and(|rate| rate.tokens_per_minute.is_some()) {
        Err(InvalidEntry::TokenRate)
    } else {
        Ok(())
    }
}
