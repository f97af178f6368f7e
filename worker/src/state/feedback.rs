//! The messages that Hopwise adds to an agent's conversation.

use hopwise_protocol::wire::{Correction, entry::Kind};

/// `Correction::kind` in the checkpoint log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FeedbackKind {
    /// The answer does not match the output schema, or the orchestrator rejected it.
    InvalidOutput,
    UnsupportedCitations,
    /// The reply is empty or truncated, or has a forbidden tool call.
    InvalidReply,
    RepeatedCalls,
    LastTurn,
}

impl FeedbackKind {
    const ALL: [Self; 5] = [
        Self::InvalidOutput,
        Self::UnsupportedCitations,
        Self::InvalidReply,
        Self::RepeatedCalls,
        Self::LastTurn,
    ];

    fn as_str(self) -> &'static str {
        match self {
            Self::InvalidOutput => "output",
            Self::UnsupportedCitations => "citations",
            Self::InvalidReply => "reply",
            Self::RepeatedCalls => "repeat",
            Self::LastTurn => "last_turn",
        }
    }

    pub(super) fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name)
    }

    pub fn to_entry(self, text: impl Into<String>) -> Kind {
        Kind::Correction(Correction { kind: self.as_str().into(), text: text.into() })
    }
}
