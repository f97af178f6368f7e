//! An operation on a long number is exact or fails.

use super::helpers::{TestResult, compile_yaml, evaluate_expression, evaluate_template, get_value_template};
use crate::{Value, parse_json, to_json};

const LONG_ID: &str = "12345678901234567890123456";
const OVER_128_BITS: &str = "12345678901234567890123456789012345678901234567890";
const LONG_FRACTION: &str = "0.12345678901234567890";

fn evaluate_with_numbers(expression: &str) -> TestResult {
    evaluate_expression(
        expression,
        &format!(
            r#"{{"id": {LONG_ID}, "wide": {OVER_128_BITS}, "rate": {LONG_FRACTION}, "huge": 1e999999999, "price": 19.90}}"#
        ),
    )
}

#[test]
fn long_numbers_round_trip_through_templates() {
    for number in [
        LONG_ID,
        OVER_128_BITS,
        LONG_FRACTION,
        &format!("-{OVER_128_BITS}"),
        "9007199254740993.0",
        "1e+999999999",
        "1e-400",
    ] {
        for (template, expected) in [
            ("{{ input }}", number.to_owned()),
            ("{{ {'a': [input]} }}", format!(r#"{{"a":[{number}]}}"#)),
            ("{{ {input: 1} }}", format!(r#"{{"{number}":1}}"#)),
            ("n={{ input }} {{ [input] }}", format!(r#""n={number} [{number}]""#)),
            (
                "{{ input | tojson ~ input ~ input | string ~ '%s' | format(input) }}",
                format!("\"{}\"", number.repeat(4)),
            ),
            ("{{ [input] | tojson(indent=2) }}", format!(r#""[\n  {number}\n]""#)),
            ("{{ [input, input] | unique | join }}", format!("\"{number}\"")),
            ("{{ input is number and input | bool }}", "true".to_owned()),
        ] {
            assert_eq!(evaluate_template(template, number), Ok(expected), "{template}");
        }
    }
}

#[test]
fn long_numbers_in_yaml_are_numbers() {
    let yaml = format!(
        "name: w
input: {{properties: {{id: {{default: {OVER_128_BITS}}}, code: {{type: string, default: {LONG_ID}}}}}}}
steps: {{a: {{value: [{LONG_ID}, {OVER_128_BITS}, {LONG_FRACTION}, 19.90, 1234e567, 007]}}}}"
    );
    let workflow = compile_yaml(&yaml).unwrap();
    let value = get_value_template(&workflow.steps[0]);
    assert_eq!(
        value.render_text(&Value::UNDEFINED).unwrap(),
        format!(r#"[{LONG_ID},{OVER_128_BITS},{LONG_FRACTION},19.9,"1234e567","007"]"#)
    );
    let mut input = serde_json::json!({});
    workflow.input.unwrap().apply_defaults_and_validate(&mut input).unwrap();
    assert_eq!(input.to_string(), format!(r#"{{"id":{OVER_128_BITS},"code":"{LONG_ID}"}}"#));
}

#[test]
fn long_numbers_compare_exactly() {
    for expression in [
        &format!("input.id == {LONG_ID} and input.id != {LONG_ID} + 1 and input.id < {LONG_ID} + 1"),
        &format!("input.wide == '{OVER_128_BITS}' | int and input.wide < input.wide + 1"),
        &format!("input.rate == {LONG_FRACTION} and input.rate == 0.1234567890123456789"),
        "input.rate != 0.12345678901234568 and input.rate < 0.12345678901234568 and input.rate > 0.12345678901234566",
        "-input.wide < 0 < input.rate < 1 < input.id < input.wide < 1e50 < input.huge",
        "input.id == input.id | float and input.id in [1, input.id | float] and input.wide not in [input.wide + 1]",
        "input.wide is gt(input.id) and [input.wide] == [input.wide + 0]",
        "[input.wide, 1, input.rate, input.id, 0] | sort == [0, input.rate, 1, input.id, input.wide]",
        "[input.rate, 1] | max == 1 and [input.wide, input.wide + 1] | min == input.wide",
        "[{'k': input.wide}, {'k': input.wide + 1}] | groupby('k') | length == 2",
        "input.wide is integer and input.rate is float and input.wide is even and (input.wide + 1) is odd",
        "input.wide is divisibleby 10 and input.wide is not divisibleby 100",
    ] {
        assert_eq!(evaluate_with_numbers(expression).as_deref(), Ok("true"), "{expression}");
    }
}

#[test]
fn arithmetic_and_filters_preserve_precision() {
    for (expression, expected) in [
        ("input.id + 1", "12345678901234567890123457"),
        ("input.id + 0.5", "12345678901234567890123456.5"),
        ("input.id / 1", "12345678901234567890123456.0"),
        ("input.id / 1000", "12345678901234567890123.456"),
        ("input.id * input.id", "152415787532388367504953496143880681726870921383936"),
        ("input.id ** 2", "152415787532388367504953496143880681726870921383936"),
        ("[-input.id // 1000, -input.id % 1000]", "[-12345678901234567890124,544]"),
        ("input.wide - input.wide", "0"),
        ("9007199254740993 * 1.0", "9007199254740993.0"),
        ("2 ** 100", "1267650600228229401496703205376"),
        ("input.rate + 1", "1.1234567890123456789"),
        ("(input.rate ** 0.5) | round(3)", "0.351"),
        ("[input.id, 0.25] | sum", "12345678901234567890123456.25"),
        ("(-input.wide) | abs", OVER_128_BITS),
        ("input.wide | int", OVER_128_BITS),
        ("input.wide | string | int", OVER_128_BITS),
        ("input.id | float", "12345678901234567890123456.0"),
        ("input.id | string | float | int", LONG_ID),
        ("'+0012345678901234567890123456.9' | int", LONG_ID),
        ("1e30 | int", "1000000000000000000000000000000"),
        ("input.rate | string | float", LONG_FRACTION),
        ("[input.rate | round(2), input.rate | round(2, 'ceil'), input.rate | int]", "[0.12,0.13,0]"),
        ("input.id | round(-3)", "12345678901234567890123000"),
        ("'%d %% %.2f' | format(input.id, input.rate)", r#""12345678901234567890123456 % 0.12""#),
        ("'%(rate).3f' | format(input)", r#""0.123""#),
    ] {
        assert_eq!(evaluate_with_numbers(expression).as_deref(), Ok(expected), "{expression}");
    }
}

#[test]
fn an_operation_that_would_lose_digits_fails() {
    for (expression, expected) in [
        ("input.huge + 1", "at most 1000 digits"),
        ("input.huge | int", "at most 1000 digits"),
        ("input.wide ** 100", "would lose digits"),
        ("input.id ** 0.5", "would lose digits"),
        ("input.wide / 0", "is 0"),
        ("10 ** 50", "unable to calculate"),
        ("('1' * 40) | int(base=16)", "would lose digits"),
        ("'%.0f' | format(input.id)", "would lose digits"),
        ("'%d' | format(input.wide)", "use `%s`"),
        ("input.wide + 'a'", "unsupported types number and string"),
    ] {
        let error = evaluate_with_numbers(expression).expect_err(expression);
        assert!(error.contains(expected), "{expression}: {error}");
    }
}

#[test]
fn f64_values_behave_as_in_format_1() {
    for (expression, expected) in [
        (
            "[input, input + 1, input * 2, input | round(1), input | int, -input]",
            "[19.9,20.9,39.8,19.9,19,-19.9]",
        ),
        ("[0.1 + 0.2, 1 / 3, 7 // 2, 2 ** -1, 1e3]", "[0.30000000000000004,0.3333333333333333,3,0.5,1000.0]"),
        ("['3.10' | float, '3.9' | int, 'x' | int(0), '%.2f' | format(input)]", r#"[3.1,3,0,"19.90"]"#),
    ] {
        assert_eq!(evaluate_expression(expression, "19.90").as_deref(), Ok(expected), "{expression}");
        let format_1_result = crate::format_1::with_semantics(|| evaluate_expression(expression, "19.90"));
        assert_eq!(format_1_result.as_deref(), Ok(expected), "{expression}");
    }
}

#[test]
fn a_map_with_the_parsers_private_key_stays_a_map() {
    let json = r#"{"$serde_json::private::Number":"1\n"}"#;
    assert_eq!(to_json(&parse_json(json).unwrap()).unwrap(), json);
}
