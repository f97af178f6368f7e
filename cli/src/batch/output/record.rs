//! The records that an output file already contains.

use std::{collections::HashMap, ops::Range};

use anyhow::anyhow;
use hopwise_protocol::SubjectToken;

use crate::batch::{ids::DigitsDigest, summary::ResultSummary};

pub struct ExistingRecord {
    /// Its position when the file was opened.
    pub byte_range: Range<u64>,
    pub revision: u32,
    pub summary: ResultSummary,
    pub digits: DigitsDigest,
}

#[derive(Default)]
pub struct FileContents {
    pub records: HashMap<SubjectToken, ExistingRecord>,
    /// The offset of an incomplete last record, which a killed process leaves.
    pub partial_record_offset: Option<u64>,
}

pub fn create_invalid_record_error(line_number: u64, batch: &str) -> anyhow::Error {
    anyhow!("its line {line_number} is no result of batch {batch}; choose another file, or delete this one")
}
