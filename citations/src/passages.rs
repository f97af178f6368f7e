//! Finds the passages that a short text shares with long ones, in time linear in their size.

use std::collections::HashMap;

/// A shorter match is likely to be coincidental.
const MIN_PASSAGE_BYTES: usize = 16;

/// Bounds the work on highly repetitive text, at the risk of missing a passage.
const MAX_OFFSETS_PER_WINDOW: usize = 8;
/// Bounds both the bytes compared and the bytes returned.
const MAX_BYTES_PER_INPUT_BYTE: usize = 8;

/// The maximal substrings of `text` that occur in one of `sources`.
pub fn find_shared_passages<'a>(text: &'a str, sources: &[String]) -> Vec<&'a str> {
    let bytes = text.as_bytes();
    let mut offsets_by_window = HashMap::<&[u8], Vec<usize>>::new();
    for (offset, window) in bytes.windows(MIN_PASSAGE_BYTES).enumerate() {
        let offsets = offsets_by_window.entry(window).or_default();
        offsets.extend((offsets.len() < MAX_OFFSETS_PER_WINDOW).then_some(offset));
    }
    // For each offset in `text`, the end of the longest match that starts there.
    let mut match_ends = vec![0; bytes.len()];
    for source in sources.iter().map(String::as_bytes) {
        let mut comparison_budget = MAX_BYTES_PER_INPUT_BYTE * (source.len() + bytes.len());
        for (source_offset, window) in source.windows(MIN_PASSAGE_BYTES).enumerate() {
            for &offset in offsets_by_window.get(window).into_iter().flatten() {
                let is_continuation =
                    offset > 0 && source_offset > 0 && bytes[offset - 1] == source[source_offset - 1];
                if !is_continuation {
                    let pairs = bytes[offset..].iter().zip(&source[source_offset..]).take(comparison_budget);
                    let length = pairs.take_while(|(left, right)| left == right).count();
                    comparison_budget -= length;
                    match_ends[offset] = match_ends[offset].max(offset + length);
                }
            }
        }
    }
    let (mut passages, mut covered_end, mut total_bytes) = (Vec::new(), 0, 0);
    for (start, end) in match_ends.into_iter().enumerate() {
        if end > covered_end && total_bytes < MAX_BYTES_PER_INPUT_BYTE * bytes.len() {
            passages.extend(text.get(text.ceil_char_boundary(start)..text.floor_char_boundary(end)));
            (covered_end, total_bytes) = (end, total_bytes + end - start);
        }
    }
    passages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_are_maximal_and_never_span_two_sources() {
        let sources = ["abcdefghijklmnopqrst", "klmnopqrstuvwxyz0123"].map(String::from);
        let passages = find_shared_passages("--abcdefghijklmnopqrstuvwxyz01--abcdefghijklmno", &sources);
        assert_eq!(passages, ["abcdefghijklmnopqrst", "klmnopqrstuvwxyz01"]);
    }

    #[test]
    fn search_terminates_on_repetitive_text() {
        let (text, source) = ("a".repeat(50_000) + "b", "a".repeat(200_000));
        assert_eq!(find_shared_passages(&text, &[source]), [&text[..50_000]]);
    }
}
