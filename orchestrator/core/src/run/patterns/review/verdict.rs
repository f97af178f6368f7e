//! The schema and the parsing of a reviewer's output.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::state::{IssuesByItem, get_config};
use crate::run::{Json, NodeId, ValueError, executor::Executor};

#[derive(Deserialize)]
struct Verdict<Issue> {
    approved: bool,
    #[serde(default = "Vec::new")]
    issues: Vec<Issue>,
}

#[derive(Deserialize)]
struct ItemIssue {
    index: usize,
    issue: String,
}

/// These messages are stored in run state and sent to models, so their wording is fixed.
#[derive(Debug, thiserror::Error)]
pub enum VerdictError {
    #[error("a reviewer returns {{approved, issues}}: {0}")]
    Malformed(#[from] ValueError),
    #[error("an issue names item {0}, which the draft does not have")]
    UnknownItem(usize),
    #[error("the reviewer rejected the draft and listed no issues")]
    MissingIssues,
}

/// Returns the number of items in the draft, if the review at `node` covers all items of a `for_each`.
fn count_reviewed_items(executor: &Executor, node: NodeId) -> Option<usize> {
    let draft = &executor.run[node].as_review().draft;
    get_config(executor, node).is_over_all.then(|| draft.as_value().len().unwrap_or(0))
}

pub fn build_verdict_schema(executor: &Executor, node: NodeId) -> Arc<str> {
    let text_schema =
        json!({ "type": "string", "minLength": 1, "description": "What is wrong, and how to mend it" });
    let issue_schema = match count_reviewed_items(executor, node) {
        None => text_schema,
        Some(item_count) => json!({
            "type": "object",
            "required": ["index", "issue"],
            "properties": {
                "index": {
                    "type": "integer", "minimum": 0, "maximum": item_count.saturating_sub(1),
                    "description": "The item's position in the draft, from 0",
                },
                "issue": text_schema,
            },
        }),
    };
    // `issues` precedes `approved`, so that a model lists the issues before it decides.
    let schema = json!({
        "type": "object",
        "required": ["issues", "approved"],
        "properties": {
            "issues": { "type": "array", "items": issue_schema },
            "approved": { "type": "boolean" },
        },
        "if": { "properties": { "approved": { "const": false } } },
        "then": { "properties": { "issues": { "minItems": 1 } } },
    });
    schema.to_string().into()
}

/// Returns the issues in the `output` of the task at `reviewer`, which are empty if it approved.
pub fn parse_verdict(
    executor: &Executor,
    reviewer: NodeId,
    output: &Json,
) -> Result<IssuesByItem, VerdictError> {
    let item_count = count_reviewed_items(executor, executor.run[reviewer].parent.unwrap_or_default());
    let verdict: Verdict<ItemIssue> = if item_count.is_some() {
        output.decode()?
    } else {
        let Verdict::<String> { approved, issues } = output.decode()?;
        Verdict { approved, issues: issues.into_iter().map(|issue| ItemIssue { index: 0, issue }).collect() }
    };
    let mut issues = IssuesByItem::new();
    if verdict.approved {
        return Ok(issues);
    }
    for ItemIssue { index, issue } in verdict.issues {
        if index >= item_count.unwrap_or(1) {
            return Err(VerdictError::UnknownItem(index));
        }
        issues.entry(index).or_default().push(issue);
    }
    if issues.is_empty() { Err(VerdictError::MissingIssues) } else { Ok(issues) }
}
