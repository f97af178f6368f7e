//! A server-sent events parser. It reads only `data` fields, because model APIs repeat the event type there.

#[derive(Default)]
pub(crate) struct SseParser {
    line: Vec<u8>,
    data: Vec<u8>,
    follows_carriage_return: bool,
}

impl SseParser {
    /// Consumes `bytes` up to the end of the next event and returns its data, or `None` if it is incomplete.
    pub fn parse_next_event(&mut self, bytes: &mut &[u8]) -> Option<Vec<u8>> {
        while let Some(line_end) = bytes.iter().position(|byte| matches!(byte, b'\n' | b'\r')) {
            let is_lf_of_crlf = self.follows_carriage_return && bytes[0] == b'\n';
            self.follows_carriage_return = bytes[line_end] == b'\r';
            self.line.extend_from_slice(&bytes[..line_end]);
            *bytes = &bytes[line_end + 1..];
            if is_lf_of_crlf {
                continue;
            }
            if self.line.is_empty() && !self.data.is_empty() {
                return Some(std::mem::take(&mut self.data));
            }
            let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
            if let Some(data) = line.strip_prefix(b"data:") {
                self.data.extend_from_slice(data);
                self.data.push(b'\n');
            }
            self.line.clear();
        }
        self.follows_carriage_return &= bytes.is_empty();
        self.line.extend_from_slice(std::mem::take(bytes));
        None
    }
}
