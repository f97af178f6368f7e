//! Anthropic's Messages API.

use hopwise_http::http::{self, InvalidHeader};
use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::{Map, Value, json};

use crate::conversation::StopReason;
use crate::error::ModelError;
use crate::json::{append_text, as_count, as_text, take_objects};
use crate::output::SchemaDialect;
use crate::provider::{ParsedResponse, Provider, StreamAccumulator, TextCallback, check_part_count};
use crate::request::{HistoryEntry, PreparedRequest};
use crate::tool_calls::ToolCallCollector;
use crate::usage::Usage;

const ENDPOINT_PATH: &str = "/v1/messages";
/// Newer versions reject `temperature`, and compatible servers support only this one.
const API_VERSION: &str = "2023-06-01";

pub(super) struct AnthropicProvider;

impl Provider for AnthropicProvider {
    fn get_default_base_url(&self) -> &'static str {
        "https://api.anthropic.com"
    }

    fn build_endpoint_path(&self, base_path: &str) -> String {
        // OpenAI's base URL ends in `/v1` and Anthropic's does not, so users write either form.
        let prefix = base_path.strip_suffix("/v1").unwrap_or(base_path.trim_suffix(ENDPOINT_PATH));
        format!("{prefix}{ENDPOINT_PATH}")
    }

    fn build_headers(&self, api_key: Option<&str>) -> Result<HeaderMap, InvalidHeader> {
        let mut headers = HeaderMap::new();
        headers.insert("anthropic-version", HeaderValue::from_static(API_VERSION));
        headers.extend(api_key.map(|key| http::parse_header("x-api-key", key)).transpose()?);
        Ok(headers)
    }

    fn get_schema_dialect(&self) -> SchemaDialect {
        SchemaDialect::Anthropic
    }

    fn build_request_body(&self, prepared: &PreparedRequest<'_>) -> Value {
        let PreparedRequest { config, request, .. } = prepared;
        let mut body = json!({"model": config.model, "max_tokens": prepared.get_max_output_tokens(), "stream": config.stream});
        let cache_control =
            config.params.get("cache_control").cloned().unwrap_or_else(|| json!({"type": "ephemeral"}));
        if !request.system_prompt.trim().is_empty() {
            body["system"] = build_text_blocks(request.system_prompt).into();
            // All tasks of an agent have the same system prompt.
            if config.cache {
                body["system"][0]["cache_control"] = cache_control.clone();
            }
        }
        body["messages"] = build_messages(prepared).into();
        if !request.tools.is_empty() {
            body["tools"] =
                request.tools.iter().map(|tool| prepared.encode_tool(tool, "input_schema")).collect();
            if request.forbid_tools {
                body["tool_choice"] = json!({"type": "none"});
            } else if config.cache {
                // A cache write costs extra, so request it only if another turn is likely.
                body["cache_control"] = cache_control;
            }
        }
        if let Some(lowered) = prepared.lower_output_schema() {
            body["output_config"] = json!({"format": {"type": "json_schema", "schema": lowered.schema}});
        }
        body
    }

    fn create_accumulator(&self) -> Box<dyn StreamAccumulator> {
        Box::<BlockAccumulator>::default()
    }

    fn parse_response(
        &self,
        mut response: Value,
        _: &PreparedRequest<'_>,
    ) -> Result<ParsedResponse, ModelError> {
        let mut blocks =
            take_objects(&mut response, "/content").ok_or_else(ModelError::malformed_response)?;
        let stop_reason = match as_text(&response["stop_reason"]) {
            "end_turn" | "stop_sequence" | "tool_use" => StopReason::Completed,
            "max_tokens" | "model_context_window_exceeded" => StopReason::Truncated,
            "refusal" => StopReason::Refused,
            "" => return Err(ModelError::malformed_response()),
            reason => return Err(ModelError::generation_failed(reason)),
        };
        let mut collector = ToolCallCollector::default();
        for block in blocks.iter_mut().filter(|block| block["type"] == "tool_use") {
            let (id, arguments) = collector.add_call(&block["id"], &block["name"], &block["input"]);
            block["id"] = id.into();
            block["input"] = parse_tool_input(&arguments);
        }
        let text_blocks = blocks.iter().filter(|block| block["type"] == "text");
        let text = match response["stop_details"]["explanation"].as_str() {
            Some(explanation) if stop_reason == StopReason::Refused => explanation.into(),
            _ => text_blocks.map(|block| as_text(&block["text"])).collect(),
        };
        let usage = parse_usage(&response["usage"]);
        Ok(ParsedResponse { text, tool_calls: collector.into_calls(), stop_reason, usage, raw_items: blocks })
    }
}

