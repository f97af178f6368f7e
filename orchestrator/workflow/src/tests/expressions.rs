//! Template evaluation and JSON conversion.

use super::helpers::{TestResult, compile_yaml, get_value_template};
use crate::expr::built_in_names::{FILTERS, TESTS};
use crate::expr::{ENVIRONMENT, TemplateNode};
use crate::{Expr, JsonError, Template, Value, build_list, parse_json, to_json};

fn build_context() -> Value {
    let json = r#"{"input": {"n": 2, "ok": true, "braces": "{{ 1 + 1 }}", "html": "<a & 'b'>"},
        "steps": {"skipped": null, "rows": [{"z": 1, "a": "x"}, {"z": 2.5, "a": "y"}]}}"#;
    parse_json(json).unwrap()
}

fn evaluate_in_context(template: &str) -> TestResult {
    let template = Template::new("f".into(), TemplateNode::from_template(template)?);
    Ok(to_json(&template.evaluate(&build_context())?).unwrap())
}

#[test]
fn a_single_expression_keeps_its_type_and_a_text_template_prints_json() {
    for (template, expected) in [
        ("{{ input.n }}", "2"),
        ("{{ input.n * 2 }}\n", "4"),
        ("{{ input.n }}{{ input.n }}", r#""22""#),
        (" {{ input.n }}\n", r#"" 2\n""#),
        ("{{ steps.rows[0] }}", r#"{"z":1,"a":"x"}"#),
        ("a {{ steps.rows[0] }} {{ input.ok }} {{ null }}", r#""a {\"z\":1,\"a\":\"x\"} true null""#),
        ("{{ input.braces }}", r#""{{ 1 + 1 }}""#),
        ("a {{ input.braces }} {{ input.html }}", r#""a {{ 1 + 1 }} <a & 'b'>""#),
        ("{{ input.html | tojson }}", r#""\"<a & 'b'>\"""#),
        ("{{ input.missing | default(3) }}", "3"),
        ("{{ steps.skipped == null and steps.skipped is null and input.missing is undefined }}", "true"),
        ("a{{ 'b' if not input.ok }}", r#""a""#),
        ("{{ steps.rows | sum(attribute='z') }}", "3.5"),
        ("{{ steps.rows | join(', ', attribute='a') }}", r#""x, y""#),
        ("{{ [true, null, [1]] | join(' ') }}", r#""true null [1]""#),
        ("{{ steps.rows | selectattr('z', 'gt', 1) | map(attribute='a') }}", r#"["y"]"#),
        ("{{ steps.rows | map(attribute='b', default=0) }}", "[0,0]"),
        ("{{ steps.rows | groupby('a') | map(attribute='grouper') }}", r#"["x","y"]"#),
        ("{{ 'a\\nb\\n\\nc' | indent(2) }}", r#""a\n  b\n\n  c""#),
        ("{{ [1] | chain([2]) | zip('ab') }}", r#"[[1,"a"],[2,"b"]]"#),
        ("{{ [[1], null, [2, 3]] | flatten + [4] }}", "[1,2,3,4]"),
        ("{{ dict(steps.rows[0], z=5) }}", r#"{"z":5,"a":"x"}"#),
        ("{{ steps.rows[-1] == {'a': 'y', 'z': 2.5} }}", "true"),
        ("{{ [range(3), range(5, 0, -2), range(1, 1)] }}", "[[0,1,2],[5,3,1],[]]"),
        ("{% for k, v in steps.rows[0] | items %}{{ k }}={{ v }} {% endfor %}", r#""z=1 a=x ""#),
    ] {
        assert_eq!(evaluate_in_context(template).as_deref(), Ok(expected), "{template}");
    }
}

#[test]
fn an_undefined_value_is_an_error() {
    for (template, expected_message) in [
        ("{{ input.nn }}", "f: in `{{ input.nn }}`: `input.nn` is undefined; did you mean `n`?"),
        ("a\nb {{ input['okk'] }}", "`input['okk']` is undefined; did you mean `ok`?"),
        ("{{ {'a': [input.missing]} }}", "`input.missing` is undefined"),
        ("a {{ [input.missing] }}", "`input.missing` is undefined"),
        ("{{ steps.skipped.title }}", "because `steps.skipped` is null"),
        ("{{ steps.rows[5].a }}", "because `steps.rows` is a list of 2"),
        ("{{ input.a | default(1) + input.b }}", "undefined"),
        ("{{ 1 if input.missing else 2 }}", "`input.missing` is undefined"),
        ("{{ 1 if not input.ok }}", "no `else`"),
        ("{{ steps.rows | sum(attribute='zz') }}", "item 0 has no `zz`"),
        ("{{ steps.rows | map(attribute='zz') | length }}", "item 0 lacks"),
        ("{{ steps.rows | selectattr('zz', 'eq', 1) }}", "item 0 has no `zz`"),
        ("{{ steps.rows | rejectattr('zz') }}", "item 0 has no `zz`"),
        ("{{ steps.rows | sort(attribute='zz') }}", "item 0 has no `zz`"),
        ("{{ steps.rows | max(attribute='zz') }}", "item 0 has no `zz`"),
        ("{{ steps.rows | unique(attribute='zz') }}", "item 0 has no `zz`"),
        ("{{ steps.rows | groupby('zz') }}", "item 0 has no `zz`"),
        ("{{ input.missing is not none }}", "`input.missing` is undefined"),
        ("{{ input.missing | join }}", "`input.missing` is undefined"),
        ("{{ input.missing | tojson }}", "`input.missing` is undefined"),
        ("{{ 1e308 * 10 }}", "cannot be written as JSON"),
        ("{{ range }}", "cannot be written as JSON"),
    ] {
        let error = evaluate_in_context(template).expect_err(template);
        assert!(error.contains(expected_message), "{template}: {error}");
    }
}

#[test]
fn only_the_default_filter_accepts_an_undefined_value() {
    let accepts_undefined = |filter: &&&str| {
        ["", "(1)", "('a')", "('a', 'b')", "([1])"].iter().any(|arguments| {
            evaluate_in_context(&format!("{{{{ input.missing | {filter}{arguments} }}}}")).is_ok()
        })
    };
    assert_eq!(FILTERS.iter().filter(accepts_undefined).collect::<Vec<_>>(), [&"d", &"default"]);
}

#[test]
fn an_error_includes_its_field_path() {
    let workflow = compile_yaml("{name: w, steps: {a: {value: {rows: [1, '{{ input.x }}']}}}}").unwrap();
    let value = get_value_template(&workflow.steps[0]);
    assert_eq!(value.evaluate(&build_context()).unwrap_err().field_path, "steps.a.value.rows.1");
}

#[test]
fn when_requires_a_boolean_and_for_each_requires_a_list() {
    let compile_expression = |text| Expr::compile(text).unwrap();
    assert_eq!(compile_expression("{{ input.n > 1 }}").evaluate_condition(&build_context()), Ok(true));
    assert!(
        compile_expression("input.n")
            .evaluate_condition(&build_context())
            .unwrap_err()
            .message
            .contains("gave a number")
    );
    assert!(
        compile_expression("input.html")
            .evaluate_list(&build_context())
            .unwrap_err()
            .message
            .contains("gave text")
    );
    assert!(Expr::compile("1 +").is_err());
}

#[test]
fn half_a_million_items_can_be_built_and_mapped() {
    let items = Expr::compile("range(500000) | map('abs')").unwrap().evaluate_list(&build_context()).unwrap();
    assert_eq!(items.get_item_by_index(499_999).unwrap(), Value::from(499_999));
}

#[test]
fn normalized_data_is_shared_rather_than_copied() {
    let rows = build_list(vec![Value::from(1)]).unwrap();
    let context = Value::from_pairs([("rows", rows)]);
    let result = Expr::compile("rows").unwrap().evaluate(&context).unwrap();
    let get_address =
        |value: &Value| value.downcast_object_ref::<crate::value::JsonList>().map(std::ptr::from_ref);
    assert_eq!(get_address(&result).unwrap(), get_address(&context.get_attr("rows").unwrap()).unwrap());
}

#[test]
fn json_round_trips_with_key_order_and_exact_numbers() {
    let keys: Vec<_> = (0..40).rev().map(|key| format!(r#""k{key}":{key}"#)).collect();
    let large_map = format!("{{{}}}", keys.join(","));
    for json in [r#"{"z":18446744073709551615,"a":[-9007199254740993,0.1,1.0,"é\n",null]}"#, &large_map] {
        assert_eq!(to_json(&parse_json(json).unwrap()).unwrap(), json);
    }
    let with_duplicate_key = parse_json(&large_map.replace('}', r#","k39":"last"}"#)).unwrap();
    assert_eq!(
        (with_duplicate_key.len(), with_duplicate_key.get_attr("k39").unwrap()),
        (Some(40), "last".into())
    );
    std::assert_matches!(to_json(&Value::from(vec![f64::NAN])), Err(JsonError::NotJson(_)));
    assert!(parse_json(&format!("{}{}", "[".repeat(110), "]".repeat(110))).is_err());
}

#[test]
fn the_listed_filters_and_tests_exist() {
    for (category, names) in [("filter", FILTERS), ("test", TESTS)] {
        for name in names {
            let exists = ENVIRONMENT.render_str(&format!("{{{{ '{name}' is {category} }}}}"), ()).unwrap();
            assert_eq!(exists, "true", "{category} {name}");
        }
    }
}
