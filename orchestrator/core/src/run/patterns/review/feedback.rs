//! Passes a reviewer's issues to the nodes that produce the next draft.

use super::state::ReviewState;
use crate::run::{
    Json, NodeId, NodeKind, Run, WorkflowLookup, executor::Executor, patterns::prompt::wrap_in_tag,
};

/// Returns the issues of the node `review` that apply to its `descendant`.
pub fn get_issues<'r>(
    run: &'r Run,
    workflows: &dyn WorkflowLookup,
    review: NodeId,
    descendant: NodeId,
) -> &'r [String] {
    let item_index = find_item_index(run, workflows, review, descendant).unwrap_or(0);
    run[review].as_review().issues.get(&item_index).map_or(&[], Vec::as_slice)
}

/// Returns the index of the item that contains `descendant`, if the node `review` covers all items.
fn find_item_index(
    run: &Run,
    workflows: &dyn WorkflowLookup,
    review: NodeId,
    descendant: NodeId,
) -> Option<usize> {
    let ancestors = run.iter_ancestors(descendant).take_while(|&ancestor| ancestor != review);
    let outermost_index = ancestors.filter_map(|ancestor| run[ancestor].item_index).last();
    outermost_index
        .filter(|_| run.get_step(review, workflows).review.as_ref().is_some_and(|config| config.is_over_all))
}

fn get_revision(run: &Run, node: NodeId) -> Option<&ReviewState> {
    let NodeKind::Review(state) = &run[node].kind else { return None };
    state.is_revision().then_some(state)
}

/// Returns the review whose rejected items the node `for_each` runs again.
pub fn get_enclosing_revision(run: &Run, for_each: NodeId) -> Option<&ReviewState> {
    let parent = run[for_each].parent.filter(|&parent| run[parent].step_index == run[for_each].step_index)?;
    get_revision(run, parent)
}

/// Returns the text to append to the prompt at `node`, which is empty unless a reviewer rejected its
/// previous draft.
pub fn build_feedback(executor: &Executor, node: NodeId) -> String {
    let run = &*executor.run;
    let mut ancestors = run.iter_ancestors(node).take_while(|&ancestor| ancestor != run[node].scope);
    let Some(review) = ancestors.find(|&ancestor| get_revision(run, ancestor).is_some()) else {
        return String::new();
    };
    let state = run[review].as_review();
    let item =
        find_item_index(run, executor.workflows, review, node).and_then(|index| state.get_draft_item(index));
    let draft = item.and_then(|item| Json::from_value(&item).ok()).unwrap_or_else(|| state.draft.clone());
    let issues = Vec::from_iter(
        get_issues(run, executor.workflows, review, node).iter().map(|issue| format!("- {issue}")),
    );
    format!(
        "\n\nA reviewer sent back your last answer:\n{}\n\nGive the whole answer again, with these issues \
         mended:\n{}",
        wrap_in_tag("draft", &draft.to_plain_text()),
        wrap_in_tag("issues", &issues.join("\n"))
    )
}
