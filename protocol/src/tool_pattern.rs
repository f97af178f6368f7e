//! Patterns that select tools by name.
//!
//! A tool's name is `GROUP.MEMBER`, such as `files.read`, or has no group, such as `fetch`. In a pattern,
//! `*` matches any text, including `.`, and a group's name matches every tool of that group.

/// Whether `text` matches `pattern`, in which only `*` is special.
pub fn matches_glob(pattern: &str, text: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == text };
    let (infixes, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    text.strip_circumfix(prefix, suffix)
        .and_then(|inner| infixes.split('*').try_fold(inner, |rest, infix| Some(rest.split_once(infix)?.1)))
        .is_some()
}

/// Whether `pattern`, from an agent's `tools` or `approve`, matches `tool_name`.
pub fn matches_tool(pattern: &str, tool_name: &str) -> bool {
    strip_member(tool_name) == pattern || matches_glob(pattern, tool_name)
}

/// Whether any of `patterns` satisfies [`matches_tool`].
pub fn any_matches_tool(patterns: &[String], tool_name: &str) -> bool {
    patterns.iter().any(|pattern| matches_tool(pattern, tool_name))
}

/// Whether `pattern`, from a group's own `approve` or `idempotent` in the worker configuration, matches
/// `tool_name` with or without its `GROUP.` prefix.
///
/// The group's name is not special here: `idempotent: [search]` must not cover `search.delete`.
pub fn matches_group_member(pattern: &str, tool_name: &str) -> bool {
    let member_name = tool_name.split_once('.').map_or(tool_name, |(_, member_name)| member_name);
    matches_glob(pattern, member_name) || matches_glob(pattern, tool_name)
}

/// Whether `pattern`, from an agent's `tools`, is looked up in `entry_name`, a group or an ungrouped tool.
///
/// Only the text before the pattern's first `.` counts, so that a lookup starts no unrelated MCP server.
pub fn matches_entry(pattern: &str, entry_name: &str) -> bool {
    matches_glob(strip_member(pattern), entry_name)
}

/// Whether `pattern` may match a tool that `candidate` denotes. For static checks, where `candidate` can
/// itself be a pattern, such as `github.*` for an MCP server whose tools are not listed.
///
/// It is true whenever [`matches_tool`] is.
pub fn may_match_tool(pattern: &str, candidate: &str) -> bool {
    globs_intersect(pattern, candidate) || globs_intersect(&format!("{pattern}.*"), candidate)
}

/// Whether `pattern` may match some, but not necessarily all, of the tools of `group_name`.
pub fn depends_on_member_names(pattern: &str, group_name: &str) -> bool {
    let group_prefix = format!("{group_name}.");
    match pattern.split_once('*') {
        None => pattern.starts_with(&group_prefix),
        Some((prefix, rest)) if group_prefix.starts_with(prefix) => !rest.is_empty(),
        Some((prefix, _)) => prefix.starts_with(&group_prefix),
    }
}

/// Returns `patterns`, followed by `NAME.*` for each plain `NAME`. Only the worker knows whether `NAME`
/// is a group, and a third-party worker may match `approve` patterns as plain globs.
pub fn add_implied_patterns(mut patterns: Vec<String>) -> Vec<String> {
    let plain_names = patterns.iter().filter(|pattern| !pattern.contains(['.', '*']));
    let implied_patterns: Vec<_> = plain_names.map(|name| format!("{name}.*")).collect();
    patterns.extend(implied_patterns);
    patterns
}

/// Whether `pattern` is `NAME.*` for a `NAME` in `patterns`. Such a pattern may match nothing; see
/// [`add_implied_patterns`].
pub fn is_implied_pattern(pattern: &str, patterns: &[String]) -> bool {
    pattern.strip_suffix(".*").is_some_and(|name| patterns.iter().any(|other| other == name))
}

fn strip_member(name: &str) -> &str {
    name.split_once('.').map_or(name, |(group_name, _)| group_name)
}

