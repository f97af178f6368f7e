//! Malformed and oversized workflows and expressions fail with an error, never a panic.

use super::helpers::{ALL_KEYS_YAML, TestResult, compile_yaml, get_value_template};
use crate::limits::{MAX_BLOCK_DEPTH, MAX_BRACKET_DEPTH, MAX_DIAGNOSTICS, MAX_OPERATOR_DEPTH};
use crate::parse_json;

fn render_template(template: &str) -> TestResult {
    let yaml = format!("name: w\nsteps: {{a: {{value: {}}}}}", serde_json::Value::from(template));
    let workflow = compile_yaml(&yaml)?;
    let value = get_value_template(&workflow.steps[0]);
    Ok(value.render_text(&parse_json(r#"{"input": {"n": 1, "é": [2]}}"#).unwrap())?)
}

fn mutate_text(rng: &mut fastrand::Rng, text: &str) -> String {
    #[rustfmt::skip]
    const FRAGMENTS: &[&str] = &[
        "{{", "}}", "{%", "%}", "{#", "[", "]", "{", "}", "(", ")", "'", "\"", "\\", ":", "- ", "\n", "  ", "é", "\u{feff}",
        "\t", "\0", "&a ", "*a", "*planner", "!!str ", "<<: ", "|", ".", ",", "~", "steps", "99999999999999999999", "---\n",
    ];
    let mut chars: Vec<char> = text.chars().collect();
    for _ in 0..rng.usize(1..4) {
        let index = rng.usize(..=chars.len());
        let end = chars.len().min(index + rng.usize(..2) * rng.usize(..12));
        let fragment = if rng.bool() { FRAGMENTS[rng.usize(..FRAGMENTS.len())] } else { "" };
        chars.splice(index..end, fragment.chars());
    }
    chars.into_iter().collect()
}

#[test]
fn a_mutated_file_reports_errors_with_positions_and_never_panics() {
    for seed in 0..400 {
        let yaml = mutate_text(&mut fastrand::Rng::with_seed(seed), ALL_KEYS_YAML);
        let result =
            std::panic::catch_unwind(|| compile_yaml(&yaml).map(drop).map_err(|errors| errors.to_string()));
        let result = result.unwrap_or_else(|_| panic!("seed {seed}"));
        assert!(result.is_ok() || result.unwrap_err().contains("workflow.yaml:"), "seed {seed}");
    }
}

#[test]
fn a_mutated_template_never_panics() {
    const TEMPLATE: &str =
        "é {{ input['é'][0] + input.n }}{% for x in [input.n] | sort %}{{ {'a': x}.a }}{% endfor %}";
    assert_eq!(render_template(TEMPLATE).unwrap(), "é 31");
    for seed in 0..3000 {
        let template = mutate_text(&mut fastrand::Rng::with_seed(seed), TEMPLATE);
        assert!(std::panic::catch_unwind(|| render_template(&template)).is_ok(), "seed {seed}: {template}");
    }
}

#[test]
fn yaml_that_exceeds_a_limit_is_rejected() {
    let exponential_aliases: String =
        (1..30).map(|index| format!("a{index}: &a{index} [*a{0}, *a{0}, *a{0}]\n", index - 1)).collect();
    let nested_aliases: String =
        (1..90).map(|index| format!("a{index}: &a{index} [*a{}]\n", index - 1)).collect();
    for (yaml, expected_message) in [
        (format!("a0: &a0 x\n{exponential_aliases}"), "aliases expand"),
        (format!("a0: &a0 x\n{nested_aliases}"), "nested more than"),
        ("a: &a [*a]".to_owned(), "its own anchor"),
        ("- ".repeat(10_000), "nested more than"),
        ("#".repeat(5 << 20), "4 MiB"),
    ] {
        let errors = compile_yaml(&yaml).unwrap_err();
        assert!(errors[0].message.contains(expected_message), "{}", errors[0].message);
    }
    let unknown_keys: String = (0..500).map(|index| format!("k{index}: 1\n")).collect();
    assert_eq!(compile_yaml(&unknown_keys).unwrap_err().len(), MAX_DIAGNOSTICS);
}

#[test]
fn templates_at_the_depth_limits_evaluate_and_deeper_ones_are_rejected() {
    type TemplateBuilder = fn(usize) -> String;
    let builders: [(usize, TemplateBuilder); 7] = [
        (MAX_OPERATOR_DEPTH - 1, |depth| format!("{{{{ input.n{} }}}}", " + 1".repeat(depth))),
        (MAX_OPERATOR_DEPTH - 1, |depth| format!("{{{{ input.n{} }}}}", " | abs".repeat(depth))),
        (MAX_OPERATOR_DEPTH / 2, |depth| format!("{{{{ {}input.n }}}}", "not ".repeat(depth))),
        (MAX_OPERATOR_DEPTH / 2, |depth| format!("{{{{ {}1 }}}}", "1 if input else ".repeat(depth))),
        (MAX_BRACKET_DEPTH - 1, |depth| {
            format!("{{{{ {}input.n{} }}}}", "[".repeat(depth), "]".repeat(depth))
        }),
        (MAX_BLOCK_DEPTH / 2, |depth| "{% if input %}".repeat(depth) + &"{% endif %}".repeat(depth)),
        (MAX_BLOCK_DEPTH - 2, |depth| {
            format!("{{% if input %}}{}{{% endif %}}", "{% elif input %}".repeat(depth))
        }),
    ];
    // Operator rewriting adds one nesting level for each of these operators.
    let nest_operators = |depth: usize| {
        format!("{{{{ {}1{} }}}}", "1 < 1 + 1 * 1 ** -[0, 1][".repeat(depth), "]".repeat(depth))
    };
    render_template(&builders[5].1(MAX_BLOCK_DEPTH / 2).replacen(
        "{% endif",
        &(nest_operators(7) + "{% endif"),
        1,
    ))
    .unwrap();
    assert!(render_template(&nest_operators(MAX_BRACKET_DEPTH - 2)).unwrap_err().contains("split"));
    for (max_depth, build_template) in builders {
        render_template(&build_template(max_depth)).unwrap();
        assert!(
            render_template(&build_template(max_depth * 100)).unwrap_err().contains("split"),
            "{}",
            build_template(1)
        );
    }
}

#[test]
fn an_evaluation_that_exceeds_a_limit_is_rejected() {
    let exponential_template =
        format!("{{% set a = ['x' * 100000] %}}{}{{{{ a }}}}", "{% set a = [a, a] %}".repeat(60));
    for (template, expected_message) in [
        ("{{ range(10 ** 12) }}", "new items"),
        ("{{ 'x' * 70000000 }}", "larger than 64 MiB"),
        ("{% set a = 'x' * 1000000 %}{% for i in range(99) %}{{ a }}{% endfor %}", "larger than 64 MiB"),
        (
            "{% set a = 'x' * 1000000 %}{% for i in range(9999) %}{{ (a ~ i) | length }}{% endfor %}",
            "too much work",
        ),
        ("{% for a in [1] recursive %}{{ loop([a]) }}{% endfor %}", "recursion"),
        ("{{ ('x' * 1000) | replace('x', 'y' * 1000000) | length }}", "larger than 64 MiB"),
        ("{{ (['x'] * 1000) | map('replace', 'x', 'y' * 1000000) | list | length }}", "too much work"),
        ("{{ '%1000000000s' | format('x') | length }}", "larger than 64 MiB"),
        (
            "{% set a = 'x' * 1000000 %}{% set b %}{% for i in range(999) %}{{ a }}{% endfor %}{% endset %}",
            "too much work",
        ),
        (&exponential_template, "larger than 64 MiB"),
    ] {
        let error = render_template(template).map(|text| text.len()).expect_err(template);
        assert!(error.contains(expected_message), "{template}: {error}");
    }
    // If `a` persisted across iterations, it could become deep enough to overflow the stack on drop.
    let nesting_loop = "{% set a = 1 %}{% for i in range(3) %}{% set a = [a] %}{{ a }}{% endfor %}";
    assert_eq!(render_template(nesting_loop).unwrap(), "[1][1][1]");
}
