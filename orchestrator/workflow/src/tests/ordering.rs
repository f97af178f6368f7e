//! Ordering requires operands of the same type.

use super::helpers::{evaluate_expression, evaluate_template};

const INPUT: &str = r#"{"total": null, "price": "5.00", "ok": true, "n": 2, "mixed": [3, "2", 1], "sparse": [3, null, 1],
    "rows": [{"k": "b", "v": 2}, {"k": "A", "v": null}, {"k": "a", "v": 2.5}], "scores": {"x": 1, "y": "2"}}"#;

#[test]
fn ordering_across_types_fails_and_reports_both_types() {
    for (expression, expected_types) in [
        ("input.total < 10000", "null against a number"),
        ("10000 >= input.total", "a number against null"),
        ("input.price > 10000", "text against a number"),
        ("input.ok <= 1", "a boolean against a number"),
        ("input.mixed > 0", "a list against a number"),
        ("input.scores > 'a'", "a map against text"),
        ("input.total <= input.total", "null against null"),
        ("input.missing < 1", "undefined against a number"),
        ("(1 if false) < 1", "undefined against a number"),
        ("'5.00' > 10000", "text against a number"),
        ("none < 1", "null against a number"),
        ("not (true > 0)", "a boolean against a number"),
        ("0 < input.n < input.price", "a number against text"),
        ("0 < '1' < 2", "a number against text"),
        ("1 == 1 < 'a'", "a number against text"),
        ("[1, 2] < [1, 'a']", "a number against text"),
        ("{'a': [null]} < {'a': [1]}", "null against a number"),
        ("input.total is lt 1", "null against a number"),
        ("input.total is not ge(1)", "null against a number"),
        ("input.missing is greaterthan 1", "undefined against a number"),
        ("input.mixed | select('gt', 1)", "text against a number"),
        ("input.mixed | reject('<=', 1)", "text against a number"),
        ("input.rows | selectattr('v', 'lessthan', 9)", "null against a number"),
        ("input.rows | rejectattr('v', '>', 9)", "null against a number"),
        ("input.mixed | sort", "a number against text"),
        ("input.sparse | sort(reverse=true)", "a number against null"),
        ("[true, 0] | sort", "a boolean against a number"),
        ("[input.mixed] | map('sort')", "a number against text"),
        ("input.rows | sort(attribute='v')", "null against a number"),
        ("input.rows | sort(attribute='k, v')", "null against a number"),
        ("input.sparse | min", "null against a number"),
        ("input.mixed | max", "text against a number"),
        ("input.rows | max(attribute='v')", "null against a number"),
        ("input.scores | dictsort(by='value')", "a number against text"),
        ("{1: 0, 'a': 0} | dictsort", "a number against text"),
        ("input.rows | groupby('v')", "null against a number"),
        ("[{'k': 'a'}, {}] | groupby('k', default=0)", "a number against text"),
    ] {
        let error = evaluate_expression(expression, INPUT).expect_err(expression);
        assert!(error.contains(&format!("cannot order {expected_types}; ")), "{expression}: {error}");
    }
}

#[test]
fn every_statement_checks_its_comparisons() {
    for template in [
        "a {{ input.total < 1 }}",
        "{% if input.total < 1 %}{% endif %}",
        "{% if false %}{% elif 'a' < 1 %}{% endif %}",
        "{% for x in input.sparse if x < 2 %}{% endfor %}",
        "{% for x in [] %}{% else %}{{ null < 1 }}{% endfor %}",
        "{% set x = input.total < 1 %}",
        "{% with x = 1, y = input.total < 1 %}{% endwith %}",
        "{% filter replace('a', null < 1) %}a{% endfilter %}",
        "{% set x | default(null < 1) %}a{% endset %}",
    ] {
        let error = evaluate_template(template, INPUT).expect_err(template);
        assert!(error.contains("cannot order"), "{template}: {error}");
    }
}

#[test]
fn the_error_names_an_undefined_operand() {
    let error = evaluate_expression("input.absent | default(0) < input.totl", INPUT).unwrap_err();
    assert!(error.starts_with("`input.totl` is undefined; did you mean `total`?"), "{error}");
}

#[test]
fn each_suggested_fix_works() {
    for (expression, expected) in [
        ("input.missing is defined and input.missing < 1", "false"),
        ("input.missing | default(0) < 1", "true"),
        ("input.total is not null and input.total < 10000", "false"),
        ("input.sparse | reject('null') | sort", "[1,3]"),
        ("(input.rows | rejectattr('v', 'null') | max(attribute='v')).v", "2.5"),
        ("input.price | float > 10000", "false"),
        ("input.mixed | map('float') | max", "3.0"),
        ("input.ok | int <= 1", "true"),
        ("[true, 0] | map('int') | sort", "[0,1]"),
        ("input.mixed | length > 0", "true"),
        ("input.ok | string > 'a' | string", "true"),
        ("[true, 'a'] | map('string') | min", r#""a""#),
    ] {
        assert_eq!(evaluate_expression(expression, INPUT).as_deref(), Ok(expected), "{expression}");
    }
}

#[test]
fn values_of_one_type_order_as_in_format_1() {
    for (expression, expected) in [
        (
            "[1 < 1.5, 2.0 <= 2, 'B' < 'a', false < true, [1, 'a'] < [2, 3], [1] < [1, 0]]",
            "[true,true,true,true,true,true]",
        ),
        ("[input.total == 0, input.price != 5, 1 in [1.0], 'a' not in 'b']", "[false,true,true,true]"),
        ("[1 < input.n < 3, 3 < input.n < input.missing.x, not 1 < input.n < 2]", "[true,false,true]"),
        ("['b', 'A', 'a', 'B'] | sort", r#"["A","a","b","B"]"#),
        ("['b', 'A', 'a', 'B'] | sort(reverse=true)", r#"["b","B","A","a"]"#),
        ("['b', 'A', 'a', 'B'] | sort(case_sensitive=true)", r#"["A","B","a","b"]"#),
        ("['cab' | sort, {'b': 1, 'a': 2} | max, [] | min | default(0)]", r#"[["a","b","c"],"b",0]"#),
        ("[['a', 'A'] | min, ['a', 'A'] | max, [2, 1.5] | min]", r#"["a","a",1.5]"#),
        ("[['a', 2], ['A', 1], ['b', 0]] | sort(attribute='0,1')", r#"[["A",1],["a",2],["b",0]]"#),
        ("{'b': 1, 'A': 2} | dictsort", r#"[["A",2],["b",1]]"#),
        ("{'b': 1, 'A': 2} | dictsort(by='value', reverse=true)", r#"[["A",2],["b",1]]"#),
        ("input.rows | groupby('k') | map(attribute='grouper')", r#"["A","b"]"#),
        ("[{'k': 1}, {}] | groupby(attribute='k', default=0)", r#"[[0,[{}]],[1,[{"k":1}]]]"#),
        ("[{'k': null}, {'k': null}] | groupby('k') | map(attribute='list') | map('length')", "[2]"),
        ("input.mixed | unique", r#"[3,"2",1]"#),
    ] {
        assert_eq!(evaluate_expression(expression, INPUT).as_deref(), Ok(expected), "{expression}");
        let format_1_result = crate::format_1::with_semantics(|| evaluate_expression(expression, INPUT));
        assert_eq!(format_1_result.as_deref(), Ok(expected), "{expression}");
    }
}
