//! The `fetch` kind, which returns a public web page as Markdown.

mod address_policy;
mod markdown;

use std::net::SocketAddr;

use hopwise_http::memory::Reservation;
use hopwise_http::{http, run_blocking};
use reqwest::header::ACCEPT;
use reqwest::{Response, Url};
use serde_json::json;

use self::address_policy::{AddressPolicy, InvalidAllowRule};
use crate::config::FetchConfig;
use crate::error::{BoxError, CallError};
use crate::http_response::{convert_transport_error, get_content_type, read_error_response};
use crate::kind::{BoxFuture, Call, ToolDefinition, ToolKind};
use crate::output::{decode_text, format_size_error, quote_text};

const MAX_REDIRECTS: usize = 10;
const MAX_PAGE_BYTES: usize = 8 << 20;
/// Converting HTML needs about this many times its size in memory.
const CONVERSION_MEMORY_FACTOR: usize = 32;
const ACCEPTED_MEDIA_TYPES: &str = "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5";

#[derive(Debug)]
pub(super) struct FetchKind {
    address_policy: AddressPolicy,
}

impl ToolKind for FetchKind {
    fn list_static_tools(&self) -> Option<Vec<ToolDefinition>> {
        Some(vec![ToolDefinition {
            member_name: None,
            description: "Fetches a public web page and returns its text as Markdown.".into(),
            parameters: Some(json!({
                "type": "object",
                "properties": {"url": {"type": "string", "description": "An http or https address."}},
                "required": ["url"],
                "additionalProperties": false,
            })),
            is_idempotent: true,
        }])
    }

    fn call<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<String, CallError>> {
        Box::pin(async move {
            let url = run_blocking(call.arguments_json.len(), || call.parse_arguments()).await?.remove("url");
            let url = url.as_ref().and_then(|url| url.as_str()).unwrap_or_default();
            let page = call.enforce_deadline(self.fetch_page(url, call.reservation)).await?;
            run_blocking(page.len(), || quote_text(&page)).await.ok_or_else(|| call.create_size_error())
        })
    }
}

impl FetchKind {
    pub fn new(config: &FetchConfig) -> Result<Self, InvalidAllowRule> {
        Ok(Self { address_policy: AddressPolicy::new(&config.allow)? })
    }

    async fn fetch_page(&self, url: &str, reservation: &Reservation) -> Result<String, CallError> {
        let mut url = http::parse_url(url).map_err(|error| CallError::permanent(error.to_string()))?;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_request(&url).await?;
            let location = http::get_header(response.headers(), "location");
            if response.status().is_success() {
                return read_page(response, url, reservation).await;
            } else if !response.status().is_redirection() || location.is_empty() {
                return Err(read_error_response(response).await);
            }
            url = resolve_redirect(&url, location)
                .map_err(|error| CallError::permanent(format!("cannot follow a redirect: {error}")))?;
        }
        Err(CallError::permanent(format!("more than {MAX_REDIRECTS} redirects")))
    }

    async fn send_request(&self, url: &Url) -> Result<Response, CallError> {
        let (host, port) =
            (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        let addresses = tokio::net::lookup_host(format!("{host}:{port}"))
            .await
            .map_err(|error| CallError::not_sent(format!("cannot find `{host}`: {error}")))?;
        let allowed_addresses: Vec<SocketAddr> =
            addresses.filter(|address| self.address_policy.is_allowed(host, *address)).collect();
        if allowed_addresses.is_empty() {
            return Err(CallError::permanent(format!(
                "`{host}:{port}` is not a public address; to allow it, add it to `fetch.allow` in the worker's file"
            )));
        }
        // Pinned to `allowed_addresses`: a second DNS lookup, or a proxy's, could return other addresses.
        let builder = http::create_client_builder().no_proxy().resolve_to_addrs(host, &allowed_addresses);
        let client = builder.build().map_err(convert_transport_error)?;
        client
            .get(url.clone())
            .header(ACCEPT, ACCEPTED_MEDIA_TYPES)
            .send()
            .await
            .map_err(convert_transport_error)
    }
}

fn resolve_redirect(base_url: &Url, location: &str) -> Result<Url, BoxError> {
    Ok(http::parse_url(base_url.join(location)?.as_str())?)
}

async fn read_page(mut response: Response, url: Url, reservation: &Reservation) -> Result<String, CallError> {
    let content_type = get_content_type(&response);
    let is_text =
        ["text/", "json", "xml", "yaml", "javascript"].iter().any(|marker| content_type.contains(marker));
    if !content_type.is_empty() && (!is_text || content_type.contains("openxmlformats")) {
        return Err(CallError::permanent(format!("the page is `{content_type}`, and fetch reads only text")));
    }
    let body = http::read_large_body(&mut response, MAX_PAGE_BYTES, Some(reservation))
        .await
        .map_err(convert_transport_error)?;
    if body.len() > MAX_PAGE_BYTES {
        return Err(CallError::permanent(format_size_error(MAX_PAGE_BYTES)));
    }
    let text = decode_text(&body, &content_type).into_owned();
    if !content_type.contains("html") {
        return Ok(text);
    }
    reservation.grow_to(text.len() * CONVERSION_MEMORY_FACTOR).await;
    let reservation = reservation.clone();
    let conversion = tokio::task::spawn_blocking(move || {
        // The conversion continues after a timeout, and so must its reservation.
        let _reservation = reservation;
        markdown::convert_html(&text, &url)
    });
    conversion
        .await
        .ok()
        .flatten()
        .ok_or_else(|| CallError::permanent("the page is too deeply nested or too large to convert"))
}
