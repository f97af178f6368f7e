//! Encodes one request and decodes its response, through the model's [`Provider`].

use serde_json::{Map, Value};

use crate::api::Api;
use crate::config::ModelConfig;
use crate::conversation::{Request, StopReason, ToolSpec, Turn, TurnOrigin};
use crate::error::ModelError;
use crate::provider::{ParsedResponse, Provider};
use crate::providers::get_provider;
use crate::request::PreparedRequest;
use crate::stream::StreamDecoder;

pub(crate) struct Codec<'a> {
    provider: &'static dyn Provider,
    prepared: PreparedRequest<'a>,
}

impl<'a> Codec<'a> {
    pub fn new(config: &'a ModelConfig, request: &'a Request<'a>) -> Self {
        let provider = get_provider(config.api);
        Self { provider, prepared: PreparedRequest::new(config, request, provider.get_schema_dialect()) }
    }

    pub fn encode_request(&self) -> Value {
        let mut body = self.provider.build_request_body(&self.prepared);
        if let Value::Object(fields) = &mut body {
            self.merge_params(fields);
        }
        body
    }

    fn merge_params(&self, body: &mut Map<String, Value>) {
        for (name, value) in &self.prepared.config.params {
            match (name.as_str(), body.get_mut(name), value) {
                (_, _, Value::Null) => drop(body.shift_remove(name)),
                ("tool_choice" | "parallel_tool_calls", ..) if self.prepared.request.tools.is_empty() => {}
                ("tool_choice" | "response_format", Some(_), _) => {}
                // These objects contain both the output schema and settings such as `effort`.
                ("text" | "output_config", Some(Value::Object(generated)), Value::Object(configured)) => {
                    for (name, value) in configured {
                        generated.entry(name).or_insert_with(|| value.clone());
                    }
                }
                _ => drop(body.insert(name.clone(), value.clone())),
            }
        }
    }

    pub fn create_stream_decoder(&self) -> StreamDecoder {
        StreamDecoder::new(self.provider.create_accumulator())
    }

    pub fn decode_response(&self, response: Value) -> Result<Turn, ModelError> {
        let ParsedResponse { text, mut tool_calls, stop_reason, usage, raw_items } =
            self.provider.parse_response(response, &self.prepared)?;
        // Every request has input, so 0 means that the server does not count tokens.
        let usage = usage.filter(|usage| usage.input_tokens > 0);
        if stop_reason != StopReason::Completed {
            return Ok(Turn { text, stop_reason, usage, ..Turn::default() });
        }
        for call in &mut tool_calls {
            call.name = self.prepared.tool_names.decode_name(&call.name).to_owned();
        }
        let config = self.prepared.config;
        let origin = TurnOrigin {
            api: config.api,
            model: config.model.clone(),
            raw: Value::from(raw_items).to_string(),
        };
        let stop_reason = if tool_calls.is_empty() { StopReason::Completed } else { StopReason::ToolUse };
        Ok(Turn { text, tool_calls, stop_reason, usage, origin: Some(origin) })
    }
}

/// Decodes a streamed response from memory, for tests and the fuzzer.
#[doc(hidden)]
pub fn read_stream<'a>(
    api: Api,
    tools: &[ToolSpec],
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Turn, ModelError> {
    let (config, request) = (ModelConfig::new(api, "m"), Request { tools, ..Request::default() });
    let codec = Codec::new(&config, &request);
    let mut decoder = codec.create_stream_decoder();
    for chunk in chunks {
        decoder.push_chunk(chunk, &mut |_| {})?;
    }
    codec.decode_response(decoder.finish(&mut |_| {})?)
}
