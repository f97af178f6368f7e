//! Durations such as `500ms`, `1h30m` and `7d`.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};

/// The input is omitted, because an expanded `${VAR}` can be a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a duration with a unit, such as 500ms, 30s, 10m, 1h30m or 7d")]
pub struct InvalidDuration;

/// Parses `0`, or a non-negative duration in units up to weeks, also in ISO 8601. A day is 24 hours.
/// The caller checks the range.
pub fn parse_duration(text: &str) -> Result<Duration, InvalidDuration> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    // `Span` has days and weeks, but limits each unit's count more than `SignedDuration` does.
    text.parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .or_else(|_| text.parse::<SignedDuration>())
        .ok()
        .and_then(|duration| duration.try_into().ok())
        .ok_or(InvalidDuration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_units_from_milliseconds_to_weeks() {
        for (text, expected) in [
            ("0", Duration::ZERO),
            ("0s", Duration::ZERO),
            ("500ms", Duration::from_millis(500)),
            ("1.5s", Duration::from_millis(1500)),
            ("1h30m", Duration::from_mins(90)),
            ("1h 30m", Duration::from_mins(90)),
            ("PT90M", Duration::from_mins(90)),
            ("720h", Duration::from_hours(720)),
            ("7d", Duration::from_hours(168)),
            ("1w", Duration::from_hours(168)),
        ] {
            assert_eq!(parse_duration(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn rejects_missing_units_negative_values_and_calendar_units() {
        for text in ["", "30", "soon", "-1s", "1s ago", "1mo", "1y"] {
            assert_eq!(parse_duration(text), Err(InvalidDuration), "{text}");
        }
    }
}
