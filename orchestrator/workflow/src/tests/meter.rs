//! The count of work, and the soft limit.

use serde_json::json;

use crate::expr::TemplateNode;
use crate::{Schema, Template, meter, parse_json};

fn measure_units<T>(body: impl FnOnce() -> T) -> (T, u64) {
    let initial_total = meter::get_total();
    (body(), meter::get_total() - initial_total)
}

/// Runs `body` under every soft limit up to the units that it needs.
fn assert_soft_limit_is_transparent(description: &str, body: impl Fn() -> Result<String, String>) {
    let (expected, units) = measure_units(&body);
    assert_eq!(measure_units(&body).1, units, "{description}");
    for limit in 0..=units + 1 {
        let (actual, is_exceeded) = meter::with_soft_limit(limit, &body);
        assert!(is_exceeded || actual == expected, "{description} with {limit} units: {actual:?}");
        assert!(limit > 0 || is_exceeded, "{description} needs no units");
        assert!(limit <= units || !is_exceeded, "{description} needs more than {units} units");
    }
}

#[test]
fn a_soft_limit_either_is_reported_or_does_not_change_the_result() {
    let rows = Vec::from_iter((0..12).map(|id| json!({"id": id, "name": format!("n{}", id % 3)})));
    let context = parse_json(&json!({"rows": rows}).to_string()).unwrap();
    for source in [
        "{{ rows | selectattr('id', 'eq', 11) | first }}",
        "{{ rows | map(attribute='id') | select('odd') | sum }}",
        "{{ rows | sort(attribute='name') | reverse | last }}",
        "{{ rows | groupby('name') | map(attribute='grouper') | join(',') }}",
        "{{ [rows | unique(attribute='name'), rows | max(attribute='id'), rows | batch(5), rows | slice(2)] }}",
        "{{ [rows[0] in rows, rows == rows, rows[2:], rows[0] | dictsort, rows | zip(rows) | list] }}",
        "{{ range(40) }}",
        "{% for row in rows %}{{ row }} {{ row.name | upper ~ loop.index * 2 }}{% endfor %}",
        "{{ (rows | list | last).missing }}",
    ] {
        let template = Template::new("f".into(), TemplateNode::from_template(source).unwrap());
        assert_soft_limit_is_transparent(source, || {
            template.render_text(&context).map_err(|error| error.message)
        });
    }
    let schema =
        Schema::new(json!({"items": {"properties": {"id": {"maximum": 10}, "n": {"default": 1}}}})).unwrap();
    assert_soft_limit_is_transparent("a schema", || {
        let result = schema.apply_defaults_and_validate(&mut json!(rows));
        result.map(|()| String::new()).map_err(|violation| violation.to_string())
    });
}

#[test]
fn a_soft_limit_stops_long_work_early() {
    for source in
        ["{{ range(4000000) }}", "{{ range(4000000) | sum }}", "{% for i in range(4000000) %}{% endfor %}"]
    {
        let template = Template::new("f".into(), TemplateNode::from_template(source).unwrap());
        let ((result, is_exceeded), units) =
            measure_units(|| meter::with_soft_limit(1000, || template.evaluate(&().into())));
        assert!(result.is_err() && is_exceeded && units <= 1000, "{source} used {units} units");
    }
}
