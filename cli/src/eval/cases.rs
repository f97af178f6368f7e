//! Parsing and validating evaluation cases.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, anyhow, bail};
use hopwise_workflow::{Expr, Workflow, defaults};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    rows::{RowFile, open_input},
    terminal::format::suggest_alternatives,
};

pub struct Case {
    pub name: String,
    pub input: Value,
    /// The outputs of other steps, which `--step` uses instead of running them.
    pub step_outputs: BTreeMap<String, Value>,
    pub expectations: Vec<Expectation>,
}

pub enum Expectation {
    Expression(String, Expr),
    Tool { name: String, arguments: Map<String, Value> },
    Judge { model: String, criterion: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseLine {
    #[serde(alias = "id")]
    name: Option<String>,
    input: Option<Value>,
    #[serde(default)]
    steps: BTreeMap<String, Value>,
    #[serde(default)]
    expect: Value,
}

// Separate structs, because an untagged enum cannot buffer an integer beyond 64 bits.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolExpectation {
    tool: String,
    #[serde(default)]
    with: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JudgeExpectation {
    judge: String,
    model: Option<String>,
}

/// Fails on any invalid line, because a success rate over a subset of the cases would mislead.
pub fn read_cases(path: &Path) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    let rows = RowFile::detect_format(&path.with_extension("jsonl"), open_input(path)?)
        .and_then(|file| file.read_rows(None));
    for row in rows.with_context(|| format!("cannot read {}", path.display()))? {
        let row = row?;
        let case = row.json.map_err(anyhow::Error::new).and_then(|json| parse_case(&json, row.line_number));
        cases.push(case.with_context(|| format!("{}, line {}", path.display(), row.line_number))?);
    }
    if cases.is_empty() {
        bail!("{} has no cases", path.display());
    }
    Ok(cases)
}

fn parse_case(json: &str, line_number: u64) -> Result<Case> {
    let line: CaseLine = serde_json::from_value(serde_json::from_str(json)?)?;
    let expectations = match line.expect {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        single => vec![single],
    };
    Ok(Case {
        name: line.name.unwrap_or_else(|| format!("line {line_number}")),
        input: line.input.unwrap_or_else(|| json!({})),
        step_outputs: line.steps,
        expectations: expectations.iter().map(parse_expectation).collect::<Result<_>>()?,
    })
}

fn parse_expectation(value: &Value) -> Result<Expectation> {
    match value {
        Value::String(text) => {
            let compiled =
                Expr::compile(text).map_err(|error| anyhow!("`{text}` is not an expression: {error}"))?;
            Ok(Expectation::Expression(text.clone(), compiled))
        }
        Value::Object(_) if let Ok(ToolExpectation { tool, with }) = Deserialize::deserialize(value) => {
            Ok(Expectation::Tool { name: tool, arguments: with })
        }
        Value::Object(_) if let Ok(JudgeExpectation { judge, model }) = Deserialize::deserialize(value) => {
            Ok(Expectation::Judge {
                model: model.unwrap_or_else(|| defaults::MODEL.into()),
                criterion: judge,
            })
        }
        _ => bail!(
            "{value} is not an expectation; write an expression such as \"output.total == 42\", \
             {{\"tool\": NAME, \"with\": {{...}}}} or {{\"judge\": CRITERION, \"model\": NAME}}"
        ),
    }
}

impl Case {
    /// Checks the case's input, and that it has the outputs that `step` needs, before any run starts.
    pub fn validate_against(&self, workflow: &Workflow, step: Option<&str>) -> Result<()> {
        let (case, name) = (&self.name, &workflow.name);
        if let Some(schema) = &workflow.input {
            schema
                .apply_defaults_and_validate(&mut self.input.clone())
                .map_err(|error| anyhow!("the input of case `{case}` does not fit `{name}`: {error}"))?;
        }
        let Some(step) = step else { return Ok(()) };
        let names = workflow.steps[..workflow.top_level_step_count].iter().map(|step| &*step.name);
        let index = workflow.find_step_index(step).with_context(|| {
            format!("`{name}` has no step `{step}`; {}", suggest_alternatives(step, names))
        })?;
        let mut dependencies =
            workflow.steps[index].needs.iter().map(|&dependency| &workflow.steps[dependency].name);
        match dependencies.find(|dependency| !self.step_outputs.contains_key(*dependency)) {
            Some(dependency) => bail!(
                "step `{step}` needs the output of `{dependency}`; set it in case `{case}`, as \"steps\": {{\"{dependency}\": ...}}"
            ),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_case_is_an_error() {
        for (line, expected) in [
            (r#"{"input": {}, "expected": "output == 1"}"#, "unknown field `expected`"),
            (r#"{"expect": {"judge": "Polite", "modle": "strong"}}"#, "not an expectation"),
            (r#"{"expect": [true]}"#, "not an expectation"),
            (r#"{"expect": "output =="}"#, "not an expression"),
        ] {
            let error = parse_case(line, 1).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
