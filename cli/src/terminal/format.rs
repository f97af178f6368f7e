//! Human-readable formats for quantities and values.

use std::fmt::Display;

use hopwise_protocol::views::{UsageSubtotal, UsageView};
use serde::Serialize;
use serde_json::Value;

use super::escape::escape_text;

/// Joins the lines of `text` and truncates the result to `max_characters`.
pub fn truncate_to_line(text: &str, max_characters: usize) -> String {
    let replace_whitespace =
        |character| if matches!(character, '\n' | '\r' | '\t') { ' ' } else { character };
    let mut characters = text.trim_end().chars().map(replace_whitespace);
    let mut line: String = characters.by_ref().take(max_characters).collect();
    line.extend(characters.next().map(|_| '…'));
    escape_text(&line).into_owned()
}

pub fn indent_lines(text: &str, prefix: &str) -> String {
    text.lines().map(|line| format!("{}\n", format!("{prefix}{line}").trim_end())).collect()
}

/// Prefixes each line with a bar, so that untrusted `text` cannot imitate the program's own output.
pub fn format_block_quote(text: &str) -> String {
    indent_lines(text, "  │ ")
}

/// Decodes a JSON string, and pretty-prints any other value.
pub fn format_json(json: &str) -> String {
    match serde_json::from_str(json) {
        Ok(Value::String(text)) => text,
        Ok(value) => format!("{value:#}"),
        Err(_) => json.into(),
    }
}

/// The serialized name of a unit variant.
pub fn format_variant(variant: &impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|name| name.as_str().map(String::from)).unwrap_or_default()
}

pub fn format_list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Such as `1 run` or `2 runs`.
pub fn format_count(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

pub fn format_duration(milliseconds: u64) -> String {
    let seconds = milliseconds / 1000;
    match seconds {
        0 => format!("{milliseconds}ms"),
        1..60 => format!("{seconds}.{}s", milliseconds % 1000 / 100),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// Both arguments are Unix milliseconds. `ended` defaults to the current time. Empty if `started` is `None`.
pub fn format_elapsed(started: Option<u64>, ended: Option<u64>) -> String {
    let ended = ended.unwrap_or_else(hopwise_client::get_unix_millis);
    started.map_or_default(|started| format_duration(ended.saturating_sub(started)))
}

pub fn format_age(timestamp: u64) -> String {
    format!("{} ago", format_elapsed(Some(timestamp), None))
}

pub fn format_cost(usd: Option<f64>) -> String {
    match usd {
        None => String::new(),
        Some(usd) if usd >= 1.0 => format!("${usd:.2}"),
        Some(usd) if usd >= 0.001 || usd == 0.0 => format!("${usd:.4}"),
        Some(usd) => format!("${usd:.6}"),
    }
}

pub fn format_percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

pub fn mark_upper_bound(quantity: String, is_upper_bound: bool) -> String {
    if is_upper_bound && !quantity.is_empty() { format!("≤{quantity}") } else { quantity }
}

pub fn count_tokens(usage: &UsageSubtotal) -> u64 {
    usage.input_tokens.saturating_add(usage.output_tokens)
}

pub fn format_usage(usage: &UsageView) -> String {
    let format_total = |total: String, format_part: fn(&UsageSubtotal) -> String| {
        let Some(parts) = usage.measured.zip(usage.estimated) else { return total };
        let [measured, estimated] = [parts.0, parts.1].map(|part| format_part(&part));
        format!("{} ({measured} measured, {estimated} estimated)", mark_upper_bound(total, true))
    };
    let calls = [(usage.model_calls, "model call"), (usage.tool_calls, "tool call")];
    let calls =
        calls.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| format_count(count, noun));
    let tokens = (usage.sum_tokens() > 0).then(|| {
        format_total(format_count(usage.sum_tokens(), "token"), |part| count_tokens(part).to_string())
    });
    let cost =
        usage.cost_usd.map(|usd| format_total(format_cost(Some(usd)), |part| format_cost(part.cost_usd)));
    format_list(calls.chain(tokens).chain(cost))
}

/// The end of an error message about `unknown_name`: the nearest of `candidates`, or else a list of them.
pub fn suggest_alternatives<'a>(unknown_name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    hopwise_config::suggest_name(unknown_name, candidates).unwrap_or_else(|| "there are none".into())
}

#[cfg(test)]
mod tests {
    use hopwise_protocol::wire::{Usage, from_usd};

    use super::*;

    #[test]
    fn durations_are_truncated_to_two_units() {
        let actual = [999, 1000, 59_999, 60_000, 3_599_999, 3_600_000, 90_000_000].map(format_duration);
        assert_eq!(actual, ["999ms", "1.0s", "59.9s", "1m00s", "59m59s", "1h00m", "1d01h"]);
    }

    #[test]
    fn a_small_cost_is_not_rounded_to_zero() {
        let actual = [0.000_02, 0.0123, 12.5].map(|usd| format_cost(Some(usd)));
        assert_eq!(actual, ["$0.000020", "$0.0123", "$12.50"]);
    }

    #[test]
    fn estimated_usage_is_marked_and_separated_from_measured() {
        let exact = Usage {
            input_tokens: 100,
            output_tokens: 8222,
            cost: Some(from_usd(2.5)),
            model_calls: 2,
            ..Usage::default()
        };
        assert_eq!(format_usage(&UsageView::new(&exact, 0)), "2 model calls, 8322 tokens, $2.50");
        let estimated = Usage { estimated_output_tokens: 8192, estimated_cost: from_usd(2.0), ..exact };
        assert_eq!(
            format_usage(&UsageView::new(&estimated, 0)),
            "2 model calls, ≤8322 tokens (130 measured, 8192 estimated), \
             ≤$2.50 ($0.5000 measured, $2.00 estimated)"
        );
    }

    #[test]
    fn formatted_json_preserves_every_digit() {
        assert_eq!(
            format_json("[12345678901234567890123456,3.10]"),
            "[\n  12345678901234567890123456,\n  3.10\n]"
        );
    }

    #[test]
    fn the_nearest_name_is_suggested() {
        assert_eq!(suggest_alternatives("wrtie", ["plan", "write"]), "did you mean `write`?");
        assert_eq!(suggest_alternatives("zzzzz", ["plan", "write"]), "choose from: plan, write");
    }
}
