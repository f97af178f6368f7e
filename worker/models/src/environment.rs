//! Builds a [`ModelConfig`] from `HOPWISE_MODEL` and the provider's conventional environment variables.

use hopwise_http::Secret;

use crate::api::Api;
use crate::config::{ConfigError, ModelConfig};

const GEMINI_BASE_URL: &str = "https://generativelanguage.googleapis.com";
pub(crate) const LOCAL_BASE_URL: &str = "http://127.0.0.1:18431/v1";
const DEFAULT_OLLAMA_PORT: u16 = 11434;

impl ModelConfig {
    /// Returns `None` if `HOPWISE_MODEL` is not set.
    pub fn from_env() -> Result<Option<Self>, ConfigError> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, ConfigError> {
        let get_variable =
            |name: &str| Some(lookup(name)?.trim().to_owned()).filter(|value| !value.is_empty());
        let Some(selector) = get_variable("HOPWISE_MODEL") else { return Ok(None) };
        let create_selector_error = || ConfigError::InvalidModelSelector { selector: selector.clone() };
        let (provider, model) = selector
            .split_once('/')
            .filter(|(_, name)| !name.is_empty())
            .ok_or_else(create_selector_error)?;
        let (api, base_url, key_variables): (_, _, &[&str]) = match provider.to_ascii_lowercase().as_str() {
            "openai" => (Api::Openai, get_variable("OPENAI_BASE_URL"), &["OPENAI_API_KEY"]),
            "anthropic" => (
                Api::Anthropic,
                get_variable("ANTHROPIC_BASE_URL"),
                &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
            ),
            "gemini" => {
                let origin = get_variable("GOOGLE_GEMINI_BASE_URL").unwrap_or(GEMINI_BASE_URL.into());
                let url = format!("{}/v1beta/openai", origin.trim_end_matches('/'));
                (Api::OpenaiChat, Some(url), &["GEMINI_API_KEY", "GOOGLE_API_KEY"])
            }
            "ollama" => {
                (Api::OpenaiChat, Some(build_ollama_url(get_variable("OLLAMA_HOST"))), &["OLLAMA_API_KEY"])
            }
            "local" => {
                (Api::OpenaiChat, get_variable("HOPWISE_MODEL_URL").or(Some(LOCAL_BASE_URL.into())), &[])
            }
            _ => return Err(create_selector_error()),
        };
        let mut config = Self::new(api, model);
        let is_hosted = base_url.as_ref().is_none_or(|url| url.starts_with(GEMINI_BASE_URL));
        match key_variables.iter().find_map(|name| Some((*name, get_variable(name)?))) {
            Some(("ANTHROPIC_AUTH_TOKEN", token)) => {
                config.headers.insert("authorization".into(), format!("Bearer {token}").into());
            }
            Some((_, key)) => config.api_key = Some(key.into()),
            None if is_hosted => {
                return Err(ConfigError::MissingKeyVariable { selector, variable: key_variables[0] });
            }
            None => {}
        }
        config.base_url = base_url.map(Secret::from);
        Ok(Some(config))
    }
}

/// `OLLAMA_HOST` may omit the scheme. Without a scheme, it may also omit the port.
fn build_ollama_url(host: Option<String>) -> String {
    let host = host.as_deref().unwrap_or("127.0.0.1").trim_end_matches('/');
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    match (host.contains("://"), has_port) {
        (true, _) => format!("{host}/v1"),
        (false, true) => format!("http://{host}/v1"),
        (false, false) => format!("http://{host}:{DEFAULT_OLLAMA_PORT}/v1"),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn load_config(variables: &str) -> Result<Option<ModelConfig>, ConfigError> {
        let pairs: BTreeMap<_, _> = variables.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        ModelConfig::from_variables(|name| pairs.get(name).map(|value| value.to_string()))
    }

    #[test]
    fn each_provider_reads_its_conventional_variables() {
        let gemini_url = "https://generativelanguage.googleapis.com/v1beta/openai";
        for (variables, api, expected_url, expected_key) in [
            ("openai/m OPENAI_API_KEY=k", Api::Openai, None, Some("k")),
            ("openai/m OPENAI_BASE_URL=http://proxy/v1", Api::Openai, Some("http://proxy/v1"), None),
            ("Anthropic/m ANTHROPIC_API_KEY=k OPENAI_API_KEY=other", Api::Anthropic, None, Some("k")),
            ("gemini/m GOOGLE_API_KEY=k", Api::OpenaiChat, Some(gemini_url), Some("k")),
            ("ollama/m", Api::OpenaiChat, Some("http://127.0.0.1:11434/v1"), None),
            ("ollama/m OLLAMA_HOST=box:80", Api::OpenaiChat, Some("http://box:80/v1"), None),
            ("ollama/m OLLAMA_HOST=https://box/", Api::OpenaiChat, Some("https://box/v1"), None),
            ("local/m OPENAI_API_KEY=other", Api::OpenaiChat, Some(LOCAL_BASE_URL), None),
        ] {
            let config = load_config(&format!("HOPWISE_MODEL={variables}")).unwrap().unwrap();
            assert_eq!((config.api, config.model.as_str()), (api, "m"), "{variables}");
            assert_eq!(config.base_url.as_ref().map(Secret::expose), expected_url, "{variables}");
            assert_eq!(config.api_key.as_ref().map(Secret::expose), expected_key, "{variables}");
        }
    }

    #[test]
    fn an_invalid_selector_error_states_the_fix() {
        assert!(load_config("HOPWISE_MODEL=").unwrap().is_none());
        for (selector, expected_text) in
            [("gpt", "openai/NAME"), ("openai/", "openai/NAME"), ("gemini/m", "GEMINI_API_KEY")]
        {
            let error = load_config(&format!("HOPWISE_MODEL={selector}")).unwrap_err().to_string();
            assert!(error.contains(expected_text), "{error}");
        }
    }
}
