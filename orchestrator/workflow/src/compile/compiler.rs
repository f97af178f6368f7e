//! The state of one compilation. Sibling modules add the methods for each part of the language.

use std::rc::Rc;

use indexmap::IndexMap;

use crate::diagnostics::{DiagnosticCollector, Span};
use crate::expr::{Template, VariableReference};
use crate::model::{Agent, ExternalNames};
use crate::schema::Schema;
use crate::source::Source;
use crate::step::Step;

pub(super) struct Compiler<'a> {
    pub source: &'a Source,
    /// Whether to apply the checks in [`super::strict`].
    pub is_strict: bool,
    pub diagnostics: DiagnosticCollector,
    pub external_names: ExternalNames,
    pub input_schema: Option<Schema>,
    pub agents: IndexMap<String, Agent>,
    /// Top-level steps only.
    pub step_indexes: IndexMap<String, usize>,
    /// These follow the top-level steps in `Workflow::steps`.
    pub scene_bodies: Vec<Step>,
    /// Indexes of the steps that the current top-level step lists in `needs` or references.
    pub current_dependencies: Vec<usize>,
    /// Checked after all steps are compiled.
    pub output_references: Vec<OutputReference>,
    pub template_sites: Vec<TemplateSite>,
    /// Reported only if `is_strict`.
    pub strict_errors: Vec<(Span, &'static str)>,
}

impl<'a> Compiler<'a> {
    pub fn new(source: &'a Source, is_strict: bool) -> Self {
        Self {
            source,
            is_strict,
            diagnostics: source.create_diagnostic_collector(),
            external_names: ExternalNames::default(),
            input_schema: None,
            agents: IndexMap::new(),
            step_indexes: IndexMap::new(),
            scene_bodies: Vec::new(),
            current_dependencies: Vec::new(),
            output_references: Vec::new(),
            template_sites: Vec::new(),
            strict_errors: Vec::new(),
        }
    }
}

/// A reference to a property or item of a step's output, such as `steps.plan.subjects`.
pub(super) struct OutputReference {
    pub step_index: usize,
    pub reference: VariableReference,
    pub scalar_span: Span,
    pub scalar_text: Rc<str>,
}

/// A YAML scalar that contains an expression or a template.
pub(super) struct TemplateSite {
    pub scalar_span: Span,
    pub scalar_text: Rc<str>,
    /// The span in `scalar_text` if it is a single expression. `None` for a text template.
    pub expression_span: Option<Span>,
    /// The `for_each` that defines `item` at this site.
    pub for_each: Option<Template>,
}
