//! Compiles YAML nodes to templates and expressions.

use std::rc::Rc;

use hopwise_config::yaml::{Node, NodeKind};
use minijinja::Value;
use serde_json::Value as Json;

use super::compiler::{Compiler, TemplateSite};
use super::field_context::FieldContext;
use crate::expr::{Expr, NESTING_ERROR_MESSAGE, SyntaxError, Template, TemplateNode};
use crate::{format_1, number};

/// Compiles `expression` as the default value of an omitted field.
pub(super) fn compile_default_template(expression: &str, context: &FieldContext) -> Template {
    let root = TemplateNode::from_expression(expression).expect("default expressions are valid");
    Template::new(context.field_path.clone(), root)
}

impl Compiler<'_> {
    /// Compiles any YAML value. Each string in it is a template.
    pub(super) fn compile_value_template(&mut self, node: &Node, context: &FieldContext) -> Template {
        if node.as_text().is_some_and(|text| {
            ["steps.", "input."].iter().any(|prefix| text.starts_with(prefix)) && !text.contains('{')
        }) {
            self.diagnostics.add_warning(
                &node.span,
                "this is plain text, not an expression",
                "put \"{{ }}\" around it to use the value",
            );
        }
        Template::new(context.field_path.clone(), self.compile_node(node, context))
    }

    pub(super) fn compile_text_template(&mut self, node: &Node, context: &FieldContext) -> Template {
        let root = self.read_text(node).map_or_else(TemplateNode::new_placeholder, |text| {
            self.check_compiled_scalar(TemplateNode::from_template(text), node, context)
        });
        Template::new(context.field_path.clone(), root)
    }

    /// Compiles an expression without `{{ }}`, or a YAML list.
    pub(super) fn compile_expression(&mut self, node: &Node, context: &FieldContext) -> Expr {
        let root = match &node.kind {
            NodeKind::List(_) => self.compile_node(node, context),
            _ => self.read_text(node).map_or_else(TemplateNode::new_placeholder, |text| {
                self.check_compiled_scalar(TemplateNode::from_expression(text), node, context)
            }),
        };
        Expr(Template::new(context.field_path.clone(), root))
    }

    fn compile_node(&mut self, node: &Node, context: &FieldContext) -> TemplateNode {
        match &node.kind {
            NodeKind::List(items) => {
                TemplateNode::List(items.iter().map(|item| self.compile_node(item, context)).collect())
                    .fold_constants()
            }
            NodeKind::Map(entries) => {
                for (key, _) in entries.iter().filter(|(key, _)| key.name.contains("{{")) {
                    self.diagnostics.add_error_with_help(
                        &key.span,
                        "a key cannot be a template",
                        "build the whole map in one expression: \"{{ {item: 1} }}\"",
                    );
                }
                let entries = entries
                    .iter()
                    .map(|(key, value)| (key.name.as_str().into(), self.compile_node(value, context)));
                TemplateNode::Map(entries.collect()).fold_constants()
            }
            NodeKind::Scalar { .. } => match node.to_json(number::parse_yaml_number) {
                Json::String(text) => {
                    self.check_compiled_scalar(TemplateNode::from_template(&text), node, context)
                }
                Json::Number(exact_number) => {
                    let exact = number::parse_number(exact_number.as_str());
                    match node.to_json(format_1::parse_yaml_number) {
                        Json::Number(format_1_number) if format_1_number == exact_number => {
                            TemplateNode::Literal(exact)
                        }
                        format_1_json => TemplateNode::LongNumber {
                            exact,
                            format_1: format_1_json
                                .as_f64()
                                .map_or_else(|| exact_number.as_str().into(), Value::from),
                        },
                    }
                }
                boolean_or_null => TemplateNode::Literal(boolean_or_null.as_bool().into()),
            },
        }
    }

    /// Reports the syntax error in `result`, or checks its variable references. `node` is its source.
    fn check_compiled_scalar(
        &mut self,
        result: Result<TemplateNode, SyntaxError>,
        node: &Node,
        context: &FieldContext,
    ) -> TemplateNode {
        let text = node.as_text().unwrap_or_default();
        let template_node = result.unwrap_or_else(|SyntaxError { span, message }| {
            let span = self.diagnostics.locate_in_scalar(&node.span, text, &span);
            if self.is_strict && message.ends_with("invalid integer (too large)") {
                self.diagnostics.add_error_with_help(
                    &span,
                    message,
                    "write an integer beyond 128 bits as `'123...' | int`",
                );
            } else {
                self.diagnostics.add_error(&span, message);
            }
            TemplateNode::new_placeholder()
        });
        if let TemplateNode::Compiled(compiled) = &template_node {
            let site = TemplateSite {
                scalar_span: node.span.clone(),
                scalar_text: Rc::from(text),
                expression_span: compiled.expression_span.clone(),
                for_each: context.for_each.clone(),
            };
            for reference in &compiled.references {
                self.check_reference(reference, &site, context);
            }
            if compiled.is_too_deeply_nested() {
                self.strict_errors.push((node.span.clone(), NESTING_ERROR_MESSAGE));
            }
            self.template_sites.push(site);
        }
        template_node
    }
}
