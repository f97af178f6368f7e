//! The state transitions of a review.

use hopwise_protocol::{
    failure_reason::FailureReason,
    views::{QuestionKind, RawJson, TaskRole},
};
use hopwise_workflow::{Otherwise, Reviewer, Value};
use serde::Serialize;

use super::{
    state::{IssuesByItem, ReviewPhase, ReviewState, get_config},
    verdict::{build_verdict_schema, parse_verdict},
};
use crate::run::{
    Failure, Json, Layer, NodeId, NodeKind, Run, ValueError,
    evaluation::Evaluation,
    executor::Executor,
    expressions::{build_context, render_json_in_context},
    patterns::step_notes,
    question::{Choice, QuestionState, get_output_schema, spawn_question},
    task::{TaskKind, options::build_task},
};

pub fn start(executor: &mut Executor, node: NodeId) {
    let state = ReviewState {
        round: 0,
        last_round: get_config(executor, node).rounds,
        draft: Json::null(),
        issues: IssuesByItem::new(),
        phase: ReviewPhase::Drafting,
    };
    executor.run[node].kind = NodeKind::Review(Box::new(state));
    start_round(executor, node);
}

pub fn on_child_ended(executor: &mut Executor, node: NodeId, child: NodeId) -> Result<(), Failure> {
    let output = executor.run[child].get_result()?;
    match executor.run[node].as_review().phase {
        ReviewPhase::Drafting => on_draft(executor, node, child, output),
        ReviewPhase::Reviewing => on_verdict(executor, node, child, &output),
        ReviewPhase::Escalated => on_question_answered(executor, node, child),
    }
}

/// Allows a failed review the configured number of rounds again.
pub fn on_retry(executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
    let round_count = get_config(executor, node).rounds;
    let state = executor.run[node].as_review_mut();
    if state.phase == ReviewPhase::Drafting {
        let draft_node = *executor.run[node].children.last().expect("the review failed after a draft ended");
        return on_child_ended(executor, node, draft_node);
    }
    state.last_round = state.round + round_count;
    start_round(executor, node);
    Ok(())
}

fn start_round(executor: &mut Executor, node: NodeId) {
    let layer = if get_config(executor, node).is_over_all { Layer::ForEach } else { Layer::Body };
    let state = executor.run[node].as_review_mut();
    (state.round, state.phase) = (state.round + 1, ReviewPhase::Drafting);
    let name = format!("draft.{}", state.round);
    if layer == Layer::ForEach {
        let rejected_items = state.list_rejected_items();
        step_notes::clear_item_errors(executor.run, node, &rejected_items);
    }
    executor.spawn_named_child(node, &name, NodeKind::Planned(layer));
}

fn on_draft(executor: &mut Executor, node: NodeId, draft_node: NodeId, output: Json) -> Result<(), Failure> {
    let draft = merge_revised_items(executor.run, node, draft_node, output)
        .map_err(|error| Failure::new_failed(node, FailureReason::InvalidOutput, error))?;
    executor.run.partial_output = Some(draft.clone());
    executor.run[node].as_review_mut().draft = draft;
    executor.schedule_evaluation(node, Evaluation::ReviewerInput(draft_node));
    Ok(())
}

/// Returns the complete draft. `output` has only the rejected items if `draft_node` revised a list.
fn merge_revised_items(
    run: &Run,
    node: NodeId,
    draft_node: NodeId,
    output: Json,
) -> Result<Json, ValueError> {
    let state = run[node].as_review();
    if !state.is_revision() || !matches!(run[draft_node].kind, NodeKind::ForEach(_)) {
        return Ok(output);
    }
    let mut items = Vec::from_iter(state.draft.decode::<Vec<RawJson>>()?.into_iter().map(Json::from));
    for (&index, revised_item) in state.issues.keys().zip(output.decode::<Vec<RawJson>>()?) {
        items[index] = revised_item.into();
    }
    Json::from_items(items.iter().map(Some))
}

