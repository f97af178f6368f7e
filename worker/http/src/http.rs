//! The HTTP client, and parsers for URLs, headers and responses.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Response, Url, redirect};

use crate::memory::Reservation;
use crate::secret::Secret;
use crate::tls;

/// Every character except those that RFC 3986 defines as unreserved.
pub const PERCENT_ENCODE_SET: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than the 60 s after which most load balancers drop an idle connection.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);

/// The messages omit the URL, which may contain a secret.
#[derive(Debug, thiserror::Error)]
pub enum InvalidUrl {
    #[error("the URL must start with http:// or https://")]
    UnsupportedScheme,
    #[error("the URL is not valid ({reason}); write it like https://host/path")]
    Malformed { reason: String },
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidHeader {
    #[error("`{name}` is not a valid header name")]
    Name { name: String },
    #[error("the `{name}` header contains a line break or control character; remove it")]
    Value { name: String },
}

/// Redirects are disabled, because one could send an API key to another host.
pub fn create_client_builder() -> ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(tls::CLIENT_CONFIG.clone())
        .user_agent(concat!("hopwise/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .redirect(redirect::Policy::none())
}

/// Returns the process-wide client, which is built on first use.
pub fn get_client() -> &'static Client {
    static CLIENT: LazyLock<Client> =
        LazyLock::new(|| create_client_builder().build().expect("the client's settings are valid constants"));
    &CLIENT
}

pub fn parse_url(text: &str) -> Result<Url, InvalidUrl> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(InvalidUrl::UnsupportedScheme),
        Err(error) => Err(InvalidUrl::Malformed { reason: error.to_string() }),
    }
}

/// Marks the value as sensitive, so that `Debug` output omits it.
pub fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), InvalidHeader> {
    let header_name = name.parse().map_err(|_| InvalidHeader::Name { name: name.into() })?;
    let mut header_value =
        HeaderValue::from_str(value.trim()).map_err(|_| InvalidHeader::Value { name: name.into() })?;
    header_value.set_sensitive(true);
    Ok((header_name, header_value))
}

pub fn parse_headers(headers: &BTreeMap<String, Secret>) -> Result<HeaderMap, InvalidHeader> {
    headers.iter().map(|(name, value)| parse_header(name, value.expose())).collect()
}

/// Returns `""` if the header is absent or is not ASCII.
pub fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Reads `retry-after-ms`, or else `retry-after` as seconds or as an HTTP date.
pub fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let parse_seconds = |name, scale: f64| Some(get_header(headers, name).parse::<f64>().ok()? * scale);
    let parse_date = || {
        let timestamp = DateTimeParser::new().parse_timestamp(get_header(headers, "retry-after")).ok()?;
        Some(timestamp.duration_since(Timestamp::now()).as_secs_f64().max(0.0))
    };
    let seconds = parse_seconds("retry-after-ms", 0.001).or_else(|| parse_seconds("retry-after", 1.0));
    clamp_retry_after(seconds.or_else(parse_date)?)
}

/// Limits `seconds` to `MAX_RETRY_AFTER`. Returns `None` if it is negative or not finite.
pub fn clamp_retry_after(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok().map(|delay| delay.min(MAX_RETRY_AFTER))
}

/// Reads until the body ends or exceeds `max_bytes`. The caller detects the latter from the length.
pub async fn read_body(response: &mut Response, max_bytes: usize) -> reqwest::Result<Vec<u8>> {
    read_large_body(response, max_bytes, None).await
}

/// Like [`read_body`], but reads only as fast as `reservation` can grow.
pub async fn read_large_body(
    response: &mut Response,
    max_bytes: usize,
    reservation: Option<&Reservation>,
) -> reqwest::Result<Vec<u8>> {
    let expected_bytes = response.content_length().map_or(0, |length| length.min(max_bytes as u64) as usize);
    let mut body = Vec::new();
    while body.len() <= max_bytes
        && let Some(chunk) = response.chunk().await?
    {
        let required_bytes = expected_bytes.max(body.len() + chunk.len());
        if let Some(reservation) = reservation {
            reservation.grow_for_response(required_bytes).await;
        }
        body.reserve(required_bytes - body.len());
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Returns the innermost error's message, such as "Connection refused". It omits the URL, which may
/// contain a secret.
pub fn describe_root_cause(error: reqwest::Error) -> String {
    let error: &(dyn Error + 'static) = &error.without_url();
    std::iter::successors(Some(error), |error| (*error).source()).last().map_or_default(ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_parsed_from_milliseconds_seconds_or_a_date() {
        let parse_millis = |name, value: &str| {
            let headers = HeaderMap::from_iter([parse_header(name, value).unwrap()]);
            parse_retry_after(&headers).map(|delay| delay.as_millis())
        };
        assert_eq!(parse_millis("retry-after-ms", "250"), Some(250));
        assert_eq!(parse_millis("retry-after", "1.5"), Some(1500));
        assert_eq!(parse_millis("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), Some(0));
        assert_eq!(
            parse_millis("retry-after", "Fri, 31 Dec 2100 23:59:59 GMT"),
            Some(MAX_RETRY_AFTER.as_millis())
        );
        for invalid in ["soon", "-1", "NaN", "inf"] {
            assert_eq!(parse_millis("retry-after", invalid), None, "{invalid}");
        }
    }
}
