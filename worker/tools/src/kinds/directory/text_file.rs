//! Reads a regular file as text.

use std::io::{self, Read};

use cap_std::fs::File;
use hopwise_http::memory::Reservation;
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use tokio::runtime::Handle;

use crate::output::format_size_error;

/// Accepts UTF-8, or UTF-16 with a byte order mark, and converts CRLF to LF. It blocks until
/// `reservation` has grown.
pub(super) fn read_text(file: File, reservation: &Reservation) -> io::Result<String> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a file; list it if it is a folder"));
    }
    let expected_bytes = metadata.len().min(MAX_VALUE_BYTES as u64 + 1) as usize;
    Handle::current().block_on(reservation.grow_for_response(expected_bytes));
    let mut bytes = Vec::with_capacity(expected_bytes);
    if file.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_VALUE_BYTES {
        return Err(io::Error::other(format_size_error(MAX_VALUE_BYTES)));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.replace("\r\n", "\n")),
        _ => Err(io::Error::other("it is not UTF-8 text; if it is text, save it as UTF-8")),
    }
}
