//! Results as CSV, with a column for each field of the inputs and outputs.
//!
//! Those fields are known only as results arrive, so a new field rewrites the file with a wider header.

use std::{
    collections::HashMap,
    fs::File,
    io::{Read, Write},
    ops::Range,
    os::unix::fs::FileExt,
};

use anyhow::Result;
use csv::{ByteRecord, QuoteStyle, Reader, ReaderBuilder, Terminator, Writer, WriterBuilder};
use hopwise_protocol::{SubjectToken, views::RunResult};
use serde_json::{Value, json};

use super::{
    cells::{decode_text, encode_text, encode_value},
    record::{ExistingRecord, FileContents, create_invalid_record_error},
};
use crate::{
    batch::{options::BatchOptions, submitter::PendingRow, summary::ResultSummary},
    terminal::{escape_text, format::count_tokens},
};

/// Without it Excel reads the file in the system's legacy encoding.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Each name in order, with whether the column is required. `input.FIELD` and `output.FIELD` sort with their
/// prefix.
const COLUMNS: [(&str, bool); 16] = [
    ("row", true),
    ("status", true),
    ("input", false),
    ("output", false),
    ("partial", false),
    ("reason", true),
    ("message", true),
    ("warnings", false),
    ("tokens", true),
    ("estimated_tokens", false),
    ("cost_usd", true),
    ("run", true),
    ("revision", true),
    ("workflow", true),
    ("batch", true),
    ("digits_digest", false),
];

/// An object whose fields would add columns beyond this is written as JSON in one cell.
const MAX_COLUMN_COUNT: usize = 256;

/// Column names with their encoded cells.
type Cells = Vec<(String, String)>;

pub struct CsvLayout {
    delimiter: u8,
    columns: Vec<String>,
    /// False for a pipe, whose header cannot be rewritten.
    has_field_columns: bool,
}

impl CsvLayout {
    pub fn new(delimiter: u8) -> Self {
        Self { delimiter, columns: Vec::new(), has_field_columns: true }
    }

    fn create_reader<R: Read>(&self, source: R) -> Reader<R> {
        ReaderBuilder::new().delimiter(self.delimiter).has_headers(false).flexible(true).from_reader(source)
    }

    /// All text is quoted, because a spreadsheet may also split cells at semicolons or tabs.
    fn create_writer<W: Write>(&self, target: W) -> Writer<W> {
        WriterBuilder::new()
            .delimiter(self.delimiter)
            .terminator(Terminator::CRLF)
            .quote_style(QuoteStyle::NonNumeric)
            .from_writer(target)
    }

    fn write_header<W: Write>(&self, mut target: W) -> Result<Writer<W>> {
        target.write_all(BYTE_ORDER_MARK.as_bytes())?;
        let mut writer = self.create_writer(target);
        writer.write_record(&self.columns)?;
        Ok(writer)
    }

    pub fn initialize_file(&mut self, file: &File, is_stream: bool) -> Result<()> {
        let columns = COLUMNS.iter().filter(|(_, is_required)| *is_required || is_stream);
        self.columns = columns.map(|(name, _)| name.to_string()).collect();
        self.has_field_columns = !is_stream;
        Ok(self.write_header(file)?.flush()?)
    }

