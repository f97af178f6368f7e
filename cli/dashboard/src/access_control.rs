//! Request authentication, and the security headers of every response.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};

use crate::error::BindError;

const MIN_TOKEN_BYTES: usize = 16;

/// With `trusted-types 'none'`, every DOM API that parses a string as markup throws.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const RESPONSE_HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub struct AccessPolicy {
    /// Digests are compared, so that timing reveals nothing about the token.
    token_digest: [u8; 32],
    requires_loopback_host: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum AccessError {
    #[error(
        "this dashboard accepts only localhost and loopback addresses; \
         to reach it by another name, start it with HOPWISE_UI_TOKEN set"
    )]
    InvalidHost,
    #[error("the request comes from another site; behind a proxy, pass the Host header on unchanged")]
    CrossOrigin,
    #[error(
        "the token is missing or invalid; send the one in the URL that the dashboard printed, \
         or the value of HOPWISE_UI_TOKEN if that is set, as a bearer token"
    )]
    InvalidToken,
}

impl AccessPolicy {
    pub fn new(token: &str, requires_loopback_host: bool) -> Result<Self, BindError> {
        if token.len() < MIN_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(BindError::WeakToken { min_length: MIN_TOKEN_BYTES });
        }
        Ok(Self { token_digest: Sha256::digest(token).into(), requires_loopback_host })
    }

    fn check_request(&self, path: &str, headers: &HeaderMap) -> Result<(), AccessError> {
        let get_header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = get_header(header::HOST).ok_or(AccessError::InvalidHost)?;
        // Prevents DNS rebinding: any site can resolve its own name to 127.0.0.1.
        if self.requires_loopback_host && !is_loopback_host(host) {
            return Err(AccessError::InvalidHost);
        }
        if get_header(header::ORIGIN).is_some_and(|origin| !is_origin_of(origin, host)) {
            return Err(AccessError::CrossOrigin);
        }
        // The static assets contain no data, and the sign-in page must load without a token.
        if path.starts_with("/api/") {
            let authorization = get_header(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
            let bearer = authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
            if bearer.is_none_or(|(_, token)| Sha256::digest(token)[..] != self.token_digest) {
                return Err(AccessError::InvalidToken);
            }
        }
        Ok(())
    }
}

pub async fn enforce_policy(
    State(policy): State<Arc<AccessPolicy>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match policy.check_request(request.uri().path(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error @ AccessError::InvalidToken) => {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], error.to_string())
                .into_response()
        }
        Err(error) => (StatusCode::FORBIDDEN, error.to_string()).into_response(),
    };
    response
        .headers_mut()
        .extend(RESPONSE_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// Ignores the port, which a tunnel may change.
fn is_loopback_host(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
    })
}

/// The scheme is `https` behind a proxy that terminates TLS.
fn is_origin_of(origin: &str, host: &str) -> bool {
    matches!(origin.split_once("://"), Some(("http" | "https", rest)) if rest.eq_ignore_ascii_case(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "0123456789abcdef";

    fn check_request(
        requires_loopback_host: bool,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Result<(), AccessError> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        AccessPolicy::new(TOKEN, requires_loopback_host).unwrap().check_request(path, &headers.collect())
    }

    #[test]
    fn a_weak_token_is_rejected() {
        for token in ["", "short", "sixteen or more, with spaces", "éééééééééééééééé"] {
            assert!(matches!(AccessPolicy::new(token, false), Err(BindError::WeakToken { .. })), "{token}");
        }
    }

    #[test]
    fn a_loopback_host_is_required_in_addition_to_the_token() {
        for host in ["localhost", "LOCALHOST:9", "127.0.0.1:7878", "[::1]:7878"] {
            assert_eq!(check_request(true, "/", &[("host", host)]), Ok(()), "{host}");
            assert_eq!(
                check_request(true, "/api/runs", &[("host", host)]),
                Err(AccessError::InvalidToken),
                "{host}"
            );
        }
        for host in
            ["", "a.example", "localhost.a.example", "127.0.0.1.a.example", "localhost@a.example", "0.0.0.0"]
        {
            assert_eq!(check_request(true, "/", &[("host", host)]), Err(AccessError::InvalidHost), "{host}");
        }
        assert_eq!(check_request(true, "/", &[]), Err(AccessError::InvalidHost));
    }

    #[test]
    fn the_origin_must_match_the_host() {
        let bearer = format!("Bearer {TOKEN}");
        let check_origin = |origin| {
            let headers = [("host", "localhost:7878"), ("origin", origin), ("authorization", &bearer)];
            check_request(true, "/api/cancel", &headers)
        };
        assert_eq!(check_origin("http://localhost:7878"), Ok(()));
        assert_eq!(check_origin("https://localhost:7878"), Ok(()));
        for origin in
            ["", "null", "http://localhost:3000", "http://localhost", "http://localhost:7878.a.example"]
        {
            assert_eq!(check_origin(origin), Err(AccessError::CrossOrigin), "{origin}");
        }
    }

    #[test]
    fn the_api_requires_the_token_for_any_host() {
        let check_authorization = |authorization: &str| {
            check_request(false, "/api/runs", &[("host", "a.example"), ("authorization", authorization)])
        };
        assert_eq!(check_authorization(&format!("Bearer {TOKEN}")), Ok(()));
        assert_eq!(check_authorization(&format!("bearer {TOKEN}")), Ok(()));
        for authorization in ["", "Bearer ", TOKEN, &format!("Basic {TOKEN}"), &format!("Bearer {TOKEN}0")] {
            assert_eq!(check_authorization(authorization), Err(AccessError::InvalidToken), "{authorization}");
        }
        assert_eq!(
            check_request(false, "/api/runs", &[("host", "localhost")]),
            Err(AccessError::InvalidToken)
        );
        assert_eq!(check_request(false, "/", &[("host", "a.example")]), Ok(()));
    }
}