/// Whether some text matches both globs.
fn globs_intersect(left: &str, right: &str) -> bool {
    fn split_affixes(glob: &str) -> Option<(&str, &str)> {
        Some((glob.split_once('*')?.0, glob.rsplit_once('*')?.1))
    }
    match (split_affixes(left), split_affixes(right)) {
        (_, None) => matches_glob(left, right),
        (None, _) => matches_glob(right, left),
        (Some((left_prefix, left_suffix)), Some((right_prefix, right_suffix))) => {
            (left_prefix.starts_with(right_prefix) || right_prefix.starts_with(left_prefix))
                && (left_suffix.ends_with(right_suffix) || right_suffix.ends_with(left_suffix))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_matches_any_text() {
        for (pattern, text, expected) in [
            ("git.log", "git.log", true),
            ("git", "git.log", false),
            ("git.*", "git.log", true),
            ("git.*", "github.log", false),
            ("*", "", true),
            ("*.get_*_id", "db.get_user_id", true),
            ("ab*bc", "abc", false),
            ("*a*a*", "a", false),
        ] {
            assert_eq!(matches_glob(pattern, text), expected, "{pattern} {text}");
        }
    }

    #[test]
    fn agent_patterns_accept_a_group_name_and_group_patterns_accept_a_member_name() {
        for (pattern, tool_name, expected_for_agent, expected_for_group) in [
            ("files.write", "files.write", true, true),
            ("files.w*", "files.write", true, true),
            ("*.write", "files.write", true, true),
            ("*write", "files.write", true, true),
            ("*", "files.write", true, true),
            ("files", "files.write", true, false),
            ("write", "files.write", false, true),
            ("w*", "files.write", false, true),
            ("file", "files.write", false, false),
            ("refund", "refund", true, true),
            ("refund.*", "refund", false, false),
        ] {
            assert_eq!(matches_tool(pattern, tool_name), expected_for_agent, "{pattern} {tool_name}");
            assert_eq!(matches_group_member(pattern, tool_name), expected_for_group, "{pattern} {tool_name}");
            assert_eq!(may_match_tool(pattern, tool_name), expected_for_agent, "{pattern} {tool_name}");
        }
    }

    #[test]
    fn an_entry_is_matched_by_the_text_before_the_first_dot() {
        for (pattern, expected) in [
            ("git", true),
            ("git.log", true),
            ("g*", true),
            ("*.log", true),
            ("*log", false),
            ("github.*", false),
        ] {
            assert_eq!(matches_entry(pattern, "git"), expected, "{pattern}");
        }
    }

    #[test]
    fn globs_intersect_if_some_text_matches_both() {
        for (left, right, expected) in [
            ("git.log", "git.log", true),
            ("git.log", "git.*", true),
            ("git.l*", "git.*", true),
            ("*.log", "git.*", true),
            ("a*b*c", "abbc", true),
            ("git.*", "github.*", false),
            ("*.log", "*.diff", false),
            ("ab*ba", "aba", false),
        ] {
            let actual = (globs_intersect(left, right), globs_intersect(right, left));
            assert_eq!(actual, (expected, expected), "{left} {right}");
        }
    }

    #[test]
    fn only_a_partial_match_of_a_group_depends_on_member_names() {
        for pattern in ["git.commit", "git.c*", "*.commit", "*commit*", "g*.commit"] {
            assert!(depends_on_member_names(pattern, "git"), "{pattern}");
        }
        for pattern in ["git", "git.*", "g*", "*", "refund", "github.merge", "files.w*"] {
            assert!(!depends_on_member_names(pattern, "git"), "{pattern}");
        }
    }

    #[test]
    fn only_a_plain_name_implies_a_group_pattern() {
        let patterns = add_implied_patterns(["git", "files.*", "ref*"].map(String::from).into());
        assert_eq!(patterns, ["git", "files.*", "ref*", "git.*"]);
        let is_implied: Vec<_> =
            patterns.iter().map(|pattern| is_implied_pattern(pattern, &patterns)).collect();
        assert_eq!(is_implied, [false, false, false, true]);
    }
}
