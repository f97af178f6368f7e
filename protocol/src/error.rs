use std::fmt::Display;

/// An error in decoding a message or a stored document.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the message cannot be read: {0}")]
    Malformed(String),
    #[error("the message has format {0}, which is newer than this program reads; upgrade Hopwise")]
    NewerFormat(u32),
}

impl DecodeError {
    pub fn malformed(cause: impl Display) -> Self {
        Self::Malformed(cause.to_string())
    }
}
