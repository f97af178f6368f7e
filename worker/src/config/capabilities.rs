//! The queues, models and tools that a worker configuration provides.

use hopwise_protocol::SubjectToken;

use super::file::ConfigFile;

#[derive(Clone, Debug)]
pub struct WorkerCapabilities {
    pub queues: Vec<SubjectToken>,
    /// Contains `*` if one model serves every name.
    pub models: Vec<String>,
    pub unpriced_models: Vec<String>,
    /// An MCP server whose tools have not been listed appears as `NAME.*`.
    pub tools: Vec<String>,
    /// The environment variables that the configuration requires and that are not set.
    pub unset_variables: Vec<String>,
}

impl WorkerCapabilities {
    pub(super) fn new(file: &ConfigFile, unset_variables: Vec<String>) -> Self {
        let mut tools = Vec::new();
        for (name, tool) in &file.tools {
            match (&tool.directory, &tool.mcp) {
                (Some(directory), _) => {
                    tools.extend(directory.list_tool_names().map(|member| format!("{name}.{member}")));
                }
                (_, Some(_)) => tools.push(format!("{name}.*")),
                _ => tools.push(name.clone()),
            }
        }
        let unpriced_models = file.models.iter().filter(|(_, model)| model.price.is_none());
        Self {
            queues: file.queues.clone(),
            models: file.models.keys().cloned().collect(),
            unpriced_models: unpriced_models.map(|(name, _)| name.clone()).collect(),
            tools,
            unset_variables,
        }
    }

    /// Adds a built-in tool, unless a configured tool or group has the same name.
    pub(super) fn add_tool_if_absent(&mut self, name: &str) {
        if !self.tools.iter().any(|tool| tool.split('.').next() == Some(name)) {
            self.tools.push(name.to_owned());
        }
    }
}
