//! CSV as spreadsheets export it: with any common separator, and optional title lines above the header.

use std::{collections::HashSet, io};

use anyhow::{Result, bail};
use csv_core::ReadFieldResult;
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use serde_json::{Map, Value};

use super::{
    cells::parse_cell,
    lines::{Line, create_row_too_long_error},
    row::{Row, RowError, Rows},
};
use crate::terminal::{
    format::{format_list, truncate_to_line},
    print_stderr,
};

const SEPARATORS: [u8; 4] = *b",;\t|";

/// The number of lines from which the header and the separator are detected.
const SAMPLE_LINE_COUNT: usize = 50;

struct Record {
    line_number: u64,
    cells: Result<Vec<String>, RowError>,
}

impl Record {
    /// Excludes trailing blank cells.
    fn get_trimmed_cells(&self) -> &[String] {
        let cells = self.cells.as_deref().unwrap_or_default();
        &cells[..cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |index| index + 1)]
    }

    fn count_non_blank_cells(&self) -> usize {
        self.get_trimmed_cells().iter().filter(|cell| !cell.trim().is_empty()).count()
    }
}

struct Column {
    /// Empty for a column with no heading.
    name: String,
    schema: Value,
    is_required: bool,
    /// Set if the schema forbids a property of this name.
    is_ignored: bool,
}

/// Compares the header candidates of different separators; the greatest is chosen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HeaderScore {
    property_count: usize,
    /// The header's non-blank cells if it names a property, and otherwise the multi-cell records from it
    /// onward.
    tiebreaker: usize,
}

pub fn read_rows(
    mut lines: impl Iterator<Item = io::Result<Line>> + 'static,
    schema: Option<&Value>,
) -> Result<Rows> {
    let schema = schema.unwrap_or(&Value::Null);
    let mut sample = lines.by_ref().take(SAMPLE_LINE_COUNT).collect::<io::Result<Vec<_>>>()?;
    // Excel's directive for the separator.
    let declared_separator = sample.first().and_then(|line| match line.bytes[..] {
        [b's', b'e', b'p', b'=', separator, b'\n'] => Some(separator),
        _ => None,
    });
    sample.drain(..usize::from(declared_separator.is_some()));
    let separators = declared_separator.map_or(SEPARATORS.into(), |separator| vec![separator]);
    let candidates = separators.into_iter().filter_map(|separator| {
        let records: Vec<_> =
            parse_records(sample.iter().cloned().map(Ok), separator, false).flatten().collect();
        let (score, index) = find_header(&records, schema)?;
        Some((score, separator, index, records.into_iter().nth(index)?))
    });
    // `rev` makes the first separator win a tie.
    let Some((_, separator, header_index, header)) = candidates.rev().max_by_key(|(score, ..)| *score) else {
        return Ok(Box::new(std::iter::empty()));
    };
    // A header such as `a, b, c` shows that a space after a separator is padding, not part of the cell.
    let is_padded = matches!(
        header.get_trimmed_cells(),
        [_, rest @ ..] if !rest.is_empty() && rest.iter().all(|cell| cell.starts_with(' '))
    );
    sample.retain(|line| line.number >= header.line_number);
    let mut records = parse_records(sample.into_iter().map(Ok).chain(lines), separator, is_padded);
    let header = records.next().unwrap_or(Ok(header))?;
    let columns = build_columns(&header, schema)?;
    if header_index > 0 {
        print_stderr(format!(
            "Line {} is taken as the header, and the lines above it are ignored.",
            header.line_number
        ));
    }
    Ok(Box::new(records.map(move |record| {
        record.map(|record| Row {
            line_number: record.line_number,
            json: build_input_json(&record, &columns, separator),
        })
    })))
}

/// Skips records whose cells are all blank.
fn parse_records(
    mut lines: impl Iterator<Item = io::Result<Line>>,
    separator: u8,
    is_padded: bool,
) -> impl Iterator<Item = io::Result<Record>> {
    let mut parser = csv_core::ReaderBuilder::new().delimiter(separator).build();
    let mut parse_next_record = move || {
        let (mut first_line_number, mut record_bytes) = (None, 0);
        let (mut cells, mut cell) = (Vec::new(), Vec::new());
        let mut buffer = [0; 1024];
        for line in lines.by_ref() {
            let line = line?;
            if first_line_number.is_none() && line.is_blank() {
                continue;
            }
            let line_number = *first_line_number.get_or_insert(line.number);
            record_bytes += line.bytes.len();
            if record_bytes > MAX_VALUE_BYTES {
                return Err(create_row_too_long_error(line_number));
            }
            let mut remaining = &line.bytes[..];
            while !remaining.is_empty() {
                let (result, read_count, written_count) = parser.read_field(remaining, &mut buffer);
                remaining = &remaining[read_count..];
                cell.extend_from_slice(&buffer[..written_count]);
                if let ReadFieldResult::Field { record_end } = result {
                    cells.push(
                        String::from_utf8(std::mem::take(&mut cell)).map_err(|_| RowError::InvalidUtf8),
                    );
                    if record_end {
                        return Ok(Some(Record { line_number, cells: cells.into_iter().collect() }));
                    }
                    while is_padded && let [b' ', rest @ ..] = remaining {
                        remaining = rest;
                    }
                }
            }
        }
        Ok(first_line_number.map(|line_number| Record { line_number, cells: Err(RowError::UnclosedQuote) }))
    };
    std::iter::from_fn(move || parse_next_record().transpose()).filter(|record| {
        !record.as_ref().is_ok_and(|record| record.cells.is_ok() && record.get_trimmed_cells().is_empty())
    })
}

