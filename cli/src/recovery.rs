//! Recovery hints for an unsuccessful run or batch. They are derived from the current dead letters, so they
//! never suggest a replay that would be refused or have no effect.

use std::{collections::HashSet, path::Path};

use anyhow::Result;
use hopwise_protocol::{
    failure_reason::FailureReason,
    views::{DeadLetterFilter, DeadLetterView, RunQuery, RunResult, RunView, Status, StepState},
};

use crate::{
    session::Session,
    terminal::{
        format::{format_count, indent_lines},
        hint::{print_hint, quote_shell_word},
    },
};

/// Applies to the dead letters that a filter cannot replay, which get one hint each.
const MAX_DEAD_LETTER_HINTS: usize = 3;

/// `workflow_file` is the file that this command read, if it read one.
pub async fn print_run_hints(session: &Session, result: &RunResult, workflow_file: Option<&Path>) {
    let has_step_failure = matches!(result.status, Status::Failed | Status::Stopped);
    if !has_step_failure && result.dead_letter_count == 0 {
        return;
    }
    // A submitter may not query the orchestrator.
    let hints = format_run_hints(session, result, workflow_file).await.unwrap_or_else(|_| {
        let command = if result.dead_letter_count > 0 { "dlq list --run" } else { "show" };
        format!("  With an operator's credentials, this shows details: hopwise {command} {}", result.run)
    });
    if !hints.is_empty() {
        print_hint(hints);
    }
}

async fn format_run_hints(
    session: &Session,
    result: &RunResult,
    workflow_file: Option<&Path>,
) -> Result<String> {
    let run = &result.run;
    let filter = DeadLetterFilter { run: Some(run.to_string()), ..DeadLetterFilter::default() };
    let dead_letters = session.acquire_leader().await?.list_dead_letters(filter).await?;
    let mut lines = format_dead_letter_hints(&dead_letters, &format!("--run {run}"));
    if matches!(result.status, Status::Failed | Status::Stopped)
        && let Some(view) = session.acquire_leader().await?.get_run(RunQuery::outline(run.clone(), 0)).await?
    {
        lines.insert(0, format!("To see where it went wrong: hopwise show {run}"));
        // A rerun would repeat a non-idempotent call, which that dead letter's hint says to verify first.
        if !dead_letters.iter().any(|dead_letter| dead_letter.repeats_side_effect) {
            lines.extend(format_rerun_hint(session, &view, workflow_file));
        }
    }
    Ok(indent_lines(&lines.join("\n"), "  "))
}

fn format_rerun_hint(session: &Session, view: &RunView, workflow_file: Option<&Path>) -> Option<String> {
    let find_step = |state| view.steps.iter().find(|step| step.state == state);
    let unfinished =
        [StepState::Failed, StepState::Halted, StepState::Pending].into_iter().find_map(find_step);
    // With no unfinished step, the workflow's `output` failed.
    let step = unfinished.or(view.steps.last())?;
    let warning =
        if step.has_non_idempotent_calls { " (it asks before repeating a non-idempotent call)" } else { "" };
    let command = format_rerun_command(session, view, &step.name, workflow_file);
    Some(format!("To start over at that step after editing the workflow{warning}: {command}"))
}

/// On a server an edit takes effect only with `--file`. The local stack stores the file's path.
pub fn format_rerun_command(session: &Session, view: &RunView, step: &str, file: Option<&Path>) -> String {
    let command = format!("hopwise rerun {} --from {}", view.summary.id, quote_shell_word(step));
    match (&session.stack, file) {
        (Some(_), _) => command,
        (None, Some(file)) => format!("{command} --file {}", quote_shell_word(&file.to_string_lossy())),
        (None, None) => command + " --file FILE",
    }
}

/// `unsuccessful_count` is the number of rows whose status is not `succeeded`.
pub async fn print_batch_hints(session: &Session, batch: &str, unsuccessful_count: u64) {
    let selector = format!("--batch {}", quote_shell_word(batch));
    let filter = DeadLetterFilter { batch: Some(batch.into()), ..DeadLetterFilter::default() };
    let dead_letters = async { anyhow::Ok(session.acquire_leader().await?.list_dead_letters(filter).await?) };
    let Ok(dead_letters) = dead_letters.await else {
        return print_hint(format!(
            "With an operator's credentials, this shows details: hopwise runs {selector}"
        ));
    };
    let mut lines = format_dead_letter_hints(&dead_letters, &selector);
    let runs: HashSet<_> = dead_letters.iter().filter_map(|dead_letter| dead_letter.run.as_ref()).collect();
    if !runs.is_empty() {
        lines.push("After a replay or a resolve, repeat this command for the new results.".into());
    }
    if let unreplayable_count @ 1.. = unsuccessful_count.saturating_sub(runs.len() as u64) {
        lines.push(format!(
            "{} left no dead letter. To list the runs: hopwise runs {selector}\n\
             To run such rows again, submit a file of them with a new --batch name and another --out file.",
            format_count(unreplayable_count, "unsuccessful row"),
        ));
    }
    print_hint(lines.join("\n"));
}

/// One command for all dead letters that `selector` can replay, then the orchestrator's hints for the rest.
fn format_dead_letter_hints(dead_letters: &[DeadLetterView], selector: &str) -> Vec<String> {
    let get_reason = |dead_letter: &DeadLetterView| FailureReason::from(&*dead_letter.reason);
    let (replayable, individual): (Vec<_>, Vec<_>) = dead_letters.iter().partition(|dead_letter| {
        let is_submission = matches!(
            get_reason(dead_letter),
            FailureReason::UnknownWorkflow | FailureReason::InvalidInput | FailureReason::Malformed
        );
        dead_letter.run.is_some() && !dead_letter.repeats_side_effect && !is_submission
    });
    let mut lines = Vec::new();
    if !replayable.is_empty() {
        let budget_options: String =
            [(FailureReason::TokenLimit, " --tokens N"), (FailureReason::CostLimit, " --cost USD")]
                .into_iter()
                .filter(|(reason, _)| replayable.iter().any(|dead_letter| get_reason(dead_letter) == *reason))
                .map(|(_, option)| option)
                .collect();
        let condition =
            if budget_options.is_empty() { "once the cause is fixed" } else { "with a larger budget" };
        lines.push(format!("To continue {condition}: hopwise dlq replay {selector}{budget_options}"));
    }
    lines.extend(individual.iter().take(MAX_DEAD_LETTER_HINTS).map(|dead_letter| {
        let hint = indent_lines(&dead_letter.advice, "  ");
        format!("Dead letter {} ({}):\n{}", dead_letter.id, dead_letter.reason, hint.trim_end())
    }));
    if dead_letters.len() > 1 {
        lines.push(format!("To list all {} dead letters: hopwise dlq list {selector}", dead_letters.len()));
    }
    lines
}
