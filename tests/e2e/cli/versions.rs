//! Running a file never changes the deployed version of its workflow.

use hopwise_tests::prelude::*;

use super::{local_stack::start_dev, split_arguments, write_project};

const LIVE_PARENT: &str =
    "name: parent\nsteps: { a: { workflow: child }, b: { value: 'live {{ steps.a }}' } }";
const LIVE_CHILD: &str = "name: child\nsteps: { a: { value: live-child } }";

fn write_scratch_files(environment: &TestEnvironment) -> Result<()> {
    let parent = LIVE_PARENT.replace("live", "scratch") + "\nschedule: { cron: '0 3 * * *' }";
    environment.write_file("scratch/parent.yaml", parent)?;
    environment.write_file(
        "scratch/child.yaml",
        "name: child\nsteps: { a: { tool: echo, with: { v: 2 }, queue: extra } }",
    )?;
    environment.write_file("cases.jsonl", r#"{"expect": "'scratch' in output and '2' in output"}"#).map(drop)
}

/// The live `parent` has a run named `first`.
async fn assert_scratch_files_are_not_deployed(environment: &TestEnvironment) -> Result<()> {
    for command in ["run scratch/parent.yaml", "rerun first --from a --file scratch/parent.yaml"] {
        assert_eq!(
            environment.prepare_cli(split_arguments(command)).run_successfully().await?.stdout,
            "scratch {\"v\":2}\n",
            "{command}"
        );
        assert_eq!(
            environment.prepare_cli(split_arguments("submit parent --wait")).run_successfully().await?.stdout,
            "live live-child\n",
            "{command}"
        );
    }
    assert_contains!(
        environment
            .prepare_cli(split_arguments("eval cases.jsonl scratch/parent.yaml"))
            .run_successfully()
            .await?
            .stdout,
        "1/1"
    );
    for command in ["submit parent --wait", "rerun first --from a"] {
        assert_eq!(
            environment.prepare_cli(split_arguments(command)).run_successfully().await?.stdout,
            "live live-child\n",
            "{command}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn run_rerun_and_eval_keep_the_live_versions_of_a_server() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.prepare_worker().with_queues(&["default", "extra"]).start().await?;
    environment.deploy_workflow(LIVE_CHILD).await?;
    environment.deploy_workflow(LIVE_PARENT).await?;
    let live_workflows = json!(environment.client().list_workflows().await?);
    environment.prepare_cli(split_arguments("submit parent --id first --wait")).run_successfully().await?;
    write_scratch_files(&environment)?;
    assert_scratch_files_are_not_deployed(&environment).await?;
    assert_eq!(json!(environment.client().list_workflows().await?), live_workflows);
    Ok(())
}

#[tokio::test]
async fn run_rerun_and_eval_keep_the_live_versions_of_dev() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    write_project(&environment, LIVE_PARENT)?;
    environment.write_file("child.yaml", LIVE_CHILD)?;
    start_dev(&environment, "workflow.yaml").await?;
    environment.prepare_cli(split_arguments("submit parent --id first --wait")).run_successfully().await?;
    write_scratch_files(&environment)?;
    assert_scratch_files_are_not_deployed(&environment).await
}

#[tokio::test]
async fn a_workflow_that_was_only_run_is_not_deployed_and_reruns_from_its_file() -> Result<()> {
    let environment = TestEnvironment::start().await?;
    environment.write_file("child.yaml", LIVE_CHILD)?;
    environment.prepare_cli(split_arguments("run child.yaml --id first")).run_successfully().await?;
    assert!(environment.client().list_workflows().await?.is_empty());
    let rejected = environment.prepare_cli(split_arguments("rerun first --from a")).output().await?;
    assert_eq!(rejected.exit_code, 2);
    assert_contains!(rejected.stderr, "add --file FILE");
    assert_eq!(
        environment
            .prepare_cli(split_arguments("rerun first --from a --file child.yaml"))
            .run_successfully()
            .await?
            .stdout,
        "live-child\n"
    );
    Ok(())
}

#[tokio::test]
async fn on_a_local_stack_a_previously_run_workflow_is_available_as_a_child_and_under_dev() -> Result<()> {
    let environment = TestEnvironment::start_without_server().await?;
    environment.write_file("parent.yaml", LIVE_PARENT)?;
    environment.write_file("elsewhere/child.yaml", LIVE_CHILD)?;
    let rejected = environment.prepare_cli(split_arguments("run parent.yaml")).output().await?;
    assert_eq!(rejected.exit_code, 2);
    assert_contains!(rejected.stderr, "put child.yaml beside parent.yaml");

    environment.prepare_cli(split_arguments("run elsewhere/child.yaml")).run_successfully().await?;
    assert_eq!(
        environment.prepare_cli(split_arguments("run parent.yaml")).run_successfully().await?.stdout,
        "live live-child\n"
    );
    start_dev(&environment, "").await?;
    assert_eq!(
        environment.prepare_cli(split_arguments("submit parent --wait")).run_successfully().await?.stdout,
        "live live-child\n"
    );
    Ok(())
}
