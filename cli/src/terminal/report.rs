//! Human-readable run results and questions.

use anyhow::Result;
use hopwise_client::get_unix_millis;
use hopwise_protocol::views::{Question, QuestionKind, RunResult, Status};

use super::{
    format::{format_age, format_block_quote, format_duration, format_json, format_usage},
    hint::add_connection_options,
    output::{print_stderr, print_stdout},
};

/// Prints a successful run's output to stdout, and a partial output to stderr.
pub fn print_run_output(result: &RunResult) -> Result<()> {
    if let Some(output) = result.output.as_ref().filter(|_| result.status == Status::Succeeded) {
        print_stdout(format_json(output.get()))?;
    }
    if let Some(partial) = result.partial.as_ref().filter(|partial| partial.get() != "null") {
        print_stderr(format!(
            "The best conclusion so far:\n{}",
            format_block_quote(&format_json(partial.get()))
        ));
    }
    Ok(())
}

/// The warnings, then the status with the usage and any failure reason.
pub fn format_run_status(result: &RunResult) -> String {
    let mut text: String = result.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect();
    text += &format!("Run {} {}", result.run, result.status.as_str());
    let usage = format_usage(&result.usage);
    if !usage.is_empty() {
        text += &format!(" ({usage})");
    }
    text.extend(result.reason.iter().chain(&result.message).map(|detail| format!(": {detail}")));
    text
}

/// Never truncates, because an approver must see everything that the approval covers.
pub fn format_question(question: &Question) -> String {
    let Question { id, run, step, .. } = question;
    let mut text =
        format!("Question {id} from step {step} of run {run}, asked {}", format_age(question.asked_at));
    if let Some(expires) = question.expires_at {
        text += &format!(", open for {}", format_duration(expires.saturating_sub(get_unix_millis())));
    }
    text += "\n";
    text += &format_block_quote(&question.question);
    text.extend(question.details.iter().map(|details| format_block_quote(&format_json(details.get()))));
    text.extend(question.schema.iter().map(|schema| format!("  A value must fit {}\n", schema.get())));
    text
}

/// The question, followed by the `hopwise answer` command for it.
pub fn format_question_with_command(question: &Question) -> String {
    let options = match question.kind {
        QuestionKind::Ask if question.schema.is_some() => "--value JSON",
        QuestionKind::Ask | QuestionKind::Approval => "--approve    (or --reject)",
        QuestionKind::Review => {
            "--approve    (accepts the draft; or --reject, or --value JSON to replace it)"
        }
        QuestionKind::Failure => "--approve    (tries again; or --reject, or --value JSON as its output)",
    };
    format_question(question)
        + &add_connection_options(&format!("  hopwise answer {} {options}", question.id))
}
