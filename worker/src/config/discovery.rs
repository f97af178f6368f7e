//! Reads a worker's capabilities for validation, on a machine that may not have its API keys.

use std::path::Path;

use futures_util::future::join_all;
use hopwise_protocol::tool_pattern::depends_on_member_names;
use hopwise_tools::LookupError;

use super::{WorkerCapabilities, WorkerConfig, WorkerConfigError, worker_config::UnsetVariablePolicy};

impl WorkerCapabilities {
    /// Validates the worker configuration at `path`, or the defaults. Unset variables are not an error.
    pub fn load(path: Option<&Path>) -> Result<Self, WorkerConfigError> {
        WorkerConfig::load_with_policy(path, UnsetVariablePolicy::UsePlaceholder)
            .map(|config| config.capabilities)
    }

    /// Like `load`, but starts each MCP server whose tools `approve_patterns` or the server's own
    /// configuration select by name. Also returns a warning for each such server that could not be listed.
    pub async fn load_with_mcp_tools(
        path: &Path,
        approve_patterns: &[&str],
    ) -> Result<(Self, Vec<String>), WorkerConfigError> {
        let WorkerConfig { mut capabilities, toolbox, secrets, .. } =
            WorkerConfig::load_with_policy(Some(path), UnsetVariablePolicy::UsePlaceholder)?;
        let needs_listing = |server: &&str| {
            toolbox.has_selection_patterns(server)
                || approve_patterns.iter().any(|pattern| depends_on_member_names(pattern, server))
        };
        let servers =
            capabilities.tools.iter().filter_map(|tool| tool.strip_suffix(".*")).filter(needs_listing);
        let listings =
            servers.map(async |server| (server.to_owned(), toolbox.list_tools(&[server.into()]).await));
        let listings = join_all(listings.collect::<Vec<_>>()).await;
        toolbox.close().await;

        let mut warnings = Vec::new();
        for (server, listing) in listings {
            let cause = match listing {
                Err(error @ LookupError::InvalidConfig(_)) => {
                    return Err(WorkerConfigError::InvalidToolPattern { path: path.into(), error });
                }
                Err(LookupError::Unavailable { cause, .. }) => secrets.redact_text(cause),
                Err(_) if toolbox.list_entry_names().all(|entry| entry != server) => {
                    "its variables are not set".into()
                }
                // `NoMatch` for a configured server means that it has no tools.
                listing => {
                    capabilities.tools.retain(|tool| tool.strip_suffix(".*") != Some(&server));
                    capabilities.tools.extend(listing.iter().flatten().map(|tool| tool.name.clone()));
                    continue;
                }
            };
            warnings.push(format!(
                "patterns were not checked against the tools of MCP server `{server}`: {cause}"
            ));
        }
        Ok((capabilities, warnings))
    }
}
