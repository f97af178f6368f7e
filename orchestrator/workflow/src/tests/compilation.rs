//! Valid workflows compile to the expected model.

use std::fmt::Write;
use std::time::Duration;

use super::helpers::{ALL_KEYS_YAML, compile_yaml, get_value_template};
use crate::{Body, Retry, WorkerCapabilities, defaults, parse_json, to_json};

#[test]
fn a_step_depends_on_every_step_that_it_lists_or_references() {
    let workflow = compile_yaml(ALL_KEYS_YAML).unwrap();
    for (rule, step, expected_needs) in [
        ("none", "plan", vec![]),
        ("a sliced for_each", "research", vec!["plan"]),
        ("a subscript in a scene body, referencing a later step", "triage", vec!["later"]),
        ("doubtful", "later", vec!["research"]),
        ("needs", "argue", vec!["triage"]),
        ("errors", "sure", vec!["later"]),
        ("when", "stop", vec!["sure"]),
    ] {
        let index = workflow.find_step_index(step).unwrap();
        let dependencies: Vec<_> =
            workflow.steps[index].needs.iter().map(|&need| &workflow.steps[need]).collect();
        assert_eq!(dependencies.iter().map(|need| &need.name).collect::<Vec<_>>(), expected_needs, "{rule}");
        assert!(dependencies.iter().all(|need| need.dependents.contains(&index)), "{rule}");
    }
}

#[test]
fn only_a_reference_to_a_step_creates_a_dependency() {
    for (template, has_dependency) in [
        ("{{ steps . a }}", true),
        ("{{- steps[\"a\"] -}}", true),
        ("{{ {'k': {'j': 1}} and steps.a }}", true),
        ("{{ '}}' ~ steps.a }}", true),
        ("{{ dict(steps=steps.a) }}", true),
        ("{% for item in steps.a if item %}{{ loop.index }}{% endfor %}", true),
        ("{% with x = 1, y = steps.a %}{{ x }}{{ y }}{% endwith %}", true),
        ("{% set x %}{{ steps.a }}{% endset %}{% filter upper %}{{ x }}{% endfilter %}", true),
        ("{% raw %}{{ x }}{% endraw %}{{ steps.a }}", true),
        ("{{ input.is and steps.a }}", true),
        ("{{ 'steps.a' }} steps.a {{ input.steps.a }}", false),
        ("{# {{ steps.a }} #}{% raw %}{{ steps.a }}{% endraw %}", false),
    ] {
        let yaml = format!("name: w\nsteps:\n  a: {{value: 1}}\n  b:\n    value: |\n      {template}\n");
        assert_eq!(compile_yaml(&yaml).unwrap().steps[1].needs == [0], has_dependency, "{template}");
    }
}

