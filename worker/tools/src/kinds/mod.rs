//! One implementation of [`ToolKind`] for each key that selects a kind in the worker configuration.

mod command;
mod directory;
mod echo;
mod fetch;
mod http;
mod mcp;

use std::path::Path;
use std::sync::Arc;

use hopwise_http::Redactor;

use self::command::CommandKind;
use self::directory::DirectoryKind;
use self::echo::EchoKind;
use self::fetch::FetchKind;
use self::http::HttpKind;
use self::mcp::McpKind;
use crate::config::{FetchConfig, ToolConfig};
use crate::error::BoxError;
use crate::kind::ToolKind;

/// The entries that exist without configuration.
pub(crate) const BUILT_IN_NAMES: [&str; 2] = ["echo", "fetch"];

#[derive(Debug, thiserror::Error)]
#[error("set exactly one of `command`, `http`, `mcp`, `folder` and `fetch`")]
struct AmbiguousKind;

/// Creates the kind that `config` selects, without starting a process or opening a connection.
pub(crate) fn create_kind(
    name: &str,
    config: &ToolConfig,
    base_directory: &Path,
    redactor: &Arc<Redactor>,
) -> Result<Arc<dyn ToolKind>, BoxError> {
    let mut selected_kinds = [
        config
            .command
            .as_ref()
            .map(|command| erase_type(CommandKind::new(name, command, &config.env, base_directory))),
        config.http.as_ref().map(|http| erase_type(HttpKind::new(name, http))),
        config.mcp.as_ref().map(|mcp| erase_type(McpKind::new(name, mcp, base_directory, redactor.clone()))),
        config.directory.as_ref().map(|directory| erase_type(DirectoryKind::new(directory, base_directory))),
        config.fetch.as_ref().map(|fetch| erase_type(FetchKind::new(fetch))),
    ]
    .into_iter()
    .flatten();
    match (selected_kinds.next(), selected_kinds.next(), name) {
        (Some(kind), None, _) => kind,
        (None, _, "echo") => Ok(Arc::new(EchoKind)),
        (None, _, "fetch") => erase_type(FetchKind::new(&FetchConfig::default())),
        _ => Err(AmbiguousKind.into()),
    }
}

fn erase_type(
    result: Result<impl ToolKind + 'static, impl Into<BoxError>>,
) -> Result<Arc<dyn ToolKind>, BoxError> {
    Ok(Arc::new(result.map_err(Into::into)?))
}
