//! Expands `${NAME}` and `${NAME:-default}` in scalar values. Expanding the source text instead would let
//! a variable change the document's structure.

use serde_json::Value;

use super::node::{Node, NodeKind};

#[derive(Debug, thiserror::Error)]
pub(super) enum ExpansionError {
    #[error("`${{` is never closed; write `$${{` for a literal `${{`")]
    Unclosed,
    #[error("the variable `{0}` is not set; set it, or write `$${{` to leave it to the tool")]
    Unset(String),
}

/// On failure, also returns the byte offset of the scalar.
pub(super) fn expand_node(
    node: &mut Node,
    lookup: &mut impl FnMut(&str, Option<&str>) -> Option<String>,
) -> Result<(), (usize, ExpansionError)> {
    match &mut node.kind {
        NodeKind::Scalar { text, is_string } if text.contains("${") => {
            let is_single_variable = text.starts_with("${") && text.find('}') == Some(text.len() - 1);
            *text = expand_text(text, lookup).map_err(|error| (node.span.start, error))?;
            *is_string = !(is_single_variable
                && matches!(serde_json::from_str(text), Ok(Value::Number(_) | Value::Bool(_))));
            Ok(())
        }
        NodeKind::Scalar { .. } => Ok(()),
        NodeKind::List(items) => items.iter_mut().try_for_each(|item| expand_node(item, lookup)),
        NodeKind::Map(entries) => entries.iter_mut().try_for_each(|(_, value)| expand_node(value, lookup)),
    }
}

fn expand_text(
    text: &str,
    lookup: &mut impl FnMut(&str, Option<&str>) -> Option<String>,
) -> Result<String, ExpansionError> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        expanded += before;
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or(ExpansionError::Unclosed)?;
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
        expanded += &lookup(name, default).ok_or_else(|| ExpansionError::Unset(name.to_owned()))?;
        rest = after;
    }
    Ok(expanded + rest)
}