#[test]
fn options_are_parsed_and_omitted_options_get_defaults() {
    let workflow = compile_yaml(ALL_KEYS_YAML).unwrap();
    assert!(workflow.warnings.is_empty(), "{}", workflow.warnings);
    assert_eq!((workflow.limits.tokens, workflow.limits.deadline), (Some(200_000), Duration::from_mins(90)));
    assert_eq!(workflow.agents["researcher"].retry, Some(Retry { attempts: 5, ..defaults::RETRY }));
    assert_eq!(
        (&*workflow.agents["replanner"].model, &*workflow.agents["replanner"].instructions),
        ("other", "Plan.")
    );
    assert_eq!(workflow.memory["notes"].readers, ["planner", "researcher", "replanner"]);
    assert_eq!(workflow.memory["notes"].writers, ["researcher"]);
    assert_eq!(Vec::from_iter(workflow.list_queues()), ["default", "sales", "web"]);
    assert_eq!(Vec::from_iter(workflow.list_models()), ["default", "other", "small", "strong"]);
    assert_eq!(Vec::from_iter(workflow.list_child_workflows()), ["child"]);
    assert!(workflow.list_tools().contains("audit"));

    let Body::Route(route) = &workflow.steps[2].body else { panic!("expected a `route` step") };
    assert_eq!(
        (route.default, route.scenes[0].body, route.scenes[1].body),
        (Some(1), Some(workflow.top_level_step_count), None)
    );
    assert_eq!(workflow.steps[workflow.top_level_step_count].name, "quote");

    let value = get_value_template(&workflow.steps[workflow.top_level_step_count - 1]);
    let value = value.evaluate(&parse_json(r#"{"run": {"id": "r"}}"#).unwrap()).unwrap();
    assert_eq!(to_json(&value).unwrap(), r#"{"id":"r","fixed":[1,true,null,"007"]}"#);
}

#[test]
fn the_output_is_the_last_step_by_default() {
    let workflow = compile_yaml("{name: w, steps: {a: {value: 1}, in: {value: 2}}}").unwrap();
    let context = parse_json(r#"{"steps": {"a": 1, "in": 2}}"#).unwrap();
    assert_eq!(workflow.output.render_text(&context).unwrap(), "2");
    assert_eq!((workflow.limits.hops, workflow.limits.tokens), (defaults::MAX_HOPS, None));
}

#[test]
fn a_plain_approve_name_implies_a_group_pattern() {
    let workflow =
        compile_yaml("{name: w, agents: {a: {tools: [git], approve: [git]}}, steps: {s: {value: 1}}}");
    assert_eq!(workflow.unwrap().agents["a"].approve, ["git", "git.*"]);
}

#[test]
fn a_chain_of_5000_steps_compiles() {
    let mut yaml = "name: w\nsteps:\n  s0: {value: 0}\n".to_owned();
    for index in 1..5000 {
        writeln!(yaml, "  s{index}: {{tool: echo, with: {{n: '{{{{ steps.s{}.n }}}}'}}}}", index - 1)
            .unwrap();
    }
    assert_eq!(compile_yaml(&yaml).unwrap().steps[4999].needs, [4998]);
}

#[test]
fn schedule_ticks_use_local_time_across_a_dst_transition() {
    let schedule = compile_yaml(ALL_KEYS_YAML).unwrap().schedule.unwrap();
    let parse_millis = |time: &str| time.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64;
    let friday_tick = parse_millis("2025-03-28T06:30:00Z");
    assert_eq!(schedule.find_next_tick(friday_tick - 1), Some(friday_tick));
    assert_eq!(schedule.find_next_tick(friday_tick), Some(parse_millis("2025-03-31T05:30:00Z")));
    assert_eq!(schedule.find_next_tick(u64::MAX), None);
    assert_eq!(schedule.input, serde_json::json!({"topic": "news", "depth": 2}));
}

#[test]
fn a_missing_model_tool_or_price_is_reported() {
    let yaml = "name: w
agents:
  lead: {model: strong, delegates: [helper], tools: [github.search_*, github]}
  helper: {model: smal, tools: [fech]}
  unused: {model: free}
steps:
  a: {agent: lead, prompt: Go, limits: {cost_usd: 1}}";
    let workflow = compile_yaml(yaml).unwrap();
    let to_strings = |names: &[&str]| names.iter().map(|name| name.to_string()).collect::<Vec<_>>();
    let capabilities = WorkerCapabilities {
        models: to_strings(&["strong", "small", "free"]),
        priced_models: vec![],
        tools: to_strings(&["fetch", "github.*"]),
    };
    let errors = workflow.check_capabilities(&capabilities).unwrap_err();
    let actual: Vec<_> = errors.iter().map(|error| (error.line, &*error.text)).collect();
    assert_eq!(actual, [(4, "smal"), (4, "fech"), (7, "1")]);
    assert!(errors[2].message.contains("`strong` has no price"));

    let wildcard_capabilities = WorkerCapabilities {
        models: to_strings(&["*"]),
        priced_models: to_strings(&["strong", "smal"]),
        tools: to_strings(&["*"]),
    };
    workflow.check_capabilities(&wildcard_capabilities).unwrap();
}

#[test]
fn every_workflow_in_the_docs_compiles_without_a_warning() {
    for page in ["workflows.md", "patterns.md"] {
        let text =
            std::fs::read_to_string(format!("{}/../../docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let blocks: Vec<_> =
            text.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        assert!(!blocks.is_empty(), "{page}");
        for yaml in blocks {
            assert!(compile_yaml(yaml).unwrap().warnings.is_empty(), "{yaml}");
        }
    }
}
