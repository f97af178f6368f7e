//! `for_each`: a sliding window over a list. An item's node is created when the window reaches it.

use std::collections::BTreeMap;

use hopwise_protocol::{failure_reason::FailureReason, limits::MAX_VALUE_BYTES};
use hopwise_workflow::{ForEach, Value};
use serde::{Deserialize, Serialize};

use super::{guard, review};
use crate::run::{
    Failure, Json, Layer, Node, NodeId, NodeKind, Run, WorkflowLookup,
    dead_letter::fail_with_dead_letter,
    evaluation::Evaluation,
    executor::Executor,
    expressions::{Locals, build_context},
    size::ENTRY_BYTES,
    size_limit,
    stored::is_default,
    work_queue::Continuation,
};

/// This many consecutive failures indicate a common cause, so starting more items would only add cost.
const MAX_CONSECUTIVE_FAILURES: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForEachState {
    #[serde(rename = "items")]
    items: Json,
    /// The only item indices to run, if a reviewer rejected some of the items.
    #[serde(rename = "picks")]
    selected_indices: Option<Vec<usize>>,
    /// The number of items to run.
    #[serde(rename = "total")]
    pub item_count: usize,
    #[serde(rename = "open")]
    running_count: usize,
    #[serde(rename = "streak")]
    consecutive_failure_count: usize,
    /// The length of the list of outputs so far.
    #[serde(rename = "output_bytes", default, skip_serializing_if = "is_default")]
    output_bytes: usize,
    /// The failed nodes that a replay retries when fewer than `concurrency` items run, by their item's node.
    #[serde(rename = "deferred_retries", default, skip_serializing_if = "BTreeMap::is_empty")]
    deferred_retries: BTreeMap<NodeId, Vec<NodeId>>,
}

impl ForEachState {
    pub(in crate::run) fn get_size_bytes(&self) -> usize {
        ENTRY_BYTES + self.items.get_size_bytes() + self.selected_indices.as_ref().map_or(0, Vec::len) * 8
    }

    pub(in crate::run) fn on_child_reopened(&mut self) {
        self.running_count += 1;
        self.consecutive_failure_count = 0;
    }
}

pub fn start(executor: &mut Executor, node: NodeId, config: &ForEach) -> Result<(), Failure> {
    let context = build_context(executor, node, Vec::new());
    let items =
        config.items.evaluate_list(&context).map_err(|error| Failure::from_expression_error(node, error))?;
    let selected_indices =
        review::get_enclosing_revision(executor.run, node).map(|review| review.list_rejected_items());
    let item_count = selected_indices.as_ref().map_or(items.len().unwrap_or(0), Vec::len);
    let items = Json::from_value(&items).map_err(|error| Failure::from_expression_error(node, error))?;
    let state = ForEachState {
        items,
        selected_indices,
        item_count,
        running_count: 0,
        consecutive_failure_count: 0,
        output_bytes: 0,
        deferred_retries: BTreeMap::new(),
    };
    executor.run[node].kind = NodeKind::ForEach(Box::new(state));
    advance_window(executor, node)
}

pub fn on_child_ended(executor: &mut Executor, node: NodeId, child: NodeId) -> Result<(), Failure> {
    let run = &mut *executor.run;
    let has_failed = run[child].get_failure().is_some() || guard::has_suppressed_failure(run, child);
    let output = run[child].get_output().filter(|_| executor.format.bounds_run_size());
    let output_bytes = output.map_or(0, |output| output.as_str().len() + ",".len());
    let state = run[node].as_for_each_mut();
    state.running_count -= 1;
    state.output_bytes += output_bytes;
    // Failures often arrive before successes, so a running item that succeeds reopens the window.
    state.consecutive_failure_count = if has_failed { state.consecutive_failure_count + 1 } else { 0 };
    advance_window(executor, node)
}

pub fn on_retry(executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
    executor.run[node].as_for_each_mut().consecutive_failure_count = 0;
    advance_window(executor, node)
}

/// Queues the retry of `failed_node` if it would reopen an item beyond `concurrency`. Returns whether it did.
pub fn defer_retry(executor: &mut Executor, failed_node: NodeId) -> bool {
    let run = &mut *executor.run;
    // A failed `for_each` has no running item, so only the innermost ancestor that is still running matters.
    let failed_ancestors =
        run.iter_ancestors(failed_node).take_while(|&node| run[node].get_failure().is_some());
    let Some((item, Some(node))) = failed_ancestors.last().map(|item| (item, run[item].parent)) else {
        return false;
    };
    let NodeKind::ForEach(state) = &run[node].kind else { return false };
    let is_deferred = executor.format.limits_replay_concurrency()
        && state.running_count >= get_concurrency(run, executor.workflows, node);
    if is_deferred {
        run[node].as_for_each_mut().deferred_retries.entry(item).or_default().push(failed_node);
    }
    is_deferred
}

