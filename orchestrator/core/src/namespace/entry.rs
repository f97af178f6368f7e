//! The inputs of the namespace. The subject of a journal message determines which bodies it may contain.

use bytes::Bytes;
use hopwise_protocol::{
    SubjectToken,
    subjects::Author,
    views::Answer,
    wire::{Body, Command, Envelope, Event, Outcome, Submitted, event},
};
use uuid::Uuid;

use crate::run::Run;

#[derive(Clone, Debug)]
pub enum Entry {
    Event {
        format: u32,
        message_id: String,
        run_id: String,
        traceparent: String,
        event: Event,
    },
    Command {
        message_id: String,
        requested_by: String,
        command: Command,
    },
    Outcome {
        queue: SubjectToken,
        run_id: String,
        task_id: Uuid,
        worker: String,
        outcome: Outcome,
    },
    Answer {
        question_id: SubjectToken,
        answer: Result<Answer, MalformedAnswer>,
    },
    Restored {
        record_sequence: u64,
        run: Box<Run>,
    },
    Malformed {
        error: String,
        original: Bytes,
    },
    /// Takes the place of an entry that kills the process.
    Quarantined(Box<Entry>),
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("an answer is JSON with `by` and either `approve` or `value`: {0}")]
pub struct MalformedAnswer(String);

impl Entry {
    pub fn is_malformed(&self) -> bool {
        matches!(self, Self::Malformed { .. })
    }

    /// Returns the event, if the entry is one.
    pub fn get_event(&self) -> Option<&event::Kind> {
        if let Self::Event { event, .. } = self { event.kind.as_ref() } else { None }
    }

    /// Decodes the run in a `Restored` event, which is slow if it is large.
    pub fn from_envelope(author: &Author, mut envelope: Envelope) -> Self {
        match (author, envelope.body.take(), envelope.task_id.parse()) {
            (
                Author::Orchestrator,
                Some(Body::Event(Event { kind: Some(event::Kind::Restored(restored)) })),
                _,
            ) => match Body::Document(restored.document.clone()).decode_document() {
                Ok(run) => Self::Restored { record_sequence: restored.record, run },
                Err(error) => Self::Malformed {
                    error: format!("the record of the run `{}` cannot be read: {error}", envelope.run_id),
                    original: restored.document,
                },
            },
            (Author::Orchestrator, Some(Body::Event(event)), _) => Self::Event {
                format: envelope.format,
                message_id: envelope.message_id,
                run_id: envelope.run_id,
                traceparent: envelope.traceparent,
                event,
            },
            (Author::Operator, Some(Body::Command(command)), _) => {
                Self::Command { message_id: envelope.message_id, requested_by: envelope.from, command }
            }
            (Author::Worker { queue }, Some(Body::Outcome(outcome)), Ok(task_id)) => Self::Outcome {
                queue: queue.clone(),
                run_id: envelope.run_id,
                task_id,
                worker: envelope.from,
                outcome,
            },
            (_, body, _) => Self::Malformed {
                error: format!(
                    "its subject ({author:?}) may not carry this body, or its `task_id` is invalid"
                ),
                original: Envelope { body, ..envelope }.to_bytes(),
            },
        }
    }

    pub fn from_answer_json(question_id: SubjectToken, json: &[u8]) -> Self {
        let answer = serde_json::from_slice(json).map_err(|error| MalformedAnswer(error.to_string()));
        Self::Answer { question_id, answer }
    }
}

/// Builds the journal envelope for a submission or a schedule tick.
pub fn build_submission_envelope(message_id: String, traceparent: String, submitted: Submitted) -> Envelope {
    let run_id = SubjectToken::from_message_id(&message_id).to_string();
    let event = Event { kind: Some(event::Kind::Submitted(submitted)) };
    Envelope { run_id, traceparent, ..Envelope::new(message_id, Body::Event(event)) }
}
