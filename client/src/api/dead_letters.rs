//! Listing, replaying, resolving and discarding dead letters.

use std::collections::HashSet;

use hopwise_protocol::{
    StreamKind, SubjectToken,
    views::{DeadLetterFilter, DeadLetterView, Query, Verdict},
    wire::{Body, DeadLetterCause, Discard, Envelope, Letters, Replay, Resolve, command::Kind, from_usd},
};

use super::client::Client;
use crate::Result;

/// The dead letters that a replay or a discard applies to.
///
/// Never expand a filter into `Ids`: the orchestrator treats an id as the operator's consent to repeat
/// that dead letter's non-idempotent call.
#[derive(Clone, Debug)]
pub enum DeadLetterSelector {
    Ids(Vec<SubjectToken>),
    Run(SubjectToken),
    Batch(String),
    /// Those with `cause` that were created no later than `until`, in Unix milliseconds.
    Cause {
        cause: DeadLetterCause,
        until: u64,
        run: Option<String>,
        batch: Option<String>,
    },
    All,
}

impl DeadLetterSelector {
    /// A filter that matches at least the selected dead letters.
    fn to_filter(&self) -> DeadLetterFilter {
        let (run, batch) = match self {
            Self::Ids(_) | Self::All => (None, None),
            Self::Run(run) => (Some(run.to_string()), None),
            Self::Batch(batch) => (None, Some(batch.clone())),
            Self::Cause { run, batch, .. } => (run.clone(), batch.clone()),
        };
        DeadLetterFilter { id: None, run, batch }
    }

    fn to_protobuf(&self) -> Letters {
        let DeadLetterFilter { run, batch, .. } = self.to_filter();
        let mut message =
            Letters { run: run.unwrap_or_default(), batch: batch.unwrap_or_default(), ..Letters::default() };
        match self {
            Self::Ids(ids) => message.ids = ids.iter().map(SubjectToken::to_string).collect(),
            Self::Cause { cause, until, .. } => {
                (message.cause, message.until) = (Some(cause.clone()), Some(*until));
            }
            Self::All => message.all = true,
            Self::Run(_) | Self::Batch(_) => {}
        }
        message
    }
}

/// What a replay adds to the budget that stopped a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct BudgetIncrease {
    pub tokens: u64,
    pub cost_usd: f64,
}

/// The message whose failure created a dead letter.
#[derive(Debug)]
pub enum OriginalMessage {
    Envelope(Box<Envelope>),
    /// A payload that is not an envelope, decoded as lossy UTF-8. Empty if no payload was stored.
    Text(String),
}

impl Client {
    /// Oldest first.
    pub async fn list_dead_letters(&self, filter: DeadLetterFilter) -> Result<Vec<DeadLetterView>> {
        self.send_query(Query::DeadLetters(filter)).await
    }

    /// Oldest first.
    pub async fn list_selected_dead_letters(
        &self,
        selector: &DeadLetterSelector,
    ) -> Result<Vec<DeadLetterView>> {
        let mut dead_letters = self.list_dead_letters(selector.to_filter()).await?;
        match selector {
            DeadLetterSelector::Ids(ids) => {
                let ids: HashSet<_> = ids.iter().collect();
                dead_letters.retain(|dead_letter| ids.contains(&dead_letter.id));
            }
            DeadLetterSelector::Cause { cause, until, .. } => {
                dead_letters
                    .retain(|dead_letter| dead_letter.time <= *until && dead_letter.get_cause() == *cause);
            }
            DeadLetterSelector::Run(_) | DeadLetterSelector::Batch(_) | DeadLetterSelector::All => {}
        }
        Ok(dead_letters)
    }

    pub async fn get_dead_letter(&self, id: &SubjectToken) -> Result<Option<DeadLetterView>> {
        let filter = DeadLetterFilter { id: Some(id.to_string()), ..DeadLetterFilter::default() };
        Ok(self.list_dead_letters(filter).await?.pop())
    }

    /// `None` if the dead letter stream has no message for `dead_letter`.
    pub async fn get_dead_letter_envelope(&self, dead_letter: &DeadLetterView) -> Result<Option<Envelope>> {
        let subject =
            self.connection.namespace().format_dead_letter_subject(&dead_letter.queue, &dead_letter.id);
        match self.connection.get_last_message(StreamKind::DeadLetters, &subject).await? {
            Some(message) => self.connection.decode_envelope(message.payload).await.map(Some),
            None => Ok(None),
        }
    }

    /// `None` if the dead letter stream has no message for `dead_letter`.
    pub async fn get_original_message(
        &self,
        dead_letter: &DeadLetterView,
    ) -> Result<Option<OriginalMessage>> {
        let body = self.get_dead_letter_envelope(dead_letter).await?.and_then(|envelope| envelope.body);
        let Some(Body::DeadLetter(stored)) = body else { return Ok(None) };
        Ok(Some(match Envelope::from_bytes(stored.original.clone()) {
            Ok(envelope) => OriginalMessage::Envelope(envelope.into()),
            Err(_) => OriginalMessage::Text(String::from_utf8_lossy(&stored.original).into()),
        }))
    }

    /// Continues the runs of the selected dead letters from their failed steps.
    pub async fn replay_dead_letters(
        &self,
        selector: &DeadLetterSelector,
        increase: BudgetIncrease,
    ) -> Result<Verdict> {
        let replay = Replay {
            letters: Some(selector.to_protobuf()),
            more_tokens: increase.tokens,
            more_cost: from_usd(increase.cost_usd),
        };
        self.send_command(Kind::Replay(replay)).await
    }

    /// Continues a dead letter's run with `value_json` as the output of its failed step or call.
    pub async fn resolve_dead_letter(&self, id: &SubjectToken, value_json: &str) -> Result<Verdict> {
        self.send_command(Kind::Resolve(Resolve { letter: id.to_string(), value_json: value_json.into() }))
            .await
    }

    pub async fn discard_dead_letters(&self, selector: &DeadLetterSelector) -> Result<Verdict> {
        self.send_command(Kind::Discard(Discard { letters: Some(selector.to_protobuf()) })).await
    }
}
