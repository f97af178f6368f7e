//! The `folder` kind: `list`, `read`, `search` and optionally `write`, for text files in one directory.

mod root;
mod search;
mod text_file;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use hopwise_http::memory::Reservation;
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use serde::Serializer;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use self::root::RootDirectory;
use self::search::search_files;
use self::text_file::read_text;
use crate::config::DirectoryConfig;
use crate::error::CallError;
use crate::kind::{BoxFuture, Call, ToolDefinition, ToolKind};
use crate::output::{format_size_error, quote_text};

/// Also bounds the depth of the directories that one `write` creates.
const MAX_PATH_CHARS: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidDirectory {
    #[error("`{}` is not a directory; create it, or correct `path`", .0.display())]
    NotADirectory(PathBuf),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug)]
pub(super) struct DirectoryKind {
    root: Arc<RootDirectory>,
    operations: Vec<Operation>,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    List,
    Read,
    Search,
    Write,
}

impl ToolKind for DirectoryKind {
    fn list_static_tools(&self) -> Option<Vec<ToolDefinition>> {
        Some(self.operations.iter().map(|operation| operation.to_definition()).collect())
    }

    fn call<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<String, CallError>> {
        Box::pin(call.enforce_deadline(self.run_operation(call)))
    }
}

impl DirectoryKind {
    pub fn new(config: &DirectoryConfig, base_directory: &Path) -> Result<Self, InvalidDirectory> {
        let path = std::path::absolute(base_directory.join(&config.path))?;
        // A missing writable directory is created by the first `write`.
        if !path.is_dir() && (!config.is_writable || path.exists()) {
            return Err(InvalidDirectory::NotADirectory(path));
        }
        let root = Arc::new(RootDirectory::new(path, config.allows_hidden));
        Ok(Self { root, operations: config.list_operations().collect() })
    }

    async fn run_operation(&self, call: &Call<'_>) -> Result<String, CallError> {
        let operation =
            self.operations.iter().copied().find(|operation| operation.as_str() == call.member_name);
        let operation = operation.expect("`member_name` comes from `list_static_tools`");
        let arguments =
            hopwise_http::run_blocking(call.arguments_json.len(), || call.parse_arguments()).await?;
        let (root, reservation) = (self.root.clone(), call.reservation.clone());
        let (arguments, deadline) = (Value::from(arguments), call.deadline.into_std());
        tokio::task::spawn_blocking(move || operation.run_blocking(&root, &arguments, deadline, &reservation))
            .await
            .unwrap_or_else(|error| Err(CallError::unknown(error.to_string())))
    }
}

impl DirectoryConfig {
    /// The names of the group's tools, such as `read`.
    pub fn list_tool_names(&self) -> impl Iterator<Item = &'static str> {
        self.list_operations().map(Operation::as_str)
    }

    fn list_operations(&self) -> impl Iterator<Item = Operation> {
        [Operation::List, Operation::Read, Operation::Search]
            .into_iter()
            .chain(self.is_writable.then_some(Operation::Write))
    }
}

impl Operation {
    fn as_str(self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Read => "read",
            Self::Search => "search",
            Self::Write => "write",
        }
    }

    /// The descriptions are sent to models and stored in recordings, so their wording is fixed.
    fn to_definition(self) -> ToolDefinition {
        let build_path_schema =
            |description| json!({"type": "string", "maxLength": MAX_PATH_CHARS, "description": description});
        let file_path = build_path_schema("The file, relative to the top folder.");
        let directory_path = build_path_schema("A folder below the top one. Leave it out for the top.");
        let (description, properties, required): (_, _, &[&str]) = match self {
            Self::List => ("Lists the files and folders in a folder.", json!({"path": directory_path}), &[]),
            Self::Read => ("Returns a text file's content.", json!({"path": file_path}), &["path"]),
            Self::Search => (
                "Finds the lines that contain a text, in all files of a folder and those below. Ignores case.",
                json!({
                    "query": {"type": "string", "minLength": 1, "description": "Plain text, not a pattern."},
                    "path": directory_path,
                }),
                &["query"],
            ),
            Self::Write => (
                "Creates a text file or replaces all of its content.",
                json!({"path": file_path, "content": {"type": "string"}}),
                &["path", "content"],
            ),
        };
        ToolDefinition {
            member_name: Some(self.as_str().into()),
            description: description.into(),
            parameters: Some(
                json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false}),
            ),
            is_idempotent: true,
        }
    }

    fn run_blocking(
        self,
        root: &RootDirectory,
        arguments: &Value,
        deadline: Instant,
        reservation: &Reservation,
    ) -> Result<String, CallError> {
        let get_argument = |name: &str| arguments[name].as_str().unwrap_or_default();
        let path = Path::new(get_argument("path"));
        let result = match self {
            Self::List if path.as_os_str().is_empty() && !root.exists() => Ok("[]".into()),
            Self::List => list_directory(root, path, reservation),
            Self::Read => root.open_path(path).and_then(|file| {
                quote_text(&read_text(file, reservation)?)
                    .ok_or_else(|| io::Error::other(format_size_error(MAX_VALUE_BYTES)))
            }),
            Self::Search => search_files(root, path, get_argument("query"), deadline, reservation)
                .map(|matches| matches.to_string()),
            Self::Write => {
                let content = get_argument("content");
                root.write_file(path, content.as_bytes())
                    .map(|()| json!({"path": path.to_string_lossy(), "bytes": content.len()}).to_string())
            }
        };
        result.map_err(|error| CallError::permanent(format!("`{}`: {error}", path.display())))
    }
}

fn list_directory(root: &RootDirectory, path: &Path, reservation: &Reservation) -> io::Result<String> {
    let entries = root.read_entries(root.open_path(path)?)?;
    let path_bytes = entries.iter().map(|entry| path.as_os_str().len() + entry.name.len()).sum();
    Handle::current().block_on(reservation.grow_for_response(path_bytes));
    let entries = entries.into_iter().filter_map(|entry| {
        let path = path.join(entry.name);
        let metadata = root.open_path(&path).and_then(|file| file.metadata());
        let path = path.to_string_lossy();
        match metadata {
            Ok(metadata) if metadata.is_dir() => Some(json!({"path": path, "type": "folder"})),
            Ok(metadata) => Some(json!({"path": path, "type": "file", "bytes": metadata.len()})),
            Err(_) if entry.is_symlink => None,
            Err(_) => Some(json!({"path": path, "type": "unreadable"})),
        }
    });
    let mut json = Vec::new();
    serde_json::Serializer::new(&mut json).collect_seq(entries)?;
    String::from_utf8(json).map_err(io::Error::other)
}
