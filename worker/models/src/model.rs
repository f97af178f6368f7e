//! One configured model, and the HTTP request that calls it.

use std::time::Duration;

use hopwise_http::memory::Reservation;
use hopwise_http::{Redactor, Secret, http, run_blocking};
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Response, Url};
use tokio::time::timeout;

use crate::codec::Codec;
use crate::config::{ConfigError, ModelConfig};
use crate::conversation::{Request, Turn};
use crate::error::ModelError;
use crate::provider::TextCallback;
use crate::providers::get_provider;
use crate::stream::{StreamDecoder, parse_payload};
use crate::token_estimate::{self, InputTokenEstimate};
use crate::usage::Price;

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_mins(5);
/// A connection is reused only if the body is read to its end, which directly follows the last event.
const BODY_DRAIN_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_ERROR_BODY_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct Model {
    config: ModelConfig,
    url: Secret,
    /// The only part of `url` that an error message may contain.
    host_and_port: String,
    headers: HeaderMap,
    redactor: Redactor,
}

impl Model {
    /// Validates `config` without connecting.
    pub fn new(mut config: ModelConfig) -> Result<Self, ConfigError> {
        let url = build_endpoint_url(&config).map_err(ConfigError::InvalidBaseUrl)?;
        let host = url.host_str().unwrap_or_default();
        config.normalize_settings(host)?;

        let mut redactor = Redactor::default();
        redactor.register_secrets(&config.headers);
        redactor.register_secrets(config.api_key.iter().map(|key| ("api_key", key)));
        redactor.register_url_secrets(url.as_str());
        Ok(Self {
            host_and_port: url.port().map_or(host.into(), |port| format!("{host}:{port}")),
            headers: build_headers(&config)?,
            url: url.into(),
            redactor,
            config,
        })
    }

    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    pub fn price(&self) -> Option<&Price> {
        self.config.price.as_ref()
    }