pub fn spawn_reviewer(executor: &mut Executor, node: NodeId, draft_node: NodeId) -> Result<(), Failure> {
    let state = executor.run[node].as_review();
    let locals = vec![
        ("draft", state.draft.as_value().clone()),
        ("tool_errors", collect_tool_errors(executor.run, draft_node)),
    ];
    let context = build_context(executor, node, locals);
    let name = format!("review.{}", state.round);
    let (kind, input) = match &get_config(executor, node).reviewer {
        Reviewer::Agent { agent, prompt } => {
            let prompt =
                prompt.render_text(&context).map_err(|error| Failure::from_expression_error(node, error))?;
            (TaskKind::Agent(agent.clone()), Json::encode(&prompt))
        }
        Reviewer::Tool { tool, with } => {
            (TaskKind::Tool(tool.clone()), render_json_in_context(node, with, &context)?)
        }
    };
    let task = build_task(executor, node, kind, TaskRole::Review, input);
    let reviewer = executor.spawn_named_child(node, &name, task);
    executor.run[reviewer].as_task_mut().output_schema = Some(build_verdict_schema(executor, node));
    executor.run[node].as_review_mut().phase = ReviewPhase::Reviewing;
    Ok(())
}

fn collect_tool_errors(run: &Run, draft_node: NodeId) -> Value {
    let (mut errors, mut stack) = (Vec::new(), vec![draft_node]);
    while let Some(node) = stack.pop().map(|node| &run[node]) {
        if let Some(task) = node.get_task() {
            errors.extend(task.tool_errors.iter().map(Value::from));
        }
        stack.extend(node.children.iter().rev());
    }
    errors.into_iter().collect()
}

fn on_verdict(executor: &mut Executor, node: NodeId, reviewer: NodeId, output: &Json) -> Result<(), Failure> {
    let issues = parse_verdict(executor, reviewer, output)
        .map_err(|error| Failure::new_failed(node, FailureReason::InvalidOutput, error))?;
    executor.run[node].as_review_mut().issues = issues;
    let state = executor.run[node].as_review();
    let draft = state.draft.clone();
    match get_config(executor, node).otherwise {
        _ if state.issues.is_empty() => executor.complete_node(node, draft),
        _ if state.round < state.last_round => start_round(executor, node),
        Otherwise::Fail => return Err(build_rejection(executor, node, "")),
        Otherwise::Accept => {
            let warning = build_rejection(executor, node, ", and it was accepted as it stood").message;
            executor.add_warning(node, warning);
            executor.complete_node(node, draft);
        }
        Otherwise::Ask => ask_about_draft(executor, node),
    }
    Ok(())
}

fn ask_about_draft(executor: &mut Executor, node: NodeId) {
    #[derive(Serialize)]
    struct Details {
        draft: RawJson,
        issues: Vec<String>,
    }
    let state = executor.run[node].as_review();
    let text = format!(
        "The reviewer of step `{}` did not approve it in {}. Approve to accept the draft, \
         give a value to use instead, or reject to fail the step.",
        executor.run[node].path,
        state.format_round_count()
    );
    let details =
        Json::encode(&Details { draft: state.draft.to_raw(), issues: format_issues(executor, node) });
    let mut question = QuestionState::new(QuestionKind::Review, text, Some(details));
    question.schema = get_output_schema(executor, node).filter(|_| !get_config(executor, node).is_over_all);
    executor.run[node].as_review_mut().phase = ReviewPhase::Escalated;
    spawn_question(executor, node, "question", question);
}

fn on_question_answered(executor: &mut Executor, node: NodeId, question: NodeId) -> Result<(), Failure> {
    let decision = executor.run[question].as_question().get_decision();
    let output = match &decision.choice {
        Choice::Approve => executor.run[node].as_review().draft.clone(),
        Choice::Value(value) => value.clone(),
        Choice::Reject => return Err(build_rejection(executor, node, &format!(", and it was {decision}"))),
    };
    executor
        .add_warning(node, format!("its reviewer did not approve the draft; the question was {decision}"));
    executor.complete_node(node, output);
    Ok(())
}

fn format_issues(executor: &Executor, node: NodeId) -> Vec<String> {
    let reviews_all_items = get_config(executor, node).is_over_all;
    let mut lines = Vec::new();
    for (index, issues) in &executor.run[node].as_review().issues {
        let prefix = if reviews_all_items { format!("item {index}: ") } else { String::new() };
        lines.extend(issues.iter().map(|issue| format!("{prefix}{issue}")));
    }
    lines
}

/// `consequence` is a clause that states what happened after the last round, or is empty.
fn build_rejection(executor: &Executor, node: NodeId, consequence: &str) -> Failure {
    let round_count = executor.run[node].as_review().format_round_count();
    let issues = format_issues(executor, node).join("; ");
    let message = format!(
        "the reviewer did not approve the draft in {round_count}{consequence}; open issues: {issues}"
    );
    Failure::new_failed(node, FailureReason::NotApproved, message)
}
