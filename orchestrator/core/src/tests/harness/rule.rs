//! One row of a table test.

use std::panic::{AssertUnwindSafe, Location, catch_unwind};

use serde_json::Value;

use super::{client::TestClient, effect::Effect, event::Event, matcher::is_match};

/// Limits the JSON of one effect in a failure report.
const MAX_REPORTED_CHARS: usize = 1500;

pub struct Rule {
    name: &'static str,
    workflows: String,
    transitions: Vec<Transition>,
}

#[derive(Clone)]
struct Transition {
    event: Event,
    /// `None` for a setup event, whose effects are not checked.
    expected: Option<Vec<Effect>>,
    location: &'static Location<'static>,
}

impl Rule {
    /// `workflows` holds YAML documents separated by `---`, which are deployed in order.
    pub fn new(name: &'static str, workflows: impl Into<String>) -> Self {
        Self { name, workflows: workflows.into(), transitions: Vec::new() }
    }

    /// `event` must produce exactly the `expected` effects. Order counts only among effects of one kind.
    #[track_caller]
    pub fn on(mut self, event: Event, expected: impl IntoIterator<Item = Effect>) -> Self {
        let expected = Some(Vec::from_iter(expected));
        self.transitions.push(Transition { event, expected, location: Location::caller() });
        self
    }

    /// Applies `event` without checking its effects.
    #[track_caller]
    pub fn given(mut self, event: Event) -> Self {
        self.transitions.push(Transition { event, expected: None, location: Location::caller() });
        self
    }

    fn assert_effects(&self, is_constrained: bool) {
        let mut client = TestClient::new(&self.workflows, is_constrained);
        for Transition { event, expected, location } in self.transitions.clone() {
            let (event, options) = event.into_parts();
            let mut actual = client.send_event(event, &options);
            let Some(expected) = expected else { continue };
            let mut expected = Vec::from_iter(expected.into_iter().map(|it| it.into_pattern(options.run_id)));
            for effects in [&mut actual, &mut expected] {
                effects.sort_by_key(|effect| effect["effect"].to_string());
            }
            assert!(
                expected.len() == actual.len() && expected.iter().zip(&actual).all(|(a, b)| is_match(a, b)),
                "rule {:?} at {location} (constrained: {is_constrained})\nexpected:{}\nactual:{}",
                self.name,
                format_effects(&expected),
                format_effects(&actual)
            );
        }
    }
}

fn format_effects(effects: &[Value]) -> String {
    effects.iter().map(|effect| format!("\n  {:.MAX_REPORTED_CHARS$}", effect.to_string())).collect()
}

/// Checks every rule, and then panics with the names of those that failed.
pub fn check_rules(rules: impl IntoIterator<Item = Rule>) {
    let mut failed_rules = Vec::new();
    for rule in rules {
        let name = rule.name;
        if catch_unwind(AssertUnwindSafe(|| {
            [false, true].map(|is_constrained| rule.assert_effects(is_constrained))
        }))
        .is_err()
        {
            failed_rules.push(name);
        }
    }
    assert!(failed_rules.is_empty(), "failed rules: {failed_rules:#?}");
}
