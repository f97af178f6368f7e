//! Checks an agent's `approve` patterns. One that matches nothing would let the intended tool run unapproved.

use hopwise_config::find_nearest_tool_name;
use hopwise_http::sanitize_and_truncate;
use hopwise_models::ToolSpec;
use hopwise_protocol::{
    failure_reason::FailureReason,
    tool_pattern::{is_implied_pattern, matches_tool},
    wire::AgentWork,
};

use crate::{context::DispatchExit, state::tool_output::READ_MORE_TOOL};

/// Fails unless each pattern matches one of `tools` whose calls can be approved.
pub fn check_approve_patterns(work: &AgentWork, tools: &[ToolSpec]) -> Result<(), DispatchExit> {
    let is_worker_tool =
        |name: &&str| *name != READ_MORE_TOOL && work.served.iter().all(|served| served.name != *name);
    let tool_names: Vec<&str> = tools.iter().map(|tool| tool.name.as_str()).filter(is_worker_tool).collect();
    let is_unmatched = |pattern: &&String| {
        !is_implied_pattern(pattern, &work.approve)
            && !tool_names.iter().any(|name| matches_tool(pattern, name))
    };
    let Some(pattern) = work.approve.iter().find(is_unmatched) else { return Ok(()) };
    let fix = match find_nearest_tool_name(pattern, tool_names) {
        None => "add the tool to its `tools`".into(),
        Some(nearest) => format!("the nearest is `{nearest}`; correct the pattern in the workflow"),
    };
    let message = format!(
        "the `approve` pattern `{}` matches no tool of agent `{}`; {fix}",
        sanitize_and_truncate(pattern),
        work.name
    );
    Err(DispatchExit::permanent_failure(FailureReason::UnknownTool, message))
}

#[cfg(test)]
mod tests {
    use hopwise_protocol::wire::{ServedTool, outcome::End};

    use super::*;

    #[test]
    fn each_pattern_must_match_a_worker_tool() {
        let tools = ["files.read", "files.write", "refund", "delegate_to_clerk", READ_MORE_TOOL]
            .map(|name| ToolSpec { name: name.into(), description: String::new(), parameters: ().into() });
        for (patterns, expected_error) in [
            ("files files.* refund refund.*", None),
            ("files.write *.read * ref*", None),
            (
                "refund files.wrtie",
                Some("`files.wrtie` matches no tool of agent `a`; the nearest is `files.write`"),
            ),
            ("write write.*", Some("`write` matches no tool of agent `a`; the nearest is `files.write`")),
            ("files_write", Some("the nearest is `files.write`")),
            ("refund.*", Some("the nearest is `refund`")),
            ("delegate_to_clerk", Some("`delegate_to_clerk` matches no tool")),
            ("hopwise_*", Some("`hopwise_*` matches no tool")),
        ] {
            let work = AgentWork {
                name: "a".into(),
                approve: patterns.split(' ').map(Into::into).collect(),
                served: vec![ServedTool { name: "delegate_to_clerk".into(), ..ServedTool::default() }],
                ..AgentWork::default()
            };
            match (check_approve_patterns(&work, &tools), expected_error) {
                (Ok(()), None) => {}
                (Err(DispatchExit::End(End::Failure(failure))), Some(expected)) => {
                    assert!(failure.message.contains(expected) && !failure.retryable, "{failure:?}");
                }
                (result, _) => panic!("{patterns}: {result:?}"),
            }
        }
    }
}
