//! Operator rewriting preserves semantics. Format 1, which does not rewrite, is the reference.

use super::helpers::evaluate_template;
use crate::format_1;

fn generate_expression(rng: &mut fastrand::Rng, depth: usize) -> String {
    #[rustfmt::skip]
    const OPERANDS: [&str; 12] =
        ["0", "1", "2", "3.", "2.5", "input.n", "input.list[0]", "input.list.1", "input.list", "'é<'", "true", "(1, 2)|list"];
    #[rustfmt::skip]
    const OPERATORS: [&str; 19] =
        ["+", "-", "*", "/", "//", "%", "** 2 *", "~", "<", "<=", ">", ">=", "==", "!=", " in ", " not\nin ", " and ", " or ", "<"];
    if depth == 0 {
        return rng.choice(OPERANDS).unwrap().to_owned();
    }
    let (left, right) =
        (generate_expression(rng, depth - 1), generate_expression(rng, rng.clone().usize(..depth)));
    let space = rng.choice(["", " ", "\n"]).unwrap();
    match rng.usize(..16) {
        0 | 1 => format!("({space}{left}{space})"),
        2 => format!("-{left}"),
        3 => format!("(not {left})"),
        4 => format!("({left} if {right} else {right})"),
        5 => format!("[{left}, {right}][1:][0]"),
        6 => format!("{left}|default({right})"),
        7 => format!("{left} is not eq -2"),
        8 => format!("{{'k': {left} }}.k"),
        _ => format!("{left}{space}{}{space}{right}", rng.choice(OPERATORS).unwrap()),
    }
}

#[test]
fn rewritten_expressions_match_the_results_of_the_built_in_operators() {
    let input = r#"{"n": 7, "list": [2, 0.5]}"#;
    let mut equal_count = 0;
    for seed in 0..2000 {
        let expression = generate_expression(&mut fastrand::Rng::with_seed(seed), 3);
        let template = match seed % 3 {
            0 => format!("{{{{ {expression} }}}}"),
            1 => format!("é\n{{{{- {expression} -}}}} {{% raw %}}1 < 2{{% endraw %}}"),
            _ => format!("{{% set x = {expression} %}}{{% if {expression} %}}{{{{ x }}}}{{% endif %}}"),
        };
        match (
            evaluate_template(&template, input),
            format_1::with_semantics(|| evaluate_template(&template, input)),
        ) {
            (Err(error), _) if error.contains("cannot order") => {}
            (Err(error), Err(_)) => assert!(!error.contains("nested too deeply"), "seed {seed}: {template}"),
            (rewritten, original) => {
                assert_eq!(rewritten, original, "seed {seed}: {template}");
                equal_count += 1;
            }
        }
    }
    assert!(equal_count > 800, "only {equal_count} expressions had a result");
}

#[test]
fn an_error_quotes_its_line_as_written() {
    let template =
        crate::expr::TemplateNode::from_template("{{ 1 not\nin [2] }}\n{{ 1 + 1 }}\n{{ 1 // 0 < 2 }}\n")
            .unwrap();
    let error = crate::Template::new(String::new(), template).evaluate(&crate::Value::UNDEFINED).unwrap_err();
    assert_eq!(error.to_string(), "in `{{ 1 // 0 < 2 }}`: unable to calculate 1 // 0");
}
