//! A task's transcript, and the text that its model is streaming.

use axum::{
    Json,
    body::Body,
    extract::{Path, State},
    http::header::CONTENT_TYPE,
    response::IntoResponse,
};
use futures_util::StreamExt;
use hopwise_client::{Client, ToolOutput, TranscriptCall, TranscriptEvent, build_transcript};
use hopwise_protocol::SubjectToken;
use serde::Serialize;

use super::{
    error::{ApiError, ApiResult},
    excerpt::Excerpt,
};

#[derive(Serialize)]
pub struct EntryJson {
    time: u64,
    #[serde(flatten)]
    event: EventJson,
}

/// A `TranscriptEvent` with its values truncated.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum EventJson {
    Claim {
        worker: String,
        attempt: u32,
    },
    #[serde(rename = "opening")]
    Prompt {
        system: Excerpt,
        prompt: Excerpt,
        tools: Excerpt,
    },
    ModelIntent,
    ModelReply {
        model: String,
        text: Excerpt,
        calls: Vec<CallJson>,
        tokens: u64,
        cost_usd: Option<f64>,
        #[serde(rename = "estimated")]
        is_estimated: bool,
        error: String,
    },
    ToolIntent {
        id: String,
        approved_by: String,
    },
    ToolResult {
        id: String,
        value: Excerpt,
        failed: bool,
    },
    Correction {
        text: Excerpt,
    },
}

#[derive(Serialize)]
struct CallJson {
    id: String,
    tool: String,
    arguments: Excerpt,
}

impl From<TranscriptCall> for CallJson {
    fn from(call: TranscriptCall) -> Self {
        Self { id: call.id, tool: call.tool, arguments: Excerpt::from_json(&call.arguments_json) }
    }
}

impl EventJson {
    fn from_event(event: TranscriptEvent) -> Option<Self> {
        Some(match event {
            TranscriptEvent::Claim { worker, attempt, .. } => Self::Claim { worker, attempt },
            TranscriptEvent::Prompt { system, prompt, tools_json } => Self::Prompt {
                system: Excerpt::from_text(system),
                prompt: Excerpt::from_text(prompt),
                tools: Excerpt::from_json(&tools_json),
            },
            TranscriptEvent::ModelIntent => Self::ModelIntent,
            TranscriptEvent::ModelReply {
                model,
                text,
                calls,
                input_tokens,
                output_tokens,
                cost_usd,
                is_estimated,
                error,
            } => Self::ModelReply {
                model,
                text: Excerpt::from_text(text),
                calls: calls.into_iter().map(CallJson::from).collect(),
                tokens: input_tokens.saturating_add(output_tokens),
                cost_usd,
                is_estimated,
                error,
            },
            // The step's page already shows these arguments as the step's input.
            TranscriptEvent::DirectToolCall(_) => return None,
            TranscriptEvent::ToolIntent { call_id, approved_by } => {
                Self::ToolIntent { id: call_id, approved_by }
            }
            TranscriptEvent::ToolResult { call_id, output, .. } => {
                let (value, failed) = match output {
                    ToolOutput::Json(json) => (Excerpt::from_json(&json), false),
                    ToolOutput::Error(error) => (Excerpt::from_text(error), true),
                };
                Self::ToolResult { id: call_id, value, failed }
            }
            TranscriptEvent::Correction { text, .. } => Self::Correction { text: Excerpt::from_text(text) },
        })
    }
}

pub async fn get_transcript(
    State(client): State<Client>,
    Path((queue, task)): Path<(SubjectToken, SubjectToken)>,
) -> ApiResult<Vec<EntryJson>> {
    let entries = build_transcript(&client.read_checkpoints(&queue, &task).await?)
        .into_iter()
        .filter_map(|entry| Some(EntryJson { time: entry.time, event: EventJson::from_event(entry.event)? }));
    Ok(Json(entries.collect()))
}

/// Streams JSON Lines until the page disconnects. `EventSource` could not send the bearer token.
pub async fn stream_live_text(
    State(client): State<Client>,
    Path((run, task)): Path<(SubjectToken, SubjectToken)>,
) -> Result<impl IntoResponse, ApiError> {
    let texts = client.subscribe_to_live_text(&run, task).await?;
    let lines = texts.map(|text| serde_json::to_string(&text).map(|line| line + "\n"));
    Ok(([(CONTENT_TYPE, "application/jsonl")], Body::from_stream(lines)))
}
