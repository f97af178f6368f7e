//! OpenAI's Responses API, used without server-side state.

use hopwise_http::http::InvalidHeader;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use super::openai;
use crate::conversation::StopReason;
use crate::error::ModelError;
use crate::json::{as_slice, as_text, take_objects};
use crate::output::SchemaDialect;
use crate::provider::{ParsedResponse, Provider, StreamAccumulator, TextCallback, check_part_count};
use crate::request::{HistoryEntry, PreparedRequest};
use crate::tool_calls::ToolCallCollector;

const ENDPOINT_PATH: &str = "/responses";

pub(super) struct ResponsesProvider;

impl Provider for ResponsesProvider {
    fn get_default_base_url(&self) -> &'static str {
        openai::DEFAULT_BASE_URL
    }

    fn build_endpoint_path(&self, base_path: &str) -> String {
        format!("{}{ENDPOINT_PATH}", base_path.trim_suffix(ENDPOINT_PATH))
    }

    fn build_headers(&self, api_key: Option<&str>) -> Result<HeaderMap, InvalidHeader> {
        openai::build_headers(api_key)
    }

    fn get_schema_dialect(&self) -> SchemaDialect {
        SchemaDialect::Openai
    }

    fn build_request_body(&self, prepared: &PreparedRequest<'_>) -> Value {
        let PreparedRequest { config, request, .. } = prepared;
        let mut body = json!({
            "model": config.model,
            "max_output_tokens": prepared.get_max_output_tokens(),
            "stream": config.stream,
            // By default OpenAI retains the conversation for a month.
            "store": false,
        });
        if !request.system_prompt.is_empty() {
            body["instructions"] = request.system_prompt.into();
        }
        body["input"] = build_input_items(prepared).into();
        if !request.tools.is_empty() {
            let tools = request.tools.iter().map(|tool| {
                let mut tool = prepared.encode_tool(tool, "parameters");
                tool["type"] = "function".into();
                // If `strict` is omitted, the API makes every optional argument required.
                tool["strict"] = false.into();
                tool
            });
            body["tools"] = tools.collect();
            if request.forbid_tools {
                body["tool_choice"] = "none".into();
            }
        }
        if let Some(lowered) = prepared.lower_output_schema() {
            let (is_strict, schema) = (lowered.is_strict, lowered.schema);
            let format =
                json!({"type": "json_schema", "name": "output", "strict": is_strict, "schema": schema});
            body["text"] = json!({"format": format});
        }
        body
    }

    fn create_accumulator(&self) -> Box<dyn StreamAccumulator> {
        Box::<ItemAccumulator>::default()
    }

    fn parse_response(
        &self,
        mut response: Value,
        prepared: &PreparedRequest<'_>,
    ) -> Result<ParsedResponse, ModelError> {
        let mut items = take_objects(&mut response, "/output").ok_or_else(ModelError::malformed_response)?;
        let mut collector = ToolCallCollector::default();
        for item in items.iter_mut().filter(|item| item["type"] == "function_call") {
            let (id, arguments) = collector.add_call(&item["call_id"], &item["name"], &item["arguments"]);
            item["call_id"] = id.into();
            item["arguments"] = arguments.into();
        }
        let refusal = join_content(&items, "refusal");
        let counts = &response["usage"];
        let usage = openai::parse_usage(
            &counts["input_tokens"],
            &counts["input_tokens_details"],
            &counts["output_tokens"],
        );
        let is_at_token_limit =
            usage.is_some_and(|usage| usage.output_tokens == prepared.get_max_output_tokens());
        let stop_reason =
            match (as_text(&response["status"]), as_text(&response["incomplete_details"]["reason"])) {
                _ if !refusal.is_empty() => StopReason::Refused,
                // llama.cpp reports a truncated response as `completed`.
                ("completed", _) if is_at_token_limit => StopReason::Truncated,
                ("completed", _) => StopReason::Completed,
                ("incomplete", "content_filter") => StopReason::Refused,
                ("incomplete", _) => StopReason::Truncated,
                (status, _) => return Err(ModelError::generation_failed(status)),
            };
        let text = if refusal.is_empty() { join_content(&items, "text") } else { refusal };
        Ok(ParsedResponse { text, tool_calls: collector.into_calls(), stop_reason, usage, raw_items: items })
    }
}

fn build_input_items(prepared: &PreparedRequest<'_>) -> Vec<Value> {
    let build_message = |role, text| json!({"type": "message", "role": role, "content": text});
    let mut items = Vec::new();
    for entry in prepared.iter_history() {
        match entry {
            HistoryEntry::User(text) => items.push(build_message("user", text)),
            HistoryEntry::RawTurn(raw_items) => items.extend(raw_items),
            HistoryEntry::NeutralTurn { text, calls } => {
                items.extend((!text.is_empty()).then(|| build_message("assistant", text)));
                items.extend(calls.iter().map(|call| {
                    json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments})
                }));
            }
            HistoryEntry::ToolResults(results) => items.extend(results.iter().map(|(id, result)| {
                json!({"type": "function_call_output", "call_id": id, "output": openai::format_tool_result(result)})
            })),
        }
    }
    items
}

/// Concatenates `field` of each content part, omitting `commentary` messages if there is a `final_answer`.
fn join_content(items: &[Value], field: &str) -> String {
    let has_final_answer = items.iter().any(|item| item["phase"] == "final_answer");
    items
        .iter()
        .filter(|item| item["type"] == "message" && (!has_final_answer || item["phase"] != "commentary"))
        .flat_map(|message| as_slice(&message["content"]))
        .map(|part| as_text(&part[field]))
        .collect()
}

#[derive(Default)]
struct ItemAccumulator {
    completed_items: Vec<Value>,
    response: Option<Value>,
}

impl StreamAccumulator for ItemAccumulator {
    fn push_event(&mut self, mut event: Value, on_text: &mut TextCallback<'_>) -> Result<bool, ModelError> {
        match as_text(&event["type"]) {
            "response.output_text.delta" => on_text(as_text(&event["delta"])),
            "response.output_item.done" => self.completed_items.push(event["item"].take()),
            "response.completed" | "response.incomplete" => self.response = Some(event["response"].take()),
            "response.failed" => return Err(ModelError::from_payload(&event["response"]["error"])),
            _ => {}
        }
        check_part_count(self.completed_items.len())?;
        Ok(self.response.is_some())
    }

    fn finish(self: Box<Self>) -> Option<Value> {
        let mut response = self.response.filter(Value::is_object)?;
        // Only the streamed items are guaranteed to contain the encrypted reasoning.
        if self.completed_items.len() >= as_slice(&response["output"]).len() {
            response["output"] = self.completed_items.into();
        }
        Some(response)
    }
}
