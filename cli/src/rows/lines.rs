//! A text file as numbered lines, with LF, CRLF or CR line endings.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use hopwise_protocol::limits::MAX_VALUE_BYTES;

/// Strips a byte order mark, and transcodes `source` if that mark indicates UTF-16.
pub fn decode_to_utf8(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

#[derive(Clone)]
pub struct Line {
    pub number: u64,
    /// Ends in `\n`.
    pub bytes: Vec<u8>,
}

impl Line {
    pub fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }
}

pub struct LineReader {
    source: Box<dyn BufRead>,
    line_count: u64,
    follows_carriage_return: bool,
}

impl LineReader {
    pub fn new(source: impl Read + 'static) -> Self {
        Self {
            source: Box::new(BufReader::new(decode_to_utf8(source))),
            line_count: 0,
            follows_carriage_return: false,
        }
    }

    fn read_line(&mut self) -> io::Result<Option<Line>> {
        let mut bytes = Vec::new();
        loop {
            let buffer = self.source.fill_buf()?;
            if std::mem::take(&mut self.follows_carriage_return) && buffer.first() == Some(&b'\n') {
                self.source.consume(1);
                continue;
            }
            if buffer.is_empty() && bytes.is_empty() {
                return Ok(None);
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            bytes.extend_from_slice(&buffer[..end.unwrap_or(buffer.len())]);
            self.follows_carriage_return = end.is_some_and(|end| buffer[end] == b'\r');
            let (consumed_count, is_complete) =
                (end.map_or(buffer.len(), |end| end + 1), end.is_some() || buffer.is_empty());
            self.source.consume(consumed_count);
            if bytes.len() > MAX_VALUE_BYTES {
                return Err(create_row_too_long_error(self.line_count + 1));
            }
            if is_complete {
                bytes.push(b'\n');
                self.line_count += 1;
                return Ok(Some(Line { number: self.line_count, bytes }));
            }
        }
    }
}

impl Iterator for LineReader {
    type Item = io::Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_line().transpose()
    }
}

pub fn create_row_too_long_error(line_number: u64) -> io::Error {
    io::Error::other(format!("the row at line {line_number} is longer than {} MiB", MAX_VALUE_BYTES >> 20))
}
