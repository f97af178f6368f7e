//! Compiles one expression or text template with MiniJinja, and evaluates it.

use std::sync::OnceLock;

use hopwise_config::suggest_name;
use minijinja::machinery::{Token, tokenize};
use minijinja::{Environment, Error, ErrorKind, Value};

use super::built_in_names::{FILTERS, TESTS};
use super::environment::{ENVIRONMENT, FORMAT_1_ENVIRONMENT};
use super::error::create_operation_error;
use super::rewrite::rewrite_operators;
use super::scanner::{ScanResult, VariableReference};
use super::syntax::{SyntaxError, TEMPLATE_NAME, build_syntax};
use crate::diagnostics::Span;
use crate::limits::{MAX_CAPTURING_FUEL, MAX_FUEL};
use crate::value::{BoundedWriter, normalize_value};
use crate::{format_1, meter};

/// The variable that a single expression is assigned to.
const RESULT_VARIABLE: &str = "__result";
/// MiniJinja does not report the fuel that a failed evaluation used. It is charged the first of these
/// amounts with which it fails for another reason than fuel.
const FAILURE_FUEL_STEPS: [u64; 3] = [1 << 8, 1 << 13, 1 << 18];

pub(crate) const NESTING_ERROR_MESSAGE: &str =
    "operators are nested too deeply here; split the expression over `value` steps";

pub(crate) struct CompiledSource {
    pub source: String,
    pub references: Vec<VariableReference>,
    /// The span in `source` if it is a single expression. `None` for a text template.
    pub expression_span: Option<Span>,
    /// `None` if the source is nested too deeply after operator rewriting.
    program: Option<Program>,
    /// Compiled on first use, without operator rewriting.
    format_1_program: OnceLock<Program>,
}

impl CompiledSource {
    pub(super) fn new(source: &str, scan: ScanResult) -> Result<Self, SyntaxError> {
        let code_span = scan.expression_span.clone().unwrap_or(0..source.len());
        let is_expression = scan.expression_span.is_some();
        let rewritten_source = rewrite_operators(&source[code_span.clone()], is_expression)
            .map_err(|error| SyntaxError::from_minijinja(&error, code_span.start))?;
        for (category, spans, valid_names) in
            [("filter", scan.filter_spans, FILTERS), ("test", scan.test_spans, TESTS)]
        {
            if let Some(span) = spans.into_iter().find(|span| !valid_names.contains(&&source[span.clone()])) {
                let name = &source[span.clone()];
                let help = suggest_name(name, valid_names.iter().copied()).unwrap_or_default();
                return Err(SyntaxError { span, message: format!("unknown {category} `{name}`; {help}") });
            }
        }
        Ok(Self {
            source: source.to_owned(),
            references: scan.references,
            expression_span: scan.expression_span,
            program: rewritten_source
                .and_then(|source| Program::compile(&ENVIRONMENT, source, is_expression).ok()),
            format_1_program: OnceLock::new(),
        })
    }

    pub fn is_too_deeply_nested(&self) -> bool {
        self.program.is_none()
    }

    pub(super) fn evaluate(&self, context: &Value) -> Result<Value, Error> {
        self.get_program()?.evaluate(context)
    }

    fn get_program(&self) -> Result<&Program, Error> {
        if !format_1::is_active() {
            return self
                .program
                .as_ref()
                .ok_or_else(|| create_operation_error(NESTING_ERROR_MESSAGE.to_owned()));
        }
        Ok(self.format_1_program.get_or_init(|| {
            let source = &self.source[self.expression_span.clone().unwrap_or(0..self.source.len())];
            Program::compile(&FORMAT_1_ENVIRONMENT, source.to_owned(), self.expression_span.is_some())
                .expect("`CompiledSource::new` parsed the source")
        }))
    }
}

struct Program {
    /// Only an `Environment` can own a compiled template. Clones share the filters and settings.
    environment: Environment<'static>,
    /// The result can have any type. It is compiled as an assignment, because only a template reports its fuel.
    is_expression: bool,
    captures_output: bool,
}

impl Program {
    fn compile(
        environment: &Environment<'static>,
        source: String,
        is_expression: bool,
    ) -> Result<Self, Error> {
        let source = if is_expression { format!("{{% set {RESULT_VARIABLE} = {source} %}}") } else { source };
        let mut tokens = tokenize(&source, false, build_syntax()).map_while(Result::ok);
        let captures_output =
            tokens.any(|(token, _)| matches!(token, Token::Ident("endset" | "endfilter" | "recursive")));
        drop(tokens);
        let mut environment = environment.clone();
        environment.add_template_owned(TEMPLATE_NAME, source)?;
        Ok(Self { environment, is_expression, captures_output })
    }

    fn evaluate(&self, context: &Value) -> Result<Value, Error> {
        let max_fuel = if self.is_expression {
            // The assignment is one more instruction.
            MAX_FUEL + 1
        } else if self.captures_output && !format_1::is_active() {
            MAX_CAPTURING_FUEL
        } else {
            MAX_FUEL
        };
        let fuel = max_fuel.min(meter::get_remaining());
        let (result, used_fuel) = match self.execute(context, fuel) {
            Ok((value, used_fuel)) => (Ok(value), used_fuel),
            Err(error) if is_out_of_fuel(&error) => (Err(error), fuel),
            Err(error) => (Err(error), self.estimate_failure_fuel(context, fuel)),
        };
        if fuel < max_fuel && used_fuel >= fuel {
            meter::mark_exceeded();
        }
        meter::charge(used_fuel);
        Ok(normalize_value(&result?)?)
    }

    /// Returns the result and the fuel that it used.
    fn execute(&self, context: &Value, fuel: u64) -> Result<(Value, u64), Error> {
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(fuel));
        let mut writer = BoundedWriter::default();
        let template = environment.get_template(TEMPLATE_NAME)?;
        let captured = template.render_captured_to(context.clone(), &mut writer)?;
        let state = captured.state();
        let value = if self.is_expression {
            state.lookup(RESULT_VARIABLE).unwrap_or_default()
        } else {
            writer.into_text().into()
        };
        Ok((value, state.fuel_levels().map_or(fuel, |(used_fuel, _)| used_fuel)))
    }

    fn estimate_failure_fuel(&self, context: &Value, max_fuel: u64) -> u64 {
        let mut steps = FAILURE_FUEL_STEPS.into_iter().take_while(|&fuel| fuel < max_fuel);
        let suffices = |&fuel: &u64| !self.execute(context, fuel).is_err_and(|error| is_out_of_fuel(&error));
        steps.find(suffices).unwrap_or(max_fuel)
    }
}

fn is_out_of_fuel(error: &Error) -> bool {
    let mut causes =
        std::iter::successors(Some(error), |error| std::error::Error::source(*error)?.downcast_ref());
    causes.any(|error| error.kind() == ErrorKind::OutOfFuel)
}
