//! Checks that `Workflow::compile` applies and `Workflow::load` skips.

use super::helpers::compile_yaml;
use crate::{Source, Workflow};

fn build_workflow_yaml(step: &str) -> String {
    format!(
        "name: w
input:
  $defs:
    row: {{type: object, properties: {{code: {{type: string}}, cost: {{type: [number, 'null']}}}}}}
  properties:
    price: {{type: string}}
    count: {{type: integer}}
    size: {{enum: [S, M]}}
    total: {{anyOf: [{{type: number}}, {{type: 'null'}}]}}
    label: {{type: [string, 'null']}}
    either: {{type: [string, number]}}
    free: {{}}
    rows: {{type: array, items: {{$ref: '#/$defs/row'}}}}
agents: {{judge: {{}}}}
steps:
  score: {{agent: judge, prompt: Score it}}
  checks: {{for_each: input.rows, tool: t, output: {{properties: {{ok: {{type: boolean}}}}}}}}
  under_test: {step}
output: 1"
    )
}

#[test]
fn an_ordering_of_different_declared_types_is_an_error_only_on_deploy() {
    for (step, expected_text, expected_types) in [
        ("{when: input.price > 10000, value: 1}", ">", "text against a number"),
        ("{when: '0 < input.count <= input[\"size\"]', value: 1}", "<=", "a number against text"),
        ("{when: input.label is not null and input.label < 5, value: 1}", "<", "text against a number"),
        ("{when: input.count + 1 >= input.price | default(0), value: 1}", ">=", "a number against text"),
        ("{when: input.rows > 0, value: 1}", ">", "a list against a number"),
        ("{when: input.price is lt 5, value: 1}", "lt", "text against a number"),
        ("{when: steps.score >= 8, value: 1}", ">=", "text against a number"),
        ("{when: 'steps.checks[0].ok > 0', value: 1}", ">", "a boolean against a number"),
        ("{for_each: input.rows, value: '{{ item.code < 5 }}'}", "<", "text against a number"),
        (
            "{value: '{% for r in input.rows %}{% if r.code < 5 %}{% endif %}{% endfor %}'}",
            "<",
            "text against a number",
        ),
        (
            "{value: \"{{ input.rows | selectattr('code', 'gt', 5) }}\"}",
            "selectattr",
            "text against a number",
        ),
        ("{value: \"{{ input.rows | map(attribute='code') | max > 5 }}\"}", ">", "text against a number"),
        (
            "{route: {text: a, scenes: {s: {match: a, value: '{{ input.price < 1 }}'}}}}",
            "<",
            "text against a number",
        ),
    ] {
        let yaml = build_workflow_yaml(step);
        let errors = compile_yaml(&yaml).expect_err(step);
        assert!(
            errors.len() == 1 && errors[0].message.contains(expected_types) && errors[0].help.is_some(),
            "{step}: {errors}"
        );
        assert_eq!(errors[0].text, expected_text, "{step}");
        assert!(Workflow::load(&Source::from_yaml(&yaml)).unwrap().warnings.is_empty(), "{step}");
    }
}

#[test]
fn an_ordering_that_may_fail_is_a_warning() {
    for (step, expected_types) in [
        ("{when: input.total < 10000, value: 1}", "null against a number"),
        ("{when: input.total is defined and 1 < input.total, value: 1}", "a number against null"),
        ("{when: input.either < 1, value: 1}", "text against a number"),
        ("{value: \"{{ input.rows | sort(attribute='cost') }}\"}", "null against a number"),
        ("{value: \"{{ '5.00' > 10000 }}\"}", "text against a number"),
    ] {
        let warnings = compile_yaml(&build_workflow_yaml(step)).unwrap().warnings;
        assert!(warnings.len() == 1 && warnings[0].message.contains(expected_types), "{step}: {warnings}");
    }
}

#[test]
fn a_guarded_or_well_typed_ordering_is_not_reported() {
    for step in [
        "{when: input.total is not null and input.total < 10000, value: 1}",
        "{when: input.total and input.total < 10000, value: 1}",
        "{when: input.total != null, value: '{{ input.total < 10000 }}'}",
        "{when: 'input.total | default(0, true) < 10000', value: 1}",
        "{when: (input.total or 0) < 10000, value: 1}",
        "{when: input.either is number and input.either < 1, value: 1}",
        "{when: input.price is number and input.price < 1, value: 1}",
        "{when: input.price | float > input.count > 0.5, value: 1}",
        "{when: input.free < 1 and input.price > 'a' and input.rows | length > 0, value: 1}",
        "{when: input.price == 1, value: 1}",
        "{value: \"{{ input.rows | rejectattr('cost', 'null') | sort(attribute='cost') }}\"}",
        "{for_each: input.rows, value: '{% set item = {\"code\": 1} %}{{ item.code < 5 }}'}",
    ] {
        let warnings = compile_yaml(&build_workflow_yaml(step))
            .unwrap_or_else(|errors| panic!("{step}: {errors}"))
            .warnings;
        assert!(warnings.is_empty(), "{step}: {warnings}");
    }
}

#[test]
fn long_numbers_do_not_change_which_versions_load() {
    const LONG_ID: &str = "12345678901234567890123456";
    let schedule = format!("schedule: {{cron: '0 7 * * *', input: {{id: {LONG_ID}}}}}");
    for (header, is_accepted) in [
        (format!("input: {{description: {LONG_ID}, required: [{LONG_ID}]}}"), true),
        (format!("input: {{maximum: {LONG_ID}}}"), false),
        (format!("input: {{maximum: {LONG_ID}.0}}"), true),
        ("input: {maximum: 1e400}".to_owned(), false),
        (format!("input: {{properties: {{id: {{type: string}}}}}}\n{schedule}"), true),
        (format!("input: {{properties: {{id: {{type: integer}}}}}}\n{schedule}"), false),
        (format!("output: '{{{{ {LONG_ID}{LONG_ID} }}}}'"), false),
    ] {
        let source = Source::from_yaml(&format!("name: w\n{header}\nsteps: {{a: {{value: 1}}}}"));
        assert_eq!(Workflow::load(&source).is_ok(), is_accepted, "{header}");
        assert_eq!(Workflow::compile(&source).is_ok(), is_accepted, "{header}");
    }
}

#[test]
fn a_long_chain_of_references_is_rejected_only_on_deploy() {
    let definitions: String =
        (0..200).map(|index| format!("d{index}: {{$ref: '#/$defs/d{}'}}, ", index + 1)).collect();
    let yaml = format!(
        "name: w\ninput: {{$ref: '#/$defs/d0', $defs: {{{definitions} d200: {{}}}}}}\nsteps: {{a: {{value: 1}}}}"
    );
    assert!(compile_yaml(&yaml).unwrap_err()[0].message.contains("subschemas in a row"));
    assert!(Workflow::load(&Source::from_yaml(&yaml)).is_ok());
}
