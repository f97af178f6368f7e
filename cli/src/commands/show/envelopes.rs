//! The envelopes of a run for `--messages`, reconstructed from its dispatches.

use hopwise_protocol::{
    ids,
    views::{RunView, StepView},
};
use serde::Serialize;

use crate::terminal::{Table, format::format_elapsed};

#[derive(Serialize)]
pub struct EnvelopeSummary<'a> {
    time: u64,
    kind: &'a str,
    step: &'a str,
    from: String,
    to: String,
    hop_count: u32,
    attempt: u32,
    message_id: String,
    causation_id: &'a str,
    error: Option<&'a str>,
}

/// Sorted by time.
pub fn list_envelopes(view: &RunView, includes_submission: bool) -> Vec<EnvelopeSummary<'_>> {
    const ORCHESTRATOR: &str = "orchestrator";
    let mut envelopes = Vec::from_iter(includes_submission.then(|| EnvelopeSummary {
        time: view.summary.started_at,
        kind: "submission",
        step: "",
        from: "publisher".into(),
        to: ORCHESTRATOR.into(),
        hop_count: 0,
        attempt: 1,
        message_id: view.message_id.clone(),
        causation_id: "",
        error: None,
    }));
    let tasks = view
        .steps
        .iter()
        .flat_map(StepView::iter_subtree)
        .filter_map(|step| Some((step, step.task.as_ref()?)));
    for (step, task) in tasks {
        for dispatch in &task.dispatches {
            let build_task_envelope = || EnvelopeSummary {
                time: dispatch.sent_at,
                kind: "task",
                step: &step.path,
                from: ORCHESTRATOR.into(),
                to: format!("queue {}", task.queue),
                hop_count: task.hop_count,
                attempt: dispatch.attempt,
                message_id: dispatch.message_id.clone(),
                causation_id: &dispatch.causation_id,
                error: None,
            };
            envelopes.push(build_task_envelope());
            envelopes.extend(dispatch.outcome.as_ref().map(|outcome| EnvelopeSummary {
                time: dispatch.ended_at.unwrap_or(dispatch.sent_at),
                kind: outcome,
                from: dispatch.worker.clone().unwrap_or_else(|| ORCHESTRATOR.into()),
                to: ORCHESTRATOR.into(),
                message_id: ids::derive_outcome_id(&dispatch.message_id),
                causation_id: &dispatch.message_id,
                error: dispatch.error.as_deref(),
                ..build_task_envelope()
            }));
        }
    }
    envelopes.sort_by_key(|envelope| (envelope.time, envelope.hop_count));
    envelopes
}

pub fn build_envelope_table(view: &RunView, envelopes: &[EnvelopeSummary]) -> Table {
    let mut table =
        Table::new(&["AT", "KIND", "STEP", "FROM", "TO", "HOP", "TRY", "MESSAGE", "CAUSED BY", "ERROR"]);
    for envelope in envelopes {
        table.add_row([
            format!("+{}", format_elapsed(Some(view.summary.started_at), Some(envelope.time))),
            envelope.kind.into(),
            envelope.step.into(),
            envelope.from.clone(),
            envelope.to.clone(),
            envelope.hop_count.to_string(),
            envelope.attempt.to_string(),
            envelope.message_id.clone(),
            envelope.causation_id.into(),
            envelope.error.unwrap_or_default().into(),
        ]);
    }
    table
}
