//! Builds a recording from a run's view and its tasks' checkpoint logs.

use futures_util::{StreamExt, TryStreamExt, stream};
use hopwise_client::{Client, Error};
use hopwise_protocol::{
    SubjectToken,
    views::{RawJson, RunQuery, StepState, StepView, TaskView},
    wire::{Checkpoint, Success, ToolFault, entry::Kind, tool_result::Answer},
};
use indexmap::IndexMap;
use serde_json::Value;

use super::{
    LOCAL_PATH_REDACTOR, RecordedCall, RecordedCallResult, RecordedEnd, RecordedTask, RecordedTurn,
    RecordedWork, Recording, RecordingError, format::RECORDING_FORMAT, parse_json_or_text,
};
use crate::state::check_log_format;

const MAX_CONCURRENT_LOG_READS: usize = 16;

impl Recording {
    pub async fn from_run(client: &Client, run_id: &SubjectToken) -> Result<Self, RecordingError> {
        let view = client.get_run(RunQuery::full(run_id.clone())).await?;
        let view = view.ok_or_else(|| RecordingError::UnknownRun(run_id.clone()))?;
        if !view.summary.status.has_ended() {
            return Err(RecordingError::Unfinished(run_id.clone()));
        }
        let steps = view.steps.iter().flat_map(StepView::iter_subtree);
        let tasks =
            steps.filter_map(|step| step.task.as_ref().map(|task| record_task(client, run_id, step, task)));
        let reused_steps = view.steps.iter().filter(|step| step.state == StepState::Reused);
        let recording = Self {
            format: RECORDING_FORMAT,
            workflow: view.summary.workflow.clone(),
            run: run_id.clone(),
            time: view.time,
            input: parse_raw_json(view.input.as_ref()),
            reused_notes: reused_steps
                .clone()
                .filter_map(|step| {
                    Some((step.name.clone(), parse_json_or_text(step.reuse_notes.as_ref()?.get())))
                })
                .collect(),
            reused_outputs: reused_steps
                .map(|step| (step.name.clone(), parse_raw_json(step.output.as_ref())))
                .collect(),
            tasks: stream::iter(tasks.collect::<Vec<_>>())
                .buffered(MAX_CONCURRENT_LOG_READS)
                .try_collect()
                .await?,
        };
        // Parsed from text: `from_value` passes a long integer as `u128`, which `flatten` rejects.
        let redacted_json =
            serde_json::to_value(recording).map(|json| LOCAL_PATH_REDACTOR.redact_value(json).to_string());
        Ok(redacted_json.and_then(|json| serde_json::from_str(&json)).map_err(Error::malformed)?)
    }
}

fn parse_raw_json(raw: Option<&RawJson>) -> Value {
    raw.map_or(Value::Null, |raw| parse_json_or_text(raw.get()))
}

/// The view of a whole run omits large inputs.
async fn fetch_task_input(
    client: &Client,
    run_id: &SubjectToken,
    task: &TaskView,
) -> Result<Option<RawJson>, Error> {
    let query =
        RunQuery { path: Some(task.path.clone()), max_children: Some(0), ..RunQuery::full(run_id.clone()) };
    Ok(client.get_run(query).await?.and_then(|view| view.steps.into_iter().next()?.task?.input))
}

