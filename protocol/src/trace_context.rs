//! W3C Trace Context: the `traceparent` header, which links spans across processes.

use std::fmt;

use uuid::Uuid;

pub type TraceId = [u8; 16];
pub type SpanId = [u8; 8];

/// Identifies a span and its trace. It displays as a `traceparent` header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    /// Whether the trace's originator chose to record it.
    pub sampled: bool,
}

impl TraceParent {
    /// A sampled span.
    pub fn new(trace_id: TraceId, span_id: SpanId) -> Self {
        Self { trace_id, span_id, sampled: true }
    }

    /// The root span of a new trace.
    pub fn random() -> Self {
        Self::new(Uuid::new_v4().into_bytes(), generate_span_id())
    }

    /// Creates a span in the same trace. Export it with `self.span_id` as its parent.
    pub fn create_child(self, span_id: SpanId) -> Self {
        Self { span_id, ..self }
    }

    /// Like [`Self::create_child`] with a random id, for a span that only this process exports.
    pub fn create_random_child(self) -> Self {
        self.create_child(generate_span_id())
    }

    /// Returns `None` for an invalid header, which the standard requires a receiver to ignore.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().split('-');
        let version = parse_hex(parts.next()?, 2)?;
        let trace_id = parse_hex(parts.next()?, 32)?;
        let span_id = parse_hex(parts.next()?, 16)? as u64;
        let flags = parse_hex(parts.next()?, 2)?;
        // Later versions may add fields.
        let has_valid_length = version > 0 || parts.next().is_none();
        (has_valid_length && version != 0xff && trace_id != 0 && span_id != 0).then_some(Self {
            trace_id: trace_id.to_be_bytes(),
            span_id: span_id.to_be_bytes(),
            sampled: flags & 1 == 1,
        })
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (trace_id, span_id) = (u128::from_be_bytes(self.trace_id), u64::from_be_bytes(self.span_id));
        write!(formatter, "00-{trace_id:032x}-{span_id:016x}-{:02x}", u8::from(self.sampled))
    }
}

fn generate_span_id() -> SpanId {
    Uuid::new_v4().as_u64_pair().1.to_be_bytes()
}

fn parse_hex(text: &str, digit_count: usize) -> Option<u128> {
    let is_valid =
        text.len() == digit_count && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    u128::from_str_radix(text, 16).ok().filter(|_| is_valid)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = "00-0123456789abcdef0123456789abcdef-00f1e2d3c4b5a697-01";

    #[test]
    fn a_child_keeps_the_trace_and_its_sampling() {
        let parent = TraceParent::parse(HEADER).unwrap();
        assert_eq!(parent.to_string(), HEADER);
        let unsampled = TraceParent { sampled: false, ..parent };
        assert_eq!(
            unsampled.create_child([1; 8]).to_string(),
            "00-0123456789abcdef0123456789abcdef-0101010101010101-00"
        );
    }

    #[test]
    fn only_valid_headers_are_parsed() {
        for (rule, header, expected) in [
            ("empty", String::new(), false),
            ("upper case", HEADER.to_uppercase(), false),
            ("a sign", HEADER.replace("-0123", "-+123"), false),
            ("short", HEADER.replace("-00f1", "-f1"), false),
            ("zero span", HEADER.replace("00f1e2d3c4b5a697", "0000000000000000"), false),
            ("zero trace", HEADER.replace("0123456789abcdef", "0000000000000000"), false),
            ("reserved version", HEADER.replacen("00", "ff", 1), false),
            ("extra field", format!("{HEADER}-more"), false),
            ("extra field of a later version", format!("{HEADER}-more").replacen("00", "01", 1), true),
        ] {
            assert_eq!(TraceParent::parse(&header).is_some(), expected, "{rule}");
        }
    }
}
