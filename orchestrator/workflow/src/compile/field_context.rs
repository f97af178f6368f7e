//! The path of a field in the workflow file, and the variables that are in scope there.

use hopwise_config::truncate_for_message;

use crate::expr::Template;

#[derive(Clone, Default)]
pub(super) struct FieldContext {
    /// For example `steps.plan.prompt`.
    pub field_path: String,
    has_steps: bool,
    /// The innermost enclosing `for_each`, which defines `item` and `index`.
    pub for_each: Option<Template>,
    pub has_previous: bool,
    pub has_issues: bool,
    pub has_draft: bool,
}

pub(super) struct BuiltInVariable {
    pub name: &'static str,
    pub is_in_scope: bool,
    /// The help text for a reference that is out of scope.
    pub scope_help: &'static str,
}

impl FieldContext {
    pub fn new(field_path: &str) -> Self {
        Self { has_steps: true, ..Self::new_without_steps(field_path) }
    }

    /// Only `input` and `run` are in scope.
    pub fn new_without_steps(field_path: &str) -> Self {
        Self { field_path: field_path.to_owned(), ..Self::default() }
    }

    /// The context of the nested field `key`.
    pub fn join_key(&self, key: &str) -> Self {
        let field_path = format!("{}.{}", self.field_path, truncate_for_message(key));
        Self { field_path, for_each: self.for_each.clone(), ..*self }
    }

    pub fn list_variables(&self) -> impl Iterator<Item = BuiltInVariable> {
        const STEPS_HELP: &str = "a store's `scope` can reference only `input` and `run`";
        const ITEM_HELP: &str = "it exists in a step with `for_each`, but not in `when`, in `for_each` itself or in a review `over: all`";
        const DRAFT_HELP: &str = "it exists in a review's `prompt` or `with`";
        [
            ("input", true, ""),
            ("run", true, ""),
            ("steps", self.has_steps, STEPS_HELP),
            ("errors", self.has_steps, STEPS_HELP),
            ("doubtful", self.has_steps, STEPS_HELP),
            ("item", self.for_each.is_some(), ITEM_HELP),
            ("index", self.for_each.is_some(), ITEM_HELP),
            ("previous", self.has_previous, "it exists in a step with `for_each` and `concurrency: 1`"),
            ("issues", self.has_issues, "it exists in the `prompt` or `with` of a step that has a `review`"),
            ("draft", self.has_draft, DRAFT_HELP),
            ("tool_errors", self.has_draft, DRAFT_HELP),
        ]
        .into_iter()
        .map(|(name, is_in_scope, scope_help)| BuiltInVariable { name, is_in_scope, scope_help })
    }
}
