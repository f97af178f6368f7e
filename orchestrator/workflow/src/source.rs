//! A workflow's YAML text and the instruction files that it references.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use hopwise_config::yaml::{self, Node, ParseErrorKind};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::diagnostics::{DiagnosticCollector, Diagnostics};
use crate::limits::MAX_SOURCE_BYTES;

/// Self-contained, so compiling it needs no file system access.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// The path that diagnostics show.
    #[serde(rename = "file")]
    pub file: String,
    #[serde(rename = "yaml")]
    pub yaml: Arc<str>,
    /// The content of each `instructions_file`, keyed by the path as written.
    #[serde(rename = "files", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is not valid UTF-8; save it as UTF-8")]
    InvalidUtf8,
    #[error("the workflow and its instruction files exceed {} MiB in total", MAX_SOURCE_BYTES >> 20)]
    TooLarge,
}

impl Source {
    pub fn from_yaml(text: &str) -> Self {
        Self { file: "workflow.yaml".to_owned(), yaml: normalize_text(text).into(), files: BTreeMap::new() }
    }

    pub fn read(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        let path = path.as_ref();
        let file = path.display().to_string();
        let mut remaining_bytes = MAX_SOURCE_BYTES;
        let yaml = read_text(path, &mut remaining_bytes).map_err(|error| {
            Diagnostics::from_file_error(&file, format!("cannot read the workflow: {error}"))
        })?;
        let mut source = Self { file, yaml: yaml.into(), files: BTreeMap::new() };

        let mut diagnostics = source.create_diagnostic_collector();
        let root = source.parse_yaml()?;
        let agents = root.get("agents").map_or_default(Node::entries);
        for node in agents.iter().filter_map(|(_, agent)| agent.get("instructions_file")) {
            let Some(relative_path) = node.as_text().filter(|text| !source.files.contains_key(*text)) else {
                continue;
            };
            if Path::new(relative_path).has_root() {
                diagnostics.add_error(
                    &node.span,
                    "`instructions_file` must be a path relative to the workflow file",
                );
                continue;
            }
            match read_text(&path.with_file_name(relative_path), &mut remaining_bytes) {
                Ok(text) => drop(source.files.insert(relative_path.to_owned(), text)),
                Err(error) => diagnostics.add_error_with_help(
                    &node.span,
                    format!("cannot read `{relative_path}`: {error}"),
                    "the path is relative to the directory of the workflow file",
                ),
            }
        }
        diagnostics.into_result().map(|_| source)
    }

    /// A content hash of eight hex digits. It does not depend on `self.file`.
    pub fn compute_version(&self) -> String {
        let mut hasher = Sha256::new();
        let files = self.files.iter().flat_map(|(path, content)| [path.as_str(), content]);
        for text in [&*self.yaml].into_iter().chain(files) {
            hasher.update((text.len() as u64).to_be_bytes());
            hasher.update(text);
        }
        hasher.finalize()[..4].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    pub(crate) fn create_diagnostic_collector(&self) -> DiagnosticCollector {
        DiagnosticCollector::new(&self.file, &self.yaml)
    }

    pub(crate) fn parse_yaml(&self) -> Result<Node, Diagnostics> {
        if self.yaml.len() + self.files.values().map(String::len).sum::<usize>() > MAX_SOURCE_BYTES {
            return Err(Diagnostics::from_file_error(&self.file, ReadError::TooLarge.to_string()));
        }
        let mut diagnostics = self.create_diagnostic_collector();
        match yaml::parse(&self.yaml) {
            Ok(Some(root)) => return Ok(root),
            Ok(None) => diagnostics.add_error(&(0..0), "the file is empty"),
            Err(error) if error.kind == ParseErrorKind::MultipleDocuments => diagnostics.add_error(
                &error.span,
                "expected one workflow per file; move this second document to its own file",
            ),
            Err(error) => diagnostics.add_error(&error.span, error.to_string()),
        }
        Err(diagnostics.into_result().expect_err("an error was added"))
    }
}

/// Subtracts the file's size from `remaining_bytes`.
fn read_text(path: &Path, remaining_bytes: &mut usize) -> Result<String, ReadError> {
    let mut bytes = Vec::new();
    File::open(path)?.take(*remaining_bytes as u64 + 1).read_to_end(&mut bytes)?;
    *remaining_bytes = remaining_bytes.checked_sub(bytes.len()).ok_or(ReadError::TooLarge)?;
    Ok(normalize_text(&String::from_utf8(bytes).map_err(|_| ReadError::InvalidUtf8)?))
}

/// Removes the byte order mark and converts line endings to LF, so that neither affects the version.
fn normalize_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}
