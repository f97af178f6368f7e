//! Errors of conversions to and from JSON. Run state stores their messages.

use hopwise_protocol::limits::MAX_VALUE_BYTES;

use crate::limits::{MAX_CREATED_VALUES, MAX_VALUE_DEPTH};

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("the value is larger than {} MiB; pass a smaller part of it", MAX_VALUE_BYTES >> 20)]
    TooLarge,
    #[error("the value has more than {MAX_CREATED_VALUES} new items; split the work")]
    TooManyItems,
    #[error("the value is nested more than {MAX_VALUE_DEPTH} levels deep")]
    TooDeep,
    /// The caller of `meter::with_soft_limit` discards it.
    #[error("the work exceeds the soft limit")]
    SoftLimitExceeded,
    #[error("a value is undefined")]
    Undefined,
    #[error("{0} cannot be written as JSON")]
    NotJson(String),
    #[error(transparent)]
    Syntax(#[from] serde_json::Error),
}
