//! The `http` kind, which sends one request for each call.

mod template;

use std::collections::HashMap;

use hopwise_http::http::{self, InvalidHeader};
use hopwise_http::json_text::parse_top_level;
use hopwise_http::run_blocking;
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder};
use serde::Serializer;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use self::template::{InvalidArgument, InvalidTemplate, UrlTemplate, append_query_arguments};
use crate::config::HttpConfig;
use crate::error::CallError;
use crate::http_response::{convert_transport_error, get_content_type, read_error_response};
use crate::kind::{BoxFuture, Call, ToolDefinition, ToolKind, require_object};
use crate::output::decode_text;
use crate::text_conversion::TextFormat;

const SUPPORTED_METHODS: [Method; 6] =
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidHttpConfig {
    #[error("`{0}` is not a supported method; use GET, HEAD, POST, PUT, PATCH or DELETE")]
    Method(String),
    #[error(transparent)]
    Url(#[from] InvalidTemplate),
    #[error(transparent)]
    Header(#[from] InvalidHeader),
}

#[derive(Debug)]
pub(super) struct HttpKind {
    name: String,
    url_template: UrlTemplate,
    method: Method,
    headers: HeaderMap,
}

impl ToolKind for HttpKind {
    fn list_static_tools(&self) -> Option<Vec<ToolDefinition>> {
        let build_property = |name: &str| (name.into(), json!({"type": ["string", "number", "boolean"]}));
        let properties: Map<_, _> = self.url_template.list_placeholders().map(build_property).collect();
        let required: Vec<_> = properties.keys().collect();
        Some(vec![ToolDefinition {
            member_name: None,
            description: format!("Calls `{}`.", self.name),
            parameters: Some(json!({"type": "object", "properties": properties, "required": required})),
            is_idempotent: self.method.is_safe(),
        }])
    }

    fn call<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<String, CallError>> {
        Box::pin(async move {
            let request = run_blocking(call.arguments_json.len(), || self.build_request(call)).await?;
            let (body, content_type) = call.enforce_deadline(self.send_request(request, call)).await?;
            let media_type = content_type.split(';').next().unwrap_or_default().trim();
            let is_json = media_type.ends_with("/json") || media_type.ends_with("+json");
            let format = if is_json { TextFormat::Json } else { TextFormat::Undeclared };
            run_blocking(body.len(), || call.convert_text(&decode_text(&body, &content_type), format)).await
        })
    }

    fn has_shallow_schema(&self) -> bool {
        true
    }
}

impl HttpKind {
    pub fn new(name: &str, config: &HttpConfig) -> Result<Self, InvalidHttpConfig> {
        let method_name = config.method.as_deref().unwrap_or("GET").to_ascii_uppercase();
        let method = SUPPORTED_METHODS.into_iter().find(|method| method.as_str() == method_name);
        Ok(Self {
            name: name.into(),
            method: method.ok_or(InvalidHttpConfig::Method(method_name))?,
            url_template: UrlTemplate::new(config.url.expose())?,
            headers: http::parse_headers(&config.headers)?,
        })
    }

    /// Arguments without a placeholder go into the JSON body or, for a method without one, the query.
    fn build_request(&self, call: &Call<'_>) -> Result<RequestBuilder, CallError> {
        let convert_error = |error: InvalidArgument| CallError::invalid_request(error.to_string());
        let has_body = matches!(self.method, Method::POST | Method::PUT | Method::PATCH);
        let mut arguments = if has_body {
            require_object(parse_top_level(call.arguments_json))
        } else {
            call.parse_arguments()
        }?;
        let mut url = self.url_template.render_url(&arguments).map_err(convert_error)?;
        arguments
            .retain(|name, _| self.url_template.list_placeholders().all(|placeholder| placeholder != name));
        if has_body {
            return Ok(http::get_client()
                .request(self.method.clone(), url)
                .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
                .body(
                    copy_fields(call.arguments_json, &arguments).map_err(CallError::unparsable_arguments)?,
                ));
        }
        append_query_arguments(&mut url, &arguments).map_err(convert_error)?;
        Ok(http::get_client().request(self.method.clone(), url))
    }

    /// Returns the response's body and content type.
    async fn send_request(
        &self,
        request: RequestBuilder,
        call: &Call<'_>,
    ) -> Result<(Vec<u8>, String), CallError> {
        let (key_name, key_value) = http::parse_header("idempotency-key", call.idempotency_key)
            .map_err(|error| CallError::invalid_request(error.to_string()))?;
        let request = request.header(key_name, key_value).headers(self.headers.clone());
        let mut response = request.send().await.map_err(convert_transport_error)?;

        let status = response.status().as_u16();
        let add_status = |error| CallError { http_status: Some(status), ..error };
        match status {
            200..300 => {}
            // In the Post/Redirect/Get pattern, a redirect signals success.
            301..=303 if !call.is_idempotent => {
                return Err(add_status(CallError::unknown(format!(
                    "HTTP {status}: a redirect, which may mean that it was done"
                ))));
            }
            // The upstream service may have processed the request, so it must not be retried automatically.
            502 | 504 | 520 | 524 if !call.is_idempotent => {
                return Err(add_status(CallError::permanent(format!(
                    "HTTP {status} from a gateway; the service behind it may have acted"
                ))));
            }
            300..400 => {
                return Err(add_status(CallError::permanent(format!(
                    "HTTP {status}: a redirect; put the final address in `url`"
                ))));
            }
            _ => return Err(read_error_response(response).await),
        }
        let body = http::read_large_body(&mut response, MAX_VALUE_BYTES, Some(call.reservation))
            .await
            .map_err(convert_transport_error)?;
        if body.len() > MAX_VALUE_BYTES {
            return Err(call.create_size_error());
        }
        Ok((body, get_content_type(&response)))
    }
}

/// A JSON object with the fields of `object_json` that `selected_fields` has.
fn copy_fields(object_json: &str, selected_fields: &Map<String, Value>) -> serde_json::Result<Vec<u8>> {
    let fields: HashMap<String, &RawValue> = serde_json::from_str(object_json)?;
    let mut json = Vec::with_capacity(object_json.len());
    serde_json::Serializer::new(&mut json)
        .collect_map(selected_fields.keys().filter_map(|name| fields.get_key_value(name)))?;
    Ok(json)
}