async fn record_task(
    client: &Client,
    run_id: &SubjectToken,
    step: &StepView,
    task: &TaskView,
) -> Result<(String, RecordedTask), RecordingError> {
    let log =
        if task.has_checkpoints { client.read_checkpoints(&task.queue, &task.id).await? } else { Vec::new() };
    check_log_format(&log)?;
    let mut summary = LogSummary::from_checkpoints(log);
    let last_end = task.dispatches.last().and_then(|dispatch| dispatch.outcome.as_deref());
    let end = match (step.error.as_ref().and_then(|error| error.split_once(": ")), summary.answer.take()) {
        (Some((reason, message)), _) => {
            Some(RecordedEnd::Failure { reason: reason.into(), message: message.into() })
        }
        (None, Some(answer)) if last_end == Some("success") => Some(RecordedEnd::Success {
            output: parse_json_or_text(&answer.output_json),
            warnings: answer.warnings,
            doubtful: serde_json::from_str(&answer.doubtful_json).unwrap_or_default(),
        }),
        // A tool's result, or the value that an operator resolved the step with.
        (None, _) => step.output.as_ref().filter(|_| last_end != Some("suspension")).map(|output| {
            RecordedEnd::Success {
                output: parse_raw_json(Some(output)),
                warnings: Vec::new(),
                doubtful: Vec::new(),
            }
        }),
    };
    let input = match &task.input {
        None if summary.prompt.is_none() => fetch_task_input(client, run_id, task).await?,
        input => input.clone(),
    };
    let (name, input) = (task.name.clone(), parse_raw_json(input.as_ref()));
    let work = if task.model.is_some() {
        let prompt = summary.prompt.take().or_else(|| input.as_str().map(str::to_owned));
        let prompt = prompt.unwrap_or_else(|| input.to_string());
        RecordedWork::Agent {
            agent: name,
            instructions: summary.instructions.take(),
            prompt,
            turns: summary.into_turns(),
        }
    } else {
        RecordedWork::Tool { tool: name, arguments: input, is_approved: summary.last_approval }
    };
    Ok((task.path.clone(), RecordedTask { work, end }))
}

/// The content of a checkpoint log, without retries.
#[derive(Default)]
struct LogSummary {
    instructions: Option<String>,
    prompt: Option<String>,
    /// The text and the call count of each turn.
    turns: Vec<(String, usize)>,
    calls: IndexMap<String, RecordedCall>,
    last_approval: Option<bool>,
    answer: Option<Success>,
}

impl LogSummary {
    fn from_checkpoints(log: Vec<Checkpoint>) -> Self {
        let mut summary = Self::default();
        log.into_iter()
            .flat_map(|checkpoint| checkpoint.entries)
            .flat_map(|entry| entry.kind)
            .for_each(|entry| summary.apply_entry(entry));
        summary
    }

    fn apply_entry(&mut self, entry: Kind) {
        match entry {
            Kind::Opening(opening) => {
                self.instructions =
                    opening.system.get(..opening.instructions_bytes as usize).map(str::to_owned);
                self.prompt = Some(opening.prompt);
            }
            Kind::ModelReply(reply) if !reply.calls.is_empty() => {
                self.turns.push((reply.text, reply.calls.len()));
                self.calls.extend(reply.calls.into_iter().map(|call| {
                    let arguments = parse_json_or_text(&call.arguments_json);
                    (
                        call.call_id,
                        RecordedCall { tool: call.tool, arguments, is_approved: None, result: None },
                    )
                }));
            }
            Kind::ToolIntent(intent) if !intent.approved_by.is_empty() => {
                self.record_approval(&intent.call.unwrap_or_default().call_id, true);
            }
            Kind::ToolResult(result) => {
                let fault = result.fault();
                if fault == ToolFault::NotApproved {
                    self.record_approval(&result.call_id, false);
                }
                if let Some(call) = self.calls.get_mut(&result.call_id) {
                    call.result = result.answer.map(|answer| match answer {
                        Answer::ResultJson(json) => RecordedCallResult::Success(parse_json_or_text(&json)),
                        Answer::Error(error) if fault == ToolFault::InvalidArguments => {
                            RecordedCallResult::Invalid(error)
                        }
                        Answer::Error(error) => RecordedCallResult::Error(error),
                    });
                }
            }
            Kind::Answer(answer) => self.answer = Some(answer),
            _ => {}
        }
    }

    fn record_approval(&mut self, call_id: &str, is_approved: bool) {
        self.last_approval = Some(is_approved);
        if let Some(call) = self.calls.get_mut(call_id) {
            call.is_approved = Some(is_approved);
        }
    }

    fn into_turns(self) -> Vec<RecordedTurn> {
        let mut calls = self.calls.into_values();
        let build_turn = |(text, count)| RecordedTurn { text, calls: calls.by_ref().take(count).collect() };
        self.turns.into_iter().map(build_turn).collect()
    }
}
