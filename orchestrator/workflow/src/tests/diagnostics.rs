//! Invalid workflows produce diagnostics with a position, a cause and a fix.

use super::helpers::compile_yaml;

const YAML_PREFIX: &str = "name: w
input: {type: object, properties: {topic: {type: string}}}
agents:
  planner: {output: {type: object, properties: {subjects: {type: array}}}}
  writer: {}
steps:
  plan: {agent: planner, prompt: Go}
  draft: {agent: writer, prompt: Go}
  many: {agent: planner, prompt: Go, for_each: [1]}
";

/// Asserts that `yaml` has exactly one error, which highlights `expected_text` and contains `expected_message`.
fn assert_single_error(yaml: &str, expected_text: &str, expected_message: &str) {
    let errors = compile_yaml(yaml).map(|_| yaml).unwrap_err();
    assert!(
        errors.len() == 1 && errors[0].text == expected_text && errors.to_string().contains(expected_message),
        "{yaml}\n{errors}"
    );
    let line = yaml.lines().nth(errors[0].line - 1).unwrap_or_default();
    assert!(
        line.chars().skip(errors[0].column - 1).collect::<String>().starts_with(expected_text),
        "{errors}"
    );
}

#[test]
fn an_invalid_step_is_reported_with_its_position_and_cause() {
    for (step, expected_text, expected_message) in [
        ("{agnet: writer, prompt: Go}", "agnet", "did you mean `agent`?"),
        ("{agent: writer, promt: Go}", "promt", "did you mean `prompt`?"),
        ("{agent: writer}", "agent", "needs a `prompt`"),
        ("{agent: writr, prompt: Go}", "writr", "did you mean `writer`?"),
        ("{agent: writer, tool: echo}", "tool", "cannot be both"),
        ("{when: 'true'}", "x", "has no kind"),
        ("{value: 1, retry: {attempts: 2}}", "retry", "has no effect"),
        ("{value: 'é {{ steps.pln }}'}", "pln", "did you mean `plan`?"),
        ("{value: '{{ plan }}'}", "plan", "did you mean `steps.plan`?"),
        ("{value: '{{ steps.plan.subjcts }}'}", "subjcts", "did you mean `subjects`?"),
        ("{value: '{{ steps.draft.title }}'}", "title", "type string"),
        ("{value: '{{ steps.many.subjects }}'}", "subjects", "is a list"),
        ("{value: '{{ steps.many[0].subject }}'}", "subject", "did you mean `subjects`?"),
        ("{value: '{{ input.topik }}'}", "topik", "did you mean `topic`?"),
        ("{value: '{{ run.started }}'}", "started", "choose from: id, time"),
        ("{value: '{{ steps[input.topic] }}'}", "steps", "followed by a step's name"),
        ("{value: '{{ steps | attr(\"plan\") }}'}", "steps", "followed by a step's name"),
        ("{value: '{% set steps = 1 %}'}", "steps", "cannot be redefined"),
        ("{value: '{{ debug() }}'}", "debug", "unknown name"),
        ("{value: '{{ item }}'}", "item", "with `for_each`"),
        ("{value: 1, for_each: [1], when: item}", "item", "not in `when`"),
        ("{value: '{{ previous }}', for_each: [1]}", "previous", "`concurrency: 1`"),
        ("{value: '{{ draft }}'}", "draft", "a review's"),
        ("{value: '{{ issues }}'}", "issues", "has a `review`"),
        ("{value: '{{ input | lenght }}'}", "lenght", "did you mean `length`?"),
        ("{value: '{{ input is not defind }}'}", "defind", "did you mean `defined`?"),
        ("{value: '{{ run.id.lower() }}'}", "lower", "`value | lower`"),
        ("{value: '{{ 1 + * 2 }}'}", "*", "syntax error"),
        ("{value: 1, needs: [x]}", "x", "x -> x"),
        ("{value: 1, concurrency: 2}", "concurrency", "needs `for_each`"),
        ("{tool: echo, timeout: 30}", "30", "with a unit"),
        ("{tool: echo, timeout: -5s}", "-5s", "with a unit"),
        ("{tool: echo, timeout: 0s}", "0s", "at least 1ms"),
        ("{tool: echo, queue: a.b}", "a.b", "not a valid queue name"),
        ("{tool: echo, retry: {attempts: 0}}", "0", "from 1 to"),
        ("{tool: echo, retry: 3}", "3", "attempts, delay"),
        ("{tool: echo, on_failure: skipp}", "skipp", "did you mean `skip`?"),
        ("{tool: echo, output: {requried: [a]}}", "requried", "did you mean `required`?"),
        ("{tool: echo, output: {title2: string}}", "title2", "under `properties`"),
        ("{tool: echo, output: {type: str}}", "str", "choose from"),
        ("{tool: echo, output: {minimum: low}}", "low", "not a valid JSON Schema"),
        ("{tool: echo, review: {agent: writer, over: all}}", "over", "needs `for_each`"),
        ("{tool: echo, review: {agent: writer, tool: echo}}", "review", "either"),
        ("{debate: {agents: [writer], judge: planner}, prompt: Go}", "[writer]", "at least two"),
        ("{route: {text: t, scenes: {a: {match: '('}}}}", "'('", "unclosed group"),
        ("{route: {text: t, scenes: {a: {about: b}}}}", "a", "unreachable"),
        ("{route: {text: t, default: b, scenes: {a: {}}}}", "b", "unknown scene"),
        ("{value: 1, value: 2}", "value", "given twice"),
        ("{value: {{ input }}}", "{ input }", "put it in quotes"),
    ] {
        assert_single_error(
            &format!("{YAML_PREFIX}  x: {step}\noutput: 1\n"),
            expected_text,
            expected_message,
        );
    }
}

