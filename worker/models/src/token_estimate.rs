//! Estimates a request's input tokens without a tokenizer.

use crate::config::ModelConfig;
use crate::conversation::{Message, Request};
use crate::output::{SchemaDialect, lower_schema};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputTokenEstimate {
    /// The amount for a budget reservation. It assumes at least one byte per token, and reuses the
    /// provider's count for the last turn, so `system_prompt` and `tools` must be unchanged.
    pub upper_bound: u64,
    /// The amount for rate limiting, which is corrected once the actual usage is known.
    pub expected: u64,
}

/// The delimiters that a chat template adds to each message, call and tool.
const PART_OVERHEAD_BYTES: usize = 32;
/// A chat template's preamble.
const PREAMBLE_TOKENS: u64 = 128;
/// The instructions that a provider adds about tools or an output schema.
const TOOL_PREAMBLE_TOKENS: u64 = 1024;
const AVERAGE_BYTES_PER_TOKEN: u64 = 4;

pub(crate) fn estimate_input_tokens(
    config: &ModelConfig,
    request: &Request<'_>,
    dialect: SchemaDialect,
) -> InputTokenEstimate {
    let last_counted_turn =
        request.messages.iter().enumerate().rev().find_map(|(index, message)| match message {
            Message::Assistant(turn) if turn.get_raw_json(config).is_some() => {
                Some((index, turn.usage?.total_tokens()))
            }
            _ => None,
        });
    let (counted_tokens, mut uncounted_bytes, uncounted_messages) = match last_counted_turn {
        Some((index, tokens)) => (tokens, 0, &request.messages[index + 1..]),
        None => {
            let tool_sizes = request.tools.iter().map(|tool| {
                PART_OVERHEAD_BYTES
                    + tool.name.len()
                    + tool.description.len()
                    + tool.parameters.to_string().len()
            });
            (0, request.system_prompt.len() + tool_sizes.sum::<usize>(), request.messages)
        }
    };
    uncounted_bytes +=
        uncounted_messages.iter().map(|message| count_message_bytes(config, message)).sum::<usize>();
    let schema = request.output_schema.and_then(|schema| lower_schema(schema, dialect));
    uncounted_bytes += schema.map_or(0, |lowered| lowered.schema.to_string().len());

    let has_short_preamble = request.tools.is_empty() && request.output_schema.is_none();
    let preamble_tokens = if has_short_preamble { PREAMBLE_TOKENS } else { TOOL_PREAMBLE_TOKENS };
    InputTokenEstimate {
        upper_bound: counted_tokens.saturating_add(uncounted_bytes as u64 + preamble_tokens),
        expected: counted_tokens.saturating_add((uncounted_bytes as u64).div_ceil(AVERAGE_BYTES_PER_TOKEN)),
    }
}

pub(crate) fn count_message_bytes(config: &ModelConfig, message: &Message) -> usize {
    let content_bytes = match message {
        Message::User(text) => text.len(),
        Message::ToolResults(results) => results
            .iter()
            .map(|result| PART_OVERHEAD_BYTES + result.call_id.len() + result.content.len())
            .sum(),
        Message::Assistant(turn) => turn.get_raw_json(config).map(str::len).unwrap_or_else(|| {
            let call_sizes = turn
                .tool_calls
                .iter()
                .map(|call| PART_OVERHEAD_BYTES + call.name.len() + call.arguments.len());
            turn.text.len() + call_sizes.sum::<usize>()
        }),
    };
    PART_OVERHEAD_BYTES + content_bytes
}
