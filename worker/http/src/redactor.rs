//! Redacts secrets from text before it is stored or logged.

use std::collections::BTreeSet;

use percent_encoding::{percent_decode_str, utf8_percent_encode};
use reqwest::Url;
use serde_json::Value;

use crate::http;
use crate::json_text::{decode_string, iter_tokens};
use crate::secret::Secret;
use crate::secret_detection::is_secret;
use crate::truncate::sanitize_and_truncate;

/// Shorter values, such as `true` or `none`, occur in ordinary text.
const MIN_REDACTED_VALUE_BYTES: usize = 6;

/// Redacts configured values from the output of servers and commands, which often echo an invalid key.
///
/// In an error, every registered value is redacted. In a result, only the values detected as secrets
/// are: `REGION=eu-west-1` must not change what a tool returns.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// Longest value first, so that replacing a substring cannot prevent a longer value from matching.
    rules: Vec<RedactionRule>,
}

#[derive(Clone, Debug)]
struct RedactionRule {
    value: Secret,
    replacement: String,
    is_secret: bool,
}

impl Redactor {
    /// Registers the values of headers, environment variables or other named settings.
    pub fn register_secrets<'a>(
        &mut self,
        settings: impl IntoIterator<Item = (impl AsRef<str>, &'a Secret)>,
    ) {
        for (name, value) in settings {
            let (name, value) = (name.as_ref(), value.expose().trim());
            self.register_secret(name, value);
            // A server echoes the token without its `Bearer ` prefix.
            if let Some((_scheme, token)) = value.split_once(' ').filter(|_| is_secret(name, value)) {
                self.register_secret(name, token);
            }
            self.register_url_secrets(value);
        }
    }

    /// Registers the secrets in `--token VALUE`, `--token=VALUE`, `Authorization: VALUE` and URLs.
    pub fn register_argument_secrets(&mut self, arguments: &[Secret]) {
        let separate_pairs = arguments
            .array_windows()
            .map(|[option, value]| (option.expose(), value.expose()))
            .filter(|(option, _)| option.starts_with('-'));
        let inline_pairs = arguments.iter().filter_map(|argument| argument.expose().split_once(['=', ':']));
        for (name, value) in separate_pairs.chain(inline_pairs).filter(|(name, value)| is_secret(name, value))
        {
            self.register_secrets([(name, &value.into())]);
        }
        arguments.iter().for_each(|argument| self.register_url_secrets(argument.expose()));
    }

    /// Registers the password and the query values of `url`.
    pub fn register_url_secrets(&mut self, url: &str) {
        let Ok(url) = Url::parse(url) else { return };
        // Without a password, the username may be an API key. `Url` returns both percent-encoded.
        let credential = url.password().unwrap_or(url.username());
        let name = if url.password().is_some() { "password" } else { "user" };
        self.register_secret(name, credential);
        self.register_secret(name, &percent_decode_str(credential).decode_utf8_lossy());
        if url.scheme().starts_with("http") && !credential.is_empty() {
            // reqwest sends the credentials base64-encoded in a `Basic` header, which a server may echo.
            let request = http::get_client().get(url.clone()).build();
            let header =
                request.as_ref().map_or("", |request| http::get_header(request.headers(), "authorization"));
            self.register_secret("Authorization", header.trim_start_matches("Basic "));
        }
        let encoded_pairs =
            url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        encoded_pairs.for_each(|(name, value)| self.register_secret(name, value));
        url.query_pairs().for_each(|(name, value)| self.register_secret(&name, &value));
    }

    fn register_secret(&mut self, name: &str, value: &str) {
        if value.len() < MIN_REDACTED_VALUE_BYTES {
            return;
        }
        // An error body or a text result may contain the value inside JSON or a URL.
        let json = Value::from(value).to_string();
        let json_escaped = &json[1..json.len() - 1];
        let url_escaped = utf8_percent_encode(value, http::PERCENT_ENCODE_SET).to_string();
        for encoded in BTreeSet::from([value, json_escaped, &json_escaped.replace('/', "\\/"), &url_escaped])
        {
            let index = self.rules.partition_point(|rule| rule.value.expose().len() >= encoded.len());
            let rule = RedactionRule {
                value: encoded.into(),
                replacement: format!("[redacted {name}]"),
                is_secret: is_secret(name, value),
            };
            self.rules.insert(index, rule);
        }
    }

    /// Redacts every registered value in `message`, then sanitizes and truncates it.
    pub fn redact_error(&self, message: &str) -> String {
        sanitize_and_truncate(&self.rules.iter().fold(message.to_owned(), apply_rule))
    }

