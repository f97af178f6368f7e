//! A task's checkpoints as a transcript, and the text that its model is streaming.

use std::{collections::HashMap, future::ready};

use futures_util::{Stream, StreamExt};
use hopwise_protocol::{
    SubjectToken,
    views::LiveText,
    wire::{self, Checkpoint, entry::Kind, tool_result::Answer},
};

use super::{client::Client, json::decode_json};
use crate::{CheckpointLog, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct TranscriptEntry {
    /// The checkpoint's timestamp, in Unix milliseconds.
    pub time: u64,
    pub event: TranscriptEvent,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TranscriptEvent {
    /// A worker claimed the task. `starts_retry` marks the first claim of each attempt after the first.
    Claim {
        worker: String,
        attempt: u32,
        starts_retry: bool,
    },
    /// The start of the conversation.
    Prompt {
        system: String,
        prompt: String,
        tools_json: String,
    },
    ModelIntent,
    ModelReply {
        model: String,
        text: String,
        calls: Vec<TranscriptCall>,
        input_tokens: u64,
        output_tokens: u64,
        cost_usd: Option<f64>,
        /// Whether the token counts and `cost_usd` are upper bounds.
        is_estimated: bool,
        /// Empty unless the model call failed.
        error: String,
    },
    /// A call that no `ModelReply` contains, such as a tool step's.
    DirectToolCall(TranscriptCall),
    /// The worker is about to send the call. `approved_by` is empty unless it needed approval.
    ToolIntent {
        call_id: String,
        approved_by: String,
    },
    /// `tool` is `None` if no earlier entry contains the call.
    ToolResult {
        call_id: String,
        tool: Option<String>,
        output: ToolOutput,
    },
    /// Feedback that Hopwise sent to the model.
    Correction {
        kind: String,
        text: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct TranscriptCall {
    pub id: String,
    pub tool: String,
    pub arguments_json: String,
}

impl From<&wire::ToolCall> for TranscriptCall {
    fn from(call: &wire::ToolCall) -> Self {
        Self {
            id: call.call_id.clone(),
            tool: call.tool.clone(),
            arguments_json: call.arguments_json.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToolOutput {
    Json(String),
    Error(String),
}

/// Omits the task's final output, which is in its `StepView`, and entries of an unknown kind.
pub fn build_transcript(checkpoints: &[Checkpoint]) -> Vec<TranscriptEntry> {
    let mut transcript = Vec::new();
    let mut tools_by_call_id = HashMap::new();
    let mut max_attempt = 1;
    for checkpoint in checkpoints {
        let mut push_event = |event| transcript.push(TranscriptEntry { time: checkpoint.time, event });
        for kind in checkpoint.entries.iter().filter_map(|entry| entry.kind.as_ref()) {
            if let Kind::Proposal(call) | Kind::ToolIntent(wire::ToolIntent { call: Some(call), .. }) = kind
                && tools_by_call_id.insert(&call.call_id, &call.tool).is_none()
            {
                push_event(TranscriptEvent::DirectToolCall(call.into()));
            }
            push_event(match kind {
                Kind::Claim(claim) => {
                    let starts_retry = claim.attempt > max_attempt;
                    max_attempt = max_attempt.max(claim.attempt);
                    TranscriptEvent::Claim {
                        worker: claim.worker.clone(),
                        attempt: claim.attempt,
                        starts_retry,
                    }
                }
                Kind::Opening(opening) => TranscriptEvent::Prompt {
                    system: opening.system.clone(),
                    prompt: opening.prompt.clone(),
                    tools_json: opening.tools_json.clone(),
                },
                Kind::ModelIntent(_) => TranscriptEvent::ModelIntent,
                Kind::ModelReply(reply) => {
                    tools_by_call_id.extend(reply.calls.iter().map(|call| (&call.call_id, &call.tool)));
                    TranscriptEvent::ModelReply {
                        model: reply.model.clone(),
                        text: reply.text.clone(),
                        calls: reply.calls.iter().map(TranscriptCall::from).collect(),
                        input_tokens: reply.input_tokens,
                        output_tokens: reply.output_tokens,
                        cost_usd: reply.cost.map(wire::to_usd),
                        is_estimated: reply.usage_estimated(),
                        error: reply.error.clone(),
                    }
                }
                Kind::ToolIntent(intent) => {
                    let Some(call) = &intent.call else { continue };
                    let approved_by = intent.approved_by.clone();
                    TranscriptEvent::ToolIntent { call_id: call.call_id.clone(), approved_by }
                }
                Kind::ToolResult(result) => TranscriptEvent::ToolResult {
                    call_id: result.call_id.clone(),
                    tool: tools_by_call_id.get(&result.call_id).copied().cloned(),
                    output: match &result.answer {
                        Some(Answer::ResultJson(json)) => ToolOutput::Json(json.clone()),
                        Some(Answer::Error(error)) => ToolOutput::Error(error.clone()),
                        None => continue,
                    },
                },
                Kind::Correction(correction) => TranscriptEvent::Correction {
                    kind: correction.kind.clone(),
                    text: correction.text.clone(),
                },
                Kind::Proposal(_) | Kind::Answer(_) => continue,
            });
        }
    }
    transcript
}

impl Client {
    pub async fn read_checkpoints(
        &self,
        queue: &SubjectToken,
        task: &SubjectToken,
    ) -> Result<Vec<Checkpoint>> {
        let mut log = CheckpointLog::default();
        self.connection.read_checkpoint_log(queue, task, &mut log).await?;
        Ok(log.checkpoints)
    }

    /// The text that the model of `task` streams after this call. Malformed messages are skipped.
    pub async fn subscribe_to_live_text(
        &self,
        run: &SubjectToken,
        task: SubjectToken,
    ) -> Result<impl Stream<Item = LiveText> + use<>> {
        let messages =
            self.subscribe(self.connection.namespace().format_live_text_subject(None, run)).await?;
        Ok(messages.filter_map(move |message| {
            ready(decode_json::<LiveText>(&message.payload).ok().filter(|text| text.task == task))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_events(kinds: impl IntoIterator<Item = Kind>) -> Vec<TranscriptEvent> {
        let entries = kinds.into_iter().map(|kind| wire::Entry { kind: Some(kind) }).collect();
        let transcript = build_transcript(&[Checkpoint { entries, ..Checkpoint::default() }]);
        transcript.into_iter().map(|entry| entry.event).collect()
    }

    #[test]
    fn a_call_is_listed_once_and_its_result_names_its_tool() {
        let call = wire::ToolCall { call_id: "1".into(), tool: "pay".into(), arguments_json: "{}".into() };
        let intent = Kind::ToolIntent(wire::ToolIntent { call: Some(call.clone()), ..Default::default() });
        let answer = Some(Answer::Error("declined".into()));
        let result = Kind::ToolResult(wire::ToolResult { call_id: "1".into(), answer, ..Default::default() });
        let expected = [
            TranscriptEvent::DirectToolCall((&call).into()),
            TranscriptEvent::ToolIntent { call_id: "1".into(), approved_by: String::new() },
            TranscriptEvent::ToolResult {
                call_id: "1".into(),
                tool: Some("pay".into()),
                output: ToolOutput::Error("declined".into()),
            },
        ];
        assert_eq!(build_events([Kind::Proposal(call.clone()), intent.clone(), result.clone()]), expected);

        let reply = Kind::ModelReply(wire::ModelReply { calls: vec![call], ..Default::default() });
        assert_eq!(build_events([reply, intent, result])[1..], expected[1..]);
    }

    #[test]
    fn only_the_first_claim_of_a_later_attempt_starts_a_retry() {
        let claims = [1, 1, 2, 2].map(|attempt| Kind::Claim(wire::Claim { attempt, ..Default::default() }));
        let is_retry = |event| matches!(event, TranscriptEvent::Claim { starts_retry: true, .. });
        let actual: Vec<_> = build_events(claims).into_iter().map(is_retry).collect();
        assert_eq!(actual, [false, false, true, false]);
    }
}
