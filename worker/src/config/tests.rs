//! Tests parsing of the worker configuration.

use std::path::Path;

use hopwise_config::yaml::DocumentError;
use serde_json::json;

use super::{WorkerConfig, file::ConfigFile, worker_config::UnsetVariablePolicy};

const MODEL_YAML: &str = "models:\n  strong:\n    api: anthropic\n    model: m\n";

fn parse_config(source: &str, policy: UnsetVariablePolicy) -> Result<WorkerConfig, DocumentError> {
    let variables = [("API_KEY", "sk-123456"), ("SLOTS", "8"), ("EMPTY", ""), ("YAML_SYNTAX", "a: [b\n#")];
    let get_variable =
        |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned());
    WorkerConfig::parse(source, Path::new("."), policy, get_variable)
}

#[test]
fn variables_expand_without_changing_the_structure() {
    let source = format!(
        "concurrency: ${{SLOTS}}\n{MODEL_YAML}    api_key: ${{API_KEY}}\n    headers: {{ version: 3.10 }}\n    params:\n      \
         syntax: ${{YAML_SYNTAX}}\n      top: ${{EMPTY:-0.5}}\n      both: $${{SLOTS}} ${{SLOTS}}\n      stop: no\n"
    );
    for source in [source.clone(), format!("\u{feff}{}", source.replace('\n', "\r\n"))] {
        let worker_config = parse_config(&source, UnsetVariablePolicy::Fail).unwrap();
        let config = worker_config.models.get_fallback_chain("strong").unwrap()[0].model.config();
        assert_eq!(worker_config.slot_count, 8);
        assert_eq!(config.headers["version"].expose(), "3.10");
        assert_eq!(
            json!(config.params),
            json!({"syntax": "a: [b\n#", "top": 0.5, "both": "${SLOTS} 8", "stop": "no"})
        );
        assert_eq!(
            worker_config.secrets.redact_value(&json!(["my sk-123456"])),
            json!(["my [redacted API_KEY]"])
        );
    }
}

#[test]
fn numbers_keep_their_digits_in_json_values_and_fill_float_fields() {
    let source = format!(
        "{MODEL_YAML}    api_key: k\n    price: {{ input: 3.00, output: '${{EMPTY:-0.50}}', cache_read: 1e-7 }}\n    \
         params: {{ seed: 12345678901234567890123456, top_p: 0.90, mask: 0x10 }}"
    );
    let worker_config = parse_config(&source, UnsetVariablePolicy::Fail).unwrap();
    let config = worker_config.models.get_fallback_chain("strong").unwrap()[0].model.config();
    let price = config.price.unwrap();
    assert_eq!((price.input, price.output, price.cache_read), (3.0, 0.5, Some(1e-7)));
    assert_eq!(
        json!(config.params).to_string(),
        r#"{"seed":12345678901234567890123456,"top_p":0.90,"mask":16}"#
    );
}

#[test]
fn secrets_in_urls_and_command_lines_are_redacted_from_every_tools_results() {
    let source = format!(
        "{MODEL_YAML}    base_url: http://llm.example/v1?api_key=first-1\ntools:\n  a: {{ command: [run, --token, second-2] }}\n  \
         b: {{ http: {{ url: 'http://app:third-3@shop.example/?region=eu-west-1' }} }}"
    );
    let secrets = parse_config(&source, UnsetVariablePolicy::Fail).unwrap().secrets;
    assert_eq!(
        secrets.redact_json(r#""first-1 second-2 third-3 eu-west-1""#.into()),
        r#""[redacted api_key] [redacted --token] [redacted password] eu-west-1""#
    );
}

#[test]
fn an_unquoted_secret_that_parses_as_a_tag_is_not_in_the_error() {
    let source = format!("{MODEL_YAML}    api_key: !Xy9secret");
    let error = parse_config(&source, UnsetVariablePolicy::Fail).err().unwrap().to_string();
    assert!(error.contains("in quotes") && !error.contains("Xy9secret"), "{error}");
}

#[test]
fn an_error_reports_its_line_and_fix() {
    for (source, expected_line, expected_message) in [
        ("concurrency: 1\nqueus: [a]".into(), 2, "did you mean `queues`?"),
        ("\nconcurrency: 0".into(), 2, "nonzero"),
        ("concurrency: 1.50".into(), 1, "found floating point `1.5`"),
        (format!("{MODEL_YAML}    headers: 0.50"), 5, "found floating point"),
        ("queues: []".into(), 1, "at least one queue"),
        ("queues: [a.b]".into(), 1, "not a valid name"),
        (format!("{MODEL_YAML}    api_key: ${{NOPE}}"), 5, "`NOPE` is not set"),
        (format!("{MODEL_YAML}    fallback: [strung]"), 5, "did you mean `strong`?"),
        (format!("{MODEL_YAML}    timeout: soon"), 5, "not a timeout"),
        (format!("{MODEL_YAML}    headers: sk-123456"), 5, "found text"),
        (MODEL_YAML.replace("anthropic", "${API_KEY}"), 3, "`openai-chat`"),
        ("tools:\n  a: { command: [cat] }\n  b: {}".into(), 3, "tool `b`"),
    ] {
        let error = parse_config(&source, UnsetVariablePolicy::Fail).err().expect(&source);
        assert_eq!(error.position.line, expected_line, "{source}: {error}");
        assert!(error.message.contains(expected_message) && !error.message.contains("sk-123456"), "{error}");
    }
}

#[test]
fn unset_variables_are_listed_when_only_validating() {
    let source =
        format!("{MODEL_YAML}    base_url: ${{URL}}\ntools:\n  git: {{ mcp: {{ url: \"${{URL}}\" }} }}");
    let mut capabilities = parse_config(&source, UnsetVariablePolicy::UsePlaceholder).unwrap().capabilities;
    capabilities.tools.sort();
    assert_eq!(capabilities.unset_variables, ["URL"]);
    assert_eq!(capabilities.unpriced_models, ["strong"]);
    assert_eq!(capabilities.tools, ["echo", "fetch", "git.*"]);
    let error = parse_config(&format!("{source}\n  broken: {{}}"), UnsetVariablePolicy::UsePlaceholder)
        .err()
        .unwrap();
    assert!(error.message.contains("`broken`"), "{error}");
}

#[test]
fn empty_sections_use_the_defaults() {
    for source in ["", "# nothing\n", "models:\ntools:\n"] {
        let worker_config = parse_config(source, UnsetVariablePolicy::Fail).unwrap();
        assert_eq!((worker_config.slot_count, &*worker_config.capabilities.queues[0]), (64, "default"));
        assert!(
            worker_config
                .models
                .get_fallback_chain("default")
                .err()
                .unwrap()
                .to_string()
                .contains("HOPWISE_MODEL")
        );
    }
}

#[test]
fn the_published_schema_is_up_to_date() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/worker.schema.json");
    let schema = format!("{:#}\n", schemars::schema_for!(ConfigFile).as_value());
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(&path, &schema).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == schema, "run this test with UPDATE_SCHEMAS=1");
}
