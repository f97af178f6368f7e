//! Checks that each variable in a template is in scope, and that its properties exist in the schemas.

use std::sync::LazyLock;

use hopwise_config::{suggest_name, truncate_for_message};
use indexmap::IndexMap;
use minijinja::Value;
use serde_json::Value as Json;

use super::compiler::{Compiler, OutputReference, TemplateSite};
use super::field_context::FieldContext;
use crate::diagnostics::Span;
use crate::expr::VariableReference;
use crate::expr::built_in_names::GLOBALS;
use crate::limits::MAX_SUGGESTION_CANDIDATES;
use crate::model::Agent;
use crate::schema::Schema;
use crate::step::{Body, OnFailure, Step};

const RUN_PROPERTIES: [&str; 2] = ["id", "time"];
/// A schema with one of these can declare properties outside `properties`.
const COMPOSITION_KEYWORDS: [&str; 6] = ["$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties"];

/// An invalid key in a reference's path.
struct PathError {
    /// Relative to the scalar's text.
    span: Span,
    message: String,
    help: String,
}

impl Compiler<'_> {
    /// Also records a reference to a step as a dependency.
    pub(super) fn check_reference(
        &mut self,
        reference: &VariableReference,
        site: &TemplateSite,
        context: &FieldContext,
    ) {
        let name = reference.name.as_str();
        let locate_span = |compiler: &Self, span: &Span| {
            compiler.diagnostics.locate_in_scalar(&site.scalar_span, &site.scalar_text, span)
        };
        let Some(variable) = context.list_variables().find(|variable| variable.name == name) else {
            if !GLOBALS.contains(&name) {
                self.report_unknown_variable(name, &locate_span(self, &reference.span), context);
            }
            return;
        };
        let first_key = reference.path.first().and_then(|(key, span)| Some((key.as_str()?, span)));
        match (name, first_key) {
            _ if !variable.is_in_scope => self.diagnostics.add_error_with_help(
                &locate_span(self, &reference.span),
                format!("`{name}` is not available here"),
                variable.scope_help,
            ),
            ("steps" | "errors" | "doubtful", None) => self.diagnostics.add_error_with_help(
                &locate_span(self, &reference.span),
                format!(
                    "`{name}` must be followed by a step's name, because references determine dependencies"
                ),
                format!("to select a step at run time, write `{{\"a\": {name}.a, \"b\": {name}.b}}[choice]`"),
            ),
            ("steps" | "errors" | "doubtful", Some((step_name, span))) => {
                let Some(&step_index) = self.step_indexes.get(step_name) else {
                    let step_names = self.step_indexes.keys().map(String::as_str);
                    return self.diagnostics.add_unknown_name(
                        &locate_span(self, span),
                        "step",
                        step_name,
                        step_names,
                    );
                };
                self.current_dependencies.push(step_index);
                if name == "steps" && reference.path.len() > 1 {
                    self.output_references.push(OutputReference {
                        step_index,
                        reference: reference.clone(),
                        scalar_span: site.scalar_span.clone(),
                        scalar_text: site.scalar_text.clone(),
                    });
                }
            }
            ("run", Some((property, span))) if !RUN_PROPERTIES.contains(&property) => {
                self.diagnostics.add_unknown_name(
                    &locate_span(self, span),
                    "`run` property",
                    property,
                    RUN_PROPERTIES,
                );
            }
            ("input", _) => {
                if let Some(schema) = &self.input_schema
                    && let Some(error) = find_path_error(schema.as_value(), &reference.path)
                {
                    self.diagnostics.add_error_with_help(
                        &locate_span(self, &error.span),
                        error.message,
                        error.help,
                    );
                }
            }
            _ => {}
        }
    }

    fn report_unknown_variable(&mut self, name: &str, span: &Span, context: &FieldContext) {
        if self.step_indexes.contains_key(name) {
            let help = format!("did you mean `steps.{name}`?");
            self.diagnostics.add_error_with_help(span, format!("unknown name `{name}`"), help);
        } else {
            let names_in_scope = context
                .list_variables()
                .filter(|variable| variable.is_in_scope)
                .map(|variable| variable.name);
            self.diagnostics.add_unknown_name(span, "name", name, names_in_scope.chain(GLOBALS));
        }
    }

    /// Checks `self.output_references` against output schemas, so that a typo fails before any model call.
    pub(super) fn check_output_references(&mut self, steps: &[Step]) {
        for OutputReference { step_index, reference, scalar_span, scalar_text } in
            std::mem::take(&mut self.output_references)
        {
            if let Some(error) =
                find_output_path_error(&steps[step_index], &self.agents, &reference.path[1..])
            {
                let span = self.diagnostics.locate_in_scalar(&scalar_span, &scalar_text, &error.span);
                self.diagnostics.add_error_with_help(&span, error.message, error.help);
            }
        }
    }
}

