//! One copy of the cases, and the operations that the cases are written in.

use hopwise_tests::prelude::*;
use hopwise_tests::{Build, ProcessOutput};

use super::deployment::Deployment;

/// A set of workflows and runs whose names all start with `name`. Methods take the rest of the name.
#[derive(Clone, Copy)]
pub struct Cohort<'a> {
    pub deployment: &'a Deployment,
    pub name: &'a str,
    /// The build of the `hopwise` that sends its commands.
    pub cli_build: Build,
}

impl Cohort<'_> {
    pub fn get_id(&self, name: &str) -> String {
        format!("{}-{name}", self.name)
    }

    pub fn get_run(&self, run_name: &str) -> RunHandle {
        self.deployment.environment.get_run(&self.get_id(run_name))
    }

    pub async fn run_cli(&self, arguments: &[&str]) -> Result<ProcessOutput> {
        self.deployment.run_cli(self.cli_build, arguments).await
    }

    pub async fn deploy_workflow(&self, workflow_name: &str, yaml: &str) -> Result<()> {
        let file_name = write_workflow(&self.deployment.environment, &self.get_id(workflow_name), yaml)?;
        self.run_cli(&["deploy", &file_name]).await.map(drop)
    }

    pub async fn submit_run(&self, workflow_name: &str, run_name: &str, input: Value) -> Result<RunHandle> {
        let id = self.get_id(run_name);
        self.deployment.environment.write_file(&format!("{id}.json"), input.to_string())?;
        let input_argument = format!("@{id}.json");
        self.run_cli(&["submit", &self.get_id(workflow_name), "--id", &id, "--input", &input_argument])
            .await?;
        Ok(self.get_run(run_name))
    }

    /// Deploys a workflow and submits one run, both called `name`.
    pub async fn start_run(&self, name: &str, yaml: &str, input: Value) -> Result<RunHandle> {
        self.deploy_workflow(name, yaml).await?;
        self.submit_run(name, name, input).await
    }

    /// Waits for the one open question of `run` and approves it.
    pub async fn approve_question(&self, run: &RunHandle) -> Result<()> {
        let question = run.wait_for_question().await?;
        self.run_cli(&["answer", &question.id, "--approve", "--by", "tester"]).await.map(drop)
    }

    /// Runs `hopwise dlq <action> <id> <options>` on the dead letter of `run`, which must have `reason`.
    /// Returns a handle that waits for the result's next revision.
    pub async fn handle_dead_letter(
        &self,
        run: &RunHandle,
        reason: &str,
        action: &str,
        options: &[&str],
    ) -> Result<RunHandle> {
        let id = wait_for_dead_letter(run, reason).await?;
        assert_eq!(self.run_cli(&["dlq", "show", &id, "--json"]).await?.parse_json()?["reason"], reason);
        self.run_cli(&[&["dlq", action, &id], options].concat()).await?;
        Ok(run.with_revision(2))
    }

    /// An entry of an agent's `calls` input: a call of the mock `tool`, logged as `step`.
    pub fn build_tool_call(&self, run_name: &str, tool: &str, step: &str) -> Value {
        json!([tool, {"run": self.get_id(run_name), "step": step}])
    }

    /// Waits until the mocks have logged a call of `run` with `label`.
    pub async fn wait_for_call(&self, run: &RunHandle, label: &str) -> Result<()> {
        let is_logged =
            async || Ok(self.deployment.mocks.get_calls(&run.id).iter().any(|call| call.label == label));
        wait_until_true(&format!("the call {label} of {}", run.id), is_logged).await
    }

    /// Asserts the labels of all model and tool calls that `run` has made, under either build.
    #[track_caller]
    pub fn assert_calls(&self, run: &RunHandle, expected_labels: &[&str]) {
        self.deployment.mocks.assert_calls(&run.id, expected_labels);
    }

    /// Waits for `run` to succeed, and asserts its output and its calls.
    pub async fn assert_success(
        &self,
        run: &RunHandle,
        expected_output: Value,
        expected_labels: &[&str],
    ) -> Result<()> {
        let output = run.wait_for_output().await?;
        ensure!(
            output == expected_output,
            "run {} has the output {:.500}, expected {:.500}",
            run.id,
            output.to_string(),
            expected_output.to_string()
        );
        self.assert_calls(run, expected_labels);
        Ok(())
    }

    /// Waits for the one open question of `run`, and asserts its calls so far.
    pub async fn assert_parked(&self, run: &RunHandle, expected_labels: &[&str]) -> Result<()> {
        run.wait_for_question().await?;
        self.assert_calls(run, expected_labels);
        Ok(())
    }
}

/// Adds `name` to `yaml`, which may be indented, and returns the name of the written file.
pub fn write_workflow(environment: &TestEnvironment, name: &str, yaml: &str) -> Result<String> {
    let indentation: String = yaml.trim_start_matches('\n').chars().take_while(|&c| c == ' ').collect();
    let file_name = format!("{name}.yaml");
    environment.write_file(&file_name, format!("{indentation}name: {name}\n{yaml}\n"))?;
    Ok(file_name)
}

/// Waits for the result of `run`, and returns the id of its one dead letter, which must have `reason`.
pub async fn wait_for_dead_letter(run: &RunHandle, reason: &str) -> Result<String> {
    run.wait_for_result().await?;
    match &run.list_dead_letters().await?[..] {
        [dead_letter] if dead_letter.reason == reason => Ok(dead_letter.id.to_string()),
        dead_letters => bail!("run {} has the dead letters {dead_letters:?}, expected one {reason}", run.id),
    }
}

/// Waits until `run` reports that it waits for the lock `key`.
pub async fn wait_until_blocked_on_lock(run: &RunHandle, key: &str) -> Result<()> {
    let is_blocked =
        async || Ok(run.fetch_view().await?.waiting_for.iter().any(|reason| reason.contains(key)));
    wait_until_true(&format!("{} to wait for the lock {key}", run.id), is_blocked).await
}
