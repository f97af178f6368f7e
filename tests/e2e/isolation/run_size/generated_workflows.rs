//! A property test: every run of a generated workflow and input ends in a result, under the memory limits.

use fastrand::Rng;
use hopwise_protocol::limits::MAX_VALUE_BYTES;
use hopwise_tests::prelude::*;

use super::{ORCHESTRATOR_MEMORY_MIB, prepare_limited_worker, start_environment, submit_text};

const DEFAULT_SEED_COUNT: u64 = 12;
/// The default seeds use sizes up to this fraction of the limits, so that they are quick in a debug build.
const DEFAULT_SCALE_DIVISOR: u64 = 4096;
/// The limits of `concurrency`, of the items that an expression creates, and of nesting.
const MAX_CONCURRENCY: usize = 1_000_000;
const MAX_CREATED_VALUES: usize = 5_000_000;
const MAX_DEPTH: usize = 100;

/// `DATA` is replaced with a variable, and `COUNT` with a number.
const TEMPLATES: [&str; 16] = [
    "{{ DATA }}",
    "{{ DATA }} and {{ DATA }}",
    "{{ [DATA] * COUNT }}",
    "{{ ([DATA] * COUNT) | join }}",
    "{{ DATA | tojson | tojson | length }}",
    "{{ range(COUNT) | batch(2) | list }}",
    "{{ input.rows | selectattr('id', 'defined') | list }}",
    "{{ (input.rows * COUNT) | list | length }}",
    "{{ input.rows | map('string') | sort | unique | list }}",
    "{{ input.text | replace('w', DATA | string) }}",
    "{{ range(COUNT) | map('string') | map('replace', '1', input.text) | list | length }}",
    "{{ '%COUNT00s' | format('x') | length }}",
    "{% for i in range(COUNT) %}{{ DATA }}{% endfor %}",
    "{% set all %}{% for i in range(COUNT) %}{{ input.text }}{% endfor %}{% endset %}{{ all | length }}",
    "{% set a = input.text ~ input.text %}{% set a = a ~ a ~ a %}{% set a = a ~ a ~ a %}{{ a | length }}",
    "{{ input.nested }}",
];

struct Generator {
    rng: Rng,
    scale_divisor: usize,
}

impl Generator {
    /// Each order of magnitude up to `limit` is equally likely, and so is the limit itself.
    fn generate_size(&mut self, limit: usize) -> usize {
        let limit = limit / self.scale_divisor;
        ((limit as f64).powf(self.rng.f64() * 1.1) as usize).min(limit)
    }

