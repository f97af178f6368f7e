//! The public types for compiled templates and expressions.

use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::ValueKind;

use super::error::EvalError;
use super::node::TemplateNode;
use super::types::ValueType;
use crate::value::to_text;

/// A string that can contain `{{ }}`, or a list or map of such strings.
#[derive(Clone)]
pub struct Template(Arc<TemplateInner>);

struct TemplateInner {
    /// For error messages, such as `steps.plan.prompt`.
    field_path: String,
    root: TemplateNode,
}

impl Template {
    pub(crate) fn new(field_path: String, root: TemplateNode) -> Self {
        Self(Arc::new(TemplateInner { field_path, root }))
    }

    /// Returns JSON data. `context` and its `steps`, `errors` and `doubtful` are only accessed by key, so
    /// they can be lazy objects.
    pub fn evaluate(&self, context: &Value) -> Result<Value, EvalError> {
        self.0.root.evaluate(context).map_err(|error| error.with_parent_field(&self.0.field_path))
    }

    /// Evaluates the template, and serializes a non-string result as JSON.
    pub fn render_text(&self, context: &Value) -> Result<String, EvalError> {
        to_text(&self.evaluate(context)?).map_err(|error| self.create_error(error.to_string()))
    }

    /// The text, if the template is a string without expressions.
    pub fn as_literal(&self) -> Option<&str> {
        let TemplateNode::Literal(value) = &self.0.root else { return None };
        value.as_str()
    }

    /// The source, if the template is a single expression.
    pub(crate) fn as_expression(&self) -> Option<&str> {
        let TemplateNode::Compiled(compiled) = &self.0.root else { return None };
        Some(&compiled.source[compiled.expression_span.clone()?])
    }

    pub(crate) fn references_variable(&self, name: &str) -> bool {
        self.0.root.references_variable(name)
    }

    /// Empty for a list or a map.
    fn as_source(&self) -> &str {
        match &self.0.root {
            TemplateNode::Compiled(compiled) => &compiled.source,
            _ => self.as_literal().unwrap_or_default(),
        }
    }

    fn create_error(&self, message: String) -> EvalError {
        EvalError::new(self.as_source(), message).with_parent_field(&self.0.field_path)
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:?}", self.0.field_path, self.as_source())
    }
}

/// An expression without `{{ }}`, as in `when` and `for_each`.
#[derive(Clone, Debug)]
pub struct Expr(pub(crate) Template);

impl Expr {
    /// Does not check variable names. An undefined variable is an evaluation error.
    pub fn compile(source: &str) -> Result<Self, EvalError> {
        let root =
            TemplateNode::from_expression(source).map_err(|error| EvalError::new(source, error.message))?;
        Ok(Self(Template::new(String::new(), root)))
    }

    pub fn evaluate(&self, context: &Value) -> Result<Value, EvalError> {
        self.0.evaluate(context)
    }

    /// Requires a boolean result, because the string `"false"` is truthy.
    pub fn evaluate_condition(&self, context: &Value) -> Result<bool, EvalError> {
        Ok(self.evaluate_as(context, ValueKind::Bool, "true or false")?.is_true())
    }

    /// Returns a list whose `len` and `get_item_by_index` take constant time.
    pub fn evaluate_list(&self, context: &Value) -> Result<Value, EvalError> {
        self.evaluate_as(context, ValueKind::Seq, "a list")
    }

    fn evaluate_as(
        &self,
        context: &Value,
        expected_kind: ValueKind,
        expected_description: &str,
    ) -> Result<Value, EvalError> {
        let value = self.evaluate(context)?;
        if value.kind() != expected_kind {
            let actual_type = ValueType::from_value(&value);
            return Err(self
                .0
                .create_error(format!("it must give {expected_description}, but gave {actual_type}")));
        }
        Ok(value)
    }
}
