//! Templates, expressions and input schemas, as a run evaluates them.

use super::harness::*;

fn build_value_workflow(template: &str) -> String {
    format!("name: main\nsteps: {}", json!({"result": {"value": template}}))
}

fn expect_expression_error(substrings: &'static [&'static str]) -> [Effect; 1] {
    [Terminated(Status::Failed, "expression_failed").with(json!({"message": Contains(substrings)}))]
}

#[test]
fn templates_preserve_types() {
    check_rules([Rule::new(
        "a sole expression keeps its type, and text renders values as JSON",
        "
        name: main
        input:
          type: object
          properties: { sizes: { type: array }, unit: { type: string, default: cm } }
        steps:
          total: { value: '{{ input.sizes | sum }}' }
        output:
          total: '{{ steps.total }}'
          nested: [{ sizes: '{{ input.sizes }}' }, '{{ null }}', 7]
          text: '{{ steps.total }} {{ input.unit }} {{ steps.total > 1 }} {{ null }}'
          rendered: 'is {{ input }}'
          run: '{{ run.id }}'",
    )
    .on(
        Submit(json!({"sizes": [1, 2]})),
        [Output(json!({
            "total": 3,
            "nested": [{"sizes": [1, 2]}, null, 7],
            "text": "3 cm true null",
            "rendered": r#"is {"sizes":[1,2],"unit":"cm"}"#,
            "run": "first",
        }))],
    )]);
}

#[test]
fn an_expression_error_names_the_step_and_the_value() {
    let build_rule = |name, step: &str, input, substrings| {
        Rule::new(name, format!("name: main\nsteps: {{ invalid: {{ {step} }} }}\noutput: done"))
            .on(Submit(input), expect_expression_error(substrings))
    };
    check_rules([
        build_rule("an undefined field", "value: '{{ input.absent }}'", json!({}), &["`invalid`", "absent"]),
        build_rule(
            "a string as `when`",
            "when: input.flag, value: 1",
            json!({"flag": "false"}),
            &["`invalid`", "flag"],
        ),
        build_rule(
            "a string as `for_each`",
            "for_each: input.rows, value: 1",
            json!({"rows": "abc"}),
            &["`invalid`", "rows"],
        ),
    ]);
}

#[test]
fn values_of_different_types_cannot_be_ordered() {
    let condition = "name: main\nsteps: { pay: { when: input.total < 10000, tool: pay } }\noutput: paid";
    let build_condition_rule = |name, total: Value, substrings| {
        Rule::new(name, condition).on(Submit(json!({"total": total})), expect_expression_error(substrings))
    };
    let build_template_rule = |name, template| {
        Rule::new(name, build_value_workflow(template)).on(
            Submit(json!({"totals": [3, "2"]})),
            expect_expression_error(&["text", "a number", "| float"]),
        )
    };
    check_rules([
        build_condition_rule(
            "null",
            json!(null),
            &["input.total < 10000", "cannot order null against a number"],
        ),
        build_condition_rule(
            "a string",
            json!("5.00"),
            &["input.total < 10000", "cannot order text against a number"],
        ),
        build_condition_rule(
            "a boolean",
            json!(true),
            &["input.total < 10000", "cannot order a boolean against a number"],
        ),
        Rule::new("a float and an integer can be ordered", condition)
            .on(Submit(json!({"total": 19.9})), [Dispatch("pay")])
            .on(Succeed("pay", json!({})), [Output(json!("paid"))]),
        build_template_rule("constants", "{{ '5.00' > 10000 }}"),
        build_template_rule("the `sort` filter", "{{ input.totals | sort }}"),
        build_template_rule("the `max` filter", "{{ input.totals | max }}"),
        build_template_rule("the `gt` test", "{{ input.totals | select('gt', 1) }}"),
        build_template_rule(
            "a chained comparison",
            "{% if 0 < input.totals[0] < input.totals[1] %}ascending{% endif %}",
        ),
    ]);
}

#[test]
fn arithmetic_on_large_numbers_is_exact_or_fails() {
    const LARGE: &str = "12345678901234567890123456789012345678901234567890";
    let parse_json = |text: String| serde_json::from_str::<Value>(&text).unwrap();
    let input =
        parse_json(format!(r#"{{"id": 12345678901234567890123456, "large": {LARGE}, "price": 19.90}}"#));
    check_rules([
        Rule::new(
            "addition and comparison are exact",
            build_value_workflow(
                "{{ [input.id + 1, input.large | int, input.large < input.large + 1, input.price + 1] }}",
            ),
        )
        .on(
            Submit(input.clone()),
            [Output(parse_json(format!("[12345678901234567890123457,{LARGE},true,20.9]")))],
        ),
        Rule::new(
            "a conversion that loses digits fails",
            build_value_workflow("{{ '%.0f' | format(input.id) }}"),
        )
        .on(Submit(input), expect_expression_error(&["would lose digits"])),
    ]);
}

#[test]
fn input_defaults_are_inserted() {
    let nest_value = |leaf| (0..40).fold(leaf, |argument: Value, _| json!({"arg": argument, "unit": "kg"}));
    check_rules([Rule::new(
        "at every level of a recursive `allOf`, in polynomial time",
        "
        name: main
        input:
          allOf:
            - properties: { arg: { $ref: '#' }, unit: { default: kg } }
            - properties: { arg: { $ref: '#' } }
        steps: { echo: { value: '{{ input }}' } }",
    )
    .on(
        Submit((0..40).fold(json!({}), |argument, _| json!({"arg": argument}))),
        [Output(nest_value(json!({"unit": "kg"})))],
    )]);
}
