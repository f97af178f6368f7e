//! A parsed row, and the reasons that one is invalid.

use std::io;

use super::cells::CellError;
use crate::terminal::format::format_count;

pub struct Row {
    /// The line on which the row starts.
    pub line_number: u64,
    pub json: Result<String, RowError>,
}

pub type Rows = Box<dyn Iterator<Item = io::Result<Row>>>;

/// Affects one row. The rest of the file is still read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RowError {
    #[error("it is not UTF-8 text; save the file as UTF-8")]
    InvalidUtf8,
    #[error("the row is not JSON: {message}")]
    InvalidJson { message: String },
    #[error("a quote opens here and never closes, so the rest of the file cannot be read")]
    UnclosedQuote,
    #[error(
        "the row has {cell_count} cells under {}; put quotes around text that contains {separator:?}",
        format_count(.column_count, "heading")
    )]
    TooManyCells { cell_count: usize, column_count: usize, separator: char },
    #[error("`{column}` is {text:?}: {cause}")]
    InvalidCell { column: String, text: String, cause: CellError },
}
