//! Reports ordering comparisons whose operands have different inferred types.

use std::collections::HashMap;

use super::inference::{Guards, InferredType, OrderingComparison, TypeInference};
use crate::compile::compiler::{Compiler, TemplateSite};
use crate::compile::references::get_output_schema;
use crate::diagnostics::Span;
use crate::expr::types::{TypeMismatch, ValueType};
use crate::step::Step;

impl Compiler<'_> {
    pub(super) fn check_ordering(&mut self, steps: &[Step]) {
        let infer_output = |step| {
            let output = get_output_schema(step, &self.agents)
                .map_or_default(|schema| InferredType::Declared(schema, Vec::new()));
            (&*step.name, if step.for_each.is_some() { InferredType::ListOf(output.into()) } else { output })
        };
        let outputs: HashMap<_, _> = steps.iter().map(infer_output).collect();
        let input = self
            .input_schema
            .as_ref()
            .map_or_default(|schema| InferredType::Declared(schema.as_value(), Vec::new()));
        let globals = [
            ("input", input),
            ("steps", InferredType::Steps(&outputs)),
            ("index", InferredType::Exact(ValueType::Number)),
        ];
        let globals = HashMap::from(globals.map(|(name, inferred)| (name.to_owned(), inferred)));

        // A guard may be in another field, such as the step's `when`, so all are collected first.
        let mut guards = Guards::default();
        let mut comparisons = Vec::new();
        for site in &self.template_sites {
            let mut variables = globals.clone();
            if let Some(source) = site.for_each.as_ref().and_then(|items| items.as_expression()) {
                let mut inference = TypeInference {
                    source,
                    variables: globals.clone(),
                    guards: &mut guards,
                    comparisons: Vec::new(),
                };
                variables.insert("item".to_owned(), inference.infer_source(true).get_item());
            }
            let source = &site.scalar_text[site.expression_span.clone().unwrap_or(0..site.scalar_text.len())];
            let mut inference =
                TypeInference { source, variables, guards: &mut guards, comparisons: Vec::new() };
            inference.infer_source(site.expression_span.is_some());
            comparisons.extend(inference.comparisons.into_iter().map(|comparison| (site, comparison)));
        }
        for (site, comparison) in comparisons {
            let Some((mismatch, is_certain)) = find_mismatch(&comparison, &guards) else { continue };
            let span = self.diagnostics.locate_in_scalar(
                &site.scalar_span,
                &site.scalar_text,
                &to_scalar_span(site, &comparison.span),
            );
            let (TypeMismatch(left, right), help) = (mismatch, mismatch.suggest_fix());
            match (
                is_certain,
                comparison.operands.iter().any(|operand| operand.get_schema_location().is_some()),
            ) {
                (true, true) => self.diagnostics.add_error_with_help(
                    &span,
                    format!("cannot order {left} against {right}, as the schema declares them"),
                    help,
                ),
                (true, false) => self.diagnostics.add_warning(
                    &span,
                    format!("ordering {left} against {right} fails the step"),
                    help,
                ),
                (false, _) => self.diagnostics.add_warning(
                    &span,
                    format!("the schema allows ordering {left} against {right} here, which fails the step"),
                    help,
                ),
            }
        }
    }
}

fn to_scalar_span(site: &TemplateSite, span: &Span) -> Span {
    let offset = site.expression_span.as_ref().map_or(0, |expression| expression.start);
    span.start + offset..span.end + offset
}

/// Returns two different types that the operands can have, and whether they always differ.
fn find_mismatch(comparison: &OrderingComparison<'_>, guards: &Guards) -> Option<(TypeMismatch, bool)> {
    let locations = comparison.operands.each_ref().map(InferredType::get_schema_location);
    if locations.iter().flatten().any(|location| guards.type_tested.contains(location)) {
        return None;
    }
    let (left, right) =
        (comparison.operands[0].list_possible_types()?, comparison.operands[1].list_possible_types()?);
    let common_type = left.intersection(&right).copied().find(|value_type| *value_type != ValueType::Null);
    let Some(common_type) = common_type else {
        let is_same_value = locations[0].is_some() && locations[0] == locations[1];
        // `ValueType::Null` sorts first, so `last` is the non-null type of a nullable operand.
        return (!is_same_value).then_some((TypeMismatch(*left.last()?, *right.last()?), true));
    };
    let is_unguarded = |index: usize| {
        locations[index].as_ref().is_some_and(|location| !guards.value_tested.contains(location))
    };
    let find_other_type = |index: usize| {
        [&left, &right][index].iter().copied().find(|other| *other != common_type && is_unguarded(index))
    };
    let mismatch = find_other_type(0).map(|other| TypeMismatch(other, common_type));
    Some((mismatch.or_else(|| Some(TypeMismatch(common_type, find_other_type(1)?)))?, false))
}