    /// The maximum duration of [`Self::call`].
    pub fn timeout(&self) -> Duration {
        self.config.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0)
    }

    pub fn max_output_tokens(&self) -> u64 {
        self.config.max_output_tokens.get()
    }

    pub fn estimate_input_tokens(&self, request: &Request<'_>) -> InputTokenEstimate {
        let schema_dialect = get_provider(self.config.api).get_schema_dialect();
        token_estimate::estimate_input_tokens(&self.config, request, schema_dialect)
    }

    /// Requests the next turn. `on_text` receives each text delta, even if the call later fails.
    /// Dropping the future aborts the request.
    pub async fn call(
        &self,
        request: &Request<'_>,
        on_text: impl FnMut(&str) + Send,
    ) -> Result<Turn, ModelError> {
        self.call_with_reservation(request, &Reservation::for_response(), on_text).await
    }

    /// Like [`Self::call`], but `reservation` continues to hold the memory of the turn.
    pub async fn call_with_reservation(
        &self,
        request: &Request<'_>,
        reservation: &Reservation,
        mut on_text: impl FnMut(&str) + Send,
    ) -> Result<Turn, ModelError> {
        // Boxed, so that the future of a task that is not calling a model stays small.
        let response = Box::pin(self.send_request(request, reservation, &mut on_text));
        let result = timeout(self.timeout(), response).await.unwrap_or_else(|_| {
            Err(ModelError::invalid_response(format!(
                "no complete response within {:?} (`timeout`)",
                self.timeout()
            )))
        });
        result.map_err(|error| {
            let reason = self.redactor.redact_error(&error.message);
            ModelError {
                message: format!("{} at {}: {reason}", self.config.model, self.host_and_port),
                ..error
            }
        })
    }

    async fn send_request(
        &self,
        request: &Request<'_>,
        reservation: &Reservation,
        on_text: &mut TextCallback<'_>,
    ) -> Result<Turn, ModelError> {
        let codec = Codec::new(&self.config, request);
        let builder = http::get_client().post(self.url.expose()).headers(self.headers.clone());
        let request_bytes = request
            .messages
            .iter()
            .map(|message| token_estimate::count_message_bytes(&self.config, message))
            .sum();
        let body = run_blocking(request_bytes, || codec.encode_request().to_string()).await;
        let pending_response = builder.body(body).send();
        let mut response = self.apply_idle_timeout(pending_response).await?;

        if !response.status().is_success() {
            let body = self.apply_idle_timeout(http::read_body(&mut response, MAX_ERROR_BODY_BYTES)).await;
            let status = response.status().as_u16();
            return Err(ModelError::from_status(status, response.headers(), &body.unwrap_or_default()));
        }
        // Some servers ignore `stream` and send a single JSON body.
        if self.config.stream && !http::get_header(response.headers(), "content-type").contains("/json") {
            let decoder =
                self.read_stream(response, codec.create_stream_decoder(), reservation, on_text).await?;
            let byte_count = decoder.estimate_content_bytes();
            return run_blocking(byte_count, || codec.decode_response(decoder.finish(on_text)?)).await;
        }
        let body = http::read_large_body(&mut response, MAX_VALUE_BYTES, Some(reservation))
            .await
            .map_err(ModelError::from_transport)?;
        check_response_size(body.len())?;
        let turn = run_blocking(body.len(), || codec.decode_response(parse_payload(&body)?)).await?;
        on_text(&turn.text);
        Ok(turn)
    }

    async fn read_stream(
        &self,
        mut response: Response,
        mut decoder: StreamDecoder,
        reservation: &Reservation,
        on_text: &mut TextCallback<'_>,
    ) -> Result<StreamDecoder, ModelError> {
        let mut byte_count = 0;
        while let Some(chunk) = self.apply_idle_timeout(response.chunk()).await? {
            byte_count += chunk.len();
            check_response_size(byte_count)?;
            reservation.grow_for_response(decoder.estimate_content_bytes() + chunk.len()).await;
            let parsed_bytes = if chunk.contains(&b'\n') { decoder.pending_bytes() } else { 0 };
            if run_blocking(parsed_bytes, || decoder.push_chunk(&chunk, on_text)).await? {
                let _ =
                    timeout(BODY_DRAIN_TIMEOUT, http::read_body(&mut response, MAX_ERROR_BODY_BYTES)).await;
                break;
            }
        }
        Ok(decoder)
    }

    async fn apply_idle_timeout<T>(
        &self,
        operation: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, ModelError> {
        let idle_timeout = match self.config.idle_timeout {
            // Without streaming, the connection is idle until the response is complete.
            _ if !self.config.stream => self.timeout(),
            Some(configured) => configured.0,
            None => DEFAULT_IDLE_TIMEOUT,
        };
        match timeout(idle_timeout, operation).await {
            Ok(result) => result.map_err(ModelError::from_transport),
            Err(_) => {
                Err(ModelError::invalid_response(format!("no data for {idle_timeout:?} (`idle_timeout`)")))
            }
        }
    }
}

/// A stream uses a few hundred bytes per token, so real responses stay far below `MAX_VALUE_BYTES`.
fn check_response_size(byte_count: usize) -> Result<(), ModelError> {
    if byte_count > MAX_VALUE_BYTES {
        return Err(ModelError::invalid_response(format!(
            "the response is larger than {} MiB",
            MAX_VALUE_BYTES >> 20
        )));
    }
    Ok(())
}

fn build_endpoint_url(config: &ModelConfig) -> Result<Url, http::InvalidUrl> {
    let provider = get_provider(config.api);
    let mut url =
        http::parse_url(config.base_url.as_ref().map_or(provider.get_default_base_url(), Secret::expose))?;
    url.set_path(&provider.build_endpoint_path(url.path().trim_end_matches('/')));
    Ok(url)
}

fn build_headers(config: &ModelConfig) -> Result<HeaderMap, http::InvalidHeader> {
    let api_key = config.api_key.as_ref().map(|key| key.expose().trim());
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    headers.extend(get_provider(config.api).build_headers(api_key)?);
    headers.extend(http::parse_headers(&config.headers)?);
    Ok(headers)
}