/// The schema that a non-null output of `step` is guaranteed to match. With `for_each`, it applies to
/// each item of the output.
pub(super) fn get_output_schema<'w>(step: &'w Step, agents: &'w IndexMap<String, Agent>) -> Option<&'w Json> {
    static STRING_SCHEMA: LazyLock<Json> = LazyLock::new(|| serde_json::json!({ "type": "string" }));
    if matches!(step.on_failure, OnFailure::Value(_) | OnFailure::Ask) {
        return None;
    }
    match &step.body {
        Body::Agent { agent, .. } => {
            let agent = agents.get(agent.as_literal()?).filter(|agent| agent.handoffs.is_empty())?;
            Some(agent.output.as_ref().map_or(&*STRING_SCHEMA, Schema::as_value))
        }
        Body::Tool { output: schema, .. } | Body::Ask { schema, .. } => schema.as_ref().map(Schema::as_value),
        Body::Value(_) | Body::Fail(_) | Body::Workflow { .. } | Body::Route(_) | Body::Debate(_) => None,
    }
}

/// `path` is the non-empty part of a reference after `steps.NAME`.
fn find_output_path_error(
    step: &Step,
    agents: &IndexMap<String, Agent>,
    mut path: &[(Value, Span)],
) -> Option<PathError> {
    if step.for_each.is_some() {
        let (key, span) = &path[0];
        if let Some(property) = key.as_str() {
            return Some(PathError {
                span: span.clone(),
                message: format!("step `{}` has `for_each`, so its output is a list", step.name),
                help: format!("use `| map(attribute=\"{property}\")` or an index"),
            });
        }
        path = &path[1..];
    }
    find_path_error(get_output_schema(step, agents)?, path)
}

/// Finds the first key in `path` that `schema` excludes or does not declare.
fn find_path_error(mut schema: &Json, path: &[(Value, Span)]) -> Option<PathError> {
    for (key, span) in path {
        if COMPOSITION_KEYWORDS.iter().any(|keyword| schema.get(keyword).is_some()) {
            return None;
        }
        let Some(name) = key.as_str() else {
            schema = schema.get("items").filter(|_| schema.get("prefixItems").is_none())?;
            continue;
        };
        if let Some(type_name) = schema["type"].as_str().filter(|type_name| *type_name != "object") {
            return Some(PathError {
                span: span.clone(),
                message: format!(
                    "cannot access `{}` on a value of type {type_name}",
                    truncate_for_message(name)
                ),
                help: "only an object has properties; an agent returns one if it has an `output` schema"
                    .to_owned(),
            });
        }
        let properties = schema["properties"].as_object()?;
        if let Some(property_schema) = properties.get(name) {
            schema = property_schema;
            continue;
        }
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|required_name| required_name == name));
        if is_required || schema.get("additionalProperties").is_some_and(|additional| additional != false) {
            return None;
        }
        return Some(PathError {
            span: span.clone(),
            message: format!("the schema declares no property `{}`", truncate_for_message(name)),
            help: suggest_name(name, properties.keys().map(String::as_str).take(MAX_SUGGESTION_CANDIDATES))?,
        });
    }
    None
}
