//! The state of runs as the CLI reports it, for comparison across an upgrade or a restart.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use hopwise_tests::Build;
use hopwise_tests::prelude::*;
use sha2::{Digest, Sha256};

use super::deployment::Deployment;

/// Longer strings are compared by their hash.
const MAX_INLINE_BYTES: usize = 1000;

/// More would starve the other tests of processor time.
const MAX_CONCURRENT_COMMANDS: usize = 2;

// The compared fields, as JSON pointers. They exclude prose, which a release may reword.
const SUMMARY_FIELDS: [&str; 8] =
    ["/workflow", "/status", "/revision", "/batch", "/started", "/ended", "/tokens", "/cost_usd"];
const VIEW_FIELDS: [&str; 6] =
    ["/version", "/input", "/time", "/deadline", "/usage/model_calls", "/usage/tool_calls"];
const STEP_FIELDS: [&str; 4] = ["/state", "/output", "/task/id", "/task/attempts"];
const DISPATCH_FIELDS: [&str; 2] = ["/message_id", "/end"];
const RESULT_FIELDS: [&str; 4] = ["/status", "/revision", "/reason", "/output"];
const DEAD_LETTER_FIELDS: [&str; 3] = ["/id", "/step", "/reason"];
const QUESTION_FIELDS: [&str; 4] = ["/id", "/step", "/kind", "/question"];

/// The values of one run, by a name such as `steps/pay/state`. Null values are omitted.
pub type RunState = BTreeMap<String, Value>;

/// By run id.
pub type RunStates = BTreeMap<String, RunState>;

/// Reads the runs whose id and workflow `is_selected` accepts, with the CLI of `build`.
pub async fn read_run_states(
    deployment: &Deployment,
    build: Build,
    is_selected: impl Fn(&str, &str) -> bool,
) -> Result<RunStates> {
    let summaries = deployment.run_cli(build, &["runs", "--json"]).await?.parse_json()?;
    let dead_letters = deployment.run_cli(build, &["dlq", "list", "--json"]).await?.parse_json()?;
    let mut questions = deployment.try_cli(build, &["questions", "--json"]).await?;
    // A released leader cannot list questions in pages, which is why the CLI is upgraded last.
    if questions.stderr.contains("unknown variant `question_page`") {
        questions = deployment.run_cli(Build::Released, &["questions", "--json"]).await?;
    }
    let questions = questions.parse_json()?;

    let read_run_state = async |summary: &Value| {
        let (id, mut state) = (get_string(summary, "id"), RunState::new());
        copy_fields(&mut state, "summary", summary, &SUMMARY_FIELDS);
        let view = deployment.run_cli(build, &["show", id, "--json"]).await?.parse_json()?;
        copy_fields(&mut state, "view", &view, &VIEW_FIELDS);
        copy_steps(&mut state, &view["steps"]);
        if !summary["ended"].is_null() {
            // The exit code is 1 for a run that did not succeed.
            let result = deployment.try_cli(build, &["result", id, "--json"]).await?.parse_json()?;
            ensure!(result["status"] == summary["status"], "`hopwise result {id}` printed {result}");
            copy_fields(&mut state, "result", &result, &RESULT_FIELDS);
        }
        let is_own = |item: &&Value| item["run"] == id;
        copy_items(&mut state, "dead_letters", iter_array(&dead_letters).filter(is_own), &DEAD_LETTER_FIELDS);
        copy_items(&mut state, "questions", iter_array(&questions).filter(is_own), &QUESTION_FIELDS);
        Ok((id.to_owned(), state))
    };
    let selected = iter_array(&summaries)
        .filter(|summary| is_selected(get_string(summary, "id"), get_string(summary, "workflow")));
    stream::iter(selected).map(read_run_state).buffered(MAX_CONCURRENT_COMMANDS).try_collect().await
}

/// Asserts that the CLI of `build` reports exactly `expected` for those runs.
pub async fn assert_run_states(deployment: &Deployment, build: Build, expected: &RunStates) -> Result<()> {
    let actual = read_run_states(deployment, build, |id, _| expected.contains_key(id)).await?;
    let mut differences = Vec::new();
    for (id, expected) in expected {
        let Some(actual) = actual.get(id) else {
            differences.push(format!("{id}: `hopwise runs` does not list it"));
            continue;
        };
        for name in expected.keys().chain(actual.keys().filter(|name| !expected.contains_key(*name))) {
            let [actual, expected] = [actual, expected].map(|state| state.get(name).unwrap_or(&Value::Null));
            if actual != expected {
                differences.push(format!("{id}: {name} is {actual}, expected {expected}"));
            }
        }
    }
    ensure!(differences.is_empty(), "the {build:?} CLI reports changed runs:\n{}", differences.join("\n"));
    Ok(())
}

fn copy_steps(state: &mut RunState, steps: &Value) {
    for step in iter_array(steps) {
        let prefix = format!("steps/{}", get_string(step, "path"));
        copy_fields(state, &prefix, step, &STEP_FIELDS);
        let dispatches = iter_array(&step["task"]["dispatches"]);
        copy_items(state, &format!("{prefix}/dispatches"), dispatches, &DISPATCH_FIELDS);
        copy_steps(state, &step["children"]);
    }
}

fn copy_items<'a>(
    state: &mut RunState,
    prefix: &str,
    items: impl Iterator<Item = &'a Value>,
    fields: &[&str],
) {
    for (index, item) in items.enumerate() {
        copy_fields(state, &format!("{prefix}/{index}"), item, fields);
    }
}

fn copy_fields(state: &mut RunState, prefix: &str, source: &Value, fields: &[&str]) {
    for field in fields {
        if let Some(value) = source.pointer(field).filter(|value| !value.is_null()) {
            state.insert(format!("{prefix}{field}"), hash_long_strings(value));
        }
    }
}

fn hash_long_strings(value: &Value) -> Value {
    match value {
        Value::String(text) if text.len() > MAX_INLINE_BYTES => {
            let hash: String = Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect();
            json!({"bytes": text.len(), "sha256": hash})
        }
        Value::Array(items) => items.iter().map(hash_long_strings).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key, hash_long_strings(value))).collect(),
        _ => value.clone(),
    }
}

fn iter_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn get_string<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_else(|| panic!("`{key}` is not a string in {object}"))
}
