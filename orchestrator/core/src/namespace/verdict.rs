//! The reply to a command or an answer.

use hopwise_protocol::{SubjectToken, views::Verdict};
use serde::{Deserialize, Serialize};

use super::{catalog::DeployError, entry::MalformedAnswer};
use crate::run::{AnswerError, ReplayError, ValueError, truncate_message};

/// These keep a verdict within one NATS message. `Verdict::count` is not limited.
const MAX_LISTED_TARGETS: usize = 5000;
const MAX_LISTED_ERRORS: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error("the command is empty or unknown; upgrade the orchestrators to the client's version")]
    UnknownCommand,
    #[error(transparent)]
    Deploy(#[from] DeployError),
    #[error("name a run or a batch to cancel")]
    MissingCancelTarget,
    #[error("there is no such run")]
    UnknownRun,
    #[error("the run has already ended")]
    RunEnded,
    #[error("there is no such open question; it may have been answered")]
    UnknownQuestion,
    #[error(transparent)]
    MalformedAnswer(#[from] MalformedAnswer),
    #[error(transparent)]
    Answer(#[from] AnswerError),
    #[error("name dead letters, a run or a batch, or ask for all")]
    MissingDeadLetterFilter,
    #[error("there is no such dead letter; it may have been replayed")]
    UnknownDeadLetter,
    #[error("it has no run to continue, so it can only be dropped")]
    NotReplayable,
    #[error(
        "a replay would repeat a non-idempotent call of step `{step}`, which may have taken effect; \
         see `hopwise dlq show {dead_letter_id}`, then resolve it or replay it by its own id"
    )]
    ExplicitReplayRequired { step: String, dead_letter_id: SubjectToken },
    #[error("the value is invalid: {0}")]
    InvalidValue(ValueError),
    #[error("the orchestrator crashed twice while it applied this, so it was skipped; give it more memory")]
    Quarantined,
    #[error(transparent)]
    Replay(#[from] ReplayError),
}

/// Collects a command's result for each of its targets: runs, dead letters, questions or versions.
#[derive(Clone, Serialize, Deserialize)]
pub struct VerdictBuilder(Verdict);

impl VerdictBuilder {
    pub fn new(journal_sequence: u64) -> Self {
        Self(Verdict { sequence: journal_sequence, ..Verdict::default() })
    }

    pub fn add_result(&mut self, target_id: &str, result: Result<(), CommandError>) {
        match result {
            Ok(()) => {
                self.0.applied_count += 1;
                if self.0.applied_count <= MAX_LISTED_TARGETS {
                    self.0.applied.push(target_id.into());
                }
            }
            Err(error) if target_id.is_empty() => self.add_error(error),
            Err(error) => self.add_error_message(format!("{target_id}: {error}")),
        }
    }

    /// Adds an error that concerns the whole command.
    pub fn add_error(&mut self, error: CommandError) {
        self.add_error_message(error.to_string());
    }

    fn add_error_message(&mut self, message: String) {
        if self.0.rejection_reasons.len() < MAX_LISTED_ERRORS {
            self.0.rejection_reasons.push(truncate_message(message));
        }
    }

    pub fn build(self) -> Verdict {
        self.0
    }
}
