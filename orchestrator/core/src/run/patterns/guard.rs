//! `on_failure`: handles the failure of a step that has no attempts left.
//!
//! The node's first child is the step's body. Any further children are questions about its failure.

use hopwise_protocol::views::QuestionKind;
use hopwise_workflow::OnFailure;
use serde_json::json;

use super::step_notes;
use crate::run::{
    Failure, Json, Layer, NodeId, NodeKind, Run,
    evaluation::Evaluation,
    executor::Executor,
    expressions::render_json,
    question::{Choice, QuestionState, get_output_schema, spawn_question},
    work_queue::Continuation,
};

pub fn start(executor: &mut Executor, node: NodeId) {
    executor.run[node].kind = NodeKind::Guard;
    executor.spawn_inner_layer(node, Layer::Lock);
}

pub fn on_child_ended(executor: &mut Executor, node: NodeId, child: NodeId) -> Result<(), Failure> {
    let body = executor.run[node].children[0];
    let failure = match executor.run[body].get_result() {
        Ok(output) => {
            executor.complete_node(node, output);
            return Ok(());
        }
        Err(failure) if !failure.is_recoverable() => return Err(failure),
        Err(failure) => failure,
    };
    if child != body {
        return on_question_answered(executor, node, child, failure);
    }
    match &executor.get_step(node).on_failure {
        OnFailure::Fail => return Err(failure),
        OnFailure::Skip => {
            record_handled_failure(executor, node, &failure, "was skipped");
            executor.complete_node(node, Json::null());
        }
        OnFailure::Value(_) => {
            record_handled_failure(executor, node, &failure, "took its default value");
            executor.schedule_evaluation(node, Evaluation::DefaultValue);
        }
        OnFailure::Ask => ask_about_failure(executor, node, &failure),
    }
    Ok(())
}

pub fn render_default_value(executor: &mut Executor, node: NodeId) -> Result<(), Failure> {
    let OnFailure::Value(template) = &executor.get_step(node).on_failure else {
        unreachable!("only `on_failure: {{ value }}` has a default value")
    };
    let value = render_json(executor, node, template)?;
    executor.complete_node(node, value);
    Ok(())
}

fn ask_about_failure(executor: &mut Executor, node: NodeId, failure: &Failure) {
    let repeats_side_effect = executor.run.retry_repeats_side_effect(failure.origin);
    let mut text = format!(
        "Step `{}` failed. Approve to try it again, give a value to use as its output, or reject to let it \
         fail.",
        executor.run[node].path
    );
    if repeats_side_effect {
        text += " Approving repeats a side effect: its non-idempotent call was already sent, and will be \
                 sent again.";
    }
    let details = Json::encode(&json!({
        "reason": failure.reason,
        "message": failure.message,
        "repeats_side_effect": repeats_side_effect,
    }));
    let mut question = QuestionState::new(QuestionKind::Failure, text, Some(details));
    question.schema = get_output_schema(executor, node);
    spawn_question(executor, node, "question", question);
}

fn on_question_answered(
    executor: &mut Executor,
    node: NodeId,
    question: NodeId,
    failure: Failure,
) -> Result<(), Failure> {
    let decision = executor.run[question].as_question().get_decision();
    match decision.choice {
        Choice::Approve => executor.push_continuation(Continuation::Retry(failure.origin)),
        Choice::Reject => return Err(failure),
        Choice::Value(value) => {
            let action = format!("took the value that {} gave", decision.author);
            record_handled_failure(executor, node, &failure, &action);
            executor.complete_node(node, value);
        }
    }
    Ok(())
}

fn record_handled_failure(executor: &mut Executor, node: NodeId, failure: &Failure, action: &str) {
    let error = format!("{}: {}", failure.reason, failure.message);
    executor.add_warning(node, format_args!("it failed and {action} ({error})"));
    step_notes::record_error(executor.run, node, error);
}

/// Whether `node` is a guard whose body failed, and that asked no question about the failure.
pub fn has_suppressed_failure(run: &Run, node: NodeId) -> bool {
    matches!(run[node].kind, NodeKind::Guard)
        && matches!(run[node].children[..], [body] if run[body].get_failure().is_some())
}