fn build_messages(prepared: &PreparedRequest<'_>) -> Vec<Value> {
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    for entry in prepared.iter_history() {
        let (role, mut blocks) = match entry {
            HistoryEntry::User(text) => ("user", build_text_blocks(text)),
            HistoryEntry::RawTurn(blocks) => ("assistant", blocks),
            HistoryEntry::NeutralTurn { text, calls } => {
                let call_blocks = calls.iter().map(|call| {
                    let input = parse_tool_input(&call.arguments);
                    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
                });
                ("assistant", build_text_blocks(text).into_iter().chain(call_blocks).collect())
            }
            HistoryEntry::ToolResults(results) => {
                let result_blocks = results.iter().map(|(id, result)| {
                    json!({"type": "tool_result", "tool_use_id": id, "content": result.content, "is_error": result.is_error})
                });
                ("user", result_blocks.collect())
            }
        };
        // The API rejects blank text blocks and empty messages, even those that it generated.
        blocks.retain(|block| block["type"] != "text" || !as_text(&block["text"]).trim().is_empty());
        match messages.last_mut() {
            Some((previous_role, previous_blocks)) if *previous_role == role => {
                previous_blocks.append(&mut blocks)
            }
            _ if blocks.is_empty() => {}
            _ => messages.push((role, blocks)),
        }
    }
    messages.into_iter().map(|(role, blocks)| json!({"role": role, "content": blocks})).collect()
}

fn build_text_blocks(text: &str) -> Vec<Value> {
    vec![json!({"type": "text", "text": text})]
}

fn parse_tool_input(arguments: &str) -> Value {
    Value::Object(serde_json::from_str(arguments).unwrap_or_default())
}

fn parse_usage(usage: &Value) -> Option<Usage> {
    let cache_read_tokens = as_count(&usage["cache_read_input_tokens"]);
    let cache_write_tokens = as_count(&usage["cache_creation_input_tokens"]);
    let uncached_tokens = usage["input_tokens"].as_u64()?;
    Some(Usage {
        input_tokens: uncached_tokens.saturating_add(cache_read_tokens).saturating_add(cache_write_tokens),
        cache_read_tokens,
        cache_write_tokens,
        output_tokens: usage["output_tokens"].as_u64()?,
    })
}

#[derive(Default)]
struct BlockAccumulator {
    /// Each content block, with the `index` by which its deltas refer to it.
    blocks: Vec<(u64, Value)>,
    /// `stop_reason` and `stop_details`.
    stop_fields: Map<String, Value>,
    /// Token counts are cumulative, so a later one replaces an earlier one.
    usage: Map<String, Value>,
    has_stopped: bool,
}

impl BlockAccumulator {
    fn apply_block_delta(&mut self, event: &Value, on_text: &mut TextCallback<'_>) -> Result<(), ModelError> {
        let entry = self.blocks.iter_mut().rfind(|(index, _)| event["index"] == *index);
        let (block, delta) = (&mut entry.ok_or_else(ModelError::malformed_response)?.1, &event["delta"]);
        let (field, fragment) = match as_text(&delta["type"]) {
            "text_delta" => ("text", as_text(&delta["text"])),
            "thinking_delta" => ("thinking", as_text(&delta["thinking"])),
            "signature_delta" => ("signature", as_text(&delta["signature"])),
            "input_json_delta" => ("input", as_text(&delta["partial_json"])),
            _ => return Ok(()),
        };
        append_text(&mut block[field], fragment);
        if field == "text" {
            on_text(fragment);
        }
        Ok(())
    }
}

impl StreamAccumulator for BlockAccumulator {
    fn push_event(&mut self, event: Value, on_text: &mut TextCallback<'_>) -> Result<bool, ModelError> {
        match as_text(&event["type"]) {
            "message_start" => {
                merge_non_null_fields(&mut self.usage, &event["message"]["usage"]);
                // This count is provisional, and must not be reported if the final one never arrives.
                self.usage.remove("output_tokens");
            }
            "content_block_start" if event["content_block"].is_object() => {
                self.blocks.push((as_count(&event["index"]), event["content_block"].clone()));
                check_part_count(self.blocks.len())?;
            }
            "content_block_delta" => self.apply_block_delta(&event, on_text)?,
            "message_delta" => {
                merge_non_null_fields(&mut self.stop_fields, &event["delta"]);
                merge_non_null_fields(&mut self.usage, &event["usage"]);
            }
            "message_stop" => self.has_stopped = true,
            _ => {}
        }
        Ok(self.has_stopped)
    }

    fn finish(self: Box<Self>) -> Option<Value> {
        let mut message = Value::Object(self.stop_fields);
        message["content"] = self.blocks.into_iter().map(|(_, block)| block).collect();
        message["usage"] = self.usage.into();
        self.has_stopped.then_some(message)
    }
}

fn merge_non_null_fields(target: &mut Map<String, Value>, source: &Value) {
    let fields = source.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    target.extend(fields.map(|(name, value)| (name.clone(), value.clone())));
}
