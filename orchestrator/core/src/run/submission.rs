//! Validates a submission against its workflow, and starts or rejects its run.

use std::{collections::BTreeMap, sync::Arc};

use hopwise_protocol::{
    failure_reason::FailureReason,
    input::{InputDigest, normalize_input},
    views::Status,
    wire::{Submission, Submitted},
};
use hopwise_workflow::Workflow;
use serde::{Deserialize, Serialize};

use super::{
    Failure, Json, ROOT, RejectedSubmission, ReplayTarget, ReusedSteps, ValueError, dead_letter,
    executor::Executor, patterns::scope,
};

/// A submission, with the result of the checks that depend on the namespace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolvedSubmission {
    #[serde(rename = "submitted")]
    pub submitted: Submitted,
    /// The value of [`super::Run::versions`], or why the submission is rejected.
    #[serde(rename = "versions")]
    pub versions: Result<BTreeMap<String, String>, Failure>,
}

impl ResolvedSubmission {
    pub(super) fn get_size_bytes(&self) -> usize {
        measure_submission(&self.submitted)
    }
}

/// Counts only the parts that can be large.
pub fn measure_submission(submitted: &Submitted) -> usize {
    let texts = submitted.submission.iter().flat_map(|submission| {
        submission
            .reuse_json
            .values()
            .chain(submission.reuse_notes_json.values())
            .chain([&submission.input_json])
    });
    submitted.original.len() + texts.map(String::len).sum::<usize>()
}

/// A validated submission.
pub struct StartParameters {
    pub workflow: Arc<Workflow>,
    pub versions: BTreeMap<String, String>,
    pub input: Json,
    pub reused_steps: ReusedSteps,
}

/// These messages are stored in run state, so their wording is fixed.
#[derive(Debug, thiserror::Error)]
enum SubmissionError {
    #[error("the input is invalid: {0}")]
    InvalidInput(ValueError),
    #[error("`{workflow}` has no step {step:?}")]
    UnknownStep { workflow: String, step: String },
    #[error("the output given for `{step}` is invalid: {source}")]
    InvalidReusedOutput { step: String, source: ValueError },
    #[error("the notes given for `{step}` are invalid: {source}")]
    InvalidReusedNotes { step: String, source: serde_json::Error },
}

/// May suspend.
pub fn start_or_reject(
    executor: &mut Executor,
    ResolvedSubmission { submitted, versions }: ResolvedSubmission,
) {
    let submission = submitted.submission.as_ref();
    executor.run.input_digest = submission.map(|submission| InputDigest::compute(&submission.input_json));
    let parameters = versions.and_then(|versions| {
        validate_submission(executor, &submitted, versions)
            .map_err(|error| Failure::new(Status::Rejected, ROOT, FailureReason::InvalidInput, error))
    });
    match parameters {
        Ok(parameters) => scope::start_root(executor, parameters),
        Err(failure) => {
            let rejected = RejectedSubmission(executor.run.identity.message_id.clone(), submitted);
            dead_letter::create_dead_letter(executor, &failure, ReplayTarget::Submission(rejected.into()));
            executor.run.halt(failure);
        }
    }
}

fn validate_submission(
    executor: &Executor,
    submitted: &Submitted,
    versions: BTreeMap<String, String>,
) -> Result<StartParameters, SubmissionError> {
    let submission = submitted.submission.as_ref().expect("a malformed submission has no versions");
    let name = &submitted.workflow;
    let workflow =
        executor.workflows.get_workflow(name, &versions[name]).expect("a resolved version exists").clone();
    let input = Json::parse(normalize_input(&submission.input_json).to_owned())
        .and_then(|input| input.apply_schema(workflow.input.as_ref()))
        .and_then(Json::parse_eagerly)
        .map_err(SubmissionError::InvalidInput)?;
    let reused_steps = select_reused_steps(&workflow, submission)?;
    Ok(StartParameters { workflow, versions, input, reused_steps })
}

/// Keeps the supplied outputs of the steps that do not depend on a step that will run again.
fn select_reused_steps(workflow: &Workflow, submission: &Submission) -> Result<ReusedSteps, SubmissionError> {
    let from_step_index = resolve_optional_step(workflow, &submission.from_step)?;
    let only_step_index = resolve_optional_step(workflow, &submission.only_step)?;
    let mut reused = ReusedSteps { only_step_index, ..ReusedSteps::default() };
    for (name, output_json) in &submission.reuse_json {
        if let Some(index) = workflow.find_step_index(name)
            && ![from_step_index, only_step_index].contains(&Some(index))
        {
            let output = Json::parse(output_json.clone())
                .map_err(|source| SubmissionError::InvalidReusedOutput { step: name.clone(), source })?;
            reused.outputs.insert(index, output);
        }
    }
    if only_step_index.is_none() && !reused.outputs.is_empty() {
        let is_stale = workflow.find_stale_steps(|index| reused.outputs.contains_key(&index));
        reused.outputs.retain(|&index, _| !is_stale[index]);
    }
    for (name, notes_json) in &submission.reuse_notes_json {
        if let Some(index) = workflow.find_step_index(name).filter(|index| reused.outputs.contains_key(index))
        {
            let notes = serde_json::from_str(notes_json)
                .map_err(|source| SubmissionError::InvalidReusedNotes { step: name.clone(), source })?;
            reused.notes.insert(index, notes);
        }
    }
    Ok(reused)
}

/// Returns the index of the step `name`, or `None` if `name` is empty.
fn resolve_optional_step(workflow: &Workflow, name: &str) -> Result<Option<usize>, SubmissionError> {
    match workflow.find_step_index(name) {
        _ if name.is_empty() => Ok(None),
        Some(index) => Ok(Some(index)),
        None => Err(SubmissionError::UnknownStep { workflow: workflow.name.clone(), step: name.into() }),
    }
}
