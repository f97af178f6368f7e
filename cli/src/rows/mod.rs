//! The rows of a JSON Lines or CSV file, as workflow inputs.

mod cells;
mod csv;
mod lines;
mod row;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, bail};
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use lines::{Line, LineReader, decode_to_utf8};
pub use row::RowError;
use row::{Row, Rows};
use serde::de::IgnoredAny;
use serde_json::Value;

/// The signatures of ZIP (`.xlsx`, `.ods`) and OLE (`.xls`) files.
const SPREADSHEET_SIGNATURES: [&[u8]; 2] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0"];

/// The path `-` is stdin.
pub fn open_input(path: &Path) -> Result<Box<dyn Read>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?))
}

pub fn read_text_file(path: &Path) -> Result<String> {
    let format_read_error = || format!("cannot read {}", path.display());
    let mut bytes = Vec::new();
    let mut reader = decode_to_utf8(open_input(path)?).take(MAX_VALUE_BYTES as u64 + 1);
    reader.read_to_end(&mut bytes).with_context(format_read_error)?;
    if bytes.len() > MAX_VALUE_BYTES {
        bail!("{} is larger than {} MiB", path.display(), MAX_VALUE_BYTES >> 20);
    }
    String::from_utf8(bytes).map_err(|_| RowError::InvalidUtf8).with_context(format_read_error)
}

/// Counts non-blank lines, excluding a CSV header. A quoted cell may span lines, so this is an estimate.
pub fn estimate_row_count(path: &Path) -> Result<u64> {
    let lines = LineReader::new(open_input(path)?).map_while(Result::ok).filter(|line| !line.is_blank());
    let has_header = has_json_extension(path) == Some(false);
    Ok((lines.count() as u64).saturating_sub(has_header.into()))
}

/// `None` if the extension is neither a JSON nor a CSV one.
fn has_json_extension(path: &Path) -> Option<bool> {
    match path.extension()?.to_string_lossy().to_lowercase().as_str() {
        "csv" | "tsv" => Some(false),
        "jsonl" | "ndjson" | "json" => Some(true),
        _ => None,
    }
}

/// A file whose format is known and whose rows are not yet read.
pub struct RowFile {
    pub is_json: bool,
    lines: Box<dyn Iterator<Item = io::Result<Line>>>,
}

impl RowFile {
    /// Uses the extension of `path`, or else the first character of `source`.
    pub fn detect_format(path: &Path, source: impl Read + 'static) -> Result<Self> {
        let mut lines =
            LineReader::new(source).skip_while(|line| line.as_ref().is_ok_and(Line::is_blank)).peekable();
        let first_line =
            lines.peek().and_then(|line| line.as_ref().ok()).map_or_default(|line| line.bytes.trim_ascii());
        if SPREADSHEET_SIGNATURES.iter().any(|signature| first_line.starts_with(signature)) {
            bail!("the file has a binary spreadsheet format; save it as CSV");
        }
        let is_json = has_json_extension(path).unwrap_or(matches!(first_line, [b'{' | b'[', ..]));
        if is_json && matches!(first_line, b"[" | b"{" | b"[{") {
            bail!(
                "the file is one JSON document, but JSON Lines has a complete value on each line; \
                 `jq -c '.[]'` converts an array"
            );
        }
        Ok(Self { is_json, lines: Box::new(lines) })
    }

    /// `schema` determines the types of CSV cells.
    pub fn read_rows(self, schema: Option<&Value>) -> Result<Rows> {
        if !self.is_json {
            return csv::read_rows(self.lines, schema);
        }
        let lines = self.lines.filter(|line| !line.as_ref().is_ok_and(Line::is_blank));
        let to_row = |line: Line| Row { line_number: line.number, json: validate_json_line(&line.bytes) };
        Ok(Box::new(lines.map(move |line| line.map(to_row))))
    }
}

fn validate_json_line(bytes: &[u8]) -> Result<String, RowError> {
    let text = str::from_utf8(bytes).map_err(|_| RowError::InvalidUtf8)?.trim();
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => Ok(text.into()),
        Err(error) => {
            Err(RowError::InvalidJson { message: error.to_string().replace("line 1 column", "column") })
        }
    }
}
