//! The tree of a template: YAML lists and maps, with literals and compiled sources as leaves.

use minijinja::Value;

use super::error::EvalError;
use super::program::CompiledSource;
use super::scanner::{scan_expression, scan_template};
use super::syntax::SyntaxError;
use crate::format_1;
use crate::value::{JsonError, JsonList, JsonMap};

pub(crate) enum TemplateNode {
    Literal(Value),
    /// A YAML number that has a different value in format 1.
    LongNumber {
        exact: Value,
        format_1: Value,
    },
    Compiled(Box<CompiledSource>),
    List(Vec<Self>),
    Map(Vec<(Value, Self)>),
}

impl TemplateNode {
    /// Replaces a node that failed to compile.
    pub fn new_placeholder() -> Self {
        Self::Literal(Value::from(()))
    }

    pub fn from_template(source: &str) -> Result<Self, SyntaxError> {
        if !["{{", "{%", "{#"].iter().any(|delimiter| source.contains(delimiter)) {
            return Ok(Self::Literal(source.into()));
        }
        Ok(Self::Compiled(Box::new(CompiledSource::new(source, scan_template(source)?)?)))
    }

    /// Also accepts an expression that is enclosed in `{{ }}`.
    pub fn from_expression(source: &str) -> Result<Self, SyntaxError> {
        if source.starts_with("{{") && scan_template(source)?.expression_span.is_some() {
            return Self::from_template(source);
        }
        Ok(Self::Compiled(Box::new(CompiledSource::new(source, scan_expression(source)?)?)))
    }

    pub fn references_variable(&self, name: &str) -> bool {
        match self {
            Self::Literal(_) | Self::LongNumber { .. } => false,
            Self::Compiled(compiled) => compiled.references.iter().any(|reference| reference.name == name),
            Self::List(items) => items.iter().any(|item| item.references_variable(name)),
            Self::Map(entries) => entries.iter().any(|(_, item)| item.references_variable(name)),
        }
    }

    /// Converts a list or map of literals to a single literal.
    pub fn fold_constants(self) -> Self {
        let is_literal = |node: &Self| matches!(node, Self::Literal(_));
        let is_constant = match &self {
            Self::List(items) => items.iter().all(is_literal),
            Self::Map(entries) => entries.iter().all(|(_, item)| is_literal(item)),
            Self::Literal(_) | Self::LongNumber { .. } | Self::Compiled(_) => false,
        };
        is_constant.then(|| self.evaluate(&Value::UNDEFINED).ok()).flatten().map_or(self, Self::Literal)
    }

    pub(super) fn evaluate(&self, context: &Value) -> Result<Value, EvalError> {
        let convert_error = |error: JsonError| EvalError::new("", error.to_string());
        match self {
            Self::Literal(value) => Ok(value.clone()),
            Self::LongNumber { exact, format_1 } => {
                Ok(if format_1::is_active() { format_1 } else { exact }.clone())
            }
            Self::Compiled(compiled) => compiled.evaluate(context).map_err(|error| {
                EvalError::from_minijinja(&error, &compiled.source, &compiled.references, context)
            }),
            Self::List(items) => {
                let mut list = JsonList::default();
                for (index, item) in items.iter().enumerate() {
                    let value = item
                        .evaluate(context)
                        .map_err(|error| error.with_parent_field(&index.to_string()))?;
                    list.push(value).map_err(convert_error)?;
                }
                Ok(list.into_value())
            }
            Self::Map(entries) => {
                let mut map = JsonMap::default();
                for (key, item) in entries {
                    let value =
                        item.evaluate(context).map_err(|error| error.with_parent_field(&key.to_string()))?;
                    map.insert(key.clone(), value).map_err(convert_error)?;
                }
                Ok(map.into_value())
            }
        }
    }
}
