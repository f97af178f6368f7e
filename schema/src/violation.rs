//! A validation error and its path in the instance.

use std::cmp::Reverse;
use std::fmt;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as ErrorKind;

use crate::document::{DocumentNode, NodeView};
use crate::instance::{is_quotable, is_truncation_marker};

const MAX_MESSAGE_CHARS: usize = 200;
const PLACEHOLDER: &str = "the value";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Violation {
    /// A JSON Pointer into the value, truncated to 200 characters.
    pub path: String,
    pub message: String,
    /// If no branch of `anyOf` or `oneOf` matched: the violation in the branch that matched furthest.
    pub cause: Option<Box<Violation>>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "at {}: ", self.path)?;
        }
        f.write_str(&self.message)?;
        self.cause.as_ref().map_or(Ok(()), |cause| write!(f, "; in the closest match, {cause}"))
    }
}

impl Violation {
    pub(crate) fn new(path: &str, message: String) -> Self {
        Self { path: truncate_text(path).to_owned(), message, cause: None }
    }

    /// A violation at the value in `instance` that has this `address`, or else at the root.
    pub(crate) fn from_address(instance: DocumentNode<'_>, address: usize, message: String) -> Self {
        Self::new(&find_pointer(instance, address).unwrap_or_default(), message)
    }

    /// `None` for an error that error truncation may have caused.
    pub(crate) fn from_error(error: &ValidationError<'_>, instance: DocumentNode<'_>) -> Option<Self> {
        let to_violation = |error| {
            Self::new(ValidationError::instance_path(error).as_str(), format_message(error, instance))
        };
        let (closest, _) = find_closest_error(error)?;
        let cause = (!std::ptr::eq(closest, error)).then(|| Box::new(to_violation(closest)));
        Some(Self { cause, ..to_violation(error) })
    }
}

pub(crate) fn truncate_text(text: &str) -> &str {
    text.char_indices().nth(MAX_MESSAGE_CHARS).map_or(text, |(end, _)| &text[..end])
}

fn format_message(error: &ValidationError<'_>, instance: DocumentNode<'_>) -> String {
    let error_instance = error.instance();
    let message = match error.kind() {
        ErrorKind::Custom { message, .. } if is_quotable(error_instance) => {
            format!("{error_instance} {message}")
        }
        ErrorKind::Custom { message, .. } => format!("{PLACEHOLDER} {message}"),
        // The library would count the items of the array's replacement.
        ErrorKind::AdditionalItems { limit } => {
            let count =
                match resolve_pointer(instance, error.instance_path().as_str()).map(DocumentNode::to_view) {
                    Some(NodeView::Array(array)) => array.length.saturating_sub(*limit),
                    _ => 0,
                };
            format!("Additional items are not allowed ({count} item{})", if count == 1 { "" } else { "s" })
        }
        _ if is_quotable(error_instance) => error.to_string(),
        _ => error.masked_with(PLACEHOLDER).to_string(),
    };
    truncate_text(&message).to_owned()
}

/// `error` itself or the error within its branches that best explains it, and the depth that matched.
fn find_closest_error<'e, 'i>(error: &'e ValidationError<'i>) -> Option<(&'e ValidationError<'i>, usize)> {
    let depth = get_depth(error);
    // A union's error can be built after truncation, and still contain errors from before it.
    let own_error = (!is_truncation_marker(error.instance())).then_some((error, depth));
    let (ErrorKind::AnyOf { context } | ErrorKind::OneOfNotValid { context }) = error.kind() else {
        return own_error;
    };
    // A wrong type or tag shows that the value belongs to another branch.
    let is_mismatch = |error: &ValidationError<'_>| match error.kind() {
        ErrorKind::Type { .. } => get_depth(error) == depth,
        ErrorKind::Constant { .. } | ErrorKind::Enum { .. } => get_depth(error) <= depth + 1,
        _ => false,
    };
    let mut candidates = Vec::new();
    for branch in context {
        let is_intended_branch = !branch.iter().any(is_mismatch);
        for (closest, matched_depth) in branch.iter().filter_map(find_closest_error) {
            if is_intended_branch || get_depth(closest) > depth {
                let matched_depth = if is_mismatch(closest) { depth } else { matched_depth };
                let score = (matched_depth, is_intended_branch, Reverse(branch.len()));
                candidates.push(((closest, matched_depth), score));
            }
        }
    }
    candidates.into_iter().min_by_key(|(_, score)| Reverse(*score)).map(|(closest, _)| closest).or(own_error)
}

fn get_depth(error: &ValidationError<'_>) -> usize {
    error.instance_path().as_str().bytes().filter(|byte| *byte == b'/').count()
}

fn resolve_pointer<'a>(root: DocumentNode<'a>, pointer: &str) -> Option<DocumentNode<'a>> {
    pointer.split('/').skip(1).try_fold(root, |value, token| match value.to_view() {
        NodeView::Array(array) => array.get_item(token.parse().ok()?),
        NodeView::Object(object) => object.find_value(&token.replace("~1", "/").replace("~0", "~")),
        _ => None,
    })
}

fn find_pointer(value: DocumentNode<'_>, address: usize) -> Option<String> {
    match value.to_view() {
        _ if value.get_address() == address => Some(String::new()),
        NodeView::Array(array) => array
            .iter_items()
            .enumerate()
            .find_map(|(index, item)| Some(format!("/{index}{}", find_pointer(item, address)?))),
        NodeView::Object(object) => object.iter_entries().find_map(|(key, item)| {
            let rest = find_pointer(item, address)?;
            Some(format!("/{}{rest}", truncate_text(key).replace('~', "~0").replace('/', "~1")))
        }),
        _ => None,
    }
}