    fn choose<'a>(&mut self, options: &[&'a str]) -> &'a str {
        options[self.rng.usize(..options.len())]
    }

    fn generate_input(&mut self) -> String {
        let text = "w".repeat(self.generate_size(MAX_VALUE_BYTES));
        let row = self.choose(&[
            r#"{"id":1,"name":"a"},"#,
            "{},",
            "[[]],",
            "1.5,",
            r#""a text of some thirty bytes","#,
        ]);
        let rows = row.repeat(self.generate_size(MAX_VALUE_BYTES) / row.len());
        let depth = self.rng.usize(1..=MAX_DEPTH);
        let nested = "[".repeat(depth) + &"]".repeat(depth);
        format!(r#"{{"text":"{text}","rows":[{rows}{{"id":2}}],"nested":{nested}}}"#)
    }

    fn generate_template(&mut self, variables: &[String]) -> String {
        let variable = &variables[self.rng.usize(..variables.len())];
        let count = self.generate_size(MAX_CREATED_VALUES).to_string();
        self.choose(&TEMPLATES).replace("DATA", variable).replace("COUNT", &count)
    }

    fn generate_step(&mut self, mut variables: Vec<String>, child: Option<&str>) -> Value {
        let has_items = self.rng.bool();
        variables.extend(has_items.then(|| "item".to_owned()));
        let template = self.generate_template(&variables);
        let mut step = match (self.rng.u8(..8), child) {
            (0, _) => json!({"tool": "echo", "with": {"value": template}}),
            (1, _) => {
                json!({"agent": "writer", "prompt": template, "review": {"agent": "critic", "prompt": "{{ draft }}"}})
            }
            (2, _) => {
                json!({"debate": {"agents": ["writer", "rival"], "judge": "writer", "rounds": 1}, "prompt": template})
            }
            (3, _) => json!({"fail": template}),
            (4 | 5, Some(child)) => {
                let with =
                    json!({"text": "{{ input.text }}", "rows": "{{ input.rows }}", "nested": template});
                json!({"workflow": child, "with": with})
            }
            _ => json!({"value": template}),
        };
        if has_items {
            let range = format!("range({})", self.generate_size(MAX_CONCURRENCY));
            step["for_each"] = self.choose(&["input.rows", &range, &range]).into();
            step["concurrency"] = self.generate_size(MAX_CONCURRENCY).into();
        }
        match self.rng.u8(..3) {
            0 => step["on_failure"] = "skip".into(),
            1 => step["on_failure"] = json!({"value": self.generate_template(&variables)}),
            _ => {}
        }
        step
    }

    /// The deadline caps the time of a run.
    fn generate_workflow(&mut self, name: &str, child: Option<&str>) -> String {
        let mut variables = Vec::from(["input", "input.text", "input.rows"].map(String::from));
        let mut steps = json!({});
        for index in 0..self.rng.usize(1..=4) {
            steps[format!("s{index}")] = self.generate_step(variables.clone(), child);
            variables.push(format!("steps.s{index}"));
        }
        let row_schema =
            [json!({}), json!({"properties": {"id": {"minimum": 1}, "unit": {"default": "kg"}}})];
        let schema = json!({"properties": {"text": {}, "nested": {}, "rows": {"items": row_schema[self.rng.usize(..2)]}}});
        let agents = json!({
            "writer": {"instructions": "WRITER"}, "rival": {"instructions": "WRITER"}, "critic": {"instructions": "CRITIC"},
        });
        let output = json!(self.generate_template(&variables));
        let deadline = if self.scale_divisor == 1 { "30s" } else { "1s" };
        format!(
            "name: {name}\nlimits: {{ deadline: {deadline} }}\ninput: {schema}\nagents: {agents}\nsteps: {steps}\noutput: {output}"
        )
    }
}

/// `HOPWISE_SEEDS=100` runs that many seeds with sizes up to the limits, and `HOPWISE_SEED=7` only that one.
/// `HOPWISE_SCALE_DIVISOR` divides the sizes.
#[tokio::test]
async fn every_generated_run_ends_in_a_result() -> Result<()> {
    let read_variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>()).transpose();
    let (seeds, scale_divisor) = match (read_variable("HOPWISE_SEED")?, read_variable("HOPWISE_SEEDS")?) {
        (Some(seed), _) => (seed..seed + 1, 1),
        (None, Some(count)) => (0..count, 1),
        (None, None) => (0..DEFAULT_SEED_COUNT, DEFAULT_SCALE_DIVISOR),
    };
    let scale_divisor = read_variable("HOPWISE_SCALE_DIVISOR")?.unwrap_or(scale_divisor) as usize;
    let (environment, orchestrator) = start_environment(ORCHESTRATOR_MEMORY_MIB).await?;
    environment.mock_agent("WRITER").set_default_reply(reply_text("A draft"));
    environment.mock_agent("CRITIC").set_default_reply(reply_json(json!({"approved": true, "issues": []})));
    let worker = prepare_limited_worker(&environment).start().await?;
    for seed in seeds {
        let mut generator = Generator { rng: Rng::with_seed(seed), scale_divisor };
        let (child, parent) = (format!("child-{seed}"), format!("parent-{seed}"));
        let workflows =
            [generator.generate_workflow(&child, None), generator.generate_workflow(&parent, Some(&child))];
        let description = format!("seed {seed}:\n{}", workflows.join("\n---\n"));
        for workflow in &workflows {
            environment.deploy_workflow(workflow).await.context(description.clone())?;
        }
        let run = submit_text(&environment, &parent, generator.generate_input()).await?;
        let result = run.wait_for_result().await.context(description.clone())?;
        eprintln!("seed {seed}: {} {}", result.status.as_str(), result.reason.as_deref().unwrap_or_default());
        ensure!(result.reason.as_deref() != Some("internal_error"), "{:?} for {description}", result.message);
        ensure!(orchestrator.is_running() && worker.is_running(), "a process exited at {description}");
    }
    Ok(())
}
