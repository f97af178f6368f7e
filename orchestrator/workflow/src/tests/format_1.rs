//! A workflow evaluates with format 1's semantics inside `with_semantics`, and with current ones outside.

use serde_json::json;

use super::helpers::{evaluate_expression, get_value_template};
use crate::format_1::{is_active, round_numbers_if_active, with_semantics};
use crate::{Schema, Source, Workflow, parse_json};

const LONG_ID: &str = "12345678901234567890123456";

#[test]
fn each_format_has_its_own_comparisons_and_numbers() {
    for (expression, input, format_1, current) in [
        ("input < 10000", "null", Ok("true"), Err("cannot order")),
        ("'5.00' > 10000", "0", Ok("true"), Err("cannot order")),
        ("input | sort", r#"["a", 1, null]"#, Ok(r#"[null,1,"a"]"#), Err("cannot order")),
        ("input | select('gt', 1)", r#"["0", 1]"#, Ok(r#"["0"]"#), Err("cannot order")),
        ("input", LONG_ID, Ok("1.2345678901234568e+25"), Ok(LONG_ID)),
        ("input == 0.12345678901234568", "0.12345678901234567890", Ok("true"), Ok("false")),
        ("0.12345678901234567890", "0", Ok("0.12345678901234568"), Ok("0.12345678901234567890")),
        ("input / 1", "9007199254740993", Ok("9007199254740992.0"), Ok("9007199254740993.0")),
        ("2 ** 64", "0", Err("an integer beyond 64 bits"), Ok("18446744073709551616")),
        ("input", "1e400", Err("number out of range"), Ok("1e+400")),
    ] {
        let results = [
            with_semantics(|| evaluate_expression(expression, input)),
            evaluate_expression(expression, input),
        ];
        for (result, expected) in results.into_iter().zip([format_1, current]) {
            match expected {
                Ok(json) => assert_eq!(result.as_deref(), Ok(json), "{expression}"),
                Err(message) => assert!(result.unwrap_err().contains(message), "{expression}"),
            }
        }
    }
}

#[test]
fn a_workflow_supports_both_formats_regardless_of_the_format_at_load() {
    let source = Source::from_yaml(&format!(
        "name: w
input: {{properties: {{id: {{default: {LONG_ID}}}}}}}
steps: {{a: {{when: input < 1, value: [{LONG_ID}, 0.12345678901234567890]}}}}
output: 1"
    ));
    let context = parse_json(r#"{"input": null}"#).unwrap();
    for workflow in [Workflow::load(&source).unwrap(), with_semantics(|| Workflow::load(&source)).unwrap()] {
        let step = &workflow.steps[0];
        let value = get_value_template(step);
        let evaluate_all = || {
            let mut input = json!({});
            workflow.input.as_ref().unwrap().apply_defaults_and_validate(&mut input).unwrap();
            (
                step.when.as_ref().unwrap().evaluate_condition(&context).ok(),
                value.render_text(&context).unwrap(),
                input["id"].to_string(),
            )
        };
        assert_eq!(
            with_semantics(evaluate_all),
            (Some(true), format!(r#"["{LONG_ID}",0.12345678901234568]"#), format!("\"{LONG_ID}\""))
        );
        assert_eq!(evaluate_all(), (None, format!("[{LONG_ID},0.12345678901234567890]"), LONG_ID.to_owned()));
    }
}

#[test]
fn a_violation_names_a_branch_only_in_the_current_format() {
    let schema = Schema::new(json!({"anyOf": [{"type": "null"}, {"items": {"type": "integer"}}]})).unwrap();
    let format_1_message = "the value is not valid under any of the schemas listed in the 'anyOf' keyword";
    assert_eq!(with_semantics(|| schema.validate(&json!(["x"]))).unwrap_err().to_string(), format_1_message);
    assert_eq!(
        schema.validate(&json!(["x"])).unwrap_err().to_string(),
        format!(r#"{format_1_message}; in the closest match, at /0: "x" is not of type "integer""#)
    );
}

#[test]
fn a_json_tree_is_rounded_only_in_format_1() {
    let json = format!(r#"{{"a":[19.90,-0,18446744073709551615,{LONG_ID}]}}"#);
    let round_tree = || {
        let mut tree = serde_json::from_str(&json).unwrap();
        round_numbers_if_active(&mut tree).unwrap();
        tree.to_string()
    };
    assert_eq!(
        with_semantics(round_tree),
        r#"{"a":[19.9,-0.0,18446744073709551615,1.2345678901234568e+25]}"#
    );
    assert_eq!(round_tree(), json);
}

#[test]
fn the_scope_nests_and_ends_on_a_panic() {
    assert!(with_semantics(|| with_semantics(is_active) && is_active()));
    assert!(!with_semantics(|| std::thread::spawn(is_active).join().unwrap()));
    assert!(std::panic::catch_unwind(|| with_semantics(|| panic!("expected"))).is_err());
    assert!(!is_active());
}
