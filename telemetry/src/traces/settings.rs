//! Validates OpenTelemetry's standard environment variables. The OTLP library ignores invalid values
//! silently, and does not percent-decode resource attributes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};

#[derive(Debug)]
pub(super) struct Settings {
    pub url: Url,
    pub timeout: Duration,
    pub resource_attributes: BTreeMap<String, String>,
}

impl Settings {
    /// Returns `None` if traces are disabled. Errors never quote a value, because it may contain a key.
    pub fn from_variables(
        service_name: &str,
        get_variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>> {
        let get_variable = |name: &str| get_variable(name).filter(|value| !value.is_empty());
        let has_value =
            |name, expected| get_variable(name).is_some_and(|value| value.eq_ignore_ascii_case(expected));
        let get_option = |name: &str| {
            get_variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
                .or(get_variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };

        let base_url = get_variable("OTEL_EXPORTER_OTLP_ENDPOINT");
        let url = get_variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
            .or(base_url.map(|url| format!("{}/v1/traces", url.trim_end_matches('/'))));
        let disabled = has_value("OTEL_SDK_DISABLED", "true") || has_value("OTEL_TRACES_EXPORTER", "none");
        let Some(url) = url.filter(|_| !disabled) else { return Ok(None) };

        let url = Url::parse(&url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .context("OTEL_EXPORTER_OTLP_ENDPOINT must be a URL such as http://localhost:4318")?;
        ensure!(
            get_option("PROTOCOL").is_none_or(|protocol| protocol == "http/protobuf"),
            "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, which receivers usually serve on port 4318"
        );
        let timeout_millis = get_option("TIMEOUT")
            .map_or(Ok(10_000), |text| text.parse())
            .context("OTEL_EXPORTER_OTLP_TIMEOUT must be a number of milliseconds")?;
        let is_valid_header = |(name, value): &(String, String)| {
            name.parse::<HeaderName>().is_ok() && value.parse::<HeaderValue>().is_ok()
        };
        ensure!(
            parse_pairs(get_option("HEADERS")).is_some_and(|headers| headers.iter().all(is_valid_header)),
            "OTEL_EXPORTER_OTLP_HEADERS must look like name=value,name=value"
        );

        let mut resource_attributes = BTreeMap::from([
            ("service.name".to_owned(), service_name.to_owned()),
            ("service.version".to_owned(), env!("CARGO_PKG_VERSION").to_owned()),
        ]);
        resource_attributes.extend(
            parse_pairs(get_variable("OTEL_RESOURCE_ATTRIBUTES"))
                .context("OTEL_RESOURCE_ATTRIBUTES must look like name=value,name=value")?,
        );
        resource_attributes
            .extend(get_variable("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));

        Ok(Some(Self { url, timeout: Duration::from_millis(timeout_millis), resource_attributes }))
    }
}

fn parse_pairs(list: Option<String>) -> Option<Vec<(String, String)>> {
    let parse_pair = |item: &str| {
        let (name, value) = item.split_once('=')?;
        Some((name.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned()))
    };
    list.unwrap_or_default().split_terminator(',').map(parse_pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318/base/");

    fn parse_settings(variables: &[(&str, &str)]) -> Result<Option<Settings>> {
        Settings::from_variables("worker", |name| {
            variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        })
    }

    #[test]
    fn variables_select_the_export_url() {
        let traces_endpoint = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://127.0.0.1:1/exact");
        for (variables, expected) in [
            (&[][..], None),
            (&[(ENDPOINT.0, "")], None),
            (&[ENDPOINT, ("OTEL_SDK_DISABLED", "TRUE")], None),
            (&[ENDPOINT], Some("http://127.0.0.1:4318/base/v1/traces")),
            (&[ENDPOINT, traces_endpoint], Some(traces_endpoint.1)),
        ] {
            assert_eq!(
                parse_settings(variables).unwrap().as_ref().map(|settings| settings.url.as_str()),
                expected
            );
        }
    }

    #[test]
    fn resource_attributes_are_percent_decoded() {
        let attributes = ("OTEL_RESOURCE_ATTRIBUTES", "team = blue%20one,service.name=other");
        let settings =
            parse_settings(&[ENDPOINT, attributes, ("OTEL_SERVICE_NAME", "billing")]).unwrap().unwrap();
        assert_eq!(settings.resource_attributes["team"], "blue one");
        assert_eq!(settings.resource_attributes["service.name"], "billing");
    }

    #[test]
    fn an_error_names_the_variable_without_quoting_its_value() {
        for name in ["ENDPOINT", "PROTOCOL", "TIMEOUT", "HEADERS"] {
            let name = format!("OTEL_EXPORTER_OTLP_{name}");
            let error = format!("{:#}", parse_settings(&[(&name, "secret"), ENDPOINT]).unwrap_err());
            assert!(error.starts_with(&name) && !error.contains("secret"), "{error}");
        }
    }
}
