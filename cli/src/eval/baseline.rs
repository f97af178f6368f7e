//! The baseline: a single agent with a workflow's task, tools and budget.

use std::collections::BTreeSet;

use anyhow::Result;
use hopwise_workflow::{Agent, Body, Workflow, defaults};
use serde_json::{Map, Value, json};

use crate::project::Project;

/// Caps the baseline's `max_turns`, which is the sum over the workflow's agents.
const MAX_BASELINE_TURNS: u32 = 100;

/// `sample_output` is an output of the workflow. Expectations assume its structure, so the baseline must
/// match it.
pub fn build_baseline(
    project: &Project,
    model: Option<String>,
    sample_output: Option<&Value>,
) -> Result<Project> {
    let workflow = project.get_root_workflow();
    let iter_agents = || project.iter_workflows().flat_map(|workflow| workflow.agents.values());
    let last_agent = find_last_agent(workflow);
    let mut agent = json!({
        "model": model.as_deref().or(last_agent.map(|agent| &*agent.model)).unwrap_or(defaults::MODEL),
        "instructions": build_instructions(project)?,
        "tools": project.iter_workflows().flat_map(Workflow::list_tools).collect::<BTreeSet<_>>(),
        "approve": iter_agents().flat_map(|agent| &agent.approve).collect::<BTreeSet<_>>(),
        "max_turns": iter_agents().map(|agent| agent.max_turns.min(MAX_BASELINE_TURNS)).sum::<u32>().clamp(defaults::MAX_TURNS, MAX_BASELINE_TURNS),
    });
    let declared_schema = last_agent.and_then(|agent| agent.output.as_ref());
    let declared_schema = declared_schema
        .filter(|schema| sample_output.is_none_or(|sample_output| schema.validate(sample_output).is_ok()));
    let inferred_schema = sample_output.filter(|sample_output| !sample_output.is_string()).map(infer_schema);
    if let Some(schema) = declared_schema.map(|schema| schema.as_value().clone()).or(inferred_schema) {
        agent["output"] = schema;
    }
    if let Some(queue) =
        iter_agents().filter(|agent| !agent.tools.is_empty()).find_map(|agent| agent.queue.as_ref())
    {
        agent["queue"] = queue.clone().into();
    }
    let deadline = format!("{}s", workflow.limits.deadline.as_secs().max(1));
    let limits = [
        ("tokens", json!(workflow.limits.tokens)),
        ("cost_usd", json!(workflow.limits.cost_usd)),
        ("deadline", json!(deadline)),
    ];
    let mut baseline = json!({
        "name": format!("{:.100}-baseline", workflow.name),
        "limits": Value::from_iter(limits.into_iter().filter(|(_, limit)| !limit.is_null())),
        "agents": { "alone": agent },
        "steps": { "work": { "agent": "alone", "prompt": "Input: {{ input }}", "timeout": deadline } },
    });
    if let Some(schema) = &workflow.input {
        baseline["input"] = schema.as_value().clone();
    }
    Ok(Project::from_json("the baseline", &baseline)?)
}

fn find_last_agent(workflow: &Workflow) -> Option<&Agent> {
    let last_step_agent =
        workflow.steps[..workflow.top_level_step_count].iter().rev().find_map(|step| match &step.body {
            Body::Agent { agent, .. } => workflow.agents.get(agent.as_literal()?),
            _ => None,
        });
    last_step_agent.or(workflow.agents.values().last())
}

fn build_instructions(project: &Project) -> Result<String> {
    let mut text =
        "Do the whole of this task by yourself, for the input given, and reply with only its final result.\n"
            .to_owned();
    for (source, workflow) in project.workflows.iter().rev() {
        text.extend(workflow.description.iter().map(|description| format!("\nThe task: {description}\n")));
        text.extend(
            workflow
                .agents
                .iter()
                .map(|(name, agent)| format!("\nAs the {name}: {}\n", agent.instructions.trim())),
        );
        // Part of a task is often stated only in the steps' prompts.
        let file: Value = serde_saphyr::from_str(&source.yaml)?;
        for (name, step) in file["steps"].as_object().into_iter().flatten() {
            text.extend(
                list_prompts(step).iter().map(|prompt| format!("\nStep {name} asks: {}\n", prompt.trim())),
            );
        }
    }
    Ok(text + "\nAbove, double braces stand for the input or for the result of an earlier step.")
}

fn list_prompts(step: &Value) -> Vec<&str> {
    let scenes = step["route"]["scenes"].as_object().into_iter().flat_map(Map::values);
    step["prompt"].as_str().into_iter().chain(scenes.flat_map(list_prompts)).collect()
}

/// A schema with the property names and types of `value`, and none of its content.
fn infer_schema(value: &Value) -> Value {
    match value {
        Value::Null => json!({}),
        Value::Bool(_) => json!({ "type": "boolean" }),
        Value::Number(_) => json!({ "type": "number" }),
        Value::String(_) => json!({ "type": "string" }),
        Value::Array(items) => {
            json!({ "type": "array", "items": infer_schema(items.first().unwrap_or(&Value::Null)) })
        }
        Value::Object(fields) => json!({
            "type": "object",
            "required": fields.keys().collect::<Vec<_>>(),
            "properties": Value::from_iter(fields.iter().map(|(name, field)| (name.clone(), infer_schema(field)))),
        }),
    }
}

#[cfg(test)]
mod tests {
    use hopwise_workflow::Source;

    use super::*;

    #[test]
    fn the_baseline_inherits_instructions_tools_limits_and_output_schema() {
        let yaml = "
name: pair
limits: { tokens: 5000 }
agents:
  finder: { model: small, instructions: Find facts., tools: [fetch, pay], approve: [pay] }
  writer: { model: strong, instructions: Be brief. }
steps:
  facts: { agent: finder, prompt: 'Look up {{ input.topic }}' }
  sums: { tool: totals, with: { account: 12345678901234567890123456, rate: 1.10 } }
  text: { agent: writer, prompt: 'A haiku on {{ steps.facts }}' }
";
        let project = Project::from_sources([Source::from_yaml(yaml)]).unwrap();
        let baseline = build_baseline(&project, None, Some(&json!({"lines": ["a secret answer"]}))).unwrap();
        let (workflow, agent) = (baseline.get_root_workflow(), &baseline.get_root_workflow().agents[0]);
        assert_eq!(
            (workflow.agents.len(), workflow.top_level_step_count, workflow.limits.tokens),
            (1, 1, Some(5000))
        );
        assert_eq!(agent.model, "strong");
        assert_eq!(agent.tools, ["fetch", "pay", "totals"]);
        assert!(agent.approve.iter().any(|pattern| pattern == "pay"));
        assert!(
            ["Find facts.", "Be brief.", "A haiku on"].iter().all(|text| agent.instructions.contains(text))
        );
        let schema = agent.output.as_ref().unwrap();
        assert!(
            schema.validate(&json!({"lines": ["x"]})).is_ok()
                && schema.validate(&json!({"lines": "x"})).is_err()
        );
        assert!(!baseline.get_root_source().yaml.contains("secret"));
    }
}
