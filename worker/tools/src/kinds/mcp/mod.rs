//! The `mcp` kind, which provides the tools of one MCP server.

mod connection;
mod http_client;
mod large_results;
mod response;
mod server;
mod session;

use std::path::Path;
use std::sync::Arc;

use hopwise_http::Redactor;
use hopwise_http::http::{self, InvalidHeader, InvalidUrl};
use tokio::time::timeout_at;

use self::connection::TransportConfig;
use self::server::Server;
use crate::config::McpConfig;
use crate::error::{CallError, Unavailable};
use crate::kind::{BoxFuture, Call, ToolDefinition, ToolKind};
use crate::process::{InvalidProgram, Program};

#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidMcpConfig {
    #[error("`mcp` takes either `command` with `env`, or `url` with `headers`")]
    AmbiguousTransport,
    #[error(transparent)]
    Program(#[from] InvalidProgram),
    #[error(transparent)]
    Url(#[from] InvalidUrl),
    #[error(transparent)]
    Header(#[from] InvalidHeader),
}

#[derive(Debug)]
pub(super) struct McpKind {
    server: Arc<Server>,
}

impl McpKind {
    pub fn new(
        name: &str,
        config: &McpConfig,
        base_directory: &Path,
        redactor: Arc<Redactor>,
    ) -> Result<Self, InvalidMcpConfig> {
        let transport = match config {
            McpConfig { command: Some(command), url: None, env, headers } if headers.is_empty() => {
                TransportConfig::Stdio(Program::new(command, env, base_directory)?)
            }
            McpConfig { url: Some(url), command: None, env, headers } if env.is_empty() => {
                TransportConfig::Http {
                    url: http::parse_url(url.expose())?.into(),
                    headers: http::parse_headers(headers)?,
                }
            }
            _ => return Err(InvalidMcpConfig::AmbiguousTransport),
        };
        Ok(Self { server: Arc::new(Server::new(name, transport, redactor)) })
    }
}

impl ToolKind for McpKind {
    fn list_static_tools(&self) -> Option<Vec<ToolDefinition>> {
        None
    }

    fn discover_tools(&self) -> BoxFuture<'_, Result<Arc<[ToolDefinition]>, Unavailable>> {
        Box::pin(async { Ok(self.server.get_or_start_session().await?.definitions().clone()) })
    }

    fn call<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<String, CallError>> {
        Box::pin(async move {
            let session = timeout_at(call.deadline, self.server.get_or_start_session())
                .await
                .unwrap_or_else(|_| Err(Unavailable::new("it is still starting")))
                .map_err(|error| CallError::not_sent(format!("the MCP server is not available: {error}")))?;
            session.call_tool(call).await
        })
    }

    fn holds_argument_tree(&self) -> bool {
        true
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.server.close())
    }
}
