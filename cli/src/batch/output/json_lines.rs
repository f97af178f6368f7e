//! Results as JSON Lines: one `{row, input, result}` object for each row.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    os::unix::fs::FileExt,
};

use anyhow::Result;
use hopwise_protocol::views::{RawJson, RunResult};
use serde::Deserialize;

use super::record::{ExistingRecord, FileContents, create_invalid_record_error};
use crate::{
    batch::{ids::RowContent, options::BatchOptions, submitter::PendingRow},
    terminal::escape_json,
};

const LINE_PREFIX: &str = "{\"row\":";

#[derive(Deserialize)]
struct ResultLine {
    input: RawJson,
    result: RunResult,
}

pub fn starts_with_result(file: &File) -> Result<bool> {
    let mut start = [0; LINE_PREFIX.len()];
    let length = file.read_at(&mut start, 0)?;
    Ok(start[..length] == *LINE_PREFIX.as_bytes())
}

pub fn read_results(file: &File, options: &BatchOptions) -> Result<FileContents> {
    let (mut reader, mut bytes, mut offset) = (BufReader::new(file), Vec::new(), 0);
    let mut contents = FileContents::default();
    for line_number in 1.. {
        bytes.clear();
        let end = offset + reader.read_until(b'\n', &mut bytes)? as u64;
        let has_line_prefix =
            bytes.iter().zip(LINE_PREFIX.as_bytes()).all(|(actual, expected)| actual == expected);
        if !bytes.ends_with(b"\n") && has_line_prefix {
            contents.partial_record_offset = (end > offset).then_some(offset);
            break;
        }
        let ResultLine { input, result } = serde_json::from_slice(&bytes)
            .ok()
            .filter(|ResultLine { result, .. }| {
                bytes.ends_with(b"\n")
                    && result.batch.as_ref() == Some(&options.name)
                    && result.workflow == options.workflow
            })
            .ok_or_else(|| create_invalid_record_error(line_number, &options.name))?;
        let digits = RowContent::parse(input.get())?.digits;
        let record = ExistingRecord {
            byte_range: offset..end,
            revision: result.revision,
            summary: (&result).into(),
            digits,
        };
        contents.records.insert(result.run, record);
        offset = end;
    }
    Ok(contents)
}

pub fn encode_result(row: &PendingRow, result: &RunResult) -> Result<Vec<u8>> {
    let result = serde_json::to_string(result)?;
    let line = format!("{LINE_PREFIX}{},\"input\":{},\"result\":{result}}}", row.row_number, row.input_json);
    // A tool's JSON may span lines, and an unescaped line break in JSON is always whitespace.
    Ok((escape_json(&line).replace('\n', " ") + "\n").into())
}
