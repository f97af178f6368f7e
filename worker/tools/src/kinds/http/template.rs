//! A URL with `{name}` placeholders, rendered so that no argument can change its host or path structure.

use std::collections::HashSet;

use hopwise_http::Secret;
use hopwise_http::http::{self, InvalidUrl};
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use reqwest::Url;
use serde_json::{Map, Value};

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidTemplate {
    #[error("an argument cannot choose the host; put `{{name}}` only in the path or the query")]
    PlaceholderInOrigin,
    #[error("the URL has a `{{` that starts no `{{name}}`; write a literal one as %7B")]
    UnmatchedBrace,
    #[error(transparent)]
    Origin(#[from] InvalidUrl),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidArgument {
    #[error("invalid arguments: a value in the URL's path cannot be empty, `.` or `..`")]
    PathTraversal,
    #[error("invalid arguments: `{name}` goes into the URL, so it must be text, a number or a boolean")]
    NotScalar { name: String },
    #[error("invalid arguments: `{name}` is fixed by the tool; leave it out")]
    FixedQueryParameter { name: String },
    #[error(transparent)]
    Url(#[from] InvalidUrl),
}

#[derive(Debug)]
pub(super) struct UrlTemplate {
    /// The scheme, host and port, which contain no placeholder.
    origin: Secret,
    path: Secret,
    /// Includes the leading `?`, unless it is empty.
    query: Secret,
}

impl UrlTemplate {
    pub fn new(url: &str) -> Result<Self, InvalidTemplate> {
        let url = url.trim().split('#').next().unwrap_or_default();
        let host_start = url.find("://").map_or(0, |index| index + 3);
        let path_start = url[host_start..].find(['/', '?']).map_or(url.len(), |index| host_start + index);
        let (origin, path_and_query) = url.split_at(path_start);
        if origin.contains('{') {
            return Err(InvalidTemplate::PlaceholderInOrigin);
        }
        http::parse_url(origin)?;
        let (path, query) = path_and_query.split_at(path_and_query.find('?').unwrap_or(path_and_query.len()));
        let starts_with_placeholder = |suffix: &str| {
            suffix.split_once('}').is_some_and(|(name, _)| !name.is_empty() && !name.contains('/'))
        };
        if ![path, query].iter().flat_map(|part| part.split('{').skip(1)).all(starts_with_placeholder) {
            return Err(InvalidTemplate::UnmatchedBrace);
        }
        Ok(Self { origin: origin.into(), path: path.into(), query: query.into() })
    }

    pub fn list_placeholders(&self) -> impl Iterator<Item = &str> {
        let fragments =
            [&self.path, &self.query].into_iter().flat_map(|part| part.expose().split('{').skip(1));
        fragments.filter_map(|suffix| Some(suffix.split_once('}')?.0))
    }

    pub fn render_url(&self, arguments: &Map<String, Value>) -> Result<Url, InvalidArgument> {
        let mut segments = Vec::new();
        for segment in self.path.expose().split('/') {
            let rendered = substitute_placeholders(segment, arguments)?;
            if segment.contains('{') && is_path_traversal(&rendered) {
                return Err(InvalidArgument::PathTraversal);
            }
            segments.push(rendered);
        }
        let query = substitute_placeholders(self.query.expose(), arguments)?;
        Ok(http::parse_url(&format!("{}{}{query}", self.origin.expose(), segments.join("/")))?)
    }
}

fn substitute_placeholders(
    template: &str,
    arguments: &Map<String, Value>,
) -> Result<String, InvalidArgument> {
    let mut fragments = template.split('{');
    let mut rendered = fragments.next().unwrap_or_default().to_owned();
    for (name, suffix) in fragments.filter_map(|fragment| fragment.split_once('}')) {
        rendered.extend(utf8_percent_encode(
            &format_scalar(name, arguments.get(name).unwrap_or(&Value::Null))?,
            http::PERCENT_ENCODE_SET,
        ));
        rendered.push_str(suffix);
    }
    Ok(rendered)
}

/// Some servers and proxies decode `%2F` before they resolve `..`, so escaping alone is not enough.
fn is_path_traversal(segment: &str) -> bool {
    let decoded = percent_decode_str(segment).decode_utf8_lossy();
    decoded.is_empty() || decoded.split(['/', '\\', ';']).any(|part| matches!(part, "." | ".."))
}

fn format_scalar(name: &str, value: &Value) -> Result<String, InvalidArgument> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(InvalidArgument::NotScalar { name: name.into() }),
    }
}

/// An array becomes a repeated parameter, and null is omitted.
pub(super) fn append_query_arguments(
    url: &mut Url,
    arguments: &Map<String, Value>,
) -> Result<(), InvalidArgument> {
    let fixed_names: HashSet<String> = url.query_pairs().map(|(name, _)| name.to_lowercase()).collect();
    for (name, value) in arguments.iter().filter(|(_, value)| !value.is_null()) {
        if fixed_names.contains(&name.to_lowercase()) {
            return Err(InvalidArgument::FixedQueryParameter { name: name.clone() });
        }
        for value in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            url.query_pairs_mut().append_pair(name, &format_scalar(name, value)?);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render_template(template: &str, arguments: Value) -> Result<String, InvalidArgument> {
        UrlTemplate::new(template).unwrap().render_url(arguments.as_object().unwrap()).map(String::from)
    }

    #[test]
    fn a_value_is_percent_encoded_in_the_path_and_the_query() {
        for (value, expected) in [
            ("a/b", "a%2Fb"),
            ("x?admin=1#", "x%3Fadmin%3D1%23"),
            ("@other.example", "%40other.example"),
            ("%2e%2e", "%252e%252e"),
            ("a\r\nb&c", "a%0D%0Ab%26c"),
            ("{id}", "%7Bid%7D"),
            ("v1.2", "v1.2"),
        ] {
            let url = render_template("https://shop.example/{id}/refund?of={id}", json!({"id": value}));
            assert_eq!(url.unwrap(), format!("https://shop.example/{expected}/refund?of={expected}"));
        }
    }

    #[test]
    fn a_path_traversal_value_is_rejected() {
        for value in
            [json!(""), json!("."), json!(".."), json!("../admin"), json!("a\\.."), json!("..;"), json!([])]
        {
            assert!(
                render_template("https://shop.example/orders/{id}/refund", json!({"id": value})).is_err(),
                "{value}"
            );
        }
        assert!(render_template("https://shop.example/orders/{a}{b}", json!({"a": ".", "b": "."})).is_err());
    }

    #[test]
    fn a_placeholder_in_the_origin_is_rejected() {
        for url in [
            "https://{host}/a",
            "https://shop.example{path}",
            "https://shop.example:{port}/",
            "{url}",
            "https:///{host}",
        ] {
            assert!(UrlTemplate::new(url).is_err(), "{url}");
        }
    }
}