#[test]
fn an_invalid_top_level_key_is_reported_with_its_position_and_cause() {
    const STEPS: &str = "steps: {a: {value: 1}}";
    for (extra_yaml, expected_text, expected_message) in [
        ("agents: {a: {tools: [refund], approve: [refnd]}}", "refnd", "did you mean `refund`?"),
        ("agents: {a: {delegates: [b]}}", "b", "unknown agent"),
        (
            "agents: {a: {memory: [m]}}\nmemory: {m: {readers: [], writers: []}}",
            "m",
            "neither read nor write",
        ),
        ("memory: {m: {scope: '{{ steps.a }}'}}", "steps", "only `input` and `run`"),
        ("limits: {tasks: 1000001}", "1000001", "from 1 to 1000000"),
        ("limits: {cost_usd: nan}", "nan", "number of dollars"),
        ("schedule: {cron: daily}", "daily", "not a cron pattern"),
        ("schedule: {cron: 0 0 30 2 *}", "0 0 30 2 *", "matches no date"),
        ("schedule: {cron: 0 0 * * *, timezone: Europe/Berln}", "Europe/Berln", "`Europe/Berlin`?"),
        ("schedule: {cron: 0 0 * * *}\ninput: {required: [a]}", "cron", "does not match"),
        ("---\nname: v", "name", "one workflow"),
    ] {
        assert_single_error(&format!("name: w\n{STEPS}\n{extra_yaml}\n"), expected_text, expected_message);
    }
    assert_single_error(STEPS, "steps", "needs `name`");
    assert_single_error("", "", "empty");
    assert_single_error("name: w\nsteps:\n", "steps", "at least one step");
    assert_single_error("name: w\nsteps: {a-b: {value: 1}}", "a-b", "not a valid step name");
    assert_single_error("name: w\nsteps: {a: {value: 1, when: 'true'}}", "a", "needs an `output`");
    assert_single_error(
        "name: w\nsteps: {z: {value: 1, needs: a}, a: {value: 1, needs: b}, b: {value: '{{ steps.a }}'}}",
        "a",
        "a -> b -> a",
    );
}

#[test]
fn all_errors_are_shown_in_file_order() {
    let yaml = "name: w\nsteps:\n  plan:\n    value: |\n      A plan:\n      {{ steps.pln }}\nlimts: {}\n";
    let errors = compile_yaml(yaml).unwrap_err();
    let expected = "\
error: unknown step `pln`
 --> workflow.yaml:6:16
  |
6 |       {{ steps.pln }}
  |                ^^^ did you mean `plan`?

error: unknown key `limts`
 --> workflow.yaml:7:1
  |
7 | limts: {}
  | ^^^^^ did you mean `limits`?";
    assert_eq!(errors.to_string(), expected);
    let json = serde_json::to_value(&errors).unwrap();
    assert_eq!(
        (&json[0]["line"], &json[0]["column"], &json[0]["severity"]),
        (&6.into(), &16.into(), &"error".into())
    );
}

#[test]
fn a_likely_mistake_compiles_with_a_warning() {
    for (step, expected_message) in [
        ("{agent: writer, prompt: Go, review: {agent: writer}}", "share the model `default`"),
        ("{tool: echo, review: {agent: writer, prompt: Good?}}", "does not reference `draft`"),
        ("{tool: echo, review: {agent: planner}}", "not used in a review"),
        ("{value: steps.plan}", "plain text"),
    ] {
        let warnings = compile_yaml(&format!("{YAML_PREFIX}  x: {step}\n")).unwrap().warnings;
        assert!(warnings.len() == 1 && warnings.to_string().contains(expected_message), "{step}\n{warnings}");
    }
}
