//! A task's transcript as text.

use hopwise_client::{ToolOutput, TranscriptCall, TranscriptEntry, TranscriptEvent};

use super::format::{format_block_quote, format_cost, format_json, mark_upper_bound, truncate_to_line};

const MAX_HEADING_CHARACTERS: usize = 200;

pub fn format_section(heading: &str, body: &str) -> String {
    format!("\n{}\n{}", truncate_to_line(heading, MAX_HEADING_CHARACTERS), format_block_quote(body))
}

pub fn format_transcript(entries: &[TranscriptEntry]) -> String {
    entries.iter().map(|entry| format_event(&entry.event)).collect()
}

fn format_event(event: &TranscriptEvent) -> String {
    match event {
        TranscriptEvent::Claim { attempt, starts_retry: true, .. } => format!("\n(attempt {attempt})\n"),
        TranscriptEvent::Prompt { system, prompt, .. } => {
            format_section("Instructions", system) + &format_section("Prompt", prompt)
        }
        TranscriptEvent::ModelReply {
            model,
            text,
            calls,
            input_tokens,
            output_tokens,
            cost_usd,
            is_estimated,
            error,
        } => {
            let mark_estimate = |quantity| mark_upper_bound(quantity, *is_estimated);
            let cost = cost_usd.map_or_default(|usd| format!(", {}", mark_estimate(format_cost(Some(usd)))));
            let [input, output] = [input_tokens, output_tokens].map(|count| mark_estimate(count.to_string()));
            let mut sections =
                format_section(&format!("Model {model} ({input} tokens in, {output} out{cost})"), text);
            if !error.is_empty() {
                sections += &format_section("Not an answer", error);
            }
            sections.extend(calls.iter().map(format_call));
            sections
        }
        TranscriptEvent::DirectToolCall(call) => format_call(call),
        TranscriptEvent::ToolResult { call_id, tool, output } => {
            let tool = tool.as_ref().unwrap_or(call_id);
            match output {
                ToolOutput::Json(json) => format_section(&format!("Result of {tool}"), &format_json(json)),
                ToolOutput::Error(error) => format_section(&format!("Error of {tool}"), error),
            }
        }
        TranscriptEvent::Correction { kind, text } => format_section(&format!("Hopwise ({kind})"), text),
        TranscriptEvent::Claim { .. } | TranscriptEvent::ModelIntent | TranscriptEvent::ToolIntent { .. } => {
            String::new()
        }
    }
}

fn format_call(call: &TranscriptCall) -> String {
    format_section(&format!("Call of {}", call.tool), &format_json(&call.arguments_json))
}
