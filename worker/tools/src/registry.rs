//! Looks up a worker's tools by name or pattern.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use hopwise_config::find_nearest_tool_name;
use hopwise_protocol::tool_pattern::{matches_entry, matches_tool};
use tokio::task::JoinSet;

use crate::config::ToolConfig;
use crate::entry::{Entry, ToolList};
use crate::error::{ConfigError, LookupError};
use crate::kinds::BUILT_IN_NAMES;
use crate::tool::Tool;

pub struct ToolRegistry {
    entries: BTreeMap<String, Entry>,
}

impl ToolRegistry {
    /// Validates `configs` without starting a process. `base_directory` is the working directory of
    /// commands and the base of relative paths.
    pub fn new(
        configs: impl IntoIterator<Item = (String, ToolConfig)>,
        base_directory: &Path,
    ) -> Result<Self, ConfigError> {
        let mut configs_by_name =
            BTreeMap::from(BUILT_IN_NAMES.map(|name| (name.to_owned(), ToolConfig::default())));
        configs_by_name.extend(configs);
        // The parent of a bare file name is the empty path, which is not a valid working directory.
        let base_directory = &Path::new(".").join(base_directory);
        let entries = configs_by_name.into_iter().map(|(name, config)| {
            match Entry::new(&name, config, base_directory) {
                Ok(entry) => Ok((name, entry)),
                Err(error) => Err(ConfigError::new(&name, &*error)),
            }
        });
        Ok(Self { entries: entries.collect::<Result<_, _>>()? })
    }

    /// Includes the built-in entries.
    pub fn list_entry_names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// Whether this entry is an MCP server whose `approve` or `idempotent` is a list of patterns.
    pub fn has_selection_patterns(&self, entry_name: &str) -> bool {
        self.entries.get(entry_name).is_some_and(Entry::has_deferred_patterns)
    }

    /// Returns the tool with exactly this name, and starts its MCP server if necessary.
    pub async fn get_tool(&self, name: &str) -> Result<Arc<Tool>, LookupError> {
        let entry_name = name.split_once('.').map_or(name, |(entry_name, _)| entry_name);
        let tools = match self.entries.get(entry_name) {
            Some(entry) => entry.load_tools().await?,
            None => ToolList::default(),
        };
        tools.iter().find(|tool| tool.name == name).cloned().ok_or_else(|| self.create_no_match_error(name))
    }

    /// Returns the tools that match `patterns`, without duplicates and in a deterministic order. A group's
    /// name matches all of its tools. Starts only the MCP servers whose names a pattern can match.
    pub async fn list_tools(&self, patterns: &[String]) -> Result<Vec<Arc<Tool>>, LookupError> {
        let (mut matching_tools, mut seen_names) = (Vec::new(), HashSet::new());
        for pattern in patterns {
            let mut has_match = false;
            for (_, entry) in self.entries.iter().filter(|(name, _)| matches_entry(pattern, name)) {
                for tool in entry.load_tools().await?.iter().filter(|tool| matches_tool(pattern, &tool.name))
                {
                    has_match = true;
                    if seen_names.insert(tool.name.clone()) {
                        matching_tools.push(tool.clone());
                    }
                }
            }
            if !has_match {
                return Err(self.create_no_match_error(pattern));
            }
        }
        Ok(matching_tools)
    }

    /// Whether [`Self::get_tool`] may find `name`. It performs no I/O, so an MCP server that has not listed
    /// its tools may have any.
    pub fn may_have_tool(&self, name: &str) -> bool {
        self.may_have_match(name, |tool| tool.name == name)
    }

    /// Like [`Self::may_have_tool`], for a pattern of [`Self::list_tools`].
    pub fn may_match_pattern(&self, pattern: &str) -> bool {
        self.may_have_match(pattern, |tool| matches_tool(pattern, &tool.name))
    }

    fn may_have_match(&self, pattern: &str, is_match: impl Fn(&Arc<Tool>) -> bool) -> bool {
        (self.entries.iter().filter(|(name, _)| matches_entry(pattern, name)))
            .any(|(_, entry)| !entry.has_known_tools() || entry.get_known_tools().iter().any(&is_match))
    }

    /// Shuts down the MCP servers gracefully. Otherwise they are killed on drop.
    pub async fn close(&self) {
        let kinds = self.entries.values().map(|entry| entry.kind().clone());
        JoinSet::from_iter(kinds.map(|kind| async move { kind.close().await })).join_all().await;
    }

    fn create_no_match_error(&self, pattern: &str) -> LookupError {
        let mut candidates = Vec::new();
        for (name, entry) in &self.entries {
            let tools = entry.get_known_tools();
            candidates.extend(tools.is_empty().then(|| format!("{name}.*")));
            candidates.extend(tools.iter().map(|tool| tool.name.clone()));
        }
        let nearest =
            find_nearest_tool_name(pattern, candidates.iter().map(String::as_str)).unwrap_or_default();
        LookupError::NoMatch {
            pattern: hopwise_http::sanitize_and_truncate(pattern),
            nearest: nearest.into(),
        }
    }
}
