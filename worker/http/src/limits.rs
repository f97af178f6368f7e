//! The `rate` and `timeout` settings of the worker configuration.

use std::num::NonZeroU64;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

/// Keeps `Instant + timeout` from overflowing.
const MAX_TIMEOUT: Duration = Duration::from_hours(30 * 24);

/// A rate limit that all workers share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    pub requests_per_minute: Option<NonZeroU64>,
    /// Input plus output tokens. For models only.
    pub tokens_per_minute: Option<NonZeroU64>,
}

/// A duration with a unit, such as `500ms`, `30s` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Timeout(pub Duration);

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a timeout; write a number and a unit, such as 500ms, 30s or 2h, up to 720h")]
pub struct InvalidTimeout(String);

impl TryFrom<String> for Timeout {
    type Error = InvalidTimeout;

    fn try_from(text: String) -> Result<Self, InvalidTimeout> {
        match hopwise_config::parse_duration(&text) {
            Ok(duration) if !duration.is_zero() && duration <= MAX_TIMEOUT => Ok(Self(duration)),
            _ => Err(InvalidTimeout(text)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_requires_a_unit_and_a_value_in_range() {
        let parse_millis =
            |text: &str| Timeout::try_from(text.to_owned()).ok().map(|timeout| timeout.0.as_millis());
        assert_eq!(parse_millis("500ms"), Some(500));
        assert_eq!(parse_millis("1.5s"), Some(1500));
        assert_eq!(parse_millis("1h 30m"), Some(5_400_000));
        assert_eq!(parse_millis("7d"), Some(604_800_000));
        for invalid in ["", "30", "0", "0s", "-1s", "soon", "721h"] {
            assert_eq!(parse_millis(invalid), None, "{invalid}");
        }
    }
}