fn get_concurrency(run: &Run, workflows: &dyn WorkflowLookup, node: NodeId) -> usize {
    run.get_step(node, workflows).for_each.as_ref().map_or(1, |config| config.concurrency)
}

fn advance_window(executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
    let concurrency = get_concurrency(executor.run, executor.workflows, node);
    let state = executor.run[node].as_for_each_mut();
    if state.running_count < concurrency
        && let Some((_, failed_nodes)) = state.deferred_retries.pop_first()
    {
        failed_nodes.into_iter().rev().for_each(|node| executor.push_continuation(Continuation::Retry(node)));
        return Ok(());
    }
    while size_limit::check_size(executor, node) {
        let started_count = executor.run[node].children.len();
        let state = executor.run[node].as_for_each_mut();
        if state.running_count >= concurrency
            || started_count == state.item_count
            || state.consecutive_failure_count >= MAX_CONSECUTIVE_FAILURES
            || state.output_bytes > MAX_VALUE_BYTES
        {
            if state.running_count == 0 {
                let evaluation = Evaluation::ItemOutputs(state.output_bytes);
                executor.schedule_evaluation(node, evaluation);
            }
            break;
        }
        state.running_count += 1;
        let item_index =
            state.selected_indices.as_ref().map_or(started_count, |indices| indices[started_count]);
        let path = format!("{}[{item_index}]", executor.run[node].path);
        let child = executor.spawn_child(node, path, NodeKind::Planned(Layer::Item));
        executor.run[child].item_index = Some(item_index);
    }
    Ok(())
}

/// Ends the node, once no item is running and no more can start.
pub fn collect_outputs(executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
    let run = &mut *executor.run;
    let is_too_large = run[node].as_for_each().output_bytes > MAX_VALUE_BYTES;
    let outputs = (!is_too_large)
        .then(|| Json::from_items(run.iter_children(node).map(Node::get_output)).ok())
        .flatten();
    if let Some(outputs) = &outputs
        && run.iter_children(node).filter_map(Node::get_output).any(|output| !output.is_null())
    {
        run.partial_output = Some(outputs.clone());
    }
    if let Some(failure) = run.find_child_failure(node) {
        return Err(failure.clone());
    }
    let unstarted_count = run[node].as_for_each().item_count - run[node].children.len();
    if unstarted_count > 0 && !is_too_large {
        let message = format!(
            "{MAX_CONSECUTIVE_FAILURES} items in a row failed, so the other {unstarted_count} were not \
             started; fix the cause that the warnings name"
        );
        fail_with_dead_letter(executor, Failure::new_failed(node, FailureReason::TooManyFailures, message));
        return Ok(());
    }
    let outputs = outputs.ok_or_else(|| {
        let message = format!(
            "the outputs of its items are larger than the limit of {} MiB together; return less from each \
             item, or split the items into several runs with `hopwise submit --each`",
            MAX_VALUE_BYTES >> 20
        );
        Failure::new_failed(node, FailureReason::InvalidOutput, message)
    })?;
    executor.complete_node(node, outputs);
    Ok(())
}

fn find_previous_item(run: &Run, node: NodeId, child: NodeId) -> Option<&Node> {
    let siblings = &run[node].children;
    siblings[..siblings.partition_point(|&sibling| sibling < child)].last().map(|&sibling| &run[sibling])
}

/// Whether no replay can change the value of `previous` for `child`.
pub fn is_previous_final(executor: &Executor, node: NodeId, child: NodeId) -> bool {
    get_concurrency(executor.run, executor.workflows, node) > 1
        || find_previous_item(executor.run, node, child).is_none_or(|item| item.get_output().is_some())
}

/// Defines `item` and `index` for `child` and, if items run sequentially, `previous`.
pub fn add_item_variables(
    run: &Run,
    workflows: &dyn WorkflowLookup,
    node: NodeId,
    child: NodeId,
    locals: &mut Locals,
) {
    let Some(index) = run[child].item_index else { return };
    let item = run[node].as_for_each().items.as_value().get_item_by_index(index);
    locals.extend([("item", item.unwrap_or_else(Value::from)), ("index", index.into())]);
    if get_concurrency(run, workflows, node) == 1 {
        let previous_index = index.checked_sub(1);
        let previous_output = match find_previous_item(run, node, child) {
            Some(sibling) if sibling.item_index == previous_index => sibling.get_output().map(Json::to_value),
            _ => previous_index
                .and_then(|index| review::get_enclosing_revision(run, node)?.get_draft_item(index)),
        };
        locals.push(("previous", previous_output.into()));
    }
}