/// Returns the score and index of the record that names the most properties of `schema`. If none names a
/// property, it is the first record with several cells, unless most records have only one.
fn find_header(records: &[Record], schema: &Value) -> Option<(HeaderScore, usize)> {
    let count_properties = |record: &Record| {
        let names = record.get_trimmed_cells().iter().filter_map(|cell| find_property(schema, cell));
        names.collect::<HashSet<_>>().len()
    };
    let (index, best) =
        records.iter().enumerate().rev().max_by_key(|(_, record)| count_properties(record))?;
    if let property_count @ 1.. = count_properties(best) {
        return Some((HeaderScore { property_count, tiebreaker: best.count_non_blank_cells() }, index));
    }
    let count_multi_cell_records = |start: usize| {
        records[start..]
            .iter()
            .filter(|record| record.cells.as_ref().is_ok_and(|cells| cells.len() > 1))
            .count()
    };
    // Requires over 90% multi-cell records, so that one column whose text contains a separator is not a
    // table.
    let starts_table = |&start: &usize| {
        start == 0 || count_multi_cell_records(start) * 10 > (records.len() - start).max(2) * 9
    };
    let index = records.iter().position(|record| record.count_non_blank_cells() > 1).filter(starts_table);
    let score = HeaderScore { property_count: 0, tiebreaker: index.map_or(0, count_multi_cell_records) };
    Some((score, index.unwrap_or(0)))
}

/// Prefers an exact match, and otherwise ignores case and punctuation: `Order ID` matches `order_id`.
fn find_property<'a>(schema: &'a Value, heading: &str) -> Option<&'a str> {
    let normalize_name =
        |name: &str| name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "");
    let iter_names = || schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    let normalized_heading = normalize_name(heading);
    iter_names()
        .find(|name| *name == heading.trim())
        .or_else(|| iter_names().find(|name| normalize_name(name) == normalized_heading))
}

fn build_columns(header: &Record, schema: &Value) -> Result<Vec<Column>> {
    let line_number = header.line_number;
    if let Err(error) = &header.cells {
        bail!("line {line_number}: {error}");
    }
    let required: Vec<_> =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let mut columns = Vec::new();
    let mut names = HashSet::new();
    for heading in header.get_trimmed_cells() {
        let property = find_property(schema, heading);
        let name = property.unwrap_or(heading.trim());
        if !name.is_empty() && !names.insert(name) {
            bail!("line {line_number}: two columns map to `{name}`; rename one");
        }
        let is_ignored = property.is_none() && schema["additionalProperties"] == false;
        if is_ignored && !name.is_empty() {
            print_stderr(format!(
                "The column `{name}` is ignored, because the workflow's input has no such property."
            ));
        }
        let schema = resolve_reference(schema, &schema["properties"][name]).clone();
        columns.push(Column { name: name.into(), is_required: required.contains(&name), schema, is_ignored });
    }
    let has_default = |name: &str| schema["properties"][name].get("default").is_some();
    if let Some(missing) = required.iter().find(|name| !names.contains(**name) && !has_default(name)) {
        let headings = truncate_to_line(&format_list(header.get_trimmed_cells()), 400);
        bail!("no column is named `{missing}`, which the workflow needs; line {line_number} has: {headings}");
    }
    Ok(columns)
}

fn resolve_reference<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?)).unwrap_or(schema)
}

fn build_input_json(record: &Record, columns: &[Column], separator: u8) -> Result<String, RowError> {
    let cells = record.cells.as_ref().map_err(RowError::clone)?;
    let (cell_count, column_count) = (record.get_trimmed_cells().len(), columns.len());
    if cell_count > column_count {
        return Err(RowError::TooManyCells { cell_count, column_count, separator: separator.into() });
    }
    let mut input = Map::new();
    for (index, column) in
        columns.iter().enumerate().filter(|(_, column)| !column.is_ignored && !column.name.is_empty())
    {
        let cell = cells.get(index).map_or("", String::as_str);
        let value = parse_cell(cell, &column.schema, column.is_required, separator).map_err(|cause| {
            RowError::InvalidCell { column: column.name.clone(), text: truncate_to_line(cell, 60), cause }
        })?;
        input.extend(value.map(|value| (column.name.clone(), value)));
    }
    Ok(Value::Object(input).to_string())
}