    pub fn build_cells(&self, row: &PendingRow, result: &RunResult) -> Result<Cells> {
        let mut cells = Cells::new();
        self.add_value(&mut cells, "input", &row.input_json)?;
        if let Some(output) = &result.output {
            self.add_value(&mut cells, "output", output.get())?;
        }
        let values = json!({
            "row": row.row_number,
            "status": result.status,
            "partial": result.partial,
            "reason": result.reason,
            "message": result.message,
            "warnings": result.warnings.join("\n"),
            "tokens": result.usage.sum_tokens(),
            "estimated_tokens": result.usage.estimated.as_ref().map(count_tokens),
            "cost_usd": result.usage.cost_usd,
            "run": result.run,
            "revision": result.revision,
            "workflow": result.workflow,
            "batch": result.batch,
            "digits_digest": row.digits,
        });
        let encoded =
            values.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), encode_value(value)));
        cells.extend(encoded.filter(|(_, cell)| !cell.is_empty()));
        Ok(cells)
    }

    fn add_value(&self, cells: &mut Cells, name: &str, json: &str) -> Result<()> {
        let value: Value = serde_json::from_str(json)?;
        let fields =
            value.as_object().filter(|fields| self.has_field_columns && fields.len() <= MAX_COLUMN_COUNT);
        let field_cells = fields.into_iter().flatten();
        let field_cells: Cells = field_cells
            .map(|(key, field)| (format!("{name}.{}", escape_text(key)), encode_value(field)))
            .collect();
        let new_count = field_cells.iter().filter(|(column, _)| !self.columns.contains(column)).count();
        if field_cells.is_empty() || new_count > MAX_COLUMN_COUNT.saturating_sub(self.columns.len()) {
            cells.push((name.into(), encode_value(&value)));
        } else {
            cells.extend(field_cells);
        }
        Ok(())
    }

    /// Returns whether any of `cells` needed a new column.
    pub fn add_columns(&mut self, cells: &Cells) -> bool {
        let get_rank = |column: &str| {
            let prefix = column.split('.').next();
            COLUMNS.iter().position(|(name, _)| Some(*name) == prefix).unwrap_or(COLUMNS.len())
        };
        let old_count = self.columns.len();
        for (name, _) in cells {
            if !self.columns.contains(name) {
                let previous = self.columns.iter().rposition(|column| get_rank(column) <= get_rank(name));
                self.columns.insert(previous.map_or(0, |index| index + 1), name.clone());
            }
        }
        self.columns.len() > old_count
    }

    pub fn encode_record(&self, cells: &Cells) -> Result<Vec<u8>> {
        let cells: HashMap<_, _> = cells.iter().map(|(name, cell)| (name, cell.as_str())).collect();
        let mut writer = self.create_writer(Vec::new());
        writer.write_record(self.columns.iter().map(|column| cells.get(column).unwrap_or(&"")))?;
        Ok(writer.into_inner()?)
    }

    /// Copies a file that lacks some of the columns. Those that it has are in the same order.
    pub fn copy_records(&self, source: impl Read, target: impl Write) -> Result<()> {
        let mut records = self.create_reader(source).into_byte_records();
        let old_header = records.next().transpose()?.unwrap_or_default();
        let mut old_columns = old_header.iter().enumerate().peekable();
        let old_indices: Vec<_> = (self.columns.iter())
            .map(|column| old_columns.next_if(|(_, old)| *old == column.as_bytes()).map(|(index, _)| index))
            .collect();
        let mut writer = self.write_header(target)?;
        for record in records {
            let record = record?;
            let get_cell =
                |index: &Option<usize>| index.and_then(|index| record.get(index)).unwrap_or_default();
            writer.write_record(old_indices.iter().map(get_cell))?;
        }
        Ok(writer.flush()?)
    }

    /// Reads the columns from the file's header. Columns that the user added are kept.
    pub fn read_results(&mut self, file: &File, options: &BatchOptions) -> Result<FileContents> {
        let (mut reader, mut record) = (self.create_reader(file), ByteRecord::new());
        let (mut contents, file_length) = (FileContents::default(), file.metadata()?.len());
        loop {
            let start = reader.position().clone();
            if !reader.read_byte_record(&mut record)? {
                return Ok(contents);
            }
            let byte_range = start.byte()..reader.position().byte();
            // The reader leaves the `\n` of the previous record's `\r\n` to this one.
            let create_error = || {
                let mut first = [0];
                let starts_with_newline =
                    file.read_exact_at(&mut first, start.byte()).is_ok() && first == *b"\n";
                create_invalid_record_error(start.line() + u64::from(starts_with_newline), &options.name)
            };
            if byte_range.end == file_length {
                let mut tail = vec![0; (byte_range.end - byte_range.start).try_into()?];
                file.read_exact_at(&mut tail, byte_range.start)?;
                if !is_terminated(&tail) {
                    let partial = tail.trim_ascii_start();
                    let offset = byte_range.end - partial.len() as u64;
                    contents.partial_record_offset =
                        Some(self.is_record_prefix(partial).then_some(offset).ok_or_else(create_error)?);
                    return Ok(contents);
                }
            }
            let cells = record
                .iter()
                .map(str::from_utf8)
                .collect::<Result<Vec<_>, _>>()
                .map_err(|_| create_error())?;
            if self.columns.is_empty() {
                if COLUMNS.iter().any(|(name, is_required)| *is_required && !cells.contains(name)) {
                    return Err(create_error());
                }
                self.columns = cells.into_iter().map(String::from).collect();
            } else {
                let (run, existing) =
                    self.parse_record(&cells, byte_range, options).ok_or_else(create_error)?;
                contents.records.insert(run, existing);
            }
        }
    }

    /// Whether `bytes` can be the start of the next line that this program writes.
    fn is_record_prefix(&self, bytes: &[u8]) -> bool {
        if self.columns.is_empty() {
            let header_start = format!("{BYTE_ORDER_MARK}\"row\"{}\"status\"", self.delimiter as char);
            return bytes.iter().zip(header_start.as_bytes()).all(|(actual, expected)| actual == expected);
        }
        let first_cell = bytes.split(|byte| *byte == self.delimiter).next().unwrap_or_default();
        !first_cell.is_empty() && first_cell.iter().all(u8::is_ascii_digit)
    }

    fn parse_record(
        &self,
        cells: &[&str],
        byte_range: Range<u64>,
        options: &BatchOptions,
    ) -> Option<(SubjectToken, ExistingRecord)> {
        let get_cell = |name: &str| {
            let index = self.columns.iter().position(|column| column == name)?;
            cells.get(index).map(|cell| decode_text(cell)).filter(|text| !text.is_empty())
        };
        let is_in_batch = cells.len() == self.columns.len()
            && get_cell("workflow")? == &*options.workflow
            && get_cell("batch")? == decode_text(&encode_text(&options.name));
        let record = ExistingRecord {
            byte_range,
            revision: get_cell("revision")?.parse().ok()?,
            summary: ResultSummary {
                status: serde_json::from_value(get_cell("status")?.into()).ok()?,
                cost_usd: get_cell("cost_usd").and_then(|cost| cost.parse().ok()),
                is_estimated: get_cell("estimated_tokens").is_some(),
            },
            digits: get_cell("digits_digest").map(str::parse).transpose().ok()?,
        };
        is_in_batch.then_some((get_cell("run")?.parse().ok()?, record))
    }
}

/// Whether a record ends with a line break that is outside quotes.
fn is_terminated(record: &[u8]) -> bool {
    record.ends_with(b"\n") && record.iter().filter(|byte| **byte == b'"').count().is_multiple_of(2)
}
