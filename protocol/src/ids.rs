//! Ids that are valid subject tokens, and ids that every orchestrator derives deterministically.

use std::{borrow::Borrow, fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const MAX_TOKEN_BYTES: usize = 128;

/// Exactly one subject token: it has no separator or wildcard, so it cannot match another subject.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SubjectToken(Arc<str>);

pub type QueueName = SubjectToken;
pub type RunId = SubjectToken;
pub type TaskId = SubjectToken;
pub type WorkflowName = SubjectToken;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a valid name; use 1 to {MAX_TOKEN_BYTES} letters, digits, `-` and `_`")]
pub struct InvalidSubjectToken(String);

impl FromStr for SubjectToken {
    type Err = InvalidSubjectToken;

    fn from_str(text: &str) -> Result<Self, InvalidSubjectToken> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        if (1..=MAX_TOKEN_BYTES).contains(&text.len()) && text.bytes().all(is_allowed) {
            Ok(Self(text.into()))
        } else {
            Err(InvalidSubjectToken(text.chars().take(2 * MAX_TOKEN_BYTES).collect()))
        }
    }
}

impl TryFrom<String> for SubjectToken {
    type Error = InvalidSubjectToken;

    fn try_from(text: String) -> Result<Self, InvalidSubjectToken> {
        text.parse()
    }
}

impl From<Uuid> for SubjectToken {
    fn from(id: Uuid) -> Self {
        Self((*id.simple().encode_lower(&mut Uuid::encode_buffer())).into())
    }
}

impl SubjectToken {
    pub fn random() -> Self {
        Uuid::new_v4().into()
    }

    /// The placeholder for a name that is missing or is not a valid token.
    pub fn unknown() -> Self {
        Self("_unknown".into())
    }

    /// The id of the run that a submission with this `message_id` starts.
    pub fn from_message_id(message_id: &str) -> RunId {
        message_id.parse().unwrap_or_else(|_| derive_uuid(ROOT_UUID, message_id).into())
    }
}

impl Deref for SubjectToken {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for SubjectToken {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for SubjectToken {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

/// The UUIDv5 namespace at the root of every derived id.
pub const ROOT_UUID: Uuid = Uuid::from_u128(0x6f1d_93c4_52b7_4e0a_9a61_c3d8_07be_25f4);

pub fn derive_uuid(parent: Uuid, name: &str) -> Uuid {
    Uuid::new_v5(&parent, name.as_bytes())
}

/// The `message_id` of one dispatch of a task.
pub fn derive_dispatch_id(task: Uuid, dispatch: u32) -> Uuid {
    Uuid::new_v5(&task, &dispatch.to_be_bytes())
}

/// The `message_id` of the outcome of the dispatch whose `message_id` is `dispatch_id`.
pub fn derive_outcome_id(dispatch_id: &str) -> String {
    format!("{dispatch_id}-outcome")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_message_id_maps_to_a_stable_valid_token() {
        for id in ["a.b", "*", ">", "", "a b", "é", "a\r\nPUB x", &"x".repeat(129)] {
            assert!(id.parse::<SubjectToken>().is_err(), "{id:?}");
            assert_eq!(SubjectToken::from_message_id(id), SubjectToken::from_message_id(id));
            assert!(SubjectToken::from_message_id(id).parse::<SubjectToken>().is_ok());
        }
        assert_ne!(SubjectToken::from_message_id("a.b"), SubjectToken::from_message_id("a b"));
        assert_eq!(&*SubjectToken::from_message_id("order-42"), "order-42");
    }
}
