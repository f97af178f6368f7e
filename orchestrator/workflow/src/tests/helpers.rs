//! Fixtures and functions that the tests share.

use crate::expr::TemplateNode;
use crate::{Body, Diagnostics, Source, Step, Template, Workflow, parse_json, to_json};

/// Uses every key of the language.
pub const ALL_KEYS_YAML: &str = include_str!("everything.yaml");

pub type TestResult = Result<String, ErrorMessage>;

/// The message of a compilation or evaluation error.
#[derive(Debug, PartialEq, Eq)]
pub struct ErrorMessage(String);

impl<E: std::error::Error> From<E> for ErrorMessage {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

impl std::ops::Deref for ErrorMessage {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Display for ErrorMessage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn compile_yaml(yaml: &str) -> Result<Workflow, Diagnostics> {
    Workflow::compile(&Source::from_yaml(yaml))
}

pub fn get_value_template(step: &Step) -> &Template {
    let Body::Value(template) = &step.body else { panic!("expected a `value` step, found {:?}", step.body) };
    template
}

/// Evaluates `source` with the variable `input`, and returns the result as JSON.
pub fn evaluate_template(source: &str, input_json: &str) -> TestResult {
    let template = Template::new(String::new(), TemplateNode::from_template(source)?);
    let context = parse_json(&format!(r#"{{"input": {input_json}}}"#))?;
    let value = template.evaluate(&context).map_err(|error| ErrorMessage(error.message))?;
    Ok(to_json(&value).unwrap())
}

pub fn evaluate_expression(expression: &str, input_json: &str) -> TestResult {
    evaluate_template(&format!("{{{{ {expression} }}}}"), input_json)
}