    /// Redacts secrets in the strings and object keys of valid `json`, and replaces a number that equals one.
    pub fn redact_json(&self, json: String) -> String {
        // An escape sequence could be part of a secret.
        if !self.has_secrets() || !json.contains('\\') && !self.contains_secret(&json) {
            return json;
        }
        let mut output = String::with_capacity(json.len());
        for token in iter_tokens(&json) {
            match self.redact_token(token) {
                Some(text) => output += &Value::from(text).to_string(),
                None => output += token,
            }
        }
        output
    }

    /// The content of the string that replaces `token`, if it has a secret.
    fn redact_token(&self, token: &str) -> Option<String> {
        if !token.starts_with('"') {
            let rule = self.list_secret_rules().find(|rule| rule.value.expose() == token)?;
            return Some(rule.replacement.clone());
        }
        let text = decode_string(token).unwrap_or_else(|_| token.trim_matches('"').into());
        self.contains_secret(&text).then(|| self.redact_text(text.into_owned()))
    }

    /// Redacts only the values detected as secrets.
    pub fn redact_text(&self, text: String) -> String {
        self.list_secret_rules().fold(text, apply_rule)
    }

    fn contains_secret(&self, text: &str) -> bool {
        self.list_secret_rules().any(|rule| text.contains(rule.value.expose()))
    }

    fn has_secrets(&self) -> bool {
        self.list_secret_rules().next().is_some()
    }

    fn list_secret_rules(&self) -> impl Iterator<Item = &RedactionRule> {
        self.rules.iter().filter(|rule| rule.is_secret)
    }
}

fn apply_rule(text: String, rule: &RedactionRule) -> String {
    let value = rule.value.expose();
    // `replace` copies `text` even if nothing matches.
    if text.contains(value) { text.replace(value, &rule.replacement) } else { text }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_redactor() -> Redactor {
        let mut redactor = Redactor::default();
        redactor.register_secrets([
            ("Authorization", &"Bearer sk-12345".into()),
            ("REGION", &"eu-west-1".into()),
            ("DATABASE_URL", &"postgres://app:hunter22@db/app".into()),
        ]);
        redactor.register_url_secrets("https://api.example/v1?api_key=a%2Bb-4567");
        redactor
    }

    #[test]
    fn every_registered_value_is_redacted_in_an_error() {
        assert_eq!(
            create_redactor().redact_error("sk-12345 in eu-west-1: hunter22 a+b-4567 a%2Bb-4567\u{1b}"),
            "[redacted Authorization] in [redacted REGION]: [redacted password] [redacted api_key] [redacted api_key]"
        );
        assert!(!format!("{:?}", create_redactor()).contains("sk-12345"));
    }

    #[test]
    fn only_secrets_are_redacted_in_a_result() {
        let result = create_redactor().redact_json(r#"{"values": ["sk\u002d12345", "eu-west-1"]}"#.into());
        assert_eq!(result, r#"{"values":["[redacted Authorization]","eu-west-1"]}"#);
    }

    #[test]
    fn only_the_secret_arguments_of_a_command_are_registered() {
        let mut redactor = Redactor::default();
        let arguments = [
            "server",
            "--token",
            "first-1",
            "--api-key=second-2",
            "--header",
            "Authorization: Bearer third-3",
        ];
        redactor.register_argument_secrets(&arguments.map(Secret::from));
        assert_eq!(
            redactor.redact_error("server first-1 second-2 third-3"),
            "server [redacted --token] [redacted --api-key] [redacted Authorization]"
        );
    }

    #[test]
    fn a_url_password_is_redacted_both_decoded_and_percent_encoded() {
        let mut redactor = Redactor::default();
        redactor.register_secrets([("DATABASE_URL", &"postgres://app:c2VjcmV0cw==@db/app".into())]);
        let result = redactor.redact_json(r#""c2VjcmV0cw== c2VjcmV0cw%3D%3D""#.into());
        assert_eq!(result, r#""[redacted password] [redacted password]""#);
    }

    #[test]
    fn a_secret_is_redacted_in_keys_numbers_and_common_encodings() {
        let mut redactor = Redactor::default();
        redactor.register_secrets([("TOKEN", &"a/b+c\"d".into()), ("PASSWORD", &"73914628".into())]);
        redactor.register_url_secrets("https://app:hunter22@shop.example");
        for (result, expected) in [
            (json!({"a/b+c\"d": 1}), json!({"[redacted TOKEN]": 1})),
            (json!([73914628, 173914628]), json!(["[redacted PASSWORD]", 173914628])),
            (json!(r#"a/b+c\"d a\/b+c\"d"#), json!("[redacted TOKEN] [redacted TOKEN]")),
            (json!("?t=a%2Fb%2Bc%22d"), json!("?t=[redacted TOKEN]")),
            (json!("Basic YXBwOmh1bnRlcjIy"), json!("Basic [redacted Authorization]")),
        ] {
            assert_eq!(redactor.redact_json(result.to_string()), expected.to_string());
        }
    }
}
