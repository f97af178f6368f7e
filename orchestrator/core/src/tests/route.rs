//! `route`: patterns select a scene, with a classifier as the fallback.

use super::harness::*;

fn build_workflow(options: &str) -> String {
    format!(
        "name: main
agents:
  quoting: {{ instructions: Quote., tools: [echo] }}
steps:
  triage:
    route:
      text: '{{{{ input.text }}}}'
      {options}
      scenes:
        quote: {{ match: '(?i)freight|rate', about: Prices, agent: quoting, prompt: '{{{{ input.text }}}}' }}
        track: {{ match: 'where is', about: Shipments, value: In transit }}
        other: {{ about: Anything else }}"
    )
}

#[test]
fn a_route_selects_one_scene() {
    const CLASSIFIER: &str = "triage/classifier.1";
    check_rules([
        Rule::new("a single match needs no classifier", build_workflow("classifier: small"))
            .on(Submit(json!({"text": "FREIGHT to Oslo?"})), [Dispatch("triage/quote").with(json!({"tools": ["echo"]}))])
            .on(Succeed("triage/quote", json!("90 euros")), [Output(json!({"scene": "quote", "output": "90 euros"}))]),
        Rule::new("the classifier selects among several matches", build_workflow("classifier: small"))
            .on(
                Submit(json!({"text": "where is my freight"})),
                [Dispatch(CLASSIFIER).with(json!({"model": "small", "prompt": Contains(&["- quote: Prices\n- track: Shipments\n\n"])}))],
            )
            .on(Succeed(CLASSIFIER, json!({"scene": "track"})), [Output(json!({"scene": "track", "output": "In transit"}))]),
        Rule::new("an unknown scene from the classifier fails the run", build_workflow("classifier: small"))
            .given(Submit(json!({"text": "Hello"})))
            .on(
                Succeed(CLASSIFIER, json!({"scene": "unknown"})),
                [DeadLetter(CLASSIFIER, "invalid_output"), Terminated(Status::Failed, "task_failed")],
            ),
        Rule::new("without a match, `default` is selected with a warning", build_workflow("default: other")).on(
            Submit(json!({"text": "Hello"})),
            [Output(json!({"scene": "other", "output": null})).with(json!({"warnings": [Contains(&["default"])]}))],
        ),
        Rule::new(
            "without a match or a fallback, the run fails",
            "name: main\nsteps: { triage: { route: { text: '{{ input.text }}', scenes: { a: { match: one }, b: { match: two } } } } }",
        )
        .on(Submit(json!({"text": "Hello"})), [Terminated(Status::Failed, "no_scene")]),
    ]);
}
