//! "Did you mean" suggestions for unknown names.

const MAX_QUOTED_CHARS: usize = 200;
const MAX_LISTED_CANDIDATES: usize = 24;

/// Truncates user input of any length so that an error message can quote it.
pub fn truncate_for_message(text: &str) -> &str {
    text.char_indices().nth(MAX_QUOTED_CHARS).map_or(text, |(end, _)| &text[..end])
}

/// The case-insensitive optimal string alignment distance. Both names are truncated first, because the
/// cost is quadratic.
pub fn compute_edit_distance(left: &str, right: &str) -> usize {
    strsim::osa_distance(&normalize_name(left), &normalize_name(right))
}

/// Returns ``did you mean `NEAREST`?`` if a candidate differs from `name` by at most a third of its length,
/// otherwise `choose from: ...`, or `None` if `candidates` is empty.
///
/// Run state stores this text in `expression_failed` errors, so a change to it affects journal replay.
pub fn suggest_name<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let candidates: Vec<_> = candidates.into_iter().map(truncate_for_message).collect();
    let (distance, nearest) =
        candidates.iter().map(|candidate| (compute_edit_distance(name, candidate), candidate)).min()?;
    if distance <= normalize_name(name).len().div_ceil(3) {
        return Some(format!("did you mean `{nearest}`?"));
    }
    let listed = &candidates[..candidates.len().min(MAX_LISTED_CANDIDATES)];
    let ellipsis = if listed.len() < candidates.len() { ", ..." } else { "" };
    Some(format!("choose from: {}{ellipsis}", listed.join(", ")))
}

/// Returns the tool name nearest to `pattern`, at any distance. `pattern` may omit the `GROUP.` prefix.
pub fn find_nearest_tool_name<'a>(
    pattern: &str,
    tool_names: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    tool_names.into_iter().min_by_key(|tool_name| {
        let member_name = tool_name.split_once('.').map_or(*tool_name, |(_, member_name)| member_name);
        compute_edit_distance(pattern, tool_name).min(compute_edit_distance(pattern, member_name))
    })
}

fn normalize_name(name: &str) -> String {
    truncate_for_message(name).to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_a_near_candidate_and_otherwise_lists_the_candidates() {
        for (name, expected) in [
            ("wrtie", "did you mean `write`?"),
            ("WRITE", "did you mean `write`?"),
            ("pln", "did you mean `plan`?"),
            ("zzzzz", "choose from: plan, write"),
            ("", "choose from: plan, write"),
        ] {
            assert_eq!(suggest_name(name, ["plan", "write"]).as_deref(), Some(expected), "{name}");
        }
        assert_eq!(suggest_name("plan", []), None);
    }

    #[test]
    fn truncates_long_names_and_long_candidate_lists() {
        let suggestion = suggest_name("zzzzz", ["a"; MAX_LISTED_CANDIDATES + 1]).unwrap();
        assert_eq!(suggestion, format!("choose from: {}...", "a, ".repeat(MAX_LISTED_CANDIDATES)));
        assert_eq!(truncate_for_message(&"é".repeat(1000)), "é".repeat(MAX_QUOTED_CHARS));
    }

    #[test]
    fn finds_the_nearest_tool_with_or_without_its_group() {
        let tool_names = ["bank.pay", "echo", "fetch", "files.read", "files.search", "files.write", "refund"];
        for (pattern, expected) in [
            ("files.wrtie", "files.write"),
            ("files_write", "files.write"),
            ("write", "files.write"),
            ("search", "files.search"),
            ("pya", "bank.pay"),
            ("fech", "fetch"),
            ("refund.*", "refund"),
        ] {
            assert_eq!(find_nearest_tool_name(pattern, tool_names), Some(expected), "{pattern}");
        }
        assert_eq!(find_nearest_tool_name("fetch", []), None);
    }
}
