//! One entry under `tools:` in the worker configuration.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hopwise_http::{Rate, Redactor, Secret, Timeout};
use hopwise_protocol::tool_pattern::matches_group_member;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// A tool, or a group of them. Set exactly one of `command`, `http`, `mcp`, `folder` and `fetch`;
/// the entries named `echo` and `fetch` need none.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolConfig {
    /// A program and its arguments. It reads JSON on stdin and writes JSON or text on stdout.
    pub command: Option<Vec<Secret>>,
    /// The command's environment, in addition to `PATH` and `HOME`.
    #[serde(default)]
    pub env: BTreeMap<String, Secret>,
    pub http: Option<HttpConfig>,
    pub mcp: Option<McpConfig>,
    #[serde(rename = "folder")]
    pub directory: Option<DirectoryConfig>,
    pub fetch: Option<FetchConfig>,
    /// The description that is sent to the model. For a group, it precedes each tool's own description.
    pub description: Option<String>,
    /// A JSON Schema for the arguments. Not for groups, whose tools have their own.
    pub parameters: Option<Value>,
    /// The maximum duration of one call. Default: 60s.
    pub timeout: Option<Timeout>,
    /// A rate limit that all workers, and all tools of a group, share.
    pub rate: Option<Rate>,
    /// Whether a person must approve each call.
    pub approve: Option<ToolSelection>,
    /// Whether a call may be repeated after a failure, or when its outcome is unknown.
    pub idempotent: Option<ToolSelection>,
}

impl ToolConfig {
    /// Registers every value of this entry that may be a secret.
    pub fn register_secrets(&self, redactor: &mut Redactor) {
        redactor.register_secrets(&self.env);
        redactor.register_argument_secrets(self.command.as_deref().unwrap_or_default());
        if let Some(http) = &self.http {
            redactor.register_secrets(&http.headers);
            redactor.register_url_secrets(http.url.expose());
        }
        if let Some(mcp) = &self.mcp {
            redactor.register_secrets(mcp.env.iter().chain(&mcp.headers));
            redactor.register_secrets(mcp.url.iter().map(|url| ("url", url)));
            redactor.register_argument_secrets(mcp.command.as_deref().unwrap_or_default());
        }
    }

    /// Returns each pattern of `approve` and `idempotent`, with the name of its option.
    pub(crate) fn list_selection_patterns(&self) -> impl Iterator<Item = (&'static str, &String)> {
        [("approve", &self.approve), ("idempotent", &self.idempotent)].into_iter().flat_map(
            |(option, selection)| {
                let patterns =
                    if let Some(ToolSelection::Matching(patterns)) = selection { &patterns[..] } else { &[] };
                patterns.iter().map(move |pattern| (option, pattern))
            },
        )
    }
}

/// `true`, `false`, or patterns for some of a group's tools, such as `["search_*"]`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "true, false or a list of tool names such as [\"search_*\"]")]
pub enum ToolSelection {
    All(bool),
    Matching(Vec<String>),
}

impl ToolSelection {
    pub(crate) fn includes_tool(&self, tool_name: &str) -> bool {
        match self {
            Self::All(is_selected) => *is_selected,
            Self::Matching(patterns) => {
                patterns.iter().any(|pattern| matches_group_member(pattern, tool_name))
            }
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpConfig {
    /// `{name}` in the path or query is replaced by that argument.
    pub url: Secret,
    /// Default: GET.
    pub method: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
}

/// An MCP server: set `command` or `url`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpConfig {
    /// A server that uses the stdio transport.
    pub command: Option<Vec<Secret>>,
    /// The command's environment, in addition to `PATH` and `HOME`.
    #[serde(default)]
    pub env: BTreeMap<String, Secret>,
    /// A server that uses the streamable HTTP transport.
    pub url: Option<Secret>,
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DirectoryConfig {
    pub path: PathBuf,
    /// Whether to provide the `write` tool.
    #[serde(rename = "write", default)]
    pub is_writable: bool,
    /// Whether names that start with a dot, such as `.env` and `.git`, are accessible.
    #[serde(rename = "hidden", default)]
    pub allows_hidden: bool,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FetchConfig {
    /// Hosts, addresses and networks that may be fetched although they are not public,
    /// such as `wiki.corp`, `127.0.0.1:8080` or `10.2.0.0/16`.
    #[serde(default)]
    pub allow: Vec<String>,
}
